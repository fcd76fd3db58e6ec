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


class WideLinear(nn.Linear):
    """`nn.Linear`, with the same parameters and, up to rounding, the same results."""

    def forward(self, input: Tensor) -> Tensor:
        if _suits_onednn(input):
            return _OneDnnLinear.apply(input, self.weight, self.bias)  # type: ignore[no-any-return]
        return super().forward(input)


class QuickLinearLayers(TorchFunctionMode):
    """Within this context, any network's linear layers work like `WideLinear`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is nn.functional.linear and len(args) == 3 and _suits_onednn(args[0]):
            return _OneDnnLinear.apply(*args)
        return func(*args, **kwargs or {})


def _suits_onednn(inputs: Tensor) -> bool:
    return USE_ONEDNN and inputs.is_cpu and inputs.dtype == torch.float32


class _OneDnnLinear(torch.autograd.Function):
    """Calls oneDNN directly. `to_mkldnn` would copy every operand, and one gradient twice."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _linear(inputs, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        of_inputs, _, of_bias = ctx.needs_input_grad
        rows, input_rows = (x.reshape(-1, x.shape[-1]).contiguous() for x in (gradient, inputs))
        return (
            _linear(gradient, weight.T) if of_inputs else None,
            _linear(rows.T, input_rows.T),
            rows.sum(dim=0) if of_bias else None,
        )


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return output
