"""The plain recipe: Pillow and torchvision for each image, float32, eager, and a bare loop."""

from collections.abc import Sequence
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from anomexpert import Bags, CaseBatch, CaseClassifier, Diagnosis
from anomexpert.data.cases import Case
from anomexpert.evaluation.metrics import classification_metrics
from anomexpert_experiments.speed.measuring import DEVICE, any_algorithm

BATCH_SIZE, MOST_TRAINING_IMAGES = 8, 25
WORKERS = 4 if DEVICE.type == "cuda" else 0


def plain_augmentation(side: int) -> list[Any]:
    return [
        transforms.RandomResizedCrop(side, scale=(0.4, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(brightness=0.4, contrast=0.4),
        transforms.RandomAffine(15, scale=(0.8, 1.2)),
        transforms.RandomGrayscale(0.2),
    ]


class PlainCases(Dataset[tuple[Tensor, int]]):
    def __init__(self, cases: Sequence[Case], model: CaseClassifier, training: bool) -> None:
        self.cases, self.class_names, self.training = cases, model.class_names, training
        config = model.encoder.config
        side = config.image_size
        changes = plain_augmentation(side) if training else [transforms.Resize((side, side))]
        self.transform = transforms.Compose(
            [*changes, transforms.ToTensor(), transforms.Normalize(config.mean, config.std)]
        )

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        case = self.cases[index]
        files = [image.file for image in case.images]
        if self.training:
            files = [files[i] for i in torch.randperm(len(files))[:MOST_TRAINING_IMAGES]]
        images = [self.transform(PIL.Image.open(file).convert("RGB")) for file in files]
        return torch.stack(images), self.class_names.index(case.label)

    def batches(self, workers: int = WORKERS) -> DataLoader[Any]:
        return DataLoader(self, BATCH_SIZE, self.training, num_workers=workers, collate_fn=_joined)


class PlainTraining:
    def __init__(self, model: CaseClassifier, cases: Sequence[Case], epochs: int) -> None:
        self.model = model.to(DEVICE)
        self.batches = PlainCases(cases, model, training=True).batches()
        self.optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=1e-5)
        self.decay = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, epochs, 1e-6)

    @any_algorithm()
    def epoch(self) -> None:
        self.model.train()
        for batch in self.batches:
            on_device = batch._replace(labels=batch.labels.to(DEVICE))
            losses = self.model.losses(self._diagnose(batch), on_device)
            self.optimizer.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            self.optimizer.step()
        self.decay.step()

    @torch.no_grad()
    def f1(self, cases: Sequence[Case]) -> float:
        self.model.eval()
        batches = PlainCases(cases, self.model, training=False).batches()
        results = [(self._diagnose(batch).logits.cpu(), batch.labels) for batch in batches]
        logits, labels = (torch.cat(column) for column in zip(*results, strict=True))
        return classification_metrics(logits.softmax(dim=1).numpy(), labels.numpy())["f1"]

    def _diagnose(self, batch: CaseBatch) -> Diagnosis:
        features = self.model.encoder.backbone(batch.inputs.to(DEVICE))
        return self.model.aggregate(Bags.from_flat(features, batch.sizes))


def _joined(cases: list[tuple[Tensor, int]]) -> CaseBatch:
    images, labels = zip(*cases, strict=True)
    return CaseBatch(torch.cat(images), tuple(map(len, images)), torch.tensor(labels))
