"""Very large bags, for the two methods in which all images of a case act on one another."""

import time

import torch

from anomexpert import Bags, CaseClassifier, EncoderConfig
from anomexpert_baselines import Mamba2MIL, TransMIL
from anomexpert_experiments.speed.measuring import Bench, Row, one_thread, with_peak_memory
from anomexpert_experiments.speed.samples import CLASS_NAMES

SIZES = (1_000, 10_000)
ROUNDS = 2


def bags(bench: Bench) -> list[Row]:
    rows = []
    few, many = (bench.scaled(size, 1) for size in SIZES)
    for method in (Mamba2MIL, TransMIL):
        (few_seconds, few_gb), (many_seconds, many_gb) = (
            with_peak_memory(_processor_seconds, method, size) for size in (few, many)
        )
        what = f"{method.__name__}, a bag of {many:,} against {few:,}"
        times = f"{few_seconds:.2f} s and {many_seconds:.2f} s of one core, from features"
        sizes = f"{few_gb:.2f} GB and {many_gb:.2f} GB, the whole process"
        rows.append(Row.at_most(f"{what}, × time", many_seconds / few_seconds, 12, times))
        rows.append(Row.at_most(f"{what}, × memory", many_gb / few_gb, 12, sizes))
    return rows


@torch.no_grad()
@one_thread()
def _processor_seconds(method: type[CaseClassifier], size: int) -> float:
    model = method(class_names=CLASS_NAMES, encoder=EncoderConfig("resnet18", "random")).eval()
    bag = Bags.from_flat(torch.randn(size, model.encoder.width), [size])
    started = time.process_time()
    for _ in range(ROUNDS):
        model.aggregate(bag)
    return (time.process_time() - started) / ROUNDS
