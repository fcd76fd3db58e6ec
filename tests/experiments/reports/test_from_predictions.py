"""Reports of made-up predictions, whose right figures are known. No model is trained."""

import docx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from anomexpert_experiments.reports.accuracy import decision, follow_ups, words
from anomexpert_experiments.reports.accuracy.cohort import cohort_table, flow
from anomexpert_experiments.reports.accuracy.other_run import other_run_section
from anomexpert_experiments.reports.accuracy.readers import readers_section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.cautions import cautions_on
from anomexpert_experiments.reports.scored import ScoredCases
from tests.experiments.reports.made_up import GRADES, TASK, predictions, write_test


def measures(folder):
    table = pd.read_csv(folder / "accuracy.csv")
    return table[table["class"] == "ill"].set_index("measure")


def area(table, scores):
    return metrics.roc_auc_score(table["label"] == "ill", scores)


def rank(grades):
    return grades.map(list(GRADES).index)


@pytest.mark.slow
def test_a_reader_and_another_run_are_compared_on_the_same_cases(cli, read_page, tmp_path):
    table, other = predictions(), predictions(skill=0.3, seed=1)
    table.loc[[5, 40], "birads"] = ["", "NA"]
    run = write_test(tmp_path / "run", table)
    write_test(tmp_path / "other", other[::-1])
    cli("report", run, "--positive=ill", "--reader=BIRADS", "--against", tmp_path / "other")
    assert "leaves out 2 cases without a reading" in (run / "report.html").read_text()
    assert pd.read_csv(run / "missing-readings.csv")["case"].tolist() == ["secret5", "secret40"]

    found, read = measures(run), table.drop([5, 40])
    theirs, ours = area(read, rank(read["birads"])), area(read, read["p_ill"])
    value = found["value"]
    assert [value["reader_auc"], value["auc_minus_reader"]] == pytest.approx(
        [theirs, ours - theirs]
    )
    assert value["combined_auc"] > theirs
    ill = read["label"] == "ill"
    assert value["reader_sensitivity@4a"] == pytest.approx((rank(read["birads"][ill]) >= 2).mean())
    lead = area(table, table["p_ill"]) - area(other, other["p_ill"])
    assert 0 < found["low"]["auc_minus_other"] < value["auc_minus_other"] == pytest.approx(lead)

    page = read_page(run / "report.html")
    assert "For 2 cases, the reader (BIRADS) gave no reading" in page.inner_text("body")
    assert "secret" not in page.locator("body").inner_text()
    text = " ".join(p.text for p in docx.Document(run / "report/tables.docx").paragraphs)
    assert f"The AUC of the reader (BIRADS) was {theirs:.3f}" in text
    assert "it is 2, 3, 4a, 4b, 5" in text

    cli("report", run)
    assert "reader_auc" not in measures(run).index
    assert not [*run.glob("missing*"), *run.glob("report/reader*")]


def test_several_readers_and_a_scale_that_runs_the_other_way(tmp_path):
    table = predictions()
    table["junior"] = np.where(rank(table["birads"]) > 1, "Ill", "well")
    stored = Stored(write_test(tmp_path, table), "well", ["birads", "junior"])
    found = {name: estimate.value for _, name, estimate in readers_section(stored).measures}
    assert found["reader_auc:birads"] == pytest.approx(area(table, rank(table["birads"])))
    well = table["label"] == "well"
    assert found["reader_sensitivity:junior"] == (table["junior"][well] == "well").mean()
    assert found["specificity_at_reader:junior"] == found["specificity_at_reader:birads@3"]


def test_slips_are_refused_by_name(refusal, bags, tmp_path):
    run = write_test(tmp_path / "run", predictions())
    assert "Add --positive with one of 'ill', 'well'" in refusal("report", run, "--reader=birads")
    assert "columns are 'birads'" in refusal("report", run, "--positive=ill", "--reader=birad")
    assert "between 0 and 0.5" in refusal("report", run, "--margin=5")
    other = write_test(tmp_path / "other", predictions()[1:])
    assert "other cases: 1 are in only one" in refusal("report", run, "--against", other)
    write_test(other, predictions().assign(label="ill"))
    assert "other labels" in refusal("report", run, "--against", other)
    fit = ["fit", "--config=features", *bags.options, "--positive=ill", "--out", tmp_path / "fit"]
    assert "no such column" in refusal(*fit, "--reader=birads")
    assert not (tmp_path / "fit").exists()


def test_a_second_exam_and_the_misses_that_were_not_referred(tmp_path):
    table = predictions()
    stored = Stored(write_test(tmp_path, table), "ill")
    first, second = table["predicted"][:30].to_numpy(), table["predicted"][30:60].to_numpy()
    (agreement,) = follow_ups.second_exam_section(stored).findings
    exact = stats.binomtest((first == second).sum(), 30)
    shares = 100 * np.array([exact.statistic, *exact.proportion_ci()])
    assert agreement.endswith("{:.1f}% ({:.1f} to {:.1f}).".format(*shares))
    missed = len(table.query("label == 'ill' and predicted == 'well' and refer == ''"))
    finding, _ = decision.referral_section(stored).findings
    assert f"Missed and not referred: {missed} of 80 cases labelled 'ill'" in finding
    assert follow_ups.second_exam_section(Stored(write_test(tmp_path, table[30:]))) is None


def test_the_patients_needed_give_the_wanted_interval(tmp_path):
    table = predictions()[30:]
    section = follow_ups.cohort_size_section(
        Stored(write_test(tmp_path, table), "ill", margin=0.02)
    )
    needed = {row[0].text: int(row[2].text.replace(",", "")) for row in section.tables["size"].rows}
    share = (table["predicted"][table["label"] == "ill"] == "ill").mean()
    trials = round(needed["Sensitivity"] / 3)
    low, high = stats.binomtest(round(share * trials), trials).proportion_ci()
    assert (high - low) / 2 == pytest.approx(0.02, abs=1e-4)
    larger = table.iloc[np.arange(needed["AUC"]) % len(table)]
    larger = ScoredCases(larger.assign(patient=range(len(larger))), TASK)
    _, low, high = larger.estimates(larger.questions[0])["auc"]
    assert (high - low) / 2 == pytest.approx(0.02, abs=1e-3)


def test_a_report_of_unfamiliar_cases_has_a_caution(tmp_path):
    table = predictions().drop(columns="birads")
    assert words.cautions(Stored(write_test(tmp_path, table))) == []
    table.loc[:111, "refer"] = "unfamiliar"
    (caution,) = words.cautions(Stored(write_test(tmp_path, table)))
    assert caution.text.startswith("112 of 240 cases are unlike the training images")


def test_repeated_images_and_missing_values_are_in_the_methods(tmp_path):
    table = predictions().assign(age=["", -99, *range(30, 38)] * 24)
    repeats = {"images_of_two_patients": 90, "distinct_images": {"test": 100}}
    write_test(tmp_path, table, **repeats, missing_codes={"Age": ["-99"]})
    rows = {row[0].text: row[1].text for row in cohort_table(Stored(tmp_path)).rows}
    assert (rows["Distinct images"], rows["Images, with their repeats"]) == ("100", "720")
    methods = words.methods(Stored(tmp_path), [])
    assert "90 images occurred in several patients" in methods.data
    assert "values were missing for age in 48 (20.0%)" in methods.missing


def test_patients_who_share_an_image_count_as_one(tmp_path):
    table = predictions()[30:].reset_index(drop=True)
    alone = Stored(write_test(tmp_path / "alone", table), "ill")
    expected = alone.scored.estimates(alone.main)["auc"]
    copied = table.assign(case=table["case"] + "b", patient=table["patient"] + "b")
    write_test(tmp_path, pd.concat([table, copied], ignore_index=True), images_of_two_patients=210)
    cohort = pd.read_csv(tmp_path / "cohort.csv")
    for tied_to, is_allowed_for in ((cohort["patient"].str.rstrip("b"), True), ("p0", False)):
        cohort.assign(tied_to=tied_to).to_csv(tmp_path / "cohort.csv", index=False)
        stored = Stored(tmp_path, "ill")
        assert (
            stored.scored.estimates(stored.main)["auc"] == pytest.approx(expected)
        ) == is_allowed_for
        patients = 210 if is_allowed_for else 420
        assert f"of {patients} patients" in flow(stored)[-2].text
        assert f"of {patients} patients" in words.cohort_in_words(stored)
        assert cohort_table(stored).rows[1][1].text == str(patients)
        assert ("too narrow" in " ".join(map(str, words.cautions(stored)))) != is_allowed_for


@pytest.mark.slow
def test_a_run_records_its_shared_images_and_a_test_takes_a_reader(cli, bags, tmp_path):
    sheet = pd.read_csv(bags.sheet)
    sheet = pd.concat([sheet, sheet[:2].assign(case=[40, 41])], ignore_index=True)
    sheet["image"] = [bags.sheet.with_name(name) for name in sheet["image"]]
    sheet["grade"] = sheet.index % 3 + (sheet["label"] == "ill")
    sheet.to_csv(tmp_path / "shared.csv", index=False)
    run, source = tmp_path / "run", ["--data.source", tmp_path / "shared.csv"]
    asked = ["--positive=ill", "--reader=grade"]
    fit = ["fit", "-c", "features", *bags.options, *source, "--trainer.max_epochs=2"]
    cli(*fit, "--folds=3", *asked, "--out", run)
    assert len(set(Stored(run).scored.sample.patients)) == 40
    images = pd.read_csv(run / "report/cohort.csv", index_col=0)["Out of fold"]
    assert int(images["Distinct images"]) == sum(len(np.load(f)) for f in sheet["image"][:40])
    cli(*fit, "--out", tmp_path / "split")
    cli("test", tmp_path / "split", *asked, "--out", tmp_path / "split/test")
    assert 'href="../report.html"' in (tmp_path / "split/test/report.html").read_text()
    for folder in (run, tmp_path / "split/test"):
        table = pd.read_csv(folder / "predictions.csv")
        assert measures(folder)["value"]["reader_auc"] == pytest.approx(area(table, table["grade"]))


def test_a_reader_of_zeros_and_ones_is_one_point_like_one_of_yes_and_no(tmp_path):
    table = predictions()
    called = rank(table["birads"]) >= 2
    run = write_test(
        tmp_path, table.assign(bits=called.astype(int), said=np.where(called, "y", "n"))
    )
    found = [readers_section(Stored(run, "ill", [column])) for column in ("bits", "said")]
    bits, said = (section.findings[0].partition(" had a ")[2] for section in found)
    assert bits == said != "" and "AUC" not in found[0].findings[0]
    assert [curve.style for curve in found[0].curves] == ["s"]


def test_the_leak_of_another_run_is_named_beside_its_auc(tmp_path):
    other = write_test(tmp_path / "other", predictions(seed=1), cases_seen_in_training=72)
    stored = Stored(write_test(tmp_path / "run", predictions()), "ill", against=other)
    assert "too good. Leak: 72" in other_run_section(stored).cautions[0].text


def test_a_site_with_one_class_is_said_to_be_missing_from_the_auc():
    table = predictions()
    is_referred = (table["label"] == "ill") & (table.index >= 120)
    site = np.where(is_referred, "oncology", np.where(table.index % 2, "north", "south"))
    scored = ScoredCases(table, TASK, sites=site)
    (caution,) = cautions_on(scored, scored.questions[:1])
    assert f"rests on {(~is_referred).sum()} of 240 cases, and on 40 of the 80 " in caution.text
