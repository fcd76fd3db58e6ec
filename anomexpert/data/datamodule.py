"""The one data module of every method."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import BatchSampler, DataLoader

from anomexpert.bags import CaseBatch, sent
from anomexpert.data.augment import Augmentation
from anomexpert.data.batches import CaseBatches, EpochSampler, RankBatches, already_batched
from anomexpert.data.cases import Case, Cohort, is_synthetic, raise_problems
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.frames import unreadable_problems, with_frames
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.images.store import ArrayStore
from anomexpert.data.sources import PHANTOM, phantom_sheet, read_source
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.data.splits import SplitPlan, assign_splits, class_problems, split_problems
from anomexpert.errors import require
from anomexpert.module import CaseClassifier

WORKERS_FOR_A_GPU = 4

logger = logging.getLogger(__name__)


class CaseBagDataModule(LightningDataModule):
    """Cases from a source, as batches of pixels or, for a frozen encoder, of cached features.

    Args:
        source: "phantom", a folder (SPLIT/CLASS/CASE/files or CLASS/CASE/files) or a sheet.
        batch_size: Cases per batch, over all devices together.
        max_train_images: Train on at most this many random images of a case. Evaluation uses all.
        augment: Whether training images are augmented.
        augmentation: How they are.
        split: How cases are split.
        sheet: How to read a sheet that has its own conventions.
        reading: What of each file the model sees.
        skip_unreadable: Leave out files that cannot be read, and list them in skipped.csv.
        phantom_cases: The size of the phantom.
        phantom_seed: The seed of the phantom.
        num_workers: Processes that prepare batches of pixels: by default 4 for a GPU on Linux,
            and otherwise none. Results do not depend on it.
        cache_dir: Where pixels and features are kept; by default the user's cache folder.
    """

    def __init__(
        self,
        source: str = PHANTOM,
        batch_size: int = 8,
        max_train_images: int | None = 25,
        augment: bool = True,
        augmentation: Augmentation = Augmentation(),  # noqa: B008 - it is immutable
        split: SplitPlan = SplitPlan(),  # noqa: B008
        sheet: SheetFormat = SheetFormat(),  # noqa: B008
        reading: ImageReading = ImageReading(),  # noqa: B008
        skip_unreadable: bool = False,
        phantom_cases: int = 600,
        phantom_seed: int = 0,
        num_workers: int | None = None,
        cache_dir: str | None = None,
    ) -> None:
        super().__init__()
        require(batch_size > 0 and (num_workers or 0) >= 0, "Need batch_size > 0, num_workers ≥ 0.")
        require(max_train_images is None or max_train_images > 0, "Need max_train_images > 0.")
        self.source, self.sheet, self.split_plan = source, sheet, split
        self.phantom_cases, self.phantom_seed = phantom_cases, phantom_seed
        self.batch_size, self.num_workers = batch_size, num_workers
        self.max_train_images = max_train_images
        self.augmentation = augmentation if augment else None
        self.cache = ImageCache(cache_dir, reading)
        self.skip_unreadable = skip_unreadable
        self._seed = torch.initial_seed()
        self._next_epoch = 0

    def list_files(self) -> Cohort:
        """The source's cases as it names them, before any image is opened."""
        if self.source != PHANTOM:
            return read_source(self.source, self.sheet)
        sheet = phantom_sheet(self.cache.folder, self.phantom_cases, self.phantom_seed)
        return read_source(sheet, SheetFormat())

    @cached_property
    def cohort(self) -> Cohort:
        listed = self.list_files()
        raise_problems(listed.problems)
        cohort = with_frames(listed, self.cache, self.skip_unreadable)
        for reason, count in Counter(skipped.reason for skipped in cohort.skipped).most_common(5):
            logger.warning(f"Files skipped: {count}, since {reason}.")
        if emptied := len(listed.cases) - len(cohort.cases):
            logger.warning(f"Cases left with no image: {emptied}.")
        for warning in cohort.warnings:
            logger.warning(warning)
        return cohort

    @property
    def source_cases(self) -> list[Case]:
        """The source's cases, with no splits but its own."""
        return self.cohort.sound_cases()

    @cached_property
    def cases(self) -> list[Case]:
        return self.split(self.split_plan)

    def split(self, plan: SplitPlan) -> list[Case]:
        """All cases, split and checked for training."""
        cases = assign_splits(self.source_cases, plan)
        raise_problems(split_problems(cases) + class_problems(cases))
        return cases

    @property
    def class_names(self) -> list[str]:
        return sorted({case.label for case in self.cases})

    def cases_in(self, split: str) -> list[Case]:
        return [case for case in self.cases if case.split == split]

    def prepare(self, model: CaseClassifier) -> None:
        """Read every image now, so that a bad one stops a run before it starts."""
        training = self.cases_in("train")
        model.check_training_cases(training)
        model.reading = self.cache.reading
        self._store(training, model, for_training=True)
        self._store([case for case in self.cases if case.split != "train"], model)

    def require_a_case_for_each_device(self, devices: int) -> None:
        require(
            min(self.batch_size, len(self.cases_in("train"))) >= devices,
            f"A batch is shared out among the {devices} devices: raise --data.batch_size.",
        )

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        model, training = self._model(), self.cases_in("train")
        self.require_a_case_for_each_device(model.trainer.world_size)
        self.prepare(model)
        model.weigh_classes(torch.tensor([model.class_names.index(c.label) for c in training]))
        model.trained_on_synthetic = is_synthetic(training)
        if model.encoder.neck is not None:
            features = self._store(training, model)
            keys = dict.fromkeys(self.cache.keys(images_of(training)))
            stacked = torch.from_numpy(np.stack([features[key] for key in keys]))
            model.encoder.neck.standardise_like(stacked)

    def train_dataloader(self) -> DataLoader[CaseBatch]:
        cases = self.cases_in("train")
        return self.loader(
            cases, self._model(), EpochSampler(len(cases), self._seed, self._next_epoch)
        )

    def val_dataloader(self) -> DataLoader[CaseBatch]:
        return self.loader(self.cases_in("val"), self._model())

    def loader(
        self, cases: Sequence[Case], model: CaseClassifier, sampler: EpochSampler | None = None
    ) -> DataLoader[CaseBatch]:
        """Without a sampler: every image of these cases, in a fixed order, for evaluation."""
        self.require_same_reading(model)
        known = {"", *model.class_names}
        raise_problems(
            [
                f"Unknown class {case.label!r} in case {case.id!r}: "
                f"the model knows {', '.join(model.class_names)}."
                for case in cases
                if case.label not in known
            ]
        )
        for_training = sampler is not None
        batches = CaseBatches(
            cases,
            self.cache.case_keys(cases),
            self._store(cases, model, for_training),
            model.class_names,
            model.encoder.config.image_size,
            self.max_train_images,
            self.augmentation,
        )
        on_gpu = model.device.type == "cuda"
        # Workers that nobody asked for are forked, since others would run the user's script again.
        by_default = self.num_workers is None and on_gpu and sys.platform == "linux"
        workers = WORKERS_FOR_A_GPU if by_default else self.num_workers or 0
        workers *= not self._uses_features(model, for_training)
        return DataLoader(
            batches,
            batch_sampler=self._batch_sampler(sampler, len(cases)),
            collate_fn=already_batched,  # type: ignore[arg-type]
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if by_default and workers else None,
            pin_memory=on_gpu,
            # Without its own generator, a loader draws from the stream that dropout uses.
            generator=torch.Generator(),
        )

    def transfer_batch_to_device(
        self, batch: CaseBatch, device: torch.device, dataloader_idx: int
    ) -> CaseBatch:
        # Lightning's own walks through every image's plane name, in search of tensors.
        return CaseBatch._make(sent(f, device) if torch.is_tensor(f) else f for f in batch)

    def require_same_reading(self, model: CaseClassifier) -> None:
        require(
            model.reading in (None, self.cache.reading),
            f"The model was trained with {model.reading}, so data.reading must be the same.",
        )

    def state_dict(self) -> dict[str, Any]:
        # After a resume, workers start on the first epoch before Lightning tells the sampler which.
        assert self.trainer is not None
        return {"next_epoch": self.trainer.current_epoch + 1}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._next_epoch = state_dict["next_epoch"]

    def _model(self) -> CaseClassifier:
        assert self.trainer is not None
        model = self.trainer.lightning_module
        assert isinstance(model, CaseClassifier)
        return model.to(self.trainer.strategy.root_device)

    def _batch_sampler(self, sampler: EpochSampler | None, cases: int) -> BatchSampler:
        if sampler is None:
            # Every rank validates on all cases, so none is left out or counted twice.
            return BatchSampler(range(cases), self.batch_size, drop_last=False)
        rank, ranks = (
            (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        )
        return RankBatches(sampler, self.batch_size, rank, ranks)

    def _uses_features(self, model: CaseClassifier, for_training: bool) -> bool:
        return model.encoder.config.frozen and not (for_training and self.augmentation)

    def _store(
        self, cases: Sequence[Case], model: CaseClassifier, for_training: bool = False
    ) -> ArrayStore:
        images, side = images_of(cases), model.encoder.config.image_size
        if self._uses_features(model, for_training):
            store = self.cache.features(images, model.encoder)
        elif for_training and self.augmentation:
            store = self.cache.pixels(images, self.augmentation.source_side(side), True)
        else:
            store = self.cache.pixels(images, side)
        raise_problems(unreadable_problems(cases, self.cache))
        return store
