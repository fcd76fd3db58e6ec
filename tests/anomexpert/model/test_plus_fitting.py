from types import SimpleNamespace

import pytest
import torch

from anomexpert.encoders.plane_space import PlaneSpace
from anomexpert.model.planes import AnatomicalPrototypes
from anomexpert.model.plus_fitting import fit_planes_and_pairs
from anomexpert.tasks.single_label import SingleLabel
from anomexpert.tasks.target import TargetFormat
from anomexpert.training.plane_finding import fit_plane_space
from anomexpert.training.sample import TrainingSample

CASES, PLANES, WIDTH = 200, 4, 30


def exam(label, centres, lacks_the_plane):
    """A few images of each plane. Label k > 0 leaves plane k out, or gives it one strange image."""
    counts = torch.randint(1, 12, (PLANES,))
    strange = []
    if label and lacks_the_plane:
        counts[label] = 0
    elif label:
        strange = [centres[PLANES + label, None]]
    images = torch.cat([centres[:PLANES].repeat_interleave(counts, dim=0), *strange])
    # The patient moves the bag's mean along the planes' directions too, and so hides the label.
    patient = 0.15 * torch.randn(2 * PLANES) @ centres
    return images + patient + 0.1 * torch.randn_like(images)


@pytest.mark.parametrize("lacks_the_plane", [True, False])
def test_only_labels_of_missing_planes_take_over_the_planes(lacks_the_plane):
    torch.manual_seed(0)
    centres, labels = torch.randn(2 * PLANES, WIDTH), torch.arange(CASES) % PLANES
    bags = [exam(int(label), centres, lacks_the_plane) for label in labels]
    task = SingleLabel(list("abcd"), TargetFormat())
    sample = TrainingSample(bags, labels, task, list(map(str, range(CASES))), None, 0)
    encoder = SimpleNamespace(plane_space=PlaneSpace(8), whole_views=lambda bag: bag, device="cpu")
    fit_plane_space(encoder.plane_space, bags)
    planes = AnatomicalPrototypes()
    fit_planes_and_pairs(encoder, planes, 12, None, sample, torch.ones(CASES), None)
    assert planes.is_filled != lacks_the_plane
