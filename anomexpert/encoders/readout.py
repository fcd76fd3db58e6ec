"""Features from the inner stages of a network, pooled over regions of the image."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from anomexpert.errors import InputError, require, some

Region = Literal["whole", "centre", "max", "token", "learned"]
# No convolutional network has this many stages, and no usual transformer has fewer blocks.
FEWEST_BLOCKS = 8


@dataclass(frozen=True)
class Readout:
    """Each region of each stage, side by side: the first stage's regions come first.

    Args:
        stages: Stages of a convolutional network, or blocks of a transformer. 0 is the first, and
            -1 the last. With null: a transformer's blocks at 7/12 and 9/12 of its depth, or the
            two stages before a convolutional network's last.
        regions: "whole" is the mean of the map, "centre" the mean over the central half of each
            side, "max" the maximum of the map, and "token" a transformer's class token. "learned"
            is where training finds the findings to be, and gives the model its heat maps. It reads
            only the stage that is listed last.
    """

    stages: list[int] | None = field(default_factory=lambda: [-2, -1])
    regions: list[Region] = field(default_factory=lambda: ["whole", "centre"])

    def __post_init__(self) -> None:
        stages = [0] if self.stages is None else self.stages
        for name, values in (("stages", stages), ("regions", self.regions)):
            require(
                isinstance(values, list | tuple) and values and len(set(values)) == len(values),
                f"encoder.readout.{name} takes a list of one or more entries, each once.",
            )
        require(
            set(self.regions) <= set(get_args(Region)),
            f"encoder.readout.regions takes {some(get_args(Region))}, not {self.regions}.",
        )

    @property
    def is_learned(self) -> bool:
        return "learned" in self.regions


class Stage(NamedTuple):
    """A map (images, width, rows, columns), and the class token (images, width) if there is one."""

    map: Tensor
    token: Tensor | None = None


def read_out(network: nn.Module, images: Tensor, readout: Readout) -> Tensor:
    """(images, 3, side, side) → (images, Σ_stages width · regions), in float32.

    The learned region is not pooled yet. In its place, all patches follow the other features.
    """
    return pooled_stages(stages_of(network, images, readout), readout)


def stages_of(network: nn.Module, images: Tensor, readout: Readout) -> list[Stage]:
    if callable(all_stages := getattr(network, "read_stages", None)):
        found = all_stages(images)
        return [found[index] for index in stage_positions(readout.stages, len(found))]
    return _timm_stages(network, images, readout)


def pooled_stages(stages: Sequence[Stage], readout: Readout) -> Tensor:
    fixed = [region for region in readout.regions if region != "learned"]
    parts = [_pooled(stage, region) for stage in stages for region in fixed]
    if readout.is_learned:
        parts.append(_square_map(stages[-1]).permute(0, 2, 3, 1).flatten(1))
    return torch.cat(parts, dim=1)


def _timm_stages(network: nn.Module, images: Tensor, readout: Readout) -> list[Stage]:
    intermediates = getattr(network, "forward_intermediates", None)
    listed = getattr(network, "feature_info", None)
    if intermediates is None or listed is None:
        raise InputError(
            f"{type(network).__name__} offers no stages to read out. Set encoder.readout to null, "
            "or choose a network with timm's forward_intermediates."
        )
    positions = stage_positions(readout.stages, len(listed))
    options = {}
    if "return_prefix_tokens" in inspect.signature(intermediates).parameters:
        options["return_prefix_tokens"] = getattr(network, "cls_token", None) is not None
    # timm returns stages in the network's order, and stops after the last one that is asked for.
    ordered = sorted(positions)
    found = intermediates(
        images, indices=ordered, norm=True, stop_early=True, intermediates_only=True, **options
    )
    stages = {
        position: Stage(output[0], output[1][:, 0]) if isinstance(output, tuple) else Stage(output)
        for position, output in zip(ordered, found, strict=True)
    }
    return [stages[position] for position in positions]


def stage_positions(stages: Sequence[int] | None, count: int) -> list[int]:
    if stages is None:
        # These describe texture and shape. Later ones describe the objects of the pretraining.
        # Saved models rely on this rule, so another one needs a new setting.
        is_transformer = count >= FEWEST_BLOCKS
        stages = [7 * count // 12 - 1, 9 * count // 12 - 1] if is_transformer else [-3, -2]
    require(
        all(-count <= stage < count for stage in stages),
        f"encoder.readout.stages is {list(stages)}, and the network has {count} stages: "
        f"choose from 0 to {count - 1}, or from -{count} to -1.",
    )
    positions = [stage % count for stage in stages]
    require(len(set(positions)) == len(positions), "encoder.readout.stages names a stage twice.")
    return positions


def _pooled(stage: Stage, region: Region) -> Tensor:
    if region == "token":
        if stage.token is None:
            raise InputError('The network has no class token: take "token" out of the regions.')
        return stage.token.float()
    values = _square_map(stage)
    if region == "whole":
        return values.mean(dim=(2, 3))
    if region == "max":
        return values.amax(dim=(2, 3))
    shares = _central_shares(values.shape[3], values.device)
    return (values * (shares[:, None] * shares)).sum(dim=(2, 3))


def _square_map(stage: Stage) -> Tensor:
    require(
        stage.map.ndim == 4 and stage.map.shape[2] == stage.map.shape[3],
        "The network's stages are not square maps: set encoder.readout to null.",
    )
    return stage.map.float()


def _central_shares(cells: int, device: torch.device) -> Tensor:
    """Each cell's share of the middle half of a side. A cell on its border counts in part."""
    edges = torch.arange(cells + 1, device=device) / cells
    return 2 * (edges[1:].clamp(0.25, 0.75) - edges[:-1].clamp(0.25, 0.75))
