"""A study's intervals and sanity verdicts, on made-up predictions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from anomexpert.tasks import TargetFormat, task_for
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.sanity import ROWS, sanity_verdicts
from anomexpert_experiments.reports.scored import ScoredCases


def seeds_of(labels, predicted):
    task, index = task_for(TargetFormat(), sorted(set(labels))), np.arange(len(labels))
    table = pd.DataFrame({"case": index, "patient": index, "label": labels, "predicted": predicted})
    chosen = {f"p_{name}": 1.0 * (table["predicted"] == name) for name in task.class_names}
    return OverSeeds([ScoredCases(table.assign(**chosen), task)] * 2)


def test_a_rare_class_does_not_lift_an_interval_over_its_ceiling():
    counts = [9, 6, 7, 55, 1, 2]
    found = seeds_of(np.repeat([*"aabbcc"], counts), np.repeat([*"ababab"], counts)).overall()
    assert found["f1"] == pytest.approx((0.481, 0.396, 0.554), abs=0.01)


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_a_perfect_score_has_a_width_and_an_error_lowers_it(classes):
    labels = np.repeat([*classes], 20)
    perfect, flawed = (seeds_of(labels, p).overall() for p in (labels, np.r_[["b"], labels[1:]]))
    for metric, found in perfect.items():
        assert 0.75 < flawed[metric].low < found.low < 0.96 < found.value == found.high == 1


def test_the_other_sites_majority_scores_chance_within_sites():
    labels, sites = np.repeat([*"abab"], [40, 10, 10, 40]), np.repeat(["north", "south"], 50)
    pooled = seeds_of(labels, np.where(sites == "north", "b", "a"))
    assert pooled.estimate("auc").value == pytest.approx(0.2)
    found = OverSeeds([replace(pooled.seeds[0], sites=sites)]).overall()
    assert (found["auc"].value, found["recall"].value) == (0.5, 0.2)  # Only the AUC is by site.
    assert found["auc"].low < 0.5 < found["auc"].high


def macro_coverage(sizes, recalls, draws=300):
    """Of macro recall and F1. A class's errors go to the next class."""
    random, kinds = np.random.default_rng(0), np.arange(len(sizes))
    hits = np.multiply(sizes, recalls)
    called = hits + np.roll(sizes - hits, 1)
    truth = {"recall": np.mean(recalls), "f1": np.mean(2 * hits / (sizes + called))}
    covered = []
    for _ in range(draws):
        labels = random.choice(kinds, sum(sizes), p=np.divide(sizes, sum(sizes)))
        is_wrong = random.random(len(labels)) > np.array(recalls)[labels]
        found = seeds_of(labels.astype(str), ((labels + is_wrong) % len(sizes)).astype(str))
        found = OverSeeds(found.seeds[:1]).overall()
        covered.append([found[name].low <= t <= found[name].high for name, t in truth.items()])
    return np.mean(covered, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("recall", [0.75, 0.95])
@pytest.mark.parametrize("sizes", [(10, 10), (10, 190), (30, 30, 60)])
def test_macro_intervals_cover_the_truth(sizes, recall):
    assert macro_coverage(sizes, [recall] * len(sizes)).min() >= 0.92


def test_a_method_beats_a_sanity_row_only_beyond_doubt():
    labels = np.tile(["a", "b"], 50)

    def erring(*errors):
        return seeds_of(labels, np.where(np.isin(range(100), errors), labels[::-1], labels))

    rows = dict.fromkeys(ROWS, erring(*range(41)))
    close, clear = erring(*range(61, 100)), erring(*range(10))
    assert list(map(str, sanity_verdicts({"A": clear}, rows, "auc"))) == [
        "Note. Every method's mean AUC is clearly above the three sanity rows."
    ]
    said = sanity_verdicts({"A": clear, "B": close, "C": erring(*range(50))}, rows, "auc")
    assert [caution.statement for caution in said[:2]] == [
        "Warning. C does not beat the majority class (AUC 59.0).",
        "Warning. B does not clearly beat the majority class (AUC 59.0).",
    ]
