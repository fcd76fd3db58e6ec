"""What a model asks of the data. The data knows no more of it than this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch

from anomexpert.data.cases import Case, raise_problems
from anomexpert.data.identity import canonical
from anomexpert.data.images.cache import FeatureExtractor
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.variables import Variable
from anomexpert.tasks import MultiLabel, Task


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


class NeedsInputs(Protocol):
    def input_needs(self) -> InputNeeds: ...


def labelled_for(task: Task, cases: Sequence[Case]) -> list[Case]:
    """The cases with their labels spelled as the model's classes are: `1` for `1.0`, say."""
    spelling = {canonical(name): name for name in task.class_names}

    def respelled(case: Case) -> Case:
        if isinstance(task, MultiLabel) and case.label:
            names = case.diagnoses or task.classes_in(case.label)
            names = [spelling.get(canonical(n), n) for n in names if not task.target.is_normal(n)]
            label = task.target.label_of(names)
            return replace(case, label=label, diagnoses=tuple(task.target.names_in(label)))
        if task.knows(case.label):
            return case
        return replace(case, label=spelling.get(canonical(case.label), case.label))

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
