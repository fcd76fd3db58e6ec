"""The AnomExpert method, and its successor."""

from anomexpert.model.anomexpert import AnomExpert
from anomexpert.model.plus import AnomExpertPlus

__all__ = ["AnomExpert", "AnomExpertPlus"]
