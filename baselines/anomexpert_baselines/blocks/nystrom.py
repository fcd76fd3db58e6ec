"""Nyström attention (Xiong et al., AAAI 2021), as TransMIL uses it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from anomexpert import Bags
from anomexpert.linear import WideLinear

HEADS = 8
LANDMARKS = 256
INVERSE_STEPS = 6
TAPS = 33


class NystromAttention(nn.Module):
    """O = F · pinv(A) · R · V + conv(V), on a sequence with zero rows in front.

    The zero rows fill it to a multiple of 256 and are not masked. With landmarks Q̃ and K̃, the means
    of consecutive rows: F = softmax(Q K̃ᵀ), A = softmax(Q̃ K̃ᵀ), R = softmax(Q̃ Kᵀ).
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = WideLinear(width, 3 * width, bias=False)
        self.conv = nn.Conv2d(HEADS, HEADS, (TAPS, 1), padding="same", groups=HEADS, bias=False)
        self.out = nn.Sequential(WideLinear(width, width), nn.Dropout(0.1))

    def forward(self, tokens: Bags) -> tuple[Tensor, Tensor]:
        """The joined heads (cases, tokens, width) before `out`, and the first token's attention."""
        qkv = tokens.pad(self.qkv(tokens.flat())).unflatten(2, (3, HEADS, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4).contiguous()  # cases, heads, tokens
        queries = queries * queries.shape[-1] ** -0.5
        if tokens.mask.shape[1] < LANDMARKS:
            attention = self.short_form(queries, keys, tokens.mask)
            heads = (attention + self._conv_matrix(values.shape[2])) @ values
            first_row = attention[:, :, 0]
        else:
            left, right = self.long_form(queries, keys, tokens.mask)
            # In this order, no (tokens, tokens) matrix is formed.
            heads = left @ (right @ values) + self.conv(values)
            first_row = (left[:, :, :1] @ right)[:, :, 0]
        return heads.transpose(1, 2).flatten(2), first_row.mean(dim=1)

    @staticmethod
    def long_form(queries: Tensor, keys: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """F Z (cases, heads, tokens, 256) and R (cases, heads, 256, tokens), bag by bag."""
        lefts, rights = [], []
        for query, key, length in zip(queries, keys, mask.sum(dim=1).tolist(), strict=True):
            zeros = -length % LANDMARKS
            query, key = (functional.pad(x[:, :length], (0, 0, zeros, 0)) for x in (query, key))
            query_marks, key_marks = (x.unflatten(1, (LANDMARKS, -1)).mean(2) for x in (query, key))
            front = (query[:, zeros:] @ key_marks.mT).softmax(dim=-1)
            middle = (query_marks @ key_marks.mT).softmax(dim=-1)
            back = (query_marks @ key.mT).softmax(dim=-1)[:, :, zeros:]
            inverse = _pseudo_inverse(middle, middle.sum(dim=-1).max() * middle.sum(dim=-2).max())
            spare = mask.shape[1] - length
            lefts.append(functional.pad(front @ inverse, (0, 0, 0, spare)))
            rights.append(functional.pad(back, (0, spare)))
        return torch.stack(lefts), torch.stack(rights)

    @staticmethod
    def short_form(queries: Tensor, keys: Tensor, mask: Tensor) -> Tensor:
        """F Z R for fewer than 256 tokens, where each row is its own landmark and F = A = R.

        The p zero rows are identical, so one row of weight p stands for them all. With
        w = (p, 1, …, 1) and E_ij = softmax_j(Q_i·K_j + log w_j) / w_j, the matrix √w_i E_ij √w_j
        acts on the real tokens as A does. The batch's padding has weight 0.
        """
        weights = torch.cat([LANDMARKS - mask.sum(dim=1, keepdim=True), mask], dim=1).float()
        weights = weights[:, None, None]  # (cases, 1, 1, 1 + tokens)
        scores = functional.pad(queries @ keys.mT, (1, 0, 1, 0))
        kernel = (scores + weights.log()).softmax(dim=-1) / weights.clamp(min=1)
        column_sums = weights @ kernel
        collapsed = weights.mT.sqrt() * kernel * weights.sqrt()
        # Only Y = A Z is needed, and Z ← Z · P(Y) is Y ← Y · P(Y).
        product = collapsed @ collapsed.mT / column_sums.amax(dim=(1, 3), keepdim=True)
        product = product.flatten(0, 1)
        for _ in range(INVERSE_STEPS):
            product = _refined(product)
        return (product.view_as(collapsed) @ collapsed)[..., 1:, 1:]

    def _conv_matrix(self, length: int) -> Tensor:
        """The convolution along the tokens as a banded (heads, length, length) matrix."""
        positions = torch.arange(length, device=self.conv.weight.device)
        taps = positions - positions[:, None] + TAPS // 2
        return self.conv.weight.flatten(1)[:, taps.clamp(0, TAPS - 1)] * (taps >= 0) * (taps < TAPS)


def _pseudo_inverse(matrix: Tensor, scale: Tensor) -> Tensor:
    """Z ← Z · P(A Z), from Z = Aᵀ / scale, with P(Y) = ¼ (13 − Y (15 − Y (7 − Y)))."""
    inverse = matrix.mT / scale
    identity = torch.eye(matrix.shape[-1], device=matrix.device)
    for _ in range(INVERSE_STEPS):
        product = matrix @ inverse
        inner = 15 * identity - product @ (7 * identity - product)
        inverse = inverse @ (0.25 * (13 * identity - product @ inner))
    return inverse


def _refined(product: Tensor) -> Tensor:
    """Y · P(Y) in two products: it is ¼ (3.375 Y − 2.75 Q − Q²), with Q = Y² − 3.5 Y."""
    inner = product.baddbmm(product, product, beta=-3.5)
    linear = product.add(inner, alpha=-2.75 / 3.375)
    return linear.baddbmm(inner, inner, beta=3.375 / 4, alpha=-1 / 4)
