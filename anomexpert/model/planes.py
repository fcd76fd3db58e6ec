"""Plane prototypes that follow the anatomy, whatever the labels say."""

from collections.abc import Sequence

import torch
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import normalize

from anomexpert.bags import Bags
from anomexpert.encoders.fitted import Fitted
from anomexpert.model.pairs import of_partners

# A change here changes what saved models compute, so it needs a new setting.
EXAM_SHARE, PHASE_WEIGHT = 0.5, 0.7
MOST_KURTOSIS, FEWEST_PAIRED = 2.4, 40
"""Leads with a lower kurtosis fall into two groups. That of noise is 3, and of two points 1."""


class AnatomicalPrototypes(Fitted):
    """The k-means centres a_k of the training images' places, and each image's cosine with them.

        place_i = unit(c_i − 0.5 mean_j c_j),  with c the encoder's plane coordinates

    Half of the exam's mean takes out much of the patient, and leaves a lone image where it is.
    If pairs of images have two distinct phases, such as diastole and systole, c_i is the mean of
    the pair, and the place gains 0.7 tanh(lead_i / scale): its phase less that of its partner.
    """

    centres: Tensor
    lead_scale: Tensor | None

    def __init__(self) -> None:
        super().__init__("centres", "lead_scale")

    def forward(self, bags: Bags, phases: Tensor, partners: Tensor) -> Tensor:
        """From bags of coordinates, and two (cases, images) → (cases, images, prototypes)."""
        return _places(bags, phases, partners, self.lead_scale) @ self.centres.T

    def fit(self, cases: Sequence[tuple[Bags, Tensor, Tensor]], count: int) -> None:
        """From the arguments of `forward` for each training case by itself."""
        leads = torch.cat([(phases - of_partners(phases, pairs))[0] for _, phases, pairs in cases])
        leads = leads[leads != 0]
        kurtosis = leads.pow(4).mean() / leads.square().mean().square()
        has_phases = len(leads) >= FEWEST_PAIRED and kurtosis < MOST_KURTOSIS
        scale = leads.abs().median() / 4 if has_phases else None
        places = torch.cat([_places(*case, scale)[0] for case in cases]).unique(dim=0)
        groups = KMeans(min(count, len(places)), n_init=3, random_state=0).fit(places.numpy())
        centres = normalize(torch.from_numpy(groups.cluster_centers_), dim=1)
        found = {"centres": centres[torch.arange(count) % len(centres)]}
        self.load_state_dict(found if scale is None else found | {"lead_scale": scale})


def _places(bags: Bags, phases: Tensor, partners: Tensor, lead_scale: Tensor | None) -> Tensor:
    coordinates = bags.fill(bags.features, 0)
    exam = coordinates.sum(dim=1, keepdim=True) / bags.sizes[:, None, None]
    if lead_scale is None:
        return normalize(coordinates - EXAM_SHARE * exam, dim=2)
    pair = (coordinates + of_partners(coordinates, partners)) / 2
    leads = PHASE_WEIGHT * ((phases - of_partners(phases, partners)) / lead_scale).tanh()
    views = normalize(pair - EXAM_SHARE * exam, dim=2)
    return normalize(torch.cat([views, leads[..., None]], dim=2), dim=2)
