"""Figures of cohorts from several sites, from made-up predictions."""

import docx
import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import metrics

from anomexpert.pages.cautions import Level
from anomexpert.tasks import TargetFormat, task_for
from anomexpert_experiments.reports.accuracy import words
from anomexpert_experiments.reports.accuracy.cohort import flow
from anomexpert_experiments.reports.accuracy.new_site import home_figures, site_section
from anomexpert_experiments.reports.accuracy.readers import readers_section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import write_report
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.results import RunResult, StudyResults
from anomexpert_experiments.reports.scored import ScoredCases, rescored
from tests.experiments.reports.made_up import predictions, write_test


def auc_within(present, scores, sites):
    ranked = [s for s in (sites == name for name in set(sites)) if len(set(present[s])) == 2]
    areas = [metrics.roc_auc_score(present[site], scores[site]) for site in ranked]
    return np.average(areas, weights=[site.sum() for site in ranked]) if ranked else np.nan


@pytest.mark.parametrize("seed", range(24))
def test_every_metric_is_scikit_learns_with_absent_classes_and_sites(seed):
    random = np.random.default_rng(seed)
    names, count = np.array(list("abcde"))[: random.integers(2, 6)], random.integers(20, 60)
    is_ordinal = seed % 3 == 0
    target = TargetFormat(kind="ordinal", order=names.tolist()) if is_ordinal else TargetFormat()
    sites = random.integers(1 + seed % 4, size=count)
    # Each site has only some classes, and the last class is often in none.
    true = np.r_[0, 1, random.integers(2 + sites[2:] * 2) % max(2, len(names) - seed % 2)]
    sites[:2] = 0
    scores = random.integers(1, 5, (count, len(names))) + np.eye(len(names))[true]  # With ties.
    p = scores / scores.sum(axis=1, keepdims=True)
    called = p.argmax(axis=1)
    table = pd.DataFrame(p, columns=[f"p_{name}" for name in names]).assign(
        case=range(count), patient=range(count), label=names[true], predicted=names[called]
    )
    scored = ScoredCases(table, task_for(target, names.tolist()), sites=sites if seed % 4 else None)

    *macro, _ = metrics.precision_recall_fscore_support(
        true, called, labels=np.unique(true), average="macro", zero_division=0
    )
    areas = [auc_within(true == c, p[:, c], sites) for c in range(len(names))]
    expected = dict(zip(("precision", "recall", "f1"), macro, strict=True))
    expected |= {"accuracy": metrics.accuracy_score(true, called), "auc": np.nanmean(areas)}
    if is_ordinal:
        expected["mae"] = metrics.mean_absolute_error(true, called)
        expected["kappa"] = metrics.cohen_kappa_score(
            true, called, labels=range(len(names)), weights="quadratic"
        )
    found = {name: estimate.value for name, estimate in OverSeeds([scored]).overall().items()}
    assert found == pytest.approx(expected, abs=1e-6)

    for index, question in enumerate(scored.of_each_class):
        pair, undefined = (true == index, called == index), {"zero_division": np.nan}
        expected = [
            measure(*pair, pos_label=side, **undefined)
            for measure in (metrics.recall_score, metrics.precision_score)
            for side in (True, False)
        ]
        values = [estimate.value for estimate in scored.estimates(question).values()]
        assert values == pytest.approx([*expected, areas[index]], abs=1e-6, nan_ok=True)


def seeing_only(column, values, count=240):
    """The share of ill cases rises along `values`, and the model sees that column alone."""
    random, table = np.random.default_rng(0), predictions(count).drop(columns="birads")
    level = (table["label"] == "ill") * 0.5 + 0.7 * random.random(count)
    level = (level / 1.2 * len(values)).astype(int)
    p = special.expit(level - level.mean() + 0.1 * random.normal(size=count))
    table[["p_ill", "calibrated_ill"]], table[["p_well", "calibrated_well"]] = (
        np.c_[share, share] for share in (p, 1 - p)
    )
    table["predicted"] = np.where(p > 0.5, "ill", "well")
    return table.assign(**{column: np.array(values)[level]})


def test_a_report_leads_with_the_auc_within_sites_and_names_the_shortcut(tmp_path):
    table = seeing_only("Klinik", ["Nord", "Süd"])
    ill = (table["label"] == "ill").to_numpy()
    within = auc_within(ill, table["p_ill"], table["Klinik"].to_numpy())
    pooled = metrics.roc_auc_score(ill, table["p_ill"])
    assert within < 0.6 < 0.75 < pooled
    stored = Stored(write_test(tmp_path, table), "ill")
    terminal = " ".join(write_report(stored).as_text(tmp_path).split())
    page = (tmp_path / "report.html").read_text().replace("&#39;", "'")
    word = " ".join(p.text for p in docx.Document(tmp_path / "report/tables.docx").paragraphs)
    lead = f"Within each Klinik, its AUC was {within:.3f}"
    assert f'<p class="sentence">{lead}' in page
    for text in (terminal, page, word):
        assert lead in text and f"together is {pooled:.3f}" in text
        assert "If 'Klinik' is a finding" in text
    assert all("from the sheet's column 'Klinik'" in text for text in (page, word))
    guessed = table.groupby("Klinik")["label"].value_counts().groupby("Klinik").max().sum() / 240
    assert f"the commonest label of each Klinik ({guessed:.1%} right)" in terminal
    by_site = pd.read_csv(tmp_path / "report/classes-by-site.csv", index_col="Class")
    north = table[ill & (table["Klinik"] == "Nord")]
    assert by_site["Nord"]["ill"] == f"{(north['predicted'] == 'ill').sum()} of {len(north)}"


@pytest.mark.parametrize(
    ("values", "is_site"),
    [
        (["北京", "上海", "广州"], True),
        (["1", "2"], True),
        (["2", "3", "1"], True),
        (["Centre 1", "Centre 2", "Centre 3"], True),
        (["2", "3", "4a", "5"], False),
        (["no", "yes"], False),
        (["well", "ill"], False),
    ],
)
def test_the_values_tell_a_site_from_a_reading(tmp_path, values, is_site):
    stored = Stored(write_test(tmp_path, seeing_only("x", values)))
    assert (stored.scored.sites is not None) == is_site


def seeing_also(column, values):
    """The model sees that column, and the disease too."""
    table = seeing_only(column, values)
    p = special.expit(2 * special.logit(table["p_ill"]) + special.logit(predictions()["p_ill"]))
    return table.assign(p_ill=p, p_well=1 - p)


@pytest.mark.parametrize(
    ("column", "values", "is_site"),
    [
        ("shape", ["oval", "irregular"], False),
        ("biopsy site", ["inner", "outer"], False),
        ("Hospital_ID", ["A", "B"], True),
        ("site", ["0", "1"], True),
    ],
)
def test_a_finding_in_words_does_not_take_the_headline(tmp_path, column, values, is_site):
    table = seeing_also(column, values)
    ill = (table["label"] == "ill").to_numpy()
    within = auc_within(ill, table["p_ill"], table[column].to_numpy())
    pooled = metrics.roc_auc_score(ill, table["p_ill"])
    assert 0.7 < within < pooled - 0.03
    stored = Stored(write_test(tmp_path, table))
    assert stored.scored.auc == pytest.approx(within if is_site else pooled)
    warnings = " ".join(c.text for c in words.cautions(stored) if c.level == Level.WARNING)
    assert (f"may be a shortcut: column {column!r}" in warnings) == is_site
    assert (f"falls to {within:.3f} among cases with the same" in warnings) != is_site


def test_few_patients_cannot_show_that_the_model_learned_only_a_column(tmp_path):
    few = Stored(write_test(tmp_path, seeing_only("x", ["a", "b"], count=80))).scored
    assert few.patient_count == 50 and few.sites is None
    assert few.possible_sites["x"] < few.auc - 0.2


def test_a_column_that_the_model_cannot_read_gets_only_a_note(tmp_path):
    table = predictions()
    stored = Stored(write_test(tmp_path, table.assign(histology=table["label"] + " tissue")))
    (caution,) = (found for found in words.cautions(stored) if "histology" in found.text)
    assert caution.level == Level.NOTE and "does not read" in caution.text


@pytest.mark.parametrize("has_sites", [False, True])
def test_random_folds_are_not_called_sites_and_hide_none(tmp_path, has_sites):
    table = seeing_also("site", ["A", "B"]) if has_sites else predictions()
    table["fold"] = np.random.default_rng(0).choice(list("123"), len(table))
    folder = write_test(tmp_path, table, site_column="fold", out_of_fold="test")
    results = rescored(folder, Stored(folder).results)
    column, ill = "site" if has_sites else "fold", (table["label"] == "ill").to_numpy()
    within = auc_within(ill, table["p_ill"], table[column].to_numpy())
    assert results["test"]["auc"] == pytest.approx(within)
    assert results["auc_within"] == {"test": column}


@pytest.mark.parametrize(("column", "is_site"), [("shape", False), ("site", True)])
def test_a_weak_method_does_not_make_a_finding_the_sites_of_a_study(tmp_path, column, is_site):
    tables = {"weak": seeing_only(column, ["a", "b"]), "good": seeing_also(column, ["a", "b"])}
    of_a_fit = {"val": {}, "best_epoch": 1, "synthetic": False}
    runs = [RunResult(m, 0, "", write_test(tmp_path / m, t, **of_a_fit)) for m, t in tables.items()]
    variants = {method: {} for method in tables}
    study = StudyResults("study", "good", "auc", None, None, False, variants, runs, None)
    assert [seeds[0].sites is not None for seeds in study.repeats.values()] == [is_site] * 2


def test_no_site_leads_unless_it_explains_the_label_and_inflates_the_auc(tmp_path):
    table = predictions().assign(noise=np.random.default_rng(0).choice(list("abc"), 240))
    table["histology"] = table["label"] + table["noise"]
    table["unseen"] = seeing_only("x", ["a", "b"])["x"]
    table["p_ill"] = table["p_ill"] / 2 + (table["label"] == "ill") / 2
    table["p_well"] = 1 - table["p_ill"]
    assert Stored(write_test(tmp_path / "honest", table)).scored.sites is None
    meant = write_test(tmp_path / "meant", seeing_only("sex", ["f", "m"]), variables=["sex"])
    assert Stored(meant).scored.sites is None


def test_the_verdict_of_an_external_test_is_in_every_format(tmp_path):
    def verdict(name, home, **settings):
        site = {
            "home": home,
            "exam_sizes": [3, 3],
            "difference": {"remoteness": 1, "common_shift": 0},
        }
        stored = Stored(write_test(tmp_path / name, predictions(**settings), new_site=site), "ill")
        return stored, site_section(stored).findings[0]

    def home(count):
        folder = write_test(tmp_path / f"home-{count}", predictions(count, skill=2.5, seed=1))
        return home_figures(Stored(folder).scored)

    large = home(600)
    assert verdict("same", large, skill=2.5)[1].startswith("The ranking holds")
    assert verdict("exact", {"auc": large["auc"]}, skill=1.2)[1].startswith("These cases cannot")
    stored, text = verdict("worse", large, skill=1.2)
    assert text.startswith("The ranking does not hold") and f"against {large['auc']:.3f} (" in text
    assert "At this site, the ranking, the" in write_report(stored).cautions[0].text
    word = " ".join(p.text for p in docx.Document(stored.out / "report/tables.docx").paragraphs)
    for text in (word, (stored.out / "report/tables.tex").read_text()):
        assert "The ranking does not hold" in text and "an external cohort" in text
        assert "validation cases" not in text and "may not hold" not in text


def test_cases_of_an_unknown_label_are_counted_as_excluded(tmp_path):
    table = predictions()
    table.loc[220:, "label"] = "other"
    folder = write_test(tmp_path, table, never_seen={"other": {"cases": 20}})
    metrics_file = folder / "metrics.json"
    metrics_file.write_text(metrics_file.read_text().replace('{"test": 240}', '{"test": 220}'))
    cohort = pd.read_csv(folder / "cohort.csv")
    cohort.assign(split=np.where(cohort["label"] == "other", "", "test")).to_csv(
        folder / "cohort.csv", index=False
    )
    stored = Stored(folder)
    reason = "20 with a label that the model does not know"
    assert words.methods(stored, []).exclusions == f"Cases excluded: {reason}."
    assert flow(stored)[0] == ("In the source: 240 cases", ["Excluded: 20", reason])


def test_a_reversed_scale_is_turned_round_with_few_cases(tmp_path):
    table = predictions(54).iloc[30:].copy()
    noise = np.random.default_rng(0).normal(size=24)
    table["birads"] = (5 - 0.8 * (table["label"] == "ill") + noise).round()
    area = metrics.roc_auc_score(table["label"] == "ill", -table["birads"])
    section = readers_section(Stored(write_test(tmp_path, table), "ill", ["birads"]))
    found = {name: estimate for _, name, estimate in section.measures}["reader_auc"]
    assert found.low < 0.5 < found.value == pytest.approx(area)


def test_an_accuracy_below_that_of_one_answer_for_all_is_pointed_out(tmp_path):
    def cautions(name, table):
        return " ".join(map(str, words.cautions(Stored(write_test(tmp_path / name, table)))))

    poor = predictions().assign(predicted="ill")
    assert "33.3% is below the 66.7% of calling every case 'well'" in cautions("poor", poor)
    assert "is below" not in cautions("good", predictions())
