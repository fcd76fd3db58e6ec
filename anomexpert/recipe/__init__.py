"""A recipe: every setting of a run, merged in order and parsed once."""

from anomexpert.recipe.recipe import Recipe

__all__ = ["Recipe"]
