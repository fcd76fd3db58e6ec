"""The data of a Trainer, as a model reads its class weights and statistics from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor

from anomexpert.bags import CaseBatch
from anomexpert.data.cases import without_repeats
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.needs import labelled_for
from anomexpert.errors import InputError
from anomexpert.inference.calibrating import calibrate
from anomexpert.inference.diagnosing import embed, evaluating
from anomexpert.inference.trained_model import TrainedModel


@dataclass(frozen=True)
class OurData:
    """From a `CaseBagDataModule`."""

    data: CaseBagDataModule
    model: TrainedModel

    def training_targets(self) -> Tensor:
        task = self.model.diagnostic_task
        cases = labelled_for(task, self.data.cases_in("train"))
        return task.targets([case.label for case in cases])

    def training_features(self) -> Tensor:
        # The cache must not get what a backbone gives while it trains.
        with evaluating(self.model):
            return self.data.distinct_features(self.data.cases_in("train"), self.model.encoder)

    def calibrate(self) -> None:
        training = without_repeats(self.data.cases_in("train"))
        validation = self.data.cases_in("val")
        validation_keys = set(chain.from_iterable(self.data.cache.case_keys(validation)))
        training_keys = chain.from_iterable(self.data.cache.case_keys(training))
        leaked = torch.tensor([key in validation_keys for key in training_keys])
        loader = partial(self.data.loader, model=self.model)
        patients = {case.id: case.patient for case in validation}
        calibrate(self.model, loader(training), loader(validation), leaked, patients)


@dataclass(frozen=True)
class UsersData:
    """From a user's own loaders of `CaseBatch`es, which are read once more for the purpose."""

    trainer: Trainer
    model: TrainedModel

    def training_targets(self) -> Tensor:
        return torch.cat([batch.labels for batch in self._training_pass])

    def training_features(self) -> Tensor:
        return torch.cat([batch.inputs for batch in self._training_pass])

    def calibrate(self) -> None:
        training: Any = self.trainer.train_dataloader
        validation: Any = self.trainer.val_dataloaders
        if self._can_read_again(training) and self._can_read_again(validation):
            calibrate(self.model, training, validation)

    @cached_property
    def _training_pass(self) -> list[CaseBatch]:
        # Lightning makes `trainer.train_dataloader` only once its first epoch is under way.
        loader = self.trainer.fit_loop._data_source.dataloader()
        if not self._can_read_again(loader):
            raise InputError(
                "class_weighted and the neck's standardisation need a pass over all training "
                "cases, which this loader cannot give. Use a CaseBagDataModule, or one DataLoader "
                "of CaseBatches on one device; or set class_weighted=False and neck_width=None."
            )
        with torch.random.fork_rng(devices=[]):
            return embed(self.model, loader)

    def _can_read_again(self, loader: object) -> bool:
        """Not a generator, which a pass would use up, nor one rank's part of the cases."""
        is_whole = self.trainer.world_size == 1 and not isinstance(loader, Iterator | dict)
        if isinstance(loader, Sequence):
            return is_whole and all(isinstance(batch, CaseBatch) for batch in loader)
        return is_whole and hasattr(loader, "__len__")


def data_module_of(trainer: Trainer) -> CaseBagDataModule | None:
    data = getattr(trainer, "datamodule", None)
    return data if isinstance(data, CaseBagDataModule) else None


def training_data(trainer: Trainer, model: TrainedModel) -> OurData | UsersData:
    data = data_module_of(trainer)
    return UsersData(trainer, model) if data is None else OurData(data, model)
