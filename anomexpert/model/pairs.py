"""Which images of an exam belong together, and what does the change between them say?"""

import torch
from torch import Tensor

from anomexpert.bags import Bags
from anomexpert.encoders.fitted import Fitted
from anomexpert.encoders.sketch import Sketches
from anomexpert.model.outliner import Outliner, size_changes

# A change here changes what saved models compute, so it needs a new setting.
PAIRING_ROUNDS, SHRINKAGE, ROOT_STEPS = 2, 0.01, 10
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


def change_moments(cells: Tensor, partner_cells: Tensor, directions: Tensor) -> Tensor:
    """How a pair differs, wherever in the image: (images, cells, channels) → (images, 2 channels²).

    With d_p = z_p − z'_p and m_p = (z_p + z'_p) / 2, these are the means over the cells p of
    d_p d_pᵀ, which says what turns into what, and of direction · d_p m_pᵀ, which says what grows.
    Both are in units of the pair's own covariance, so they tell the change relative to what is
    there. A direction lies between −1 and 1, and is opposite for the two images of a pair.
    """
    changes, middles = cells - partner_cells, (cells + partner_cells) / 2
    exchange, growth = changes.mT @ changes, directions[:, None, None] * (changes.mT @ middles)
    whitening = inverse_root(middles.mT @ middles + exchange / 4)
    moments = [whitening @ moment @ whitening for moment in (exchange, growth)]
    return torch.cat(moments, dim=1).flatten(1)


def inverse_root(covariances: Tensor) -> Tensor:
    """(C + shrinkage · mean variance · I)^(−1/2), for (count, width, width).

    ONNX has no eigenvalues, so this is the Newton–Schulz iteration, which needs only products.
    """
    identity = torch.eye(covariances.shape[1], device=covariances.device)
    traces = (covariances * identity).sum(dim=(1, 2), keepdim=True) + 1e-12
    root, inverse = covariances / traces + SHRINKAGE / len(identity) * identity, identity
    for _ in range(ROOT_STEPS):
        step = 1.5 * identity - 0.5 * (inverse @ root)
        root, inverse = root @ step, step @ inverse
    return inverse / traces.sqrt()


class PairTerm(Fitted):
    """pair_ic = (φ_i − mean) · W_c / (the number of paired images).

        logit_c = share · (the logit from single images) + Σ_i pair_ic + intercept_c

    φ is the `change_moments`, with the direction tanh((phase − the partner's) / lead_scale). If the
    training cases had masks, the `size_changes` of what those outline follow.
    `model.pair_fitting` fills it only if it makes the diagnosis of held-out training cases better.
    """

    lead_scale: Tensor
    mean: Tensor
    weights: Tensor
    intercept: Tensor
    share: Tensor

    def __init__(self) -> None:
        super().__init__("lead_scale", "mean", "weights", "intercept", "share")
        self.outliner = Outliner()

    def forward(self, bags: Bags, sketches: Sketches, partners: Tensor) -> Tensor:
        """From (cases, images, ...) sketches → the evidence (cases, images, classes)."""
        cells, phases = sketches.cells, sketches.phase
        leads = bags.real(phases - of_partners(phases, partners))
        pair = bags.real(cells), bags.real(of_partners(cells, partners))
        changes = [change_moments(*pair, (leads / self.lead_scale).tanh())]
        if self.outliner.is_filled:
            changes.append(size_changes(*map(self.outliner, pair)))
        scores = (torch.cat(changes, dim=1) - self.mean) @ self.weights
        return shares_of_paired(partners)[..., None] * bags.pad(scores)


def shares_of_paired(partners: Tensor) -> Tensor:
    """(cases, images): the weights of a mean over the paired images. With no pair, all are zero."""
    is_paired = (partners != own_positions(partners)).float()
    return is_paired / is_paired.sum(dim=1, keepdim=True).clamp(min=1)
