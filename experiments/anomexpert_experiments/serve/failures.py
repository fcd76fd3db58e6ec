"""How an unexpected error is logged."""

import logging
import traceback

logger = logging.getLogger(__name__)


def log_failure(subject: str, error: BaseException) -> None:
    """With its place in the code. Its message is left out, since it may quote a patient's data."""
    places = "".join(traceback.format_tb(error.__traceback__))
    logger.error(f"{subject} failed with {type(error).__name__}:\n{places}")
