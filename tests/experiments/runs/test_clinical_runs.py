"""Clinical variables, from training to the pages."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import anomexpert
import anomexpert_baselines
from anomexpert.data.variables import values_of
from anomexpert.explain.evidence import variable_evidence
from anomexpert.inference.calibrating import calibrate
from anomexpert.presets.names import packaged_methods
from anomexpert.training import clinical_weights
from anomexpert_baselines import MeanNetMIL

pytestmark = pytest.mark.slow
NOISE = [f"noise{number}" for number in range(5)]
ENCODER = anomexpert.EncoderConfig(frozen=True, feature_width=6, neck_width=None)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Bags and a marker that each move by 1.2 standard deviations in the ill, independently.

    So either alone allows an AUC of Φ(1.2 / √2) = 0.80, and both together Φ(1.2) = 0.88.
    """
    folder, random = tmp_path_factory.mktemp("clinical"), np.random.default_rng(0)
    splits = ["train"] * 200 + ["val"] * 40 + ["test"] * 360
    ill = np.arange(len(splits)) % 2
    for case, is_ill in enumerate(ill):
        bag = random.normal(size=(4, 6)).astype(np.float32)
        bag[:, 0] += 0.6 * is_ill
        np.save(folder / f"{case}.npy", bag)
    table = pd.DataFrame(random.normal(size=(len(ill), 5)).round(2), columns=NOISE)
    return table.assign(
        case=table.index,
        image=[folder / f"{case}.npy" for case in table.index],
        label=np.where(ill, "ill", "well"),
        split=splits,
        marker=(50 + 10 * (random.normal(size=len(ill)) + 1.2 * ill)).round(1),
        sex=random.choice(["F", "M"], len(ill)),
    )


def data_of(table, columns, **settings):
    torch.manual_seed(0)  # It sets the order of the cases.
    return anomexpert.CaseBagDataModule(
        table,
        batch_size=20,
        augment=False,
        reading=anomexpert.ImageReading(feature_bags=True),
        clinical=anomexpert.ClinicalFormat(columns, missing=[-99] if columns else [], **settings),
    )


@pytest.fixture
def fit(stock_trainer):
    def fitted(data, epochs=6, method=MeanNetMIL):
        torch.manual_seed(0)
        model = method(class_names=data.class_names, encoder=ENCODER, lr=0.03)
        stock_trainer(epochs).fit(model, data)
        return model

    return fitted


def test_an_informative_variable_helps_and_noise_does_not(cohort, fit, stock_trainer):
    def auc(columns, **settings):
        data = data_of(cohort, columns, **settings)
        return stock_trainer().test(fit(data), data, verbose=False)[0]["test/auc"]

    images, marker = auc([]), auc(["marker"], use="variables")
    both, noise = auc(["marker"]), auc([*NOISE, "sex"])
    assert (images, marker, both) == pytest.approx((0.80, 0.80, 0.88), abs=0.04)
    assert both > max(images, marker) + 0.03
    assert noise == pytest.approx(images, abs=0.01)
    assert auc(["marker"], use="images") == images


def test_a_head_that_is_sure_and_wrong_does_not_drown_the_variables(cohort, fit, stock_trainer):
    data = data_of(cohort, ["marker"])
    model, cases = fit(data, 1), data.cases_in("test")
    for parameter in model.parameters():
        parameter.data = 5 * torch.randn_like(parameter)
        parameter.data[..., 0] = 0  # The one feature that tells.
    calibrate(model, *(data.loader(data.cases_in(split), model) for split in ("train", "val")))
    found = stock_trainer().test(model, data, verbose=False)[0]["test/auc"]
    ill, marker = [c.label == "ill" for c in cases], [float(c.metadata["marker"]) for c in cases]
    assert found == pytest.approx(roc_auc_score(ill, marker), abs=0.03)


def test_no_statistic_comes_from_test_cases(cohort, fit):
    table = cohort.assign(marker=cohort["marker"].mask(cohort.index % 10 == 0, -99))
    other = table.copy()
    other.loc[other["split"] == "test", ["marker", "sex", "label"]] = [5000, "X", "ill"]
    first, second = (fit(data_of(own, ["marker", "sex"]), 1) for own in (table, other))
    assert first.clinical_term.description() == second.clinical_term.description()
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert first.calibration.temperature == second.calibration.temperature

    marker, sex = first.clinical_variables
    training = table.query("split == 'train'")
    given = training["marker"][training["marker"] != -99]
    assert (marker.mean, marker.std) == pytest.approx((given.mean(), given.std(ddof=0)))
    assert marker.missing_share == pytest.approx(0.1)
    assert sex.categories == ["f", "m"]
    assert sex.shares[0] == pytest.approx((training["sex"] == "F").mean())


def test_the_variables_alone_are_scikit_learns_logistic_regression(cohort, fit, monkeypatch):
    monkeypatch.setattr(clinical_weights, "PENALTIES", (10.0,))
    data = data_of(cohort, ["marker", "noise0"], use="variables")
    model, cases = fit(data, 1), data.cases_in("train")
    values = values_of(model.clinical_variables, cases)
    standard = ((values - values.mean(dim=0)) / values.std(dim=0, correction=0)).numpy()
    # Two logits share the difference between them, which halves the penalty on it.
    expected = LogisticRegression(C=2 / 10, tol=1e-8).fit(standard, [c.label for c in cases])
    found = torch.cat([model(batch).logits for batch in data.loader(cases, model)]).softmax(dim=1)
    assert found.detach().numpy() == pytest.approx(expected.predict_proba(standard), abs=2e-3)


@pytest.mark.parametrize("kind", ["single", "ordinal", "multilabel"])
def test_every_method_takes_variables_for_every_task(cohort, kind):
    grade = np.digitize(cohort["marker"], [50, 62])
    names = ["Normal", "a", "a; b" if kind == "multilabel" else "b"]
    data = data_of(cohort.assign(label=np.take(names, grade))[:240], ["marker"])
    data.target = anomexpert.TargetFormat(kind, order=names if kind == "ordinal" else [])
    term = None
    for name in packaged_methods():
        method = getattr(anomexpert_baselines, name, None) or getattr(anomexpert, name)
        texts = {own: torch.randn(16).tolist() for own in data.class_names}
        own = {"text_embeddings": texts} if name == "AAclsMIL" else {}
        model = method(class_names=data.class_names, encoder=ENCODER, **own)
        model.train_for(data.target)
        if term is None:
            clinical_weights.fit_clinical_term(model, data, model.class_weights)
        term = model.clinical_term = term or model.clinical_term
        batch = next(iter(data.loader(data.cases_in("val"), model)))
        model.training_step(batch, 0).backward()
        task, logits = model.diagnostic_task, model.eval()(batch).logits
        plain = model(batch._replace(variables=batch.variables[:1].expand(20, 1))).logits
        losses = [task.case_losses(own, batch.labels).mean() for own in (logits, plain)]
        assert losses[0] < losses[1] / 2, name


def test_a_method_whose_forward_would_ignore_the_variables_is_refused(cohort, fit):
    class OwnForward(MeanNetMIL):
        def forward(self, batch):
            inputs, sizes, _labels, _relevance, _planes, _ids = batch[:6]
            return self.aggregate(anomexpert.Bags.from_flat(self.encoder(inputs), sizes))

    with pytest.raises(anomexpert.InputError, match="would ignore the clinical variables"):
        fit(data_of(cohort, ["marker"]), 1, OwnForward)


@pytest.fixture(scope="module")
def study(cli, tiny, exams, tmp_path_factory):
    folder, number = tmp_path_factory.mktemp("variables"), np.arange(24)
    patients = pd.DataFrame({"patient": [f"secret{n:02d}" for n in number]})
    patients["spo2"] = np.where(number == 5, -99, 98 - 8 * (number % 2) - number % 3)
    patients["ward"] = np.where(number < 4, "a", np.where(number % 4 < 2, "b", "c"))
    patients.to_csv(folder / "patients.csv", index=False)
    clinical = {"sheet": str(folder / "patients.csv"), "columns": ["spo2", "ward"]}
    folds = ["--folds", 3, "--keep-test", "--seeds", 0, "--jobs", 1, "--out", folder / "study"]
    data = ["--data.clinical", json.dumps(clinical | {"missing": [-99]})]
    recipe = ["--config", "clinical", "--base", tiny, "--model", "AttentionMIL"]
    cli("benchmark", *recipe, *data, *folds)
    return folder


def runs_of(study, variant="images*and*variables"):
    return sorted(study.glob(f"study/runs/{variant}*/*/"))


def test_a_study_compares_images_variables_and_both(study):
    table = pd.read_csv(study / "study/table.csv").set_index("method")
    assert {"images and variables", "images alone", "variables alone"} <= set(table.index)
    assert table["auc_mean"]["variables alone"] > 0.85
    assert not anomexpert.load(runs_of(study, "images*alone")[0]).clinical_variables
    page = (study / "study/report.html").read_text()
    assert "logistic regression on spo2, ward, without the images" in page


def test_the_variables_travel_with_the_ensemble_and_its_onnx_file(study, cli, exams, tmp_path):
    cli("export", study / "study", "--method", "images and variables", "--out", tmp_path)
    # A real exam: on random pixels the images' logits reach 50, and hide what the variables add.
    files = sorted((exams.parent / "secret00").glob("*.png"))
    images = np.stack([Image.open(file).convert("RGB").resize((32, 32)) for file in files])
    pixels = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
    batch = anomexpert.CaseBatch(pixels, (len(files),), torch.empty(0))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    wards = json.loads((tmp_path / "model.json").read_text())["variables"][1]["categories"]

    def probabilities(model, spo2):
        values = torch.tensor([[spo2, model.clinical_variables[1].categories.index("c")]])
        return model(batch._replace(variables=values)).logits.softmax(dim=1)[0].detach().numpy()

    members, means = list(map(anomexpert.load, runs_of(study)[0].glob("folds/*"))), {}
    for spo2 in (88.0, 99.0, np.nan):
        mean = np.mean([probabilities(member, spo2) for member in members], axis=0)
        assert probabilities(anomexpert.load(tmp_path), spo2) == pytest.approx(mean, abs=1e-5)
        inputs = {"pixels": pixels.numpy(), "variables": np.float32([spo2, wards.index("c")])}
        logits = torch.tensor(session.run(["logits"], inputs)[0])
        assert logits.softmax(dim=0).numpy() == pytest.approx(mean, abs=1e-4)
        means[spo2] = mean[1]
    assert means[88] > means[99] + 0.3
    assert "the clinical variables spo2, ward" in (tmp_path / "README.md").read_text()


def test_predict_names_what_it_lacks_and_shows_each_variable(
    study, cli, refusal, tiny, exams, tmp_path
):
    run, second = tmp_path / "run", ["--data.clinical.sheet", study / "patients.csv"]
    clinical = ["--data.clinical.columns=[spo2, ward]", "--data.clinical.missing=[-99]"]
    cli("fit", "-c", tiny, "--model=AttentionMIL", *second, *clinical, "--out", run)
    assert "variables 'spo2', 'ward'" in refusal("predict", run, exams, "--out", tmp_path / "no")
    folders = [exams.parent / "secret03", exams.parent / "secret05"]
    cli("predict", run, *folders, *second, "--out", tmp_path / "new")
    table, model = pd.read_csv(tmp_path / "new/predictions.csv"), anomexpert.load(run)
    given = [{"spo2": 90, "ward": "A"}, {"spo2": None, "ward": "b"}]
    expected = [
        model.predict(*pair).probabilities["spot"] for pair in zip(folders, given, strict=True)
    ]
    assert table["p_spot"].tolist() == pytest.approx(expected, abs=1e-4)
    with pytest.raises(anomexpert.InputError, match="lacks the variables 'ward'"):
        model.predict(folders[0], {"spo2": 90})

    own = model.predict(folders[0], given[0])
    parts = variable_evidence(model, own.case, "spot")
    model.clinical_term.weight.zero_()
    without = model.predict(folders[0], given[0])
    shift = (own.diagnosis.logits - without.diagnosis.logits).diff().item()
    assert sum(parts.values()) == pytest.approx(shift, abs=1e-4)
    page = next(tmp_path.glob("new/cases/1-*")).read_text()
    assert f"<td>spo2</td><td>90</td><td>{parts['spo2']:.2f} for</td>" in page
    cli("explain", run, "--out", tmp_path / "explain")
    cli("test", run, "--out", tmp_path / "test")
    scores = [json.loads((f / "metrics.json").read_text()) for f in (tmp_path / "test", run)]
    assert scores[0]["test"] == pytest.approx(scores[1]["test"])


def test_the_audit_warns_of_a_variable_that_gives_the_label_away(
    study, cli, exams, tmp_path, capsys
):
    second = ["--data.clinical.sheet", study / "patients.csv", "--data.clinical.missing=[-99]"]
    cli("audit", exams, *second, "--data.clinical.columns=[spo2, ward]", "--out", tmp_path)
    printed = " ".join(capsys.readouterr().out.split())
    assert "gives the label away: column 'spo2'" in printed
    assert "gives the label away: column 'ward'" not in printed
