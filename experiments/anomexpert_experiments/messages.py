"""What the commands print, and what they keep quiet."""

import io
import logging
import sys
import warnings

from tqdm import tqdm

# Advice that does not fit here, and notes from one library to another.
_NOISE = (
    ".*does not have many workers",
    r"Found \d+ module\(s\) in eval mode",
    ".*LeafSpec",
    "The `srun` command is available",
    ".*is smaller than the logging interval",
    "Checkpoint directory .* exists and is not empty",
    "Sparse invariant checks",
)
# Each variant of a study, and each fold of a run, reads the cases and builds a model anew.
_REPEATING = (
    "anomexpert.data.needs",
    "anomexpert.data.split_cases",
    "anomexpert.data.splits",
    "anomexpert.encoders.timm_models",
    "anomexpert.fitting.fitting",
    "anomexpert.model.pair_fitting",
    "anomexpert.training.encoder_fitting",
)


class _AboveTheBar(logging.StreamHandler):  # type: ignore[type-arg]
    def emit(self, record: logging.LogRecord) -> None:
        with tqdm.external_write_mode(self.stream):
            super().emit(record)


class _FirstTimeOnly(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        is_new = record.getMessage() not in self._said
        self._said.add(record.getMessage())
        return is_new


def set_up_messages() -> None:
    """Call it after importing Lightning, which sets its own log levels."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A name that the terminal cannot show must not end a command.
            stream.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s", handlers=[_AboveTheBar()])
    for package in ("anomexpert", "anomexpert_baselines", "anomexpert_experiments"):
        logging.getLogger(package).setLevel(logging.INFO)
    for package in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(package).setLevel(logging.WARNING)
    for module in _REPEATING:
        logging.getLogger(module).filters = [_FirstTimeOnly()]
    logging.getLogger("submitit").setLevel(logging.ERROR)
    # Their warnings name no file, and can quote a header's values, such as a patient's name.
    logging.getLogger("pydicom").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pydicom|highdicom")
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)
