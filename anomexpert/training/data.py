"""The data of a Trainer, as a model reads its class weights and statistics from it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, compress
from operator import attrgetter
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn

from anomexpert.bags import CaseBatch
from anomexpert.data.cases import Case, Image, without_repeats
from anomexpert.data.datamodule import CaseBagDataModule
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.encoding import cached_features
from anomexpert.data.images.outlines import outlined, read_outline, shares_inside
from anomexpert.data.needs import labelled_for
from anomexpert.encoders.chunks import CHUNK_SIZE
from anomexpert.encoders.localiser import Localiser
from anomexpert.encoders.memory import Memory
from anomexpert.errors import InputError
from anomexpert.inference.calibrating import calibrate
from anomexpert.inference.diagnosing import embed, evaluating
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.training.fitting_once import fit_once
from anomexpert.training.localising import PatchCases, fit_localiser
from anomexpert.training.remembering import fill_memory
from anomexpert.training.sample import (
    FEWEST_GROUPS,
    MOST_IMAGES,
    Outline,
    TrainingSample,
    first_that_fit,
)

# The patches of these images are in memory together.
MOST_OUTLINES, MOST_IMAGES_HELD = 500, 2000
MOST_CASES_FOR_PLANES = 500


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
        random = torch.Generator().manual_seed(self.data.seed)
        cases, task = self.data.cases_in("train"), self.model.diagnostic_task
        keys, masks = self.data.cache.keys, self._outlines(random, self.model.encoder.map_side)

        def fit() -> None:
            patches, read = self._patches(cases)
            outlines = [(read(*keys([image])), inside.flatten()) for image, inside in masks]
            fit_localiser(localiser, patches, task, self.training_targets(), outlines, random)

        taught = [(keys([image]), inside.tolist()) for image, inside in masks]
        self._fit_once(localiser, fit, cases, [task, self.training_targets().tolist(), taught])

    def _fit_once(
        self, part: nn.Module, fit: Callable[[], None], cases: Sequence[Case], given: object
    ) -> None:
        """Fit a part of the encoder, or take it from a run that had the same inputs and seed."""
        with evaluating(self.model):
            backbone = self.model.encoder.backbone_fingerprint(), self.model.device.type
        inputs = backbone, self.data.cache.case_keys(cases), self.data.seed, given
        fit_once(self.data.cache.picture_store("fitted"), part, fit, inputs)

    @cached_property
    def sample(self) -> TrainingSample:
        task, encoder = self.model.diagnostic_task, self.model.encoder
        cases = labelled_for(task, self.data.cases_in("train"))
        order = torch.randperm(len(cases), generator=torch.Generator().manual_seed(self.data.seed))
        cases = [cases[index] for index in order]
        # One huge exam would leave no room for the cases that follow it.
        cases.sort(key=lambda case: len(case.images) > MOST_IMAGES // FEWEST_GROUPS)
        cases = first_that_fit(cases, [len(case.images) for case in cases])
        with evaluating(self.model):
            store = cached_features(self.data.cache, images_of(cases), encoder)
        keys = self.data.cache.case_keys(cases)
        # Exams that are built from one pool of images form too few groups.
        is_pooled = len({case.group for case in cases}) < FEWEST_GROUPS
        group_of = attrgetter("person" if is_pooled else "group")
        return TrainingSample(
            [torch.from_numpy(store.stacked(bag)) for bag in keys],
            task.targets([case.label for case in cases]),
            task,
            list(map(group_of, cases)),
            self._patches(cases)[0] if encoder.patch_shape else None,
            self.data.seed,
            partial(self._outlined_patches, group_of),
        )

    def _outlined_patches(self, group_of: Callable[[Case], str], side: int) -> list[Outline]:
        """The seed makes these the images that taught the localiser."""
        masks = self._outlines(torch.Generator().manual_seed(self.data.seed), side)
        if not masks:
            return []
        cases = self.data.cases_in("train")
        keys, read = self.data.cache.keys, self._patches(cases)[1]
        groups = {image: group_of(case) for case in cases for image in case.images}
        return [Outline(read(*keys([image])), inside, groups[image]) for image, inside in masks]

    def fill_memory(self, memory: Memory) -> None:
        def fit() -> None:
            random = torch.Generator().manual_seed(self.data.seed)
            fill_memory(memory, self._patches(normal)[0], patients, random)

        normal = self._normal_cases()
        if patients := [c.person for c in normal]:
            self._fit_once(memory, fit, normal, patients)

    def normal_features(self) -> tuple[list[Tensor], list[str]]:
        """The backbone features of a bounded number of normal cases, and their patients."""
        normal, random = self._normal_cases(), torch.Generator().manual_seed(self.data.seed)
        order = torch.randperm(len(normal), generator=random)[:MOST_CASES_FOR_PLANES]
        cases = [normal[index] for index in order]
        batches = embed(self.model, self.data.loader(cases, self.model))
        return _bags_of(batches), [case.person for case in cases]

    def _normal_cases(self) -> list[Case]:
        is_normal = self.model.diagnostic_task.is_normal
        return without_repeats([c for c in self.data.cases_in("train") if is_normal(c.label)])

    def _patches(self, cases: Sequence[Case]) -> tuple[PatchCases, Callable[[str], Tensor]]:
        """Those of these cases, by position and by an image's key in the cache."""
        with evaluating(self.model):
            store = self.data.patches(cases, self.model.encoder, self.model.input_needs())
        keys = self.data.cache.case_keys(cases)

        def read(key: str) -> Tensor:
            return self.model.encoder.split_output(torch.from_numpy(store[key]))[1]

        return PatchCases(list(map(len, keys)), lambda case, image: read(keys[case][image])), read

    def _outlines(self, random: torch.Generator, side: int) -> list[tuple[Image, Tensor]]:
        """Random training images whose masks teach, each with (side, side) shares of its mask."""
        wanted, cache = self.data.train_masks, self.data.cache
        masked = outlined(images_of(self.data.cases_in("train")), cache) if wanted else []
        order = torch.randperm(len(masked), generator=random)[:MOST_OUTLINES].tolist()
        chosen = [masked[index] for index in (order if wanted == "all" else order[:wanted])]
        return [
            (image, torch.tensor(shares_inside(read_outline(image, view), view, side)))
            for image, view in zip(chosen, cache.views(chosen), strict=True)
        ]

    def calibrate(self) -> None:
        cases = self.data.development_cases()
        training = without_repeats([case for case in cases if case.split == "train"])
        validation = [case for case in cases if case.split == "val"]
        validation_keys = set(chain.from_iterable(self.data.cache.case_keys(validation)))
        training_keys = chain.from_iterable(self.data.cache.case_keys(training))
        leaked = torch.tensor([key in validation_keys for key in training_keys])
        loader = partial(self.data.loader, model=self.model)
        patients = {case.id: case.person for case in validation}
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
        bags, targets = self._first_patches
        if bags:
            fit_localiser(
                localiser, _held(bags), self.model.diagnostic_task, targets, [], _random()
            )
            vars(self).pop("_training_pass", None)  # Its features lack the localiser's.

    def fill_memory(self, memory: Memory) -> None:
        """Nothing says who the patients are, so each case counts as one."""
        task = self.model.diagnostic_task
        if task.any_anomaly() is None or not self._first_patches[0]:
            return
        bags, targets = self._first_patches
        normal = list(compress(bags, task.are_normal(targets)))
        fill_memory(memory, _held(normal), list(map(str, range(len(normal)))), _random())

    def normal_features(self) -> tuple[list[Tensor], list[str]]:
        is_normal = self.model.diagnostic_task.are_normal(self.training_targets().cpu())
        bags = list(compress(_bags_of(self._training_pass), is_normal))[:MOST_CASES_FOR_PLANES]
        return bags, list(map(str, range(len(bags))))

    @cached_property
    def sample(self) -> TrainingSample:
        encoder, (outputs, targets) = self.model.encoder, self._first_outputs
        if outputs:
            bags = [encoder.read_patches(bag.to(encoder.device).float()).cpu() for bag in outputs]
        else:
            bags, targets = _bags_of(self._training_pass), self.training_targets().cpu()
        bags = first_that_fit(bags, list(map(len, bags)))
        patches = _held(self._first_patches[0][: len(bags)]) if outputs else None
        task, names = self.model.diagnostic_task, list(map(str, range(len(bags))))
        return TrainingSample(
            bags, targets[: len(bags)], task, names, patches, torch.initial_seed()
        )

    @property
    def _first_patches(self) -> tuple[list[Tensor], Tensor]:
        outputs, targets = self._first_outputs
        return [self.model.encoder.split_output(bag)[1] for bag in outputs], targets

    @cached_property
    def _first_outputs(self) -> tuple[list[Tensor], Tensor]:
        """Backbone outputs and targets of the loader's first cases, which fit in memory."""
        encoder, bags, labels = self.model.encoder, list[Tensor](), []
        with torch.random.fork_rng(devices=[]), evaluating(self.model):
            for batch in self._training_loader():
                if batch.inputs.ndim != 4 or not encoder.patch_shape:
                    return [], batch.labels  # Ready-made features have no patches to learn from.
                for pixels in batch.inputs.to(encoder.device).split(list(batch.sizes)):
                    parts = map(encoder.backbone_output, pixels.split(CHUNK_SIZE))
                    bags.append(torch.cat([part.half().cpu() for part in parts]))
                labels.append(batch.labels.cpu())
                if sum(map(len, bags)) >= MOST_IMAGES_HELD:
                    break
        return bags, torch.cat(labels)

    def calibrate(self) -> None:
        training: Any = self.trainer.train_dataloader
        validation: Any = self.trainer.val_dataloaders
        if self._can_read_again(training) and self._can_read_again(validation):
            calibrate(self.model, self._learned_from(training), self._learned_from(validation))

    def _learned_from(self, batches: Iterable[CaseBatch]) -> Iterator[CaseBatch]:
        task = self.model.diagnostic_task
        for batch in batches:
            if not task.learns_from_normal_alone:
                yield batch
                continue
            cases = zip(batch.inputs.split(list(batch.sizes)), batch.labels.split(1), strict=True)
            for inputs, target in compress(cases, task.are_normal(batch.labels.cpu())):
                yield CaseBatch(inputs, (len(inputs),), target)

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


def _bags_of(batches: Iterable[CaseBatch]) -> list[Tensor]:
    return [bag for batch in batches for bag in batch.inputs.split(list(batch.sizes))]


def _held(bags: Sequence[Tensor]) -> PatchCases:
    return PatchCases(list(map(len, bags)), lambda case, image: bags[case][image])


def _random() -> torch.Generator:
    return torch.Generator().manual_seed(torch.initial_seed())


def data_module_of(trainer: Trainer) -> CaseBagDataModule | None:
    data = getattr(trainer, "datamodule", None)
    return data if isinstance(data, CaseBagDataModule) else None


def training_data(trainer: Trainer, model: TrainedModel) -> OurData | UsersData:
    data = data_module_of(trainer)
    return UsersData(trainer, model) if data is None else OurData(data, model)
