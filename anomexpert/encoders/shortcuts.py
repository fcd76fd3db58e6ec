"""Quicker ways to the same gradients, for timm's transformers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from timm.layers import Attention
from timm.models import VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn

# Above this side, the attention matrices would take more memory than all other activations.
LARGEST_UNFUSED_SIDE = 256


@contextmanager
def training_shortcuts(network: nn.Module, images: Tensor, reads_head: bool) -> Iterator[None]:
    """For one forward pass. `reads_head` says that only the network's embedding is read."""
    with ExitStack() as undo:
        # In bf16 on a CPU, the fused kernel is several times slower than two matrix products.
        is_bf16_on_cpu = images.is_cpu and torch.is_autocast_enabled("cpu")
        if is_bf16_on_cpu and images.shape[3] <= LARGEST_UNFUSED_SIDE:
            for layer in network.modules():
                if isinstance(layer, Attention):
                    undo.callback(vars(layer).update, fused_attn=layer.fused_attn)
                    vars(layer).update(fused_attn=False)
        if reads_head and (block := _block_before_the_class_token(network)):
            undo.enter_context(block.norm2.register_forward_pre_hook(_class_token_alone))
        yield


def _block_before_the_class_token(network: nn.Module) -> Block | None:
    """The last block, if nothing reads its patches, and it draws no dropout for them."""
    if type(network) is not VisionTransformer or network.global_pool != "token":
        return None
    block = network.blocks[-1]
    drops = any(isinstance(layer, nn.Dropout) and layer.p for layer in block.modules())
    return block if type(block) is Block and not drops else None


def _class_token_alone(norm: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """The block then adds this token's MLP to every token, of which only this one is read."""
    return inputs[0][:, :1]
