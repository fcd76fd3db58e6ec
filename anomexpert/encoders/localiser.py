"""The learned read-out: where in an image to look, and what the patches there say."""

import math

import torch
from torch import Tensor, nn

# A change here changes what saved models compute, so it needs a new setting.
SHARP_BLUR, REGION_BLUR, RING_BLUR = 1.0, 0.7, 1.2
"""Standard deviations, in patches."""
POOLINGS = 3


class Localiser(nn.Module):
    """Two linear scores of each patch x_p, smoothed over its neighbours, and three weighted means.

        sharp_p  ∝ exp(max_c blur(u_c · x_p + b_c))           finds a small thing anywhere
        region_p = relu((s_p − mean s) / (max s − mean s))²,  s = blur(v · x_p)
        ring_p   = relu(blur(region)_p − region_p)             the border, which grades a lesion

    `region` is the heat map. Unless `training.localising` has fitted it, the features are zero.
    """

    finders: Tensor
    offsets: Tensor
    outliner: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("finders", torch.zeros(1, width))
        self.register_buffer("offsets", torch.zeros(1))
        self.register_buffer("outliner", torch.zeros(width))
        # A plain value, since an exported graph cannot branch on a tensor.
        self.is_fitted = False
        self.register_load_state_dict_pre_hook(resize_buffers)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_post_hook(_note_if_fitted)  # type: ignore[no-untyped-call]

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """(images, patches, width) → features (images, 3 · width), heat maps (images, patches)."""
        if not self.is_fitted:
            no_features = torch.zeros_like(patches[:, 0]).repeat(1, POOLINGS)
            return no_features, torch.zeros_like(patches[:, :, 0])
        sharp, region = self.finding_scores(patches).softmax(dim=1), self.region(patches)
        ring = (blurred(region, RING_BLUR) - region).relu()
        weights = torch.stack([sharp, region, ring], dim=1) + 1e-6
        return (weights / weights.sum(dim=2, keepdim=True) @ patches).flatten(1), region

    def finding_scores(self, patches: Tensor) -> Tensor:
        scores = (patches @ self.finders.T + self.offsets).mT
        return blurred(scores, SHARP_BLUR).amax(dim=1)

    def region(self, patches: Tensor) -> Tensor:
        return around_the_peak(blurred(patches @ self.outliner, REGION_BLUR))


def around_the_peak(scores: Tensor) -> Tensor:
    """(images, patches) weights: 1 at an image's highest score, and 0 from its mean score down."""
    above = scores - scores.mean(dim=1, keepdim=True)
    return (above / (above.amax(dim=1, keepdim=True) + 1e-6)).relu().square()


def blurred(maps: Tensor, deviation: float) -> Tensor:
    """Gaussian smoothing of square maps, flattened as (..., patches)."""
    side = math.isqrt(maps.shape[-1])
    steps = torch.arange(side, device=maps.device, dtype=maps.dtype)
    kernel = (-(steps[:, None] - steps).square() / (2 * deviation**2)).softmax(dim=1)
    return (kernel @ torch.unflatten(maps, -1, (side, side)) @ kernel.T).flatten(-2)


def _note_if_fitted(localiser: Localiser, _: object) -> None:
    localiser.is_fitted = bool(localiser.outliner.any())


def resize_buffers(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Before weights are loaded: the size of these buffers depends on the training data."""
    for name, buffer in module.named_buffers(recurse=False):
        if (saved := state.get(prefix + name)) is not None:
            setattr(module, name, buffer.new_zeros(saved.shape))
