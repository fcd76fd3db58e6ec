"""How long a study's unfinished runs will train, from the speed of each backbone here."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import torch

from anomexpert.data.cases import Case
from anomexpert_experiments.runs.run import Run
from anomexpert_experiments.studies.benchmark import StudyPlan, check_variants
from anomexpert_experiments.studies.execution import Machine

# A step has a forward pass, and a backward pass that costs twice as much.
FORWARD_SHARE = 1 / 3
# On a CPU, a larger batch takes longer to time and is no quicker for each image.
MOST_TIMED_IMAGES_ON_A_CPU = 32


class Duration(NamedTuple):
    """In seconds, if every run stops as early as it can, and if none stops early."""

    shortest: float
    longest: float


def expected_duration(studies: Sequence[StudyPlan], jobs: int | None) -> Duration | None:
    """Build every variant that has runs left, which also checks it, and time its backbone.

    Returns None if a backbone is frozen, since the time then goes into other work.
    """
    speeds: dict[str, float] = {}
    shortest, longest, has_frozen = 0.0, 0.0, False
    for planned in studies:
        machine = Machine.for_runs(planned.parts, jobs)
        for name, run in check_variants(planned).items():
            if run.model.encoder.config.frozen:
                has_frozen = True
                continue
            backbone = repr(run.recipe.settings["model"]["init_args"]["encoder"])
            if backbone not in speeds:
                speeds[backbone] = _seconds_for_an_image(run)
            left = sum(other.variant == name and not other.done for other in planned.runs)
            # On a CPU the timing used all threads, which the runs will share.
            devices = min(machine.gpus, machine.jobs) or 1
            epoch = left * speeds[backbone] * _images_in_an_epoch(run) / devices
            fewest, most = _epochs(run)
            shortest, longest = shortest + fewest * epoch, longest + most * epoch
    return None if has_frozen else Duration(shortest, longest)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return "a minute or two"


def _epochs(run: Run) -> tuple[int, int]:
    options, most = run.recipe.options, run.trainer.max_epochs or 0
    may_stop = options.patience is not None and options.choose_epoch != "last"
    return (min(most, 1 + (options.patience or 0)) if may_stop else most), most


def _training_images(run: Run, cases: Sequence[Case]) -> int:
    limit = run.data.max_train_images
    return sum(len(case.images[:limit]) for case in cases)


def _images_in_an_epoch(run: Run) -> float:
    """A validation image counts for its forward pass alone."""
    validated = sum(len(case.images) for case in run.data.cases_in("val"))
    return _training_images(run, run.data.cases_in("train")) + FORWARD_SHARE * validated


def _seconds_for_an_image(run: Run) -> float:
    """In a training step, with the run's device and precision. The first step only warms up."""
    device, cases = run.trainer.strategy.root_device, run.data.cases_in("train")
    count = round(_training_images(run, cases) / len(cases) * run.data.batch_size)
    count = min(count, MOST_TIMED_IMAGES_ON_A_CPU) if device.type == "cpu" else count
    encoder = run.model.encoder.to(device).train()
    shape = (count, 3, encoder.image_size, encoder.image_size)
    pixels, seconds = torch.randint(256, shape, dtype=torch.uint8, device=device), []
    for _ in range(2):
        start = time.perf_counter()
        with run.trainer.precision_plugin.forward_context():
            total = encoder(pixels).float().sum()
        total.backward()
        torch.zeros(1, device=device).item()  # This waits for a GPU to finish its work.
        seconds.append(time.perf_counter() - start)
    encoder.zero_grad()
    encoder.cpu()
    return seconds[-1] / count
