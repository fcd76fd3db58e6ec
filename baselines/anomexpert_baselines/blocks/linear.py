"""A linear layer for the wide baselines, whose time on a CPU goes into matrix products."""

import torch
from torch import Tensor, nn

# PyTorch multiplies with MKL, which on AMD's AVX-512 cores can have half the speed of oneDNN.
USE_ONEDNN = torch.backends.mkldnn.is_available() and (
    torch.backends.cpu.get_cpu_capability() == "AVX512"
)


class WideLinear(nn.Linear):
    """`nn.Linear`, with the same parameters and, up to rounding, the same results."""

    def forward(self, input: Tensor) -> Tensor:
        if USE_ONEDNN and input.is_cpu and input.dtype == torch.float32:
            return super().forward(input.to_mkldnn()).to_dense()
        return super().forward(input)
