"""The two methods whose images all act on one another, on very large bags."""

import time

import torch

from anomexpert import Bags, CaseClassifier, EncoderConfig
from anomexpert_baselines import Mamba2MIL, TransMIL
from anomexpert_experiments.speed.measuring import Bench, Row, with_peak_memory
from anomexpert_experiments.speed.samples import CLASS_NAMES

SIZES = (1_000, 10_000)
ROUNDS = 2


def bags(bench: Bench) -> list[Row]:
    rows, counts = [], [bench.scaled(size, 1) for size in SIZES]
    for method in (Mamba2MIL, TransMIL):
        (few_seconds, few_gb), (many_seconds, many_gb) = (
            with_peak_memory(_processor_seconds, method, size) for size in counts
        )
        what = f"{method.__name__}, a bag of {counts[1]:,} against {counts[0]:,}"
        times = f"{few_seconds:.2f} s and {many_seconds:.2f} s of one core, from features"
        sizes = f"{few_gb:.2f} GB and {many_gb:.2f} GB, the whole process"
        rows.append(Row.at_most(f"{what}, × time", many_seconds / few_seconds, 12, times))
        rows.append(Row.at_most(f"{what}, × memory", many_gb / few_gb, 12, sizes))
    return rows


@torch.no_grad()
def _processor_seconds(method: type[CaseClassifier], size: int) -> float:
    torch.set_num_threads(1)
    model = method(class_names=CLASS_NAMES, encoder=EncoderConfig("resnet18", "random")).eval()
    bag = Bags.from_flat(torch.randn(size, model.encoder.width), [size])
    started = time.process_time()
    for _ in range(ROUNDS):
        model.aggregate(bag)
    return (time.process_time() - started) / ROUNDS
