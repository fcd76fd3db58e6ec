import numpy as np
import pytest
import torch
from scipy.special import softmax

from anomexpert import AnomExpertPlus, Bags, CaseBatch, EncoderConfig
from anomexpert.model.plus import jittered

ENCODER = EncoderConfig("test_resnet", "random", image_size=32, frozen=True, neck_width=None)


def cosines(rows, others):
    return np.array([[a @ b / np.sqrt((a @ a) * (b @ b)) for b in others] for a in rows])


@pytest.mark.parametrize("finding_width", [None, 9])
def test_it_computes_its_equations(finding_width):
    torch.manual_seed(0)
    shared = {"class_names": ["a", "b"], "encoder": ENCODER}
    model = AnomExpertPlus(6, 2, 3, finding_width=finding_width, **shared).eval()
    for table in (model.presence, model.label_logits, model.bias):
        table.data.normal_(std=0.1)
    weights = {name: value.detach().numpy() for name, value in model.named_parameters()}
    features = torch.randn(7, model.encoder.width)
    diagnosis = model.aggregate(Bags.from_flat(features, [7]))

    images = features.numpy()
    projected = images @ weights["projection.weight"].T + weights["projection.bias"]
    similarity = cosines(projected, weights["prototypes"])
    assignments = softmax(10 * similarity, axis=1)
    matches = (softmax(10 * similarity, axis=0) * similarity).sum(axis=0)
    if finding_width:
        layer = images @ weights["finding_layer.0.weight"].T + weights["finding_layer.0.bias"]
        images = np.maximum(layer, 0)
    for c, scores in enumerate(4 * cosines(weights["queries"], images)):
        planes = np.argsort(softmax(scores) @ assignments)[-2:]
        finding = np.average(scores, weights=softmax(scores) * assignments[:, planes].sum(axis=1))
        expected = 10 * (matches @ weights["presence"][:, c] + weights["bias"][c]) + finding
        assert diagnosis.logits[0, c].item() == pytest.approx(expected, abs=1e-4)
        selection = diagnosis.selection[0, c].detach().numpy()
        assert set(np.flatnonzero(selection)) == set(planes) and selection.sum() == pytest.approx(1)

    loss = model.losses(diagnosis, CaseBatch(features, (7,), torch.tensor([1])))["image"]
    likelihoods = assignments @ softmax(10 * weights["label_logits"], axis=1)[:, 1]
    assert loss.item() == pytest.approx(-2 * np.log(likelihoods).mean(), abs=1e-4)


def test_jitter_has_the_shape_of_the_data():
    torch.manual_seed(0)
    features = torch.randn(20_000, 3) * torch.tensor([1.0, 5.0, 0.0]) + 7
    spread = (jittered(features, 0.3) - features).std(dim=0)
    assert spread.tolist() == pytest.approx([0.3 * 2**0.5, 1.5 * 2**0.5, 0], rel=0.05)


def test_it_finds_planes_from_the_label_of_the_absent_one():
    torch.manual_seed(0)
    model = AnomExpertPlus(class_names=["0", "1", "2"], encoder=ENCODER)
    centres = 0.5 * torch.randn(3, model.encoder.width)

    def draw(cases):
        absent = torch.randint(3, (cases,))
        planes = ((absent[:, None] + torch.tensor([1, 2, 2, 2])) % 3).flatten()
        images = centres[planes] + torch.randn(len(planes), model.encoder.width)
        return CaseBatch(images, (4,) * cases, absent), planes

    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for step in range(150):
        optimizer.zero_grad()
        model.training_step(draw(8)[0], step).backward()
        optimizer.step()
    batch, planes = draw(100)
    nearest = model.eval()(batch).assignments.argmax(dim=2).flatten()
    assert sum(planes[nearest == k].bincount().max() for k in nearest.unique()) > 0.95 * len(planes)
