"""The Mamba-2 block (Dao and Gu, ICML 2024) in plain PyTorch."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from anomexpert import Bags
from anomexpert.linear import WideLinear

HEAD_WIDTH = 64
STATE_SIZE = 64
CONV_TAPS = 4
CHUNK_TOKENS = 128
# A longer sequence goes through a block in parts, whose activations stay in the processor's cache.
PART_TOKENS = 512


@dataclass
class _Past:
    """All that one part of a batch of sequences needs from the parts before it."""

    conv_inputs: Tensor
    state: Tensor


class Mamba2Block(nn.Module):
    """A gated selective state space. Its parameters are named as in transformers' `Mamba2Mixer`.

    It is causal, so padding on the right cannot reach a real token.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inner = 2 * width
        self.heads = self.inner // HEAD_WIDTH
        mixed = self.inner + 2 * STATE_SIZE
        self.in_proj = WideLinear(width, self.inner + mixed + self.heads, bias=False)
        self.conv1d = nn.Conv1d(mixed, mixed, CONV_TAPS, groups=mixed)
        step = torch.empty(self.heads).uniform_(math.log(0.001), math.log(0.1)).exp()
        self.dt_bias = nn.Parameter(step + torch.log(-torch.expm1(-step)))
        self.A_log = nn.Parameter(torch.empty(self.heads).uniform_(1, 16).log())
        self.D = nn.Parameter(torch.ones(self.heads))
        self.norm = nn.RMSNorm(self.inner, eps=1e-5)
        self.out_proj = WideLinear(self.inner, width, bias=False)
        nn.init.xavier_normal_(self.in_proj.weight)
        nn.init.xavier_normal_(self.out_proj.weight)

    def forward(self, tokens: Tensor, layout: Bags) -> Tensor:
        """(real tokens, width) → the same. `layout` says which sequence each belongs to."""
        if layout.mask.shape[1] <= PART_TOKENS:
            return self._mix(tokens, layout)
        past = _Past(
            tokens.new_zeros(len(layout.mask), CONV_TAPS - 1, self.conv1d.in_channels),
            tokens.new_zeros(len(layout.mask), self.heads, HEAD_WIDTH, STATE_SIZE),
        )
        padded, masks = (x.split(PART_TOKENS, dim=1) for x in (layout.pad(tokens), layout.mask))
        outputs = [
            part.pad(self._mix(part.flat(), part, past)) for part in map(Bags, padded, masks)
        ]
        return layout.real(torch.cat(outputs, dim=1))

    def _mix(self, tokens: Tensor, layout: Bags, past: _Past | None = None) -> Tensor:
        """If `past` is given, it is updated to the end of these tokens."""
        gate, mixed, steps = self.in_proj(tokens).split(
            [self.inner, self.conv1d.in_channels, self.heads], dim=1
        )
        inputs, writes, reads = functional.silu(self._causal_conv(layout.pad(mixed), past)).split(
            [self.inner, STATE_SIZE, STATE_SIZE], dim=2
        )
        steps = layout.pad(functional.softplus(steps + self.dt_bias))
        by_head = inputs.unflatten(2, (self.heads, -1))
        outputs = scan(by_head, steps, -self.A_log.exp(), writes, reads, self.D, past)
        real = layout.real(outputs.flatten(2))
        output: Tensor = self.out_proj(self.norm(real * functional.silu(gate)))
        return output

    def _causal_conv(self, sequences: Tensor, past: _Past | None = None) -> Tensor:
        if past is not None:
            joined = torch.cat([past.conv_inputs, sequences], dim=1)
            past.conv_inputs = joined[:, 1 - CONV_TAPS :]
            return self._causal_conv(joined)[:, CONV_TAPS - 1 :]
        by_delay = self.conv1d.weight[:, 0].T.flip(0).contiguous()
        return _DelayedSum.apply(sequences, by_delay, self.conv1d.bias)  # type: ignore[no-any-return]


class _DelayedSum(torch.autograd.Function):
    """y_t = b + Σ_d w_d x_{t−d}, in place. On a CPU, a depthwise convolution is far slower."""

    @staticmethod
    def forward(ctx: Any, sequences: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(sequences, weights)
        output = bias.addcmul(sequences, weights[0])
        for delay in range(1, len(weights)):
            output[:, delay:].addcmul_(sequences[:, :-delay], weights[delay])
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sequences, weights = ctx.saved_tensors
        of_sequences, of_weights = gradient * weights[0], [(gradient * sequences).sum(dim=(0, 1))]
        for delay in range(1, len(weights)):
            of_sequences[:, :-delay].addcmul_(gradient[:, delay:], weights[delay])
            of_weights.append((gradient[:, delay:] * sequences[:, :-delay]).sum(dim=(0, 1)))
        return of_sequences, torch.stack(of_weights), gradient.sum(dim=(0, 1))


def scan(
    inputs: Tensor,
    steps: Tensor,
    decay: Tensor,
    writes: Tensor,
    reads: Tensor,
    skip: Tensor,
    past: _Past | None = None,
) -> Tensor:
    """S_t = exp(Δ_t α) S_{t−1} + Δ_t x_t B_tᵀ and y_t = S_t C_t + D x_t, a chunk at a time.

    Only the state S passes from one chunk to the next, so the cost is linear in the tokens.
    x and y are (cases, tokens, heads, 64), Δ (cases, tokens, heads), B and C (cases, tokens, 64).
    """
    if past is None and inputs.shape[1] <= CHUNK_TOKENS:
        return _scan_from_zero(inputs, steps, decay, writes, reads, skip)
    state = (
        past.state if past else inputs.new_zeros(len(inputs), *inputs.shape[2:], writes.shape[2])
    )
    chunks = (part.split(CHUNK_TOKENS, dim=1) for part in (inputs, steps, writes, reads))
    outputs = []
    for x, step, write, read in zip(*chunks, strict=True):
        exponents = step * decay
        since_start = exponents.cumsum(dim=1).exp()
        later = functional.pad(exponents[:, 1:], (0, 0, 0, 1))
        until_end = later.flip(1).cumsum(dim=1).flip(1).exp()
        carried = torch.einsum("chws,cts->cthw", state, read) * since_start[..., None]
        outputs.append(_scan_from_zero(x, step, decay, write, read, skip) + carried)
        written = torch.einsum("cthw,cts->chws", x * (step * until_end)[..., None], write)
        state = since_start[:, -1, :, None, None] * state + written
    if past is not None:
        past.state = state
    return torch.cat(outputs, dim=1)


def _scan_from_zero(
    inputs: Tensor, steps: Tensor, decay: Tensor, writes: Tensor, reads: Tensor, skip: Tensor
) -> Tensor:
    """y_t = Σ_{r≤t} exp(L_t − L_r) ⟨C_t, B_r⟩ Δ_r x_r + D x_t, with L_t = Σ_{r≤t} Δ_r α."""
    steps = steps.mT
    identity = torch.eye(steps.shape[2], device=steps.device)
    # Summed from r, not as a difference of two long sums, which would lose digits.
    exponents = (steps * decay[:, None])[..., None].expand(-1, -1, -1, len(identity))
    decays = exponents.tril(-1).cumsum(dim=2).exp()
    mixing = decays * (reads @ writes.mT).tril()[:, None] * steps[:, :, None]
    return ((mixing + skip[:, None, None] * identity) @ inputs.transpose(1, 2)).transpose(1, 2)
