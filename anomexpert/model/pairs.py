"""Which images of an exam belong together, and what does the change between them say?"""

import torch
from torch import Tensor

from anomexpert.bags import Bags
from anomexpert.encoders.fitted import Fitted

# A change here changes what saved models compute, so it needs a new setting.
PAIRING_ROUNDS = 2
COPY_DISTANCE = 1e-4
"""A squared distance, as a share of the squared lengths, below which two images are copies."""


def partners_of(views: Tensor, mask: Tensor) -> Tensor:
    """(cases, images, width) and their mask → (cases, images): the position of each one's partner.

    Two images are paired if each is the other's nearest, and so once more among those left over.
    An image with no partner has its own position. A file that was saved twice is no evidence that
    nothing changed, so a copy is never a partner.
    """
    views = views.masked_fill(~mask[..., None], 0)
    lengths = views.square().sum(dim=2)
    both = lengths[:, :, None] + lengths[:, None]
    distances = both - 2 * views @ views.mT
    distances = distances.masked_fill(distances <= COPY_DISTANCE * both, torch.inf)
    partners = own = own_positions(mask)
    is_other = own[:, :, None] != own[:, None]
    for _ in range(PAIRING_ROUNDS):
        is_free = mask & (partners == own)
        is_open = is_other & is_free[:, :, None] & is_free[:, None]
        distance, nearest = distances.masked_fill(~is_open, torch.inf).min(dim=2)
        is_mutual = (nearest.gather(1, nearest) == own) & (distance < torch.inf)
        partners = torch.where(is_mutual, nearest, partners)
    return partners


def own_positions(like: Tensor) -> Tensor:
    return torch.arange(like.shape[1], device=like.device).expand(like.shape[:2])


def of_partners(values: Tensor, partners: Tensor) -> Tensor:
    """(cases, images, ...) values → those of each image's partner."""
    return values[torch.arange(values.shape[0], device=values.device)[:, None], partners]


def change_moments(cells: Tensor, partner_cells: Tensor, typical_change: Tensor) -> Tensor:
    """How a pair differs, wherever in the image: (images, cells, channels) → (images, 2 channels²).

    With d_p = z_p − z'_p, these come from the means over the cells p of d_p d_pᵀ, which says what
    turns into what, and of (‖d_p‖ − typical) z_p z_pᵀ, which says what changes most.
    """
    changes = cells - partner_cells
    excess = changes.square().sum(dim=2, keepdim=True).add(1e-12).sqrt() - typical_change
    moments = [changes.mT @ changes, (excess * cells).mT @ cells]
    return _signed_root(torch.cat(moments, dim=1).flatten(1) / cells.shape[1])


def content_moments(cells: Tensor) -> Tensor:
    """(channels²,): the like of `change_moments` for one case's images, with no comparison."""
    return _signed_root((cells.mT @ cells).flatten(1) / cells.shape[1]).mean(dim=0)


def _signed_root(values: Tensor) -> Tensor:
    """It keeps one odd image from deciding alone."""
    return values / (values.abs() + 1e-6).sqrt()


class PairTerm(Fitted):
    """pair_ic = (φ_i − mean) · W_c / (the number of paired images), with φ of `change_moments`.

        logit_c = share · (the logit from single images) + Σ_i pair_ic + intercept_c

    `model.pair_fitting` fills it only if it makes the diagnosis of held-out training cases better.
    """

    typical_change: Tensor
    mean: Tensor
    weights: Tensor
    intercept: Tensor
    share: Tensor

    def __init__(self) -> None:
        super().__init__("typical_change", "mean", "weights", "intercept", "share")

    def forward(self, bags: Bags, cells: Tensor, partners: Tensor) -> Tensor:
        """(cases, images, cells, channels) → the evidence (cases, images, classes)."""
        pair = bags.real(cells), bags.real(of_partners(cells, partners))
        scores = (change_moments(*pair, self.typical_change) - self.mean) @ self.weights
        return shares_of_paired(partners)[..., None] * bags.pad(scores)


def shares_of_paired(partners: Tensor) -> Tensor:
    """(cases, images): the weights of a mean over the paired images. With no pair, all are zero."""
    is_paired = (partners != own_positions(partners)).float()
    return is_paired / is_paired.sum(dim=1, keepdim=True).clamp(min=1)
