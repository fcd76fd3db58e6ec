"""The report on a model that estimates a number."""
