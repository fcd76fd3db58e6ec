"""Each method as a plain module, on a user's own padded features and mask."""

import pkgutil

import pytest
import torch

from anomexpert import Bags, InputError
from anomexpert.presets.names import packaged_methods
from anomexpert_baselines import MeanNetMIL

MASK = torch.tensor([[1, 1, 1, 1, 0, 0], [0, 1, 0, 1, 1, 0], [0, 0, 0, 0, 1, 0]])


@pytest.mark.parametrize("name", packaged_methods())
def test_a_padded_case_gets_the_result_of_its_images_alone(name):
    texts = {str(number): torch.eye(16)[number].tolist() for number in range(2)}
    own = {"text_embeddings": texts} if name == "AAclsMIL" else {}
    features = torch.randn(3, 6, 16).masked_fill(MASK[..., None] == 0, torch.nan).requires_grad_()

    model = pkgutil.resolve_name(packaged_methods()[name]).for_features(16, 2, **own).eval()
    diagnosis = model(features, MASK)

    for case, real in enumerate(MASK.bool()):
        alone = model.aggregate(Bags.from_flat(features[case, real], [int(real.sum())]))
        close = {"atol": 1e-4, "rtol": 1e-4}
        torch.testing.assert_close(diagnosis.logits[case], alone.logits[0], **close)
        torch.testing.assert_close(diagnosis.evidence[case, real], alone.evidence[0], **close)
    assert not diagnosis.evidence[MASK == 0].any()
    diagnosis.logits[:, 0].sum().backward()
    assert features.grad.isfinite().all() and features.grad.any()


@pytest.mark.parametrize(
    ("shape", "mask", "named"),
    [
        ((3, 6, 8), MASK, r"\(cases, images, 16\)"),
        ((3, 5, 16), MASK, r"mask must be \(3, 5\)"),
        ((3, 6, 16), MASK / 2, "true or 1"),
        ((3, 6, 16), 0 * MASK, "no image"),
    ],
)
def test_a_tensor_that_does_not_fit_is_refused(shape, mask, named):
    with pytest.raises(InputError, match=named):
        MeanNetMIL.for_features(16, ["a", "b"])(torch.zeros(shape), mask)
