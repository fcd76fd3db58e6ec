"""Which layers of a backbone train."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from anomexpert.encoders.config import EncoderConfig
from anomexpert.encoders.hugging_face import HuggingFaceNetwork
from anomexpert.errors import require, some


def freeze(backbone: nn.Module, config: EncoderConfig) -> list[nn.Module]:
    """Fix the weights that `config` asks to fix. Returns the modules to keep in evaluation mode."""
    root = backbone.model if isinstance(backbone, HuggingFaceNetwork) else backbone
    names = [name for name, _ in root.named_modules()]
    if config.frozen:
        frozen = list(backbone.modules())
    elif config.train_from is None:
        frozen = []
    else:
        blocks = [name for name in names if name and "." not in name]
        require(
            config.train_from in names,
            f"Encoder {config.name!r} has no module {config.train_from!r} to train from. "
            f"Its top modules are {some(blocks, limit=20)}.",
        )
        frozen = list(root.modules())[: names.index(config.train_from)]
    for module in frozen:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
    if config.freeze_batch_norm:
        frozen += [layer for layer in root.modules() if isinstance(layer, _BatchNorm)]
    return frozen


@torch.enable_grad()
def freeze_unused(backbone: nn.Module, encode: Callable[[], Tensor]) -> None:
    """Freeze what gets no gradient, such as layers after the last stage read. DDP fails on it."""
    trainable = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
    if not trainable or torch.is_inference_mode_enabled():
        return
    total = encode().sum()
    require(
        total.requires_grad,
        "No layer from encoder.train_from on reaches the features. Train from an earlier one, "
        "or set encoder.frozen.",
    )
    gradients = torch.autograd.grad(total, trainable, allow_unused=True)
    for parameter, gradient in zip(trainable, gradients, strict=True):
        parameter.requires_grad_(gradient is not None)
