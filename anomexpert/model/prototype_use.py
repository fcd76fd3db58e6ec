"""Watching whether a method's prototypes stay in use."""

import logging
from typing import Any

import torch
from torch import Tensor

from anomexpert.module import CaseClassifier

COLLAPSED_SHARE = 0.1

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
        counts = torch.cat(self._nearest_prototypes).bincount()
        self._nearest_prototypes.clear()
        effective = torch.special.entr(counts / counts.sum()).sum().exp().item()
        self.log("val/prototypes_used", float(counts.count_nonzero()))
        self.log("val/prototypes_effective", effective)

        available = min(self._prototype_count, int(counts.sum()))
        collapsed = available > 1 and effective < max(1.5, COLLAPSED_SHARE * available)
        if collapsed and not self._collapsed and not self.trainer.sanity_checking:
            logger.warning(
                f"The prototypes have collapsed in epoch {self.current_epoch + 1}: the validation "
                f"images use in effect {effective:.1f} of {self._prototype_count}. "
                "Unless that passes, the selected planes mean little."
            )
        self._collapsed = collapsed and not self.trainer.sanity_checking
