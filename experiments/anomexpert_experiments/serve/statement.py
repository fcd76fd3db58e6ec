"""What a result says. The structured report and the secondary capture both say just this."""

from dataclasses import dataclass
from datetime import datetime

from anomexpert.inference.interval import NumberEstimate

_TIME = "%Y-%m-%d %H:%M:%S"


@dataclass(frozen=True)
class Statement:
    answer: str
    reasons: list[str]
    refer: str
    probabilities: dict[str, float]
    """Calibrated. Empty for a referred case."""
    cautions: list[str]
    method: str
    model_id: str
    trained_on_synthetic: bool
    time: datetime
    number: int
    replaces: datetime | None
    """The time of the exam's previous result."""
    is_notice: bool = False
    """Whether it takes back the result with this number."""
    estimate: NumberEstimate | None = None
    """Of a model of a number. None for a referred case."""

    @property
    def purpose(self) -> str:
        text = "For research only. This is not a medical device, and not for clinical decisions."
        return text + " The model was trained on SYNTHETIC data." * self.trained_on_synthetic

    @property
    def origin(self) -> list[str]:
        made = [f"Made on {self.time:{_TIME}} by the model {self.model_id}."]
        if self.replaces is None:
            return made
        replaced = f"result {self.number - 1} of {self.replaces:{_TIME}}"
        return [f"This is result {self.number}. It replaces {replaced}: the exam changed.", *made]
