"""The plain recipe: Pillow and torchvision for each image, float32, eager, and a bare loop."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import PIL.Image
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from anomexpert import Bags, CaseBatch, CaseClassifier
from anomexpert.data.cases import Case
from anomexpert_experiments.speed.measuring import DEVICE, ON_GPU
from anomexpert_experiments.speed.samples import BATCH_SIZE


def loader(cases: Sequence[Case], model: CaseClassifier, workers: int) -> DataLoader[Case]:
    """It decodes and augments every image again in each epoch."""
    config = model.encoder.config
    steps = [
        transforms.RandomResizedCrop(config.image_size, scale=(0.4, 1)),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(brightness=0.4, contrast=0.4),
        transforms.RandomAffine(15, scale=(0.8, 1.2)),
        transforms.RandomGrayscale(0.2),
        transforms.ToTensor(),
        transforms.Normalize(config.mean, config.std),
    ]
    read = partial(_read_batch, transforms.Compose(steps), model.class_names)
    dataset = cast(Dataset[Case], cases)
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=workers, collate_fn=read)


def _read_batch(transform: transforms.Compose, classes: list[str], cases: list[Case]) -> CaseBatch:
    files = [image.file for case in cases for image in case.images]
    images = [transform(PIL.Image.open(file).convert("RGB")) for file in files]
    sizes = tuple(len(case.images) for case in cases)
    labels = [classes.index(case.label) for case in cases]
    return CaseBatch(torch.stack(images), sizes, torch.tensor(labels))


def training(model: CaseClassifier, cases: Sequence[Case]) -> Callable[[], None]:
    """Return a function that trains the model for one epoch."""
    batches = loader(cases, model.to(DEVICE), workers=4 if ON_GPU else 0)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, weight_decay=1e-5)

    def train_epoch() -> None:
        for batch in batches:
            features = model.encoder.backbone(batch.inputs.to(DEVICE))
            diagnosis = model.aggregate(Bags.from_flat(features, batch.sizes))
            losses = model.losses(diagnosis, batch._replace(labels=batch.labels.to(DEVICE)))
            optimizer.zero_grad()
            torch.stack(list(losses.values())).sum().backward()
            optimizer.step()

    return train_epoch
