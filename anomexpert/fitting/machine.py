"""Fitting a run to the machine: its device, its precision, and who starts its processes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import joblib
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from anomexpert.errors import InputError, first_line, require
from anomexpert.fitting.checkpointing import DurableCheckpointIO
from anomexpert.presets.layers import listed
from anomexpert.recipe.parsing import as_input_errors

AUTO = "auto"


class FlushDenormals(Callback):
    """In a training step, a float32 below 1e-38 counts as zero.

    Sharp attention and weight decay make many of them, and Intel's cores are very slow on each.
    The setting holds for the whole thread, and NumPy warns of it, so it lasts for a step only.
    """

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        torch.set_flush_denormal(True)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        torch.set_flush_denormal(False)

    on_exception = on_train_batch_end


def make_trainer(
    options: dict[str, Any],
    callbacks: list[Callback],
    started_in: str | None,
    sees_pixels: bool,
    trainer_class: Callable[..., Trainer] = Trainer,
) -> Trainer:
    """A Trainer that can run here, or an InputError that says what to change.

    Args:
        options: The Trainer's arguments, as a recipe gives them.
        callbacks: Ours, which come after the user's.
        started_in: The precision of the run that is resumed, if one is.
        sees_pixels: Whether training runs the encoder, as opposed to reading cached features.
        trainer_class: Makes the Trainer from its arguments.
    """
    accelerator = chosen_accelerator(options["accelerator"])
    if torch.get_num_threads() > joblib.cpu_count():  # PyTorch overlooks a container's quota.
        torch.set_num_threads(joblib.cpu_count())
    if accelerator == "cpu":
        _hide_unusable_gpus()
    precision = options["precision"]
    if precision in (None, AUTO):
        fast = sees_pixels and bf16_is_faster(accelerator, also_on_cpu=precision == AUTO)
        precision = started_in or ("bf16-mixed" if fast else "32-true")
    plugins = [*listed(options["plugins"]), DurableCheckpointIO(), *_launcher(options)]
    # Deterministic mode would also fill every new tensor with NaN, which only costs time.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    chosen: dict[str, Any] = {
        "accelerator": accelerator,
        "precision": precision,
        "plugins": plugins,
        "callbacks": [*listed(options["callbacks"]), FlushDenormals(), *callbacks],
        "use_distributed_sampler": False,
    }
    if options["enable_progress_bar"] is None:
        chosen["enable_progress_bar"] = any(isinstance(c, ProgressBar) for c in chosen["callbacks"])
    with as_input_errors():
        trainer = trainer_class(**options | chosen)
    if not any(isinstance(plugin, LightningEnvironment) for plugin in plugins):
        _require_a_task_for_each_device(trainer)
    working_device(trainer.strategy.root_device, "--trainer.accelerator")
    return trainer


def chosen_accelerator(asked: Any) -> Any:
    """`auto` is CUDA or the CPU, in every command. Apple's GPU is untried, so it is opt-in."""
    if asked == AUTO:
        return "cuda" if torch.cuda.is_available() else "cpu"
    if asked == "gpu":
        return "mps" if torch.backends.mps.is_available() else "cuda"
    return asked


def working_device(asked: str | torch.device, option: str) -> torch.device:
    """The device that the user's `option` names, once it has computed something.

    A GPU counts as available even if its driver, or the card itself, is too old for this PyTorch.
    """
    name = chosen_accelerator(asked)
    with _naming_the_remedy(name, option):
        probe = torch.ones(1, device=name)
        (probe + probe).item()
    return probe.device


@contextmanager
def _naming_the_remedy(device: str | torch.device, option: str) -> Iterator[None]:
    try:
        yield
    # PyTorch asserts that it was built with CUDA, and imports a module for rarer devices.
    except (RuntimeError, AssertionError, ImportError) as error:
        remedy = f"Add `{option} cpu`"
        if str(device).startswith("cuda"):
            remedy += (
                ", or install a PyTorch that fits the GPU and its driver (see `nvidia-smi` and "
                f"pytorch.org/get-started). This one is built for CUDA {torch.version.cuda}"
            )
        reason = first_line(error).rstrip(".")
        raise InputError(f"Cannot use {option} {device}: {reason}. {remedy}.") from error


def _hide_unusable_gpus() -> None:
    """Adam starts CUDA wherever a GPU is listed, even for weights that are all on the CPU."""
    if torch.cuda.is_available():
        try:
            torch.cuda.init()
        except RuntimeError:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""


def bf16_is_faster(accelerator: Any, also_on_cpu: bool) -> bool:
    """Only with instructions for it. Emulated, it is slower than float32."""
    if accelerator == "cuda":
        with _naming_the_remedy(accelerator, "--trainer.accelerator"):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(accelerator == "cpu" and also_on_cpu and torch.cpu._is_avx512_bf16_supported())


def _srun_tasks() -> int:
    """How many copies of this command srun has started. SLURM_NTASKS is only what was booked."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) if SLURMEnvironment.detect() else 1


def _launcher(options: dict[str, Any]) -> list[ClusterEnvironment]:
    """In any Slurm job, Lightning assumes that srun has started a process for each device."""
    is_chosen = any(isinstance(plugin, ClusterEnvironment) for plugin in listed(options["plugins"]))
    if is_chosen or TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    if _srun_tasks() > 1:
        require(
            "SLURM_NTASKS_PER_NODE" in os.environ,
            f"srun has started {_srun_tasks()} copies of this command. Give it --ntasks=1, or "
            "--ntasks-per-node with the number of --trainer.devices.",
        )
        return []
    require(
        options["num_nodes"] == 1,
        "On several nodes, start the command with srun, and give that --ntasks-per-node with the "
        "number of --trainer.devices.",
    )
    return [LightningEnvironment()]


def _require_a_task_for_each_device(trainer: Trainer) -> None:
    devices = trainer.num_devices * trainer.num_nodes
    require(
        _srun_tasks() in (1, devices) or TorchElasticEnvironment.detect(),
        f"srun has started {_srun_tasks()} copies of this command, but --trainer.devices times "
        f"--trainer.num_nodes is {devices}. Make them equal, or give srun --ntasks=1.",
    )
