"""Exams of two views in two phases, whose diagnosis is how much a disc shrinks between them."""

import numpy as np
import pandas as pd
import pytest
import torch
from bs4 import BeautifulSoup
from PIL import Image
from scipy.linalg import fractional_matrix_power
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import anomexpert
from anomexpert import AnomExpertPlus, CaseBagDataModule, CaseBatch, EncoderConfig
from anomexpert.bags import Diagnosis
from anomexpert.data.splits import SplitPlan
from anomexpert.data.variables import Variable
from anomexpert.encoders.readout import Readout
from anomexpert.ensemble import Ensemble
from anomexpert.explain.case_pages import case_page
from anomexpert.explain.evidence import evidence_by_pair
from anomexpert.inference.clinical import ClinicalTerm
from anomexpert.inference.diagnosing import diagnose
from anomexpert.inference.scoring import score
from anomexpert.model.outliner import log_sizes
from anomexpert.model.pairs import change_moments, inverse_root, partners_of
from anomexpert.saving.onnx import onnx_logits, write_onnx

ENCODER = EncoderConfig(
    "test_vit",
    "random",
    image_size=96,
    frozen=True,
    neck_width=0,
    readout=Readout([0, 1], ["whole", "centre", "learned"]),
    plane_width=8,
)


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([5], [0]),
        ([1, 9, 2, 10], [2, 3, 0, 1]),
        ([1, 2, 9], [1, 0, 2]),
        ([1, 2, 3.5, 9], [1, 0, 3, 2]),
        ([1, 1, 3], [2, 1, 0]),
        ([1, 1], [0, 1]),
    ],
    ids=["alone", "two pairs", "one left over", "second round", "a copy", "only copies"],
)
def test_partners_whatever_the_padding_holds(places, expected):
    views = torch.tensor([[*places, torch.nan, places[0] + 0.1]])[..., None]
    mask = torch.arange(len(places) + 2)[None] < len(places)
    assert partners_of(views, mask)[0].tolist() == [*expected, len(places), len(places) + 1]


def test_the_inverse_root_is_scipys():
    rows = torch.randn(200, 64, generator=torch.Generator().manual_seed(0))
    rows = 30 * rows * torch.logspace(0, -0.7, 64)
    covariance = (rows.T @ rows).double().numpy()
    shrunk = covariance + 0.01 * covariance.diagonal().mean() * np.eye(64)
    found = inverse_root((rows.T @ rows)[None])[0].numpy()
    expected = fractional_matrix_power(shrunk, -0.5).real
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def test_both_images_of_a_pair_have_its_moments_and_blank_ones_have_none():
    first, second = torch.randn(2, 1, 16, 8, generator=torch.Generator().manual_seed(0))
    forward = torch.ones(1)
    assert_close(change_moments(first, second, forward), change_moments(second, first, -forward))
    assert not change_moments(0 * first, 0 * second, forward).any()


def test_the_sizes_of_a_slanted_ellipse():
    down, across = (np.mgrid[:256, :256] + 0.5) / 256
    along, beside = (
        0.6 * (down - 0.5) + 0.8 * (across - 0.4),
        0.8 * (down - 0.5) - 0.6 * (across - 0.4),
    )
    inside = torch.tensor((along / 0.3) ** 2 + (beside / 0.15) ** 2 < 1).float()
    # An ellipse has the area π a b, and its standard deviations are half of a and of b.
    expected = [np.pi * 0.3 * 0.15, 0.15, 0.075]
    assert log_sizes(inside[None])[0].exp().tolist() == pytest.approx(expected, rel=0.01)
    assert log_sizes(0 * inside[None]).isfinite().all()


def write_exams(folder, labels_follow_the_change):
    random, rows = np.random.default_rng(0), []
    down, across = np.mgrid[:96, :96]
    for case in range(120):
        shrinks = case % 2
        label = shrinks if labels_follow_the_change else random.integers(2)
        for view, texture in enumerate((down, across)):
            radius, (y, x) = random.uniform(18, 36), random.uniform(42, 54, 2)
            tissue = 130 + 70 * np.sin(texture * np.pi / 4) + random.uniform(-20, 20)
            for phase, size in enumerate((radius, radius - (10 if shrinks else 4))):
                disc = np.hypot(down - y, across - x) < size
                pixels = np.where(disc, 20, tissue)
                name = f"{random.integers(10**9)}.png"
                noisy = pixels + random.normal(0, 4, pixels.shape)
                Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / name)
                Image.fromarray(disc).save(folder / f"mask-{name}")
                diagnosis = ("weak", "strong")[label]
                rows.append((f"c{case}", name, diagnosis, f"{view} {phase}", f"mask-{name}"))
    table = pd.DataFrame(rows, columns=["case", "image", "label", "plane", "mask"])
    table.sample(frac=1, random_state=0).to_csv(folder / "exams.csv", index=False)
    return folder / "exams.csv"


def trained_on(folder, trainer, labels_follow_the_change, train_masks=0):
    torch.manual_seed(0)
    sheet = write_exams(folder, labels_follow_the_change)
    data = CaseBagDataModule(sheet, 16, split=SplitPlan(), train_masks=train_masks)
    model = AnomExpertPlus(class_names=data.class_names, encoder=ENCODER, num_prototypes=8)
    trainer.fit(model, data)
    predictions = [p for batch in trainer.predict(model, data) for p in batch]
    return model.eval(), data, predictions


@pytest.fixture(scope="module")
def trained(tmp_path_factory, stock_trainer):
    return trained_on(tmp_path_factory.mktemp("pairs"), stock_trainer(4), True)


def diagnosed(model, pixels):
    return diagnose(model, [CaseBatch(pixels, (len(pixels),), torch.empty(0))])[0]


@pytest.mark.slow
def test_it_reads_the_change_and_finds_the_planes(trained):
    model, _, predictions = trained
    truth = [p.case.label == "strong" for p in predictions]
    assert roc_auc_score(truth, [p.probabilities["strong"] for p in predictions]) > 0.95
    assert score(model, predictions)["plane_accuracy"] > 0.9
    for prediction in predictions:
        found, pairs = prediction.diagnosis, evidence_by_pair(model, prediction, "strong")
        assert sorted("".join(i.plane[0] for i in pair.images) for pair in pairs) == ["00", "11"]
        assert_close(found.evidence.sum(0) + model.evidence_bias(), found.logits.float())


@pytest.mark.slow
def test_order_batch_saving_and_onnx_change_nothing(trained, tmp_path):
    model, data, predictions = trained
    pixels = next(data.cache.case_pixels([predictions[0].case], 96))
    anomexpert.save(model, tmp_path / "model.ckpt")
    write_onnx(model, tmp_path / "model.onnx")
    loaded, in_onnx = anomexpert.load(tmp_path / "model.ckpt"), onnx_logits(tmp_path / "model.onnx")
    close = {"atol": 1e-2, "rtol": 1e-2}
    assert_close(diagnosed(loaded, pixels.flip(0)).logits, predictions[0].diagnosis.logits, **close)
    for images in (pixels, pixels[:3], pixels[:1]):
        assert_close(in_onnx(images).double(), diagnosed(loaded, images).logits, **close)
    assert not diagnosed(loaded, pixels[:1]).pair_evidence.any()


@pytest.mark.slow
def test_an_ensemble_and_a_page_keep_the_pairs(trained, tmp_path):
    model, data, (prediction, *_) = trained
    anomexpert.save(model, tmp_path / "model.ckpt")
    ensemble = Ensemble.of([anomexpert.load(tmp_path / "model.ckpt") for _ in range(2)])
    found = diagnosed(ensemble, next(data.cache.case_pixels([prediction.case], 96)))
    assert_close(found.pair_evidence, prediction.diagnosis.pair_evidence, atol=1e-2, rtol=1e-2)
    page = BeautifulSoup(case_page(model, prediction, data.cache, []), "html.parser")
    value = evidence_by_pair(model, prediction, prediction.predicted)[0].value
    assert page.select(".pair strong")[0].text.startswith(f"{abs(value):.2f}")


@pytest.mark.slow
def test_a_saved_ensemble_opens_with_names_for_its_prototypes(trained, tmp_path):
    anomexpert.save(trained[0], tmp_path / "model.ckpt")
    ensemble = Ensemble.of([anomexpert.load(tmp_path / "model.ckpt") for _ in range(2)])
    anomexpert.save(ensemble, tmp_path / "best.ckpt")
    (tmp_path / "prototypes.yaml").write_text("0: four chambers")
    assert anomexpert.load(tmp_path).provenance.prototype_names == {0: "four chambers"}


@pytest.mark.slow
def test_pairs_keep_their_places_among_padding(trained):
    model, _, (prediction, *_) = trained
    found, places = prediction.diagnosis, torch.tensor([1, 2, 4, 5])
    features = torch.zeros(1, 6, found.features.shape[1])
    features[0, places] = found.features
    padded = model(features, features.any(dim=2))
    assert padded.partners[0, places].tolist() == places[found.partners].tolist()
    assert padded.partners[0, [0, 3]].tolist() == [0, 3]
    assert_close(padded.pair_evidence[0, places], found.pair_evidence, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_masks_teach_it_to_measure_the_disc_of_a_new_case(tmp_path, stock_trainer):
    model, data, predictions = trained_on(tmp_path, stock_trainer(1), True, train_masks=60)
    cases, encoder = [prediction.case for prediction in predictions], model.encoder
    pixels = torch.cat(list(data.cache.case_pixels(cases, 96)))
    cells = encoder.sketch.parts(encoder(pixels)[:, encoder.width :]).cells
    true = [np.array(Image.open(image.mask)).mean() for case in cases for image in case.images]
    found = model.pair_term.outliner(cells)[:, 0].numpy()
    assert np.median(np.abs(found - np.log(true))) < 0.1

    anomexpert.save(model, tmp_path / "model.ckpt")
    write_onnx(anomexpert.load(tmp_path / "model.ckpt"), tmp_path / "model.onnx")
    in_onnx = onnx_logits(tmp_path / "model.onnx")(pixels[:4]).double()
    assert_close(in_onnx, predictions[0].diagnosis.logits, atol=1e-2, rtol=1e-2)


def test_clinical_variables_weigh_the_pairs_as_they_do_all_evidence():
    term = ClinicalTerm([Variable("age", [], 0.0)], 2, alone=False)
    term.image_weight, evidence = 0.25, torch.ones(1, 2, 2)
    diagnosis = Diagnosis(evidence.sum(dim=1), evidence, pair_evidence=evidence)
    assert term(diagnosis, torch.tensor([[60.0]]), True).pair_evidence.unique().tolist() == [0.25]


@pytest.mark.slow
def test_with_labels_that_say_nothing_it_does_not_compare_and_still_finds_planes(
    tmp_path, stock_trainer
):
    model, _, predictions = trained_on(tmp_path, stock_trainer(1), False)
    assert all(prediction.diagnosis.pair_evidence is None for prediction in predictions)
    assert score(model, predictions)["plane_accuracy"] > 0.9
