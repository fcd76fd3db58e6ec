"""A number as the label: reading it, dealing by it, training on it, and its interval."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats

from anomexpert import Bags, CaseBagDataModule, CaseBatch, CohortRules, SheetFormat
from anomexpert.data.cases import Case
from anomexpert.data.splits import dealt_folds
from anomexpert.encoders.sketch import Sketches
from anomexpert.errors import InputError
from anomexpert.evaluation.errors import agreement
from anomexpert.inference.fitting import HeldOut, fit_decision
from anomexpert.model.pair_fitting import fit_pair_term
from anomexpert.model.pairs import PairTerm
from anomexpert.presets.names import packaged_methods
from anomexpert.recipe.stack import method_class
from anomexpert.tasks import TargetFormat, task_for
from anomexpert.tasks.task import Scale
from anomexpert.training.sample import TrainingSample

NUMBER = TargetFormat("regression")
TASK = task_for(NUMBER, ["estimate"], Scale(50, 10))


@pytest.fixture
def listed(tmp_path):
    """The cases of a sheet with these labels."""

    def read(labels, columns=None, **settings):
        for number in range(len(labels)):
            Image.new("L", (8, 8)).save(tmp_path / f"{number}.png")
        names = [f"c{number:03d}" for number in range(len(labels))]
        images = [f"{number}.png" for number in range(len(labels))]
        sheet = pd.DataFrame({"case": names, "image": images, "label": labels} | (columns or {}))
        sheet.to_csv(tmp_path / "exams.csv", index=False)
        data = CaseBagDataModule(str(tmp_path / "exams.csv"), target=NUMBER, **settings)
        return data.list_files().sound_cases()

    return read


def test_numbers_are_read_as_people_write_them(listed):
    cases = listed(["54,5", " 54.50 ", "−3,25", "+7", "0,125", "1e2", "60.0"])
    assert [case.number for case in cases] == [54.5, 54.5, -3.25, 7, 0.125, 100, 60]
    cases = listed(["3,250.5", "3.250,5", "3\u00a0250,5", "3'250", "950"])
    assert [case.number for case in cases] == [3250.5, 3250.5, 3250.5, 3250, 950]


@pytest.mark.parametrize(
    ("label", "why"),
    [
        ("55%", "is no number"),
        ("20+3", "is no number"),
        ("1.2.3", "is no number"),
        ("<30", "is no number"),
        ("inf", "is no number"),
        ("1e40", "too large"),
        ("n/a", "drop_unlabelled"),
        ("3,250", "separator of thousands"),
        ("3.250", "separator of thousands"),
        ("9999", "may mean that it is missing"),
        ("-99", "may mean that it is missing"),
    ],
)
def test_a_label_that_is_not_clearly_a_number_is_refused_by_its_row(listed, label, why):
    with pytest.raises(InputError, match=f"row 5.*{why}"):
        listed(["950", "820", "700", label])


def test_a_code_can_be_left_out_or_declared_true(listed):
    labels, select = ["50", "60", "999"], CohortRules(drop_unlabelled=True)
    assert len(listed(labels, sheet=SheetFormat(rename_labels={"999": ""}), select=select)) == 2
    assert listed(labels, sheet=SheetFormat(rename_labels={"999": "999"}))[2].number == 999


def test_an_unnamed_patient_is_found_although_each_exam_has_another_number(listed):
    random = np.random.default_rng(0)
    labels = np.repeat(random.normal(50, 10, 30), 3) + random.normal(0, 1, 90)
    names = ["".join(random.choice(list("abcdefgh"), 6)).title() + " Smith" for _ in range(30)]
    cases = listed(labels.round(2), {"who": np.repeat(names, 3)})
    assert len({case.group for case in cases}) == 30


def test_folds_are_stratified_on_the_number():
    numbers = np.random.default_rng(0).normal(50, 10, 200)
    cases = [Case(f"c{i}", (), f"p{i}", str(n), number=n) for i, n in enumerate(numbers)]
    for seed in range(5):
        fold_of = dealt_folds(cases, 5, seed)
        by_fold = pd.Series(numbers).groupby([fold_of[case.patient] for case in cases])
        # Dealt at random, the means would have a standard deviation of 1.6.
        assert by_fold.mean().std() < 0.5 and set(by_fold.size()) == {40}
    assert dealt_folds(cases, 5, 0) != dealt_folds(cases, 5, 1)


def test_the_ridge_before_training_sees_the_number_itself():
    inputs = torch.randn(120, 3, generator=torch.Generator().manual_seed(0))
    sample = TrainingSample([], 50 + 10 * inputs[:, 0], TASK, list(map(str, range(120))), None, 0)
    found = sample.regression_on(inputs)
    assert found.explained > 0.99
    assert found.slopes[:, 0].tolist() == pytest.approx([1, 0, 0], abs=0.02)


def test_pairs_add_the_number_that_single_images_miss():
    random = torch.Generator().manual_seed(0)
    single, change = torch.randn(2, 300, generator=random)
    cells = torch.randn(300, 1, 64, 2, generator=random).repeat(1, 2, 1, 1)
    cells[:, 1] *= (0.2 + 0.04 * change).exp()[:, None, None]
    # The gain differs far more between patients than the change does, and must not matter.
    cells *= torch.randn(300, 1, 1, 1, generator=random).exp()
    phases = torch.tensor([0.0, 1.0]).expand(300, 2)
    targets, partners = 50 + 10 * (0.6 * single + 0.8 * change), torch.tensor([1, 0])
    bags = list(single[:, None, None].expand(-1, 2, 1))
    sample, term = (
        TrainingSample(bags, targets, TASK, list(map(str, range(300))), None, 0),
        PairTerm(),
    )
    # A network that is twice too sure of what single images show.
    network, sketches = 1.2 * single[:, None], Sketches(phases, phases[..., None], cells)
    cases = [(Sketches(*case), partners) for case in zip(*sketches, strict=True)]
    fit_pair_term(term, cases, None, sample, torch.ones(300), lambda: network)
    pairs = term(Bags.from_flat(torch.zeros(600, 1), [2] * 300), sketches, partners.expand(300, 2))
    logits = term.share * network + pairs.sum(dim=1) + term.intercept
    assert term.share.item() == pytest.approx(0.5, abs=0.05)
    assert (TASK.probabilities(logits)[:, 0] - targets).abs().mean() < 1


@pytest.mark.parametrize("name", sorted(set(packaged_methods()) - {"NoveltyDetector"}))
def test_every_method_learns_a_number_far_from_zero(name, stock_trainer):
    torch.manual_seed(0)
    levels = torch.randn(24)
    bags = levels[:, None, None] * torch.linspace(-1, 1, 8) + 0.1 * torch.randn(24, 2, 8) + 0.5
    batch = CaseBatch(bags.flatten(0, 1), (2,) * 24, 3000 + 500 * levels)
    texts = {"text_embeddings": {"estimate": [1.0] * 16}} if name == "AAclsMIL" else {}
    is_wide = name in ("Mamba2MIL", "TransMIL", "SAMIL")
    settings = {"lr": 1e-4 if is_wide and name != "SAMIL" else 3e-3 if is_wide else 2e-2} | texts
    model = method_class(name).for_features(8, ["estimate"], **settings)
    model.train_for(NUMBER)
    stock_trainer().fit(model, torch.utils.data.DataLoader([batch] * 30, batch_size=None))
    estimates = model.diagnostic_task.probabilities(model.eval()(batch).logits)[:, 0]
    guess = (batch.labels - batch.labels.median()).abs().mean()
    assert (estimates - batch.labels).abs().mean() < 0.7 * guess


def test_a_criterion_gets_the_standardised_number():
    model = method_class("MeanNetMIL").for_features(2, ["estimate"], criterion=torch.nn.L1Loss())
    model.diagnostic_task = TASK
    assert model.diagnosis_loss(torch.tensor([[1.0], [0.0]]), torch.tensor([70.0, 50.0])) == 0.5
    model = method_class("MeanNetMIL").for_features(2, 1, criterion=torch.nn.CrossEntropyLoss())
    with pytest.raises(InputError, match="not for a number"):
        model.train_for(NUMBER)


def simulated_coverage(patients, exams, offset, draws):
    """The mean share of new cases within their interval. A patient's errors go together."""
    random, shares = np.random.default_rng(0), []

    def errors(count):
        own = np.repeat(random.standard_t(5, count), exams)
        return 5 * (0.9 * own + 0.44 * random.normal(size=count * exams)) + offset

    for _ in range(draws):
        labels = random.normal(50, 10, patients * exams)
        logits = TASK.logits_of(torch.from_numpy(labels + errors(patients)))[:, None]
        people = list(map(str, np.repeat(range(patients), exams)))
        rule = fit_decision(TASK, HeldOut(logits, list(map(str, labels)), people))
        new = TASK.logits_of(torch.from_numpy(50 + errors(200)))[:, None]
        misses = (rule.apply(TASK, new).predicted - 50).abs()
        shares.append((misses <= rule.prediction_interval.half_width).double().mean().item())
    return np.mean(shares)


@pytest.mark.parametrize(
    ("patients", "exams", "offset"), [(9, 1, 0), (19, 1, 0), (99, 1, 0), (19, 4, 0), (19, 1, 20)]
)
def test_the_interval_holds_nine_in_ten_new_labels(patients, exams, offset):
    share = simulated_coverage(patients, exams, offset, draws=1000)
    print(f"{patients} patients of {exams} exams, offset {offset}: {share:.3f}")
    assert 0.89 <= share <= (0.92 if exams == 1 else 0.96)


def test_the_intervals_of_the_measures_count_patients_and_not_cases():
    random = np.random.default_rng(0)
    truth = random.normal(50, 10, 80)
    estimates = truth + random.normal(2, 5, 80)
    found = agreement(estimates, truth, np.arange(80))
    wanted = stats.ttest_1samp(estimates - truth, 0).confidence_interval()
    assert found["bias"][1:] == pytest.approx(tuple(wanted), abs=0.1)
    repeated = agreement(*(np.repeat(x, 5) for x in (estimates, truth, np.arange(80))))
    for name in ("mae", "correlation", "bias"):
        assert repeated[name] == pytest.approx(found[name])
