"""Quicker linear layers for a CPU, on which wide networks spend their time in matrix products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

# PyTorch multiplies with MKL. On AMD's AVX-512 cores, oneDNN can be twice as fast, and on Intel's
# it is slower. AVX-512 bf16 without AMX means AMD, or Intel's rare Cooper Lake.
USE_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.cpu._is_avx512_bf16_supported()
    and not torch.cpu._is_amx_tile_supported()
)
MULTIPLIES_INT8 = torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported()
"""Without these instructions, PyTorch multiplies integers in a slow loop."""
FEWEST_WEIGHTS = 2**15
"""In a smaller layer, the call costs more than oneDNN saves."""


class WideLinear(nn.Linear):
    """`nn.Linear`, with the same parameters and, up to rounding, the same results."""

    trains_in_bfloat16 = False
    """Whether training may round the factors of its products. The weights stay in float32."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.numel() < FEWEST_WEIGHTS or not _suits_onednn(input):
            return super().forward(input)
        kind = torch.bfloat16 if self.trains_in_bfloat16 and self.training else torch.float32
        output: Tensor = _OneDnnLinear.apply(input.to(kind), self.weight.to(kind), self.bias)
        return output.float()


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, with a matrix on the right."""
    if not _suits_onednn(left):
        return left @ right
    output: Tensor = _OneDnnLinear.apply(left, right.T, None)
    return output


def product_of_signs(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` of int8 matrices of −1, 0 and 1, on a CPU. It is exact."""
    return torch._int_mm(left, right) if MULTIPLIES_INT8 else left.float() @ right.float()


def covariance(rows: Tensor) -> Tensor:
    """(rows, width) → (width, width)."""
    centred = rows - rows.mean(dim=0)
    return product(centred.T, centred) / (len(rows) - 1)


class QuickLinearLayers(TorchFunctionMode):
    """Within this context, any network's linear layers work like `WideLinear`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.linear and len(args) == 3 and _suits_onednn(args[0]):
            return _OneDnnLinear.apply(*args)
        return func(*args, **kwargs or {})


def _suits_onednn(inputs: Tensor) -> bool:
    is_plain = (
        inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    )
    # An exported graph must hold only operations that other runtimes know.
    return USE_ONEDNN and is_plain and not torch.compiler.is_compiling()


class _OneDnnLinear(torch.autograd.Function):
    """Calls oneDNN directly. `to_mkldnn` would copy every operand, and one gradient twice."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        of_inputs, _, of_bias = ctx.needs_input_grad
        rows, input_rows = (x.reshape(-1, x.shape[-1]).contiguous() for x in (gradient, inputs))
        return (
            _OneDnnLinear.apply(gradient, weight.T, None) if of_inputs else None,
            _OneDnnLinear.apply(rows.T, input_rows.T, None),
            rows.sum(dim=0) if of_bias else None,
        )


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output
