"""A small network that outlines what the training masks show, to measure how it changes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, conv2d, gelu, pixel_shuffle

from anomexpert.encoders.fitted import Fitted

# A change here changes what saved models compute, so it needs a new setting.
PIXELS_OF_A_CELL, SMALLEST_AREA, CLEAR_CHANGE = 4, 1e-3, 0.02
"""Along a cell's side; as a share of the image; as a difference of log areas."""

WIDTH, STEPS, IMAGES_IN_A_STEP, LEARNING_RATE, WEIGHT_DECAY = 64, 400, 8, 5e-3, 0.05
CHANNEL_SHIFT = 0.3
"""Training shifts each channel of a whole image by this much of its spread, as a scanner might."""
LAYERS, SIZES = ("first", "second", "last"), 3


class Outliner(Fitted):
    """Three convolutions over a sketch's cells, which give each cell 4 × 4 pixels of an outline."""

    def __init__(self) -> None:
        super().__init__(*LAYERS, *(f"{layer}_bias" for layer in LAYERS))

    def forward(self, cells: Tensor) -> Tensor:
        """(images, cells, channels) → (images, 3): the `log_sizes` of each image's outline."""
        return log_sizes(_outline_logits(dict(self.named_buffers()), cells).sigmoid())

    @torch.enable_grad()
    def fit(self, cells: Tensor, inside: Tensor, random: torch.Generator) -> None:
        """From these cells, and the share (images, side, side) of each pixel in the mask."""
        scale = cells.std().clamp(min=1e-6)
        cells, channels = cells / scale, cells.shape[2]
        shifts = CHANNEL_SHIFT * cells.std(dim=(0, 1))
        weights = _initial_weights(channels, random)
        optimizer = torch.optim.AdamW(
            weights.values(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, LEARNING_RATE, STEPS, pct_start=0.1
        )
        for images in torch.randint(len(cells), (STEPS, IMAGES_IN_A_STEP), generator=random):
            shift = shifts * torch.randn(len(images), 1, channels, generator=random)
            logits = _outline_logits(weights, cells[images] + shift)
            torch.autograd.backward(binary_cross_entropy_with_logits(logits, inside[images]))
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        self.load_state_dict(weights | {"first": weights["first"] / scale})


def log_sizes(outlines: Tensor) -> Tensor:
    """(images, side, side) weights → (images, 3): the logarithms of area, length and breadth.

    Length and breadth are the standard deviations along the outline's two axes. The image's side
    is the unit.
    """
    side = outlines.shape[1]
    places = (torch.arange(side, device=outlines.device) + 0.5) / side
    weights = (outlines + 1e-6) / (outlines + 1e-6).sum(dim=(1, 2), keepdim=True)
    down, across = places[:, None].expand(side, side), places.expand(side, side)

    def mean(values: Tensor) -> Tensor:
        return (weights * values).sum(dim=(1, 2), keepdim=True)

    down, across = down - mean(down), across - mean(across)
    height, width, slant = mean(down * down), mean(across * across), mean(down * across)
    gap = ((height - width).square() / 4 + slant.square()).sqrt()
    variances = torch.cat([(height + width) / 2 + gap, (height + width) / 2 - gap], dim=1)[..., 0]
    area = outlines.mean(dim=(1, 2))[:, None] + SMALLEST_AREA
    return torch.cat([area, variances.clamp(min=1e-6).sqrt()], dim=1).log()


def size_changes(sizes: Tensor, partner_sizes: Tensor) -> Tensor:
    """The `log_sizes` of a pair's larger outline less those of its smaller, for either image."""
    changes = sizes - partner_sizes
    return changes * (changes[:, :1] / CLEAR_CHANGE).tanh()


def _outline_logits(weights: dict[str, Tensor], cells: Tensor) -> Tensor:
    side = math.isqrt(cells.shape[1])
    maps = torch.unflatten(cells, 1, (side, side)).permute(0, 3, 1, 2)
    for layer in LAYERS[:-1]:
        maps = gelu(conv2d(maps, weights[layer], weights[f"{layer}_bias"], padding=1))
    pixels = conv2d(maps, weights["last"], weights["last_bias"])
    return pixel_shuffle(pixels, PIXELS_OF_A_CELL)[:, 0]


def _initial_weights(channels: int, random: torch.Generator) -> dict[str, Tensor]:
    shapes = (WIDTH, channels, 3, 3), (WIDTH, WIDTH, 3, 3), (PIXELS_OF_A_CELL**2, WIDTH, 1, 1)
    weights = {}
    for layer, shape in zip(LAYERS, shapes, strict=True):
        weights[layer] = torch.randn(shape, generator=random) / (3 * math.prod(shape[1:])) ** 0.5
        weights[f"{layer}_bias"] = torch.zeros(shape[0])
    return {name: weight.requires_grad_() for name, weight in weights.items()}
