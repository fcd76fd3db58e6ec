"""A frozen vision transformer whose matrix products run in bfloat16, at about twice the speed."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import torch
from timm.layers import Attention
from timm.models import VisionTransformer
from torch import Tensor, nn

# bfloat16 magnifies any change in the order of a sum, and kernels choose that order by the shape.
# Every image is therefore encoded in a group of the same size, whatever its batch.
CPU_GROUP, GPU_GROUP = 1, 16
_is_allowed = ContextVar("is_allowed", default=True)
_copies = WeakKeyDictionary[nn.Module, tuple[object, nn.Module]]()


def runs_in_bfloat16(network: nn.Module, device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulated, it is far slower than float32."""
    if type(network) is not VisionTransformer or not _is_allowed.get():
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    has_instructions = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return bool(device.type == "cpu" and torch.backends.mkldnn.is_available() and has_instructions)


@contextmanager
def without_bfloat16() -> Iterator[None]:
    """Within this context every encoder computes in float32, as an ONNX file does."""
    token = _is_allowed.set(False)
    try:
        yield
    finally:
        _is_allowed.reset(token)


def in_bfloat16(
    encode: Callable[[nn.Module, Tensor], Tensor], network: nn.Module, images: Tensor
) -> Tensor:
    """`encode(network, images)`, by a bfloat16 copy of the network. The result is float32."""
    quick, size = _current_copy(network), CPU_GROUP if images.is_cpu else GPU_GROUP
    padded = torch.cat([images, images.new_zeros(-len(images) % size, *images.shape[1:])])
    with torch.autocast(images.device.type, enabled=False):
        outputs = [encode(quick, group.contiguous()) for group in padded.split(size)]
    return torch.cat(outputs)[: len(images)]


def _current_copy(network: nn.Module) -> nn.Module:
    """The copy is made again once the network has moved, or has loaded other weights."""
    weights = list(network.parameters())
    # A change through `.data`, or in inference mode, raises no version. It shows in the values.
    firsts = torch.stack([weight.detach()[(0,) * weight.ndim] for weight in weights]).tolist()
    state = firsts, [(p.data_ptr(), p.is_inference() or p._version) for p in weights]
    if network not in _copies or _copies[network][0] != state:
        _copies[network] = state, _converted(network)
    return _copies[network][1]


@torch.no_grad()
def _converted(network: nn.Module) -> nn.Module:
    """The norms and the residual stream stay in float32, which costs little time."""
    layers = network.get_submodule("blocks").modules()
    replaced = {id(layer): _Linear(layer) for layer in layers if isinstance(layer, nn.Linear)}
    quick = copy.deepcopy(network, replaced)
    for layer in list(quick.modules()):
        if isinstance(layer, Attention):
            layer.add_module("k_norm", nn.Sequential(layer.k_norm, _CentredKeys()))
            # On a CPU, the fused kernel is slower in bfloat16 than two matrix products.
            vars(layer).update(fused_attn=not next(network.parameters()).is_cpu)
    return quick


class _Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = layer.weight.bfloat16()
        # A rounded bias shifts all patches alike, so no mean evens it out. oneDNN needs none.
        kind = torch.float32 if self.weight.is_cpu else torch.bfloat16
        self.bias = None if layer.bias is None else layer.bias.detach().to(kind)
        if self.weight.is_cpu:
            # Otherwise oneDNN would bring the weights into its own layout for every image.
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, None)

    def forward(self, inputs: Tensor) -> Tensor:
        operands = inputs.bfloat16(), self.weight, self.bias
        if not inputs.is_cpu:
            return nn.functional.linear(*operands)
        output: Tensor = torch.ops.mkldnn._linear_pointwise(*operands, "none", [], "")
        return output


class _CentredKeys(nn.Module):
    """Subtracts the mean key, which leaves the softmax unchanged and makes its inputs small.

    Small numbers lose less to rounding: DINOv2's patches then have a third of the error.
    """

    def forward(self, keys: Tensor) -> Tensor:
        return keys - keys.mean(dim=2, keepdim=True)
