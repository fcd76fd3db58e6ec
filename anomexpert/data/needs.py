"""What a model asks of the data. The data knows no more of it than this."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch

from anomexpert.data.cases import Case, raise_problems
from anomexpert.data.identity import canonical
from anomexpert.data.images.encoding import FeatureExtractor
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.variables import Variable
from anomexpert.errors import require
from anomexpert.tasks import Task

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class InputNeeds:
    task: Task
    """Turns labels into targets."""
    image_size: int
    device: torch.device
    frozen_encoder: FeatureExtractor | None
    """If there is one, its cached features stand in for pixels that are not augmented."""
    reading: ImageReading | None
    """How the files were read in training; None before any training."""
    variables: Sequence[Variable] = ()
    has_heat_maps: bool = False

    def require_reading(self, reading: ImageReading) -> None:
        require(
            self.reading in (None, reading),
            f"The model was trained with {self.reading}, so data.reading must be the same.",
        )

    def warn_of_odd_values(self, cases: Sequence[Case]) -> None:
        for variable in self.variables:
            for doubt in variable.doubts(cases):
                logger.warning(doubt)


class NeedsInputs(Protocol):
    def input_needs(self) -> InputNeeds: ...


def labelled_for(task: Task, cases: Sequence[Case]) -> list[Case]:
    """The cases with their labels spelled as the model's classes are: `1` for `1.0`, say."""
    spelling = {canonical(name): name for name in task.class_names}

    def respelled(case: Case) -> Case:
        if not case.label:
            return case
        if not task.has_classes:
            require(task.knows(case.label), f"The label of case {case.cited} is no number.")
            return replace(case, number=float(case.label))
        label = task.target.label_of(
            name if name in task.class_names else spelling.get(canonical(name), name)
            for name in task.classes_in(case.label)
        )
        diagnoses = () if task.has_one_class_a_case else task.target.names_in(label)
        return replace(case, label=label, diagnoses=tuple(diagnoses))

    relabelled = list(map(respelled, cases))
    raise_problems(
        [
            f"Unknown class {case.label!r} in case {case.cited}: "
            f"the model knows {', '.join(task.class_names)}."
            for case in relabelled
            if not task.knows(case.label)
        ]
    )
    return relabelled
