"""The three sentences and the cautions with which every report opens."""

import re

import numpy as np
import pytest
from sklearn import metrics

from anomexpert.pages.cautions import Level
from anomexpert_experiments.reports.accuracy import words
from anomexpert_experiments.reports.accuracy.readers import readers_section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.accuracy.writing import write_report
from anomexpert_experiments.reports.numbers.content import number_content
from tests.experiments.reports.made_up import of_kind, predictions, write_test

NEW_SITE = {"home": {}, "exam_sizes": [3, 3], "difference": {"remoteness": 1, "common_shift": 0}}


def concluded(folder, table, readers=(), **results):
    stored = Stored(write_test(folder, table, **results), "ill", readers)
    return words.conclusion(stored, [readers_section(stored)] if readers else [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["two", "single", "multilabel", "ordinal", "novelty", "regression"]
)
def test_every_sentence_of_the_page_is_in_word_latex_and_the_terminal(
    kind, read_conclusion, tmp_path
):
    found = {"synthetic": True, "skipped_files": 0, "excluded": {}, "new_site": NEW_SITE}
    given = (predictions(),) if kind == "two" else of_kind(kind)
    conclusion = write_report(Stored(write_test(tmp_path, *given, **found)))
    paragraphs = read_conclusion(tmp_path)
    printed = conclusion.as_text(tmp_path)
    assert " ".join(printed.split()).startswith(" ".join(paragraphs[:3]))
    assert len(printed.splitlines()) <= 12
    assert f"{len(given[0])} external cases" in paragraphs[0]
    assert any("At this site, " in paragraph for paragraph in paragraphs)
    assert not re.findall(r"\b[A-Z]{4,}\b", " ".join(paragraphs))
    assert "-{}-data.source" in (tmp_path / "report/tables.tex").read_text()


def test_the_result_has_the_counts_and_the_auc_of_the_table(tmp_path):
    table = predictions(skill=2.5)
    ill, called = table["label"] == "ill", table["predicted"] == "ill"
    training, result, judgement = concluded(tmp_path, table).sentences
    assert training == (
        "M was trained to tell 'ill' and 'well' apart, and is tested here on 240 cases of 210 "
        "patients."
    )
    assert f"found {(ill & called).sum()} of 80 cases labelled 'ill', and wrongly " in result
    assert f"flagged {(~ill & called).sum()} of 160 others" in result
    assert (
        f"got {(ill == called).sum()} of 240 cases right ({(ill == called).mean():.1%})" in result
    )
    assert f"AUC was {metrics.roc_auc_score(ill, table['p_ill']):.3f}" in result
    assert judgement == (
        "That is a strong result: it is clearly better than chance (AUC 0.5) and than calling "
        "every case 'well' (66.7% right)."
    )


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (predictions(600, skill=0.5), "a weak result: it is clearly better than chance .*, but"),
        (predictions(600, skill=0), "a weak result: it is not clearly different from chance"),
        (predictions(54, skill=0.5)[30:], "a weak and very uncertain result"),
        (predictions(54, skill=1.8)[30:], "a very uncertain result"),
        (predictions(skill=2).assign(predicted="ill"), "a mixed .*, but worse than calling every"),
        (predictions().query("label == 'ill'"), "cannot tell whether that is good"),
    ],
)
def test_a_weak_or_uncertain_result_is_called_so(tmp_path, table, expected):
    assert re.search(expected, concluded(tmp_path, table).sentences[2])


def test_a_better_reader_is_named_in_the_judgement(tmp_path):
    table = predictions()
    table["expert"] = (table["label"] == "ill") * 4 + np.random.default_rng(0).normal(size=240)
    area = metrics.roc_auc_score(table["label"] == "ill", table["expert"])
    judgement = concluded(tmp_path, table, ["expert"]).sentences[2]
    assert judgement.startswith("That is a mixed result")
    assert judgement.endswith(f"but worse than the reader (expert, AUC {area:.3f}).")


def test_a_higher_auc_does_not_hide_a_reader_who_is_better_where_they_work(tmp_path):
    table = predictions(900, skill=2.2)
    ill, draw = table["label"] == "ill", np.random.default_rng(0).random(900)
    # Three grades, of which the lowest has no ill case. The highest tells nothing more.
    table["grade"] = np.where(ill | (draw % 0.5 < 0.11), 2 + (draw < 0.5), 1)
    theirs, ours = (metrics.roc_auc_score(ill, table[name]) for name in ("grade", "p_ill"))
    assert ours > theirs
    reader = (table["grade"][~ill] == 1).mean()
    model = (table["p_ill"][~ill] < table["p_ill"][ill].min()).mean()
    judgement = concluded(tmp_path, table, ["grade"]).sentences[2]
    assert judgement.startswith("That is a mixed result")
    assert judgement.endswith(
        f"worse than the reader at grade ≥ 2 (specificity {model:.1%} against {reader:.1%}, at the "
        "same sensitivity)."
    )


def test_a_leak_comes_first_and_its_result_is_not_called_good(tmp_path):
    found = concluded(tmp_path, predictions(skill=3), synthetic=True, cases_seen_in_training=9)
    assert [caution.level for caution in found.cautions] == sorted(Level, reverse=True)
    assert found.sentences[2].startswith("That result must not be reported")


def test_a_number_is_judged_against_the_median_of_a_site_that_explains_it(tmp_path):
    table, task = of_kind("regression")

    def judgement(name, table):
        stored = Stored(write_test(tmp_path / name, table, task))
        return number_content(stored).conclusion.sentences[2]

    guess = (table["label"] - table["label"].median()).abs().mean()
    assert 0.3 < 1 - (table["label"] - table["predicted"]).abs().mean() / guess < 0.5
    assert judgement("honest", table) == (
        "That is a good result: it is clearly better than guessing the median "
        f"(off by {guess:.2f})."
    )
    table["site"] = np.where(table["label"] > 50, "north", "south")
    table["predicted"] = table.groupby("site")["label"].transform("mean") + table.index % 2
    assert re.search("a weak result.* the median of each site", judgement("sites", table))
