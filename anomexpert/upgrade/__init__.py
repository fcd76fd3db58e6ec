"""What earlier releases stored, brought into today's form when it is opened.

No other code knows what an earlier format held. Stored data must never take a default of today,
so a new setting needs an entry in `earlier.yaml`, with the value that stored data had in effect.
"""

from anomexpert.upgrade.cohorts import printable_cohort
from anomexpert.upgrade.first_cases import (
    cases_of_run,
    has_earlier_readers,
    seen_cases,
)
from anomexpert.upgrade.models import MODEL_FORMAT, arguments, description, exported_tensors
from anomexpert.upgrade.runs import (
    CONFIG_HEADER,
    RUN_FORMAT,
    cohort,
    metrics,
    predictions,
    read_config,
)
from anomexpert.upgrade.served import SERVE_FORMAT, served_exam
from anomexpert.upgrade.studies import STUDY_FORMAT, study

__all__ = [
    "CONFIG_HEADER",
    "MODEL_FORMAT",
    "RUN_FORMAT",
    "SERVE_FORMAT",
    "STUDY_FORMAT",
    "arguments",
    "cases_of_run",
    "cohort",
    "description",
    "exported_tensors",
    "has_earlier_readers",
    "metrics",
    "predictions",
    "printable_cohort",
    "read_config",
    "seen_cases",
    "served_exam",
    "study",
]
