"""Watching whether a method's prototypes stay in use."""

import logging
from typing import Any

import torch
from torch import Tensor

from anomexpert.inference.uncertainty import prototypes_in_effect
from anomexpert.module import CaseClassifier

logger = logging.getLogger(__name__)


class PrototypeMethod(CaseClassifier):
    """Logs how many prototypes the validation images use, and warns of a collapse."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._nearest_prototypes: list[Tensor] = []
        self._prototype_count = 0
        self._collapsed = False

    def on_validation_batch_end(self, outputs: Any, *_: Any, **__: Any) -> None:
        assignments = outputs["diagnosis"].assignments
        self._prototype_count = assignments.shape[2]
        strongest, nearest = assignments.max(dim=2)
        self._nearest_prototypes.append(nearest[strongest > 0])

    def on_validation_epoch_end(self) -> None:
        super().on_validation_epoch_end()
        nearest = torch.cat(self._nearest_prototypes)
        self._nearest_prototypes.clear()
        effective, collapsed = prototypes_in_effect(nearest, self._prototype_count)
        self.log("val/prototypes_used", float(nearest.bincount().count_nonzero()))
        self.log("val/prototypes_effective", effective)

        if collapsed and not self._collapsed and not self.trainer.sanity_checking:
            logger.warning(
                f"The prototypes have collapsed in epoch {self.current_epoch + 1}: the validation "
                f"images use in effect {effective:.1f} of {self._prototype_count}. "
                "Unless that passes, the selected planes mean little."
            )
        self._collapsed = collapsed and not self.trainer.sanity_checking
