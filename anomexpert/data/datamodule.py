"""The one data module of every method."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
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
from anomexpert.data.cases import SPLITS, Case, Cohort, raise_problems, some_cases
from anomexpert.data.clinical import ClinicalFormat
from anomexpert.data.images.cache import FeatureExtractor, ImageCache, images_of
from anomexpert.data.images.frames import unreadable_problems, with_frames
from anomexpert.data.images.outlines import outlined
from anomexpert.data.images.readers import ImageReading
from anomexpert.data.images.store import ArrayStore
from anomexpert.data.names import with_printable_names
from anomexpert.data.needs import InputNeeds, NeedsInputs, labelled_for
from anomexpert.data.patients import with_dicom_patients
from anomexpert.data.selection import CohortRules, count_reasons, in_words
from anomexpert.data.sources import PHANTOM, phantom_sheet, read_source
from anomexpert.data.sources.labels import with_target
from anomexpert.data.sources.second_sheet import chosen_with_variables
from anomexpert.data.sources.sheets import SheetFormat
from anomexpert.data.splits import (
    SplitPlan,
    assign_splits,
    class_problems,
    hold_out_problems,
    novelty_problems,
    split_problems,
    target_problems,
)
from anomexpert.data.ties import count_leaks, has_leaks, with_ties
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

logger = logging.getLogger(__name__)


class CaseBagDataModule(LightningDataModule):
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
        target: Whether a label is one diagnosis, several, a grade, or only normal or not.
        select: Which cases to keep.
        clinical: The variables that a model reads besides the images.
        allow_leaks: Train although a patient or an image is in two splits, and deal the splits by
            patient alone. Every result then names any such leak.
        show_burned_in: Do not blur the pictures on pages where DICOM says BurnedInAnnotation YES.
        train_masks: How many training images' masks teach the model where to look, or "all".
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
        self._batch_size, self.num_workers = batch_size, num_workers
        self.max_train_images = max_train_images
        self.augment, self.augmentation = augment, augmentation
        self.cache = ImageCache(cache_dir, reading)
        self.cache.shows_burned_in = show_burned_in
        self.skip_unreadable, self.predict_on = skip_unreadable, predict_on
        self.scans_only, self.allow_leaks, self.train_masks = scans_only, allow_leaks, train_masks
        self.seed = torch.initial_seed()
        self._next_epoch = 0
        self._adopted = False

    def list_files(self) -> Cohort:
        """The source's cases that the rules keep, before any image is opened."""
        source, layout, labelled = self.source, self.sheet, self.predict_on != "all"
        if isinstance(source, str) and source == PHANTOM:
            folder = self.cache.private_folder()
            source = phantom_sheet(folder, self.phantom_cases, self.phantom_seed)
            layout = SheetFormat()
        may_lack_labels = self.select.may_drop_unlabelled
        cohort = read_source(
            source, layout, labelled, self.target, may_lack_labels, self.scans_only
        )
        cohort = with_target(with_printable_names(cohort), self.target)
        return chosen_with_variables(cohort, self.clinical, self.select, layout, source, labelled)

    @cached_property
    def batch_size(self) -> int:
        return self._batch_size or suited_batch_size(self.cohort.cases)

    @cached_property
    def cohort(self) -> Cohort:
        listed = self.list_files()
        raise_problems(listed.problems)
        cohort = with_frames(listed, self.cache, self.skip_unreadable, self.scans_only)
        cohort = with_dicom_patients(cohort, self.cache)
        for reason, count in Counter(skipped.reason for skipped in cohort.skipped).most_common(5):
            logger.warning(f"Files skipped: {count}, since {reason}.")
        if emptied := len(listed.cases) - len(cohort.cases):
            logger.warning(f"Cases left with no image: {emptied}.")
        if cohort.excluded:
            logger.info(f"Cases excluded: {in_words(count_reasons(cohort.excluded))}.")
        for warning in cohort.warnings:
            logger.warning(warning)
        return cohort

    @cached_property
    def source_cases(self) -> list[Case]:
        """The source's cases, with no splits but its own."""
        cases = self.cohort.sound_cases()
        return cases if self.allow_leaks else with_ties(cases, self.cache)

    @cached_property
    def cases(self) -> list[Case]:
        """All cases, each with its split."""
        cases = assign_splits(self.source_cases, self.split_plan)
        raise_problems(self._split_problems(cases, self.split_plan))
        return cases

    def split(self, plan: SplitPlan) -> list[Case]:
        """All cases under another plan, checked for training."""
        cases = assign_splits(self.source_cases, plan)
        problems = self._split_problems(cases, plan)
        raise_problems(problems + _training_problems(cases, self.target))
        return cases

    def _split_problems(self, cases: Sequence[Case], plan: SplitPlan) -> list[str]:
        unclear = hold_out_problems(cases, plan)
        if not self.allow_leaks:
            return unclear + split_problems(cases)
        for problem in unclear:
            logger.warning(problem)
        return split_problems(cases, allow_leaks=True)

    def adopt(self, cases: Sequence[Case]) -> None:
        """Use these cases and splits as they are: those with which a stored run was started."""
        self.cases, self._adopted = list(cases), True

    def training_problems(self) -> list[str]:
        """Why no model can be trained on this source. One can still be tested on it."""
        return [] if self._adopted else _training_problems(self.cases, self.target)

    @property
    def class_names(self) -> list[str]:
        raise_problems(self.training_problems())
        return self.target.classes_among(name for case in self.cases for name in case.classes)

    def cases_in(self, split: str) -> list[Case]:
        return [case for case in self.cases if case.split == split]

    def development_cases(self) -> list[Case]:
        """Those that train or choose a model."""
        cases = self.cases_in("train") + self.cases_in("val")
        return [c for c in cases if self.target.kind != NOVELTY or self.target.is_normal(c.label)]

    def development_keys(self) -> list[str]:
        return self.cache.keys(images_of(self.development_cases()))

    def has_leaks(self) -> bool:
        return self.allow_leaks and has_leaks(count_leaks(self.cases, self.cache))

    def prepare(self, model: NeedsInputs) -> None:
        """Read every image now, so that a bad one stops a run before it starts."""
        raise_problems(self.training_problems())
        needs = model.input_needs()
        self._check_masks(needs)
        encoder = self._cached_encoder(needs, for_training=True)
        if encoder is not None and encoder.patch_shape:
            # Features have to wait until the localiser is fitted.
            self.patches(self.cases, encoder, needs)
            return
        self._store(self.cases_in("train"), needs, for_training=True)
        self._store([case for case in self.cases if case.split in ("val", "test")], needs)

    def _check_masks(self, needs: InputNeeds) -> None:
        require(
            needs.has_heat_maps or not self.train_masks,
            'data.train_masks needs a model with heat maps: add "learned" to '
            "model.encoder.readout.regions.",
        )
        if needs.has_heat_maps:
            outlined(images_of(self.cases), self.cache)
            count = len(outlined(images_of(self.cases_in("train")), self.cache))
            require(
                count >= (1 if self.train_masks == "all" else self.train_masks),
                f"data.train_masks is {self.train_masks}, and {count} training images have a mask "
                'that marks something. Fill in the column "mask", or ask for fewer or for "all".',
            )

    def patches(
        self, cases: Sequence[Case], encoder: FeatureExtractor, needs: InputNeeds
    ) -> ArrayStore:
        needs.require_reading(self.cache.reading)
        with full_float32(needs.device):
            store = self.cache.patches(images_of(cases), encoder)
        raise_problems(unreadable_problems(cases, self.cache))
        return store

    def distinct_features(self, cases: Sequence[Case], encoder: FeatureExtractor) -> torch.Tensor:
        """(images, backbone width). An image that recurs, also as a copy, counts once."""
        store = self.cache.features(images_of(cases), encoder)
        keys = dict.fromkeys(self.cache.keys(images_of(cases)))
        return torch.from_numpy(np.stack([store[key] for key in keys]))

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
                store = self.cache.features(images, encoder)
        elif for_training and self.augments(needs):
            store = self.cache.pixels(images, self.augmentation.source_side(side), True)
        else:
            store = self.cache.pixels(images, side)
        raise_problems(unreadable_problems(cases, self.cache))
        return store


def _training_problems(cases: Sequence[Case], target: TargetFormat) -> list[str]:
    if unlabelled := [case for case in cases if not case.label]:
        return [f"Cases {some_cases(unlabelled)} have no label. Fill it in, or remove them."]
    if target.kind == NOVELTY:
        return novelty_problems(cases, target)
    return target_problems(cases, target) + class_problems(cases)
