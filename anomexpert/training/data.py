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
from anomexpert.data.cases import Image, without_repeats
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.outlines import outlined, read_outline, shares_inside
from anomexpert.data.needs import labelled_for
from anomexpert.encoders.chunks import CHUNK_SIZE
from anomexpert.encoders.localiser import Localiser
from anomexpert.errors import InputError
from anomexpert.inference.calibrating import calibrate
from anomexpert.inference.diagnosing import embed, evaluating
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.training.localising import PatchCases, fit_localiser

# The patches of these images are in memory together.
MOST_OUTLINES, MOST_IMAGES_HELD = 500, 2000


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

    def fit_localiser(self, localiser: Localiser) -> None:
        cases, cache = self.data.cases_in("train"), self.data.cache
        with evaluating(self.model):
            store = self.data.patches(cases, self.model.encoder, self.model.input_needs())
        keys, random = cache.case_keys(cases), torch.Generator().manual_seed(self.data.seed)

        def read(key: str) -> Tensor:
            return self.model.encoder.split_output(torch.from_numpy(store[key]))[1]

        outlines = [(read(*cache.keys([i])), inside) for i, inside in self._outlines(random)]
        patches = PatchCases(list(map(len, keys)), lambda case, image: read(keys[case][image]))
        task = self.model.diagnostic_task
        fit_localiser(localiser, patches, task, self.training_targets(), outlines, random)

    def _outlines(self, random: torch.Generator) -> list[tuple[Image, Tensor]]:
        """Random training images whose masks teach, each with the share of each patch inside."""
        wanted, cache, side = self.data.train_masks, self.data.cache, self.model.encoder.map_side
        masked = outlined(images_of(self.data.cases_in("train")), cache) if wanted else []
        order = torch.randperm(len(masked), generator=random)[:MOST_OUTLINES].tolist()
        chosen = [masked[index] for index in (order if wanted == "all" else order[:wanted])]
        return [
            (image, torch.tensor(shares_inside(read_outline(image, view), view, side)).flatten())
            for image, view in zip(chosen, cache.views(chosen), strict=True)
        ]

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

    def fit_localiser(self, localiser: Localiser) -> None:
        """On the first cases of the loader, since their patches have to stay in memory."""
        encoder, bags, labels = self.model.encoder, list[Tensor](), []
        with torch.random.fork_rng(devices=[]), evaluating(self.model):
            for batch in self._training_loader():
                if batch.inputs.ndim != 4:
                    return  # Ready-made features have no patches to learn from.
                for pixels in batch.inputs.to(encoder.device).split(list(batch.sizes)):
                    parts = map(encoder.backbone_output, pixels.split(CHUNK_SIZE))
                    bags.append(torch.cat([encoder.split_output(p)[1].half().cpu() for p in parts]))
                labels.append(batch.labels.cpu())
                if sum(map(len, bags)) >= MOST_IMAGES_HELD:
                    break
        patches = PatchCases(list(map(len, bags)), lambda case, image: bags[case][image])
        random = torch.Generator().manual_seed(torch.initial_seed())
        fit_localiser(localiser, patches, self.model.diagnostic_task, torch.cat(labels), [], random)

    def calibrate(self) -> None:
        training: Any = self.trainer.train_dataloader
        validation: Any = self.trainer.val_dataloaders
        if self._can_read_again(training) and self._can_read_again(validation):
            calibrate(self.model, training, validation)

    @cached_property
    def _training_pass(self) -> list[CaseBatch]:
        with torch.random.fork_rng(devices=[]):
            return embed(self.model, self._training_loader())

    def _training_loader(self) -> Any:
        # Lightning makes `trainer.train_dataloader` only once its first epoch is under way.
        loader = self.trainer.fit_loop._data_source.dataloader()
        if not self._can_read_again(loader):
            raise InputError(
                "class_weighted, a learned read-out and the neck's standardisation need a pass "
                "over all training cases, which this loader cannot give. Use a CaseBagDataModule, "
                "or one DataLoader of CaseBatches on one device; or set class_weighted=False, "
                "readout=None and neck_width=None."
            )
        return loader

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
