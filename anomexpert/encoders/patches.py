"""A vision transformer that skips the patches in which there is nothing to see."""

from typing import Any

import torch
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from anomexpert.encoders.readout import Readout, Stage, pooled_stages, stage_positions
from anomexpert.errors import require

# A change here changes what saved models compute, so it needs a new setting.
EMPTY_LEVELS = 4
CPU_GROUP, GPU_GROUP = 4, 64


def require_droppable_patches(network: nn.Module, name: str, side: int) -> None:
    require(
        type(network) is VisionTransformer
        and all(isinstance(block, Block) for block in network.blocks)
        and isinstance(network.patch_drop, nn.Identity)
        and type(network.patch_embed) is PatchEmbed
        and side % network.patch_embed.patch_size[0] == 0,
        "encoder.drop_empty_patches needs one of timm's plain vision transformers, such as "
        f"vit_tiny_patch16_224, and an image_size of whole patches. {name!r} at {side} px is not.",
    )


def _filled_patches(network: Any, pixels: Tensor) -> Tensor:
    """(images, patches): whether any pixel is clearly brighter than the image's darkest pixel.

    The reference is not black, which a change of contrast lifts. A blank image keeps all patches.
    """
    levels = pixels.float().amax(dim=1, keepdim=True)
    brightest = functional.max_pool2d(levels, network.patch_embed.patch_size).flatten(1)
    filled = brightest > levels.flatten(1).amin(dim=1, keepdim=True) + EMPTY_LEVELS
    return filled | (filled.sum(dim=1, keepdim=True) == 0)


def encode_filled(network: Any, images: Tensor, pixels: Tensor, readout: Readout | None) -> Tensor:
    """What the network gives from each image's filled patches, whatever else is in the batch."""
    filled = _filled_patches(network, pixels)
    if torch.compiler.is_exporting():
        # A graph has fixed shapes, so there the empty patches are only masked.
        return _encode(network, images, filled, readout, skip=False)
    # A group is padded to its fullest image, so images with about as many patches go together.
    order = filled.sum(dim=1).argsort(stable=True)
    groups = order.split(CPU_GROUP if images.is_cpu else GPU_GROUP)
    features = [_encode(network, images[rows], filled[rows], readout, skip=True) for rows in groups]
    return torch.cat(features)[order.argsort()]


def _encode(
    network: Any, images: Tensor, filled: Tensor, readout: Readout | None, skip: bool
) -> Tensor:
    tokens = network.norm_pre(network._pos_embed(network.patch_embed(images)))
    prefix, depth = network.num_prefix_tokens, len(network.feature_info)
    real = attended = torch.cat([filled.new_ones(filled.shape[0], prefix), filled], dim=1)
    if skip:
        chosen = (~real).argsort(dim=1, stable=True)[:, : int(real.sum(dim=1).max())]
        attended = real.gather(1, chosen)
        places = chosen[..., None].expand(-1, -1, tokens.shape[2])
        tokens = tokens.gather(1, places)

    def in_place(tokens: Tensor) -> Tensor:
        """All tokens in their places. Empty patches get the others' mean, so it does not change."""
        if skip:
            tokens = tokens.new_zeros(*real.shape, tokens.shape[2]).scatter(1, places, tokens)
        weights = filled[..., None].float()
        mean = (tokens[:, prefix:] * weights).sum(dim=1, keepdim=True) / weights.sum(1, True)
        return torch.where(real[..., None], tokens, mean)

    wanted = stage_positions(readout.stages, depth) if readout else [depth - 1]
    outputs = {}
    for position, block in enumerate(network.blocks[: max(wanted) + 1]):
        tokens = block(tokens, attn_mask=attended[:, None, None])
        if position in wanted:
            outputs[position] = in_place(network.norm(tokens))
    if readout is None:
        embedding: Tensor = network.forward_head(outputs[depth - 1])
        return embedding
    side = images.shape[3] // network.patch_embed.patch_size[1]
    stages = [
        Stage(
            outputs[position][:, prefix:].mT.unflatten(2, (side, side)),
            None if network.cls_token is None else outputs[position][:, 0],
        )
        for position in wanted
    ]
    return pooled_stages(stages, readout)
