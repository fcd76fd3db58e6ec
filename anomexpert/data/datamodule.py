"""The one data module of every method."""

import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import pandas as pd
import torch
from lightning import LightningDataModule
from torch.utils.data import BatchSampler, DataLoader

from anomexpert.bags import CaseBatch, sent
from anomexpert.data.augment import Augmentation
from anomexpert.data.batches import (
    CaseBatches,
    EpochSampler,
    RankBatches,
    already_batched,
    suited_batch_size,
)
from anomexpert.data.cases import SPLITS, Case, raise_problems
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.images.cache import ImageCache, images_of
from anomexpert.data.images.encoding import FeatureExtractor, cached_features, cached_patches
from anomexpert.data.images.frames import unreadable_problems
from anomexpert.data.images.outlines import mask_problems
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.images.store import ArrayStore
from anomexpert.data.needs import InputNeeds, NeedsInputs, labelled_for
from anomexpert.data.phantom.exams import ANOMALIES
from anomexpert.data.selection import CohortRules
from anomexpert.data.sources import PHANTOM
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.data.split_cases import SplitCases
from anomexpert.data.splits import SplitPlan
from anomexpert.data.variables import values_of
from anomexpert.errors import InputError, require
from anomexpert.precision import full_float32
from anomexpert.tasks.target import NOVELTY, TargetFormat

if TYPE_CHECKING:
    Source = str | Path | pd.DataFrame
else:
    # A config can only hold text. Told of a class, its parser would try to import "exams.csv".
    Source = str

WORKERS_FOR_A_GPU = 4


class CaseBagDataModule(SplitCases, LightningDataModule):
    """Cases from a source, as batches of pixels or, for a frozen encoder, of cached features.

    Args:
        source: "phantom", a folder (SPLIT/CLASS/CASE/files or CLASS/CASE/files) or a sheet. From
            Python also a DataFrame with a sheet's columns.
        batch_size: Cases per batch, over all devices together. With null: 8, or up to 32 in a
            large cohort of small exams.
        max_train_images: Train on at most this many random images of a case. Evaluation uses all.
        augment: Whether training images are augmented. By default they are if the backbone trains.
        augmentation: The ranges of the random crops, flips and colour changes.
        split: How cases are split.
        sheet: How to read a sheet that has its own conventions.
        reading: What of each file the model sees.
        skip_unreadable: Leave out files that cannot be read, and list them in skipped.csv.
        scans_only: Leave out masks and other modalities than ultrasound, and list them there too.
        phantom_cases: The size of the phantom.
        phantom_seed: The seed of the phantom.
        num_workers: Processes that prepare batches of pixels: by default 4 for a GPU on Linux,
            and otherwise none. Results do not depend on it.
        cache_dir: Where pixels and features are kept; by default the user's cache folder.
        predict_on: The split that `Trainer.predict` diagnoses. With "all", cases need no label.
        target: Whether a label is one diagnosis, several, a grade, a number, or normal or not.
        select: Which cases to keep.
        clinical: The variables that a model reads besides the images.
        allow_leaks: Train although a patient or an image is in two splits, and deal the splits by
            patient alone. Every result then names any such leak.
        show_burned_in: Do not blur DICOM pictures on pages, although a name may be burned in.
        train_masks: How many training images' masks teach the model where to look, or "all".
        phantom_anomalies: How many anomalies the phantom has, from the paper's commonest on.
    """

    def __init__(
        self,
        source: Source = PHANTOM,
        batch_size: int | None = 8,
        max_train_images: int | None = 25,
        augment: bool | None = None,
        augmentation: Augmentation = Augmentation(),
        split: SplitPlan = SplitPlan(),
        sheet: SheetFormat = SheetFormat(),
        reading: ImageReading = ImageReading(),
        skip_unreadable: bool = False,
        phantom_cases: int = 600,
        phantom_seed: int = 0,
        num_workers: int | None = None,
        cache_dir: str | None = None,
        predict_on: Literal["train", "val", "test", "all"] = "test",
        target: TargetFormat = TargetFormat(),
        select: CohortRules = CohortRules(),
        clinical: ClinicalFormat = ClinicalFormat(),
        scans_only: bool = True,
        allow_leaks: bool = False,
        show_burned_in: bool = False,
        train_masks: int | Literal["all"] = 0,
        phantom_anomalies: int = ANOMALIES,
    ) -> None:
        super().__init__()
        require(train_masks == "all" or train_masks >= 0, 'train_masks is 0 or more, or "all".')
        require(batch_size is None or batch_size > 0, "Need batch_size > 0.")
        require((num_workers or 0) >= 0, "Need num_workers ≥ 0.")
        require(max_train_images is None or max_train_images > 0, "Need max_train_images > 0.")
        require(predict_on in (*SPLITS, "all"), "predict_on is train, val, test or all.")
        require(
            target.kind != NOVELTY or not (train_masks or clinical.columns),
            "A novelty model learns from normal images alone: remove data.train_masks and "
            "data.clinical.columns.",
        )
        self.source, self.sheet, self.split_plan = source, sheet, split
        self.target, self.select, self.clinical = target, select, clinical
        self.phantom_cases, self.phantom_seed = phantom_cases, phantom_seed
        self.phantom_anomalies = phantom_anomalies
        self._batch_size, self.num_workers = batch_size, num_workers
        self.max_train_images = max_train_images
        self.augment, self.augmentation = augment, augmentation
        self.cache = ImageCache(cache_dir, reading)
        self.cache.shows_burned_in = show_burned_in
        self.skip_unreadable, self.predict_on = skip_unreadable, predict_on
        self.scans_only, self.allow_leaks, self.train_masks = scans_only, allow_leaks, train_masks
        self.seed = torch.initial_seed()
        self._next_epoch = 0

    @cached_property
    def batch_size(self) -> int:
        return self._batch_size or suited_batch_size(self.cohort.cases)

    def prepare(self, model: NeedsInputs) -> None:
        """Read every image now, so that a bad one stops a run before it starts."""
        raise_problems(self.training_problems())
        needs = model.input_needs()
        require(
            needs.has_heat_maps or not self.train_masks,
            'data.train_masks needs a model with heat maps: add "learned" to '
            "model.encoder.readout.regions.",
        )
        if needs.has_heat_maps:
            raise_problems(mask_problems(self.cases, self.train_masks, self.cache))
        encoder = self._cached_encoder(needs, for_training=True)
        if encoder is not None and encoder.patch_shape:
            # Features have to wait until the localiser is fitted.
            self.patches(self.cases, encoder, needs)
            return
        self._store(self.cases_in("train"), needs, for_training=True)
        self._store([case for case in self.cases if case.split in ("val", "test")], needs)

    def patches(
        self, cases: Sequence[Case], encoder: FeatureExtractor, needs: InputNeeds
    ) -> ArrayStore:
        needs.require_reading(self.cache.reading)
        with full_float32(needs.device):
            store = cached_patches(self.cache, images_of(cases), encoder)
        raise_problems(unreadable_problems(cases, self.cache))
        return store

    def distinct_features(self, cases: Sequence[Case], encoder: FeatureExtractor) -> torch.Tensor:
        """(images, backbone width). An image that recurs, also as a copy, counts once."""
        store = cached_features(self.cache, images_of(cases), encoder)
        keys = list(dict.fromkeys(self.cache.keys(images_of(cases))))
        return torch.from_numpy(store.stacked(keys))

    def require_a_case_for_each_device(self, devices: int) -> None:
        require(
            min(self.batch_size, len(self.cases_in("train"))) >= devices,
            f"A batch is shared out among the {devices} devices: raise --data.batch_size.",
        )

    def setup(self, stage: str) -> None:
        if stage == "fit" and self.trainer is not None:
            raise_problems(self.training_problems())
            self.require_a_case_for_each_device(self.trainer.world_size)

    def train_dataloader(self) -> DataLoader[CaseBatch]:
        cases = self.cases_in("train")
        self._trainers_model().input_needs().warn_of_odd_values(cases)
        sampler = EpochSampler(len(cases), self.seed, self._next_epoch)
        return self.loader(cases, self._trainers_model(), sampler)

    def val_dataloader(self) -> DataLoader[CaseBatch]:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> DataLoader[CaseBatch]:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> DataLoader[CaseBatch]:
        return self._evaluation_loader(self.predict_on)

    def loader(
        self, cases: Sequence[Case], model: NeedsInputs, sampler: EpochSampler | None = None
    ) -> DataLoader[CaseBatch]:
        """Without a sampler: every image of these cases, in a fixed order, for evaluation."""
        needs, for_training = model.input_needs(), sampler is not None
        batches = CaseBatches(
            labelled_for(needs.task, cases),
            self.cache.case_keys(cases),
            self._store(cases, needs, for_training),
            needs.task,
            needs.image_size,
            self.max_train_images,
            self.augmentation if self.augments(needs) else None,
            values_of(needs.variables, cases),
        )
        on_gpu = needs.device.type == "cuda"
        # Workers that nobody asked for are forked, since others would run the user's script again.
        by_default = self.num_workers is None and on_gpu and sys.platform == "linux"
        workers = WORKERS_FOR_A_GPU if by_default else self.num_workers or 0
        if self._cached_encoder(needs, for_training) is not None:
            workers = 0  # Looking features up is quicker than sending them between processes.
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

    def augments(self, needs: InputNeeds) -> bool:
        return needs.frozen_encoder is None if self.augment is None else self.augment

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        if not isinstance(batch, CaseBatch):
            return super().transfer_batch_to_device(batch, device, dataloader_idx)
        # Lightning's own walks through every image's plane name, in search of tensors.
        fields: list[Any] = [sent(f, device) if torch.is_tensor(f) else f for f in batch]
        return CaseBatch(*fields)

    def state_dict(self) -> dict[str, Any]:
        # After a resume, workers start on the first epoch before Lightning tells the sampler which.
        assert self.trainer is not None
        return {"next_epoch": self.trainer.current_epoch + 1}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # A checkpoint that is only tested must not move the first epoch of a later fit.
        if self.trainer is None or self.trainer.state.fn == "fit":
            self._next_epoch = state_dict["next_epoch"]

    def _trainers_model(self) -> NeedsInputs:
        if self.trainer is None:
            raise InputError("Without a Trainer, call loader(cases, model) to get batches.")
        return cast(NeedsInputs, self.trainer.lightning_module)

    def _evaluation_loader(self, split: str) -> DataLoader[CaseBatch]:
        cases = self.source_cases if split == "all" else self.cases_in(split)
        require(cases, f"The source has no {split} cases.")
        self._trainers_model().input_needs().warn_of_odd_values(cases)
        return self.loader(cases, self._trainers_model())

    def _batch_sampler(self, sampler: EpochSampler | None, cases: int) -> BatchSampler:
        if sampler is None:
            # Every rank validates on all cases, so none is left out or counted twice.
            return BatchSampler(range(cases), self.batch_size, drop_last=False)
        rank, ranks = (
            (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        )
        return RankBatches(sampler, self.batch_size, rank, ranks)

    def _cached_encoder(self, needs: InputNeeds, for_training: bool) -> FeatureExtractor | None:
        """The encoder whose cached features make the batches, or None if pixels do."""
        return None if for_training and self.augments(needs) else needs.frozen_encoder

    def _store(
        self, cases: Sequence[Case], needs: InputNeeds, for_training: bool = False
    ) -> ArrayStore:
        needs.require_reading(self.cache.reading)
        images, side = images_of(cases), needs.image_size
        if (encoder := self._cached_encoder(needs, for_training)) is not None:
            with full_float32(needs.device):
                store = cached_features(self.cache, images, encoder)
        elif for_training and self.augments(needs):
            store = self.cache.pixels(images, self.augmentation.source_side(side), True)
        else:
            store = self.cache.pixels(images, side)
        raise_problems(unreadable_problems(cases, self.cache))
        return store
