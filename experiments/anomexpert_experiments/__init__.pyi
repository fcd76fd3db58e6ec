from .api import FinishedRun as FinishedRun
from .api import benchmark as benchmark
from .api import fit as fit
from .studies.benchmark import StudyOutcome as StudyOutcome
