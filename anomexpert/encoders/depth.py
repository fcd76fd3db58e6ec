"""A transformer is kept only as deep as it is read."""

from functools import partial

from timm.models import VisionTransformer
from torch import Tensor, nn

from anomexpert.encoders.readout import Readout, stage_positions


def drop_unread_blocks(network: nn.Module, readout: Readout) -> None:
    """The network still loads weights that have all of its blocks."""
    if type(network) is VisionTransformer:
        depth = len(network.blocks)
        kept = max(stage_positions(readout.stages, depth)) + 1
        network.blocks = network.blocks[:kept]
        unread = [f"blocks.{block}." for block in range(kept, depth)]
        network.register_load_state_dict_pre_hook(partial(_skip_weights, unread))


def _skip_weights(
    unread: list[str], network: nn.Module, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    for name in [name for name in state if name.removeprefix(prefix).startswith(tuple(unread))]:
        del state[name]
