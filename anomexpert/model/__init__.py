"""The AnomExpert method."""

from anomexpert.model.anomexpert import AnomExpert

__all__ = ["AnomExpert"]
