"""One real study with awkward names, read back as tables, as a page and from W&B."""

import json
import re
import shutil
import socket
import subprocess
from collections import Counter

import docx
import numpy as np
import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup
from sklearn import metrics as sklearn

from anomexpert_experiments.reports.breakdowns import groups_of
from anomexpert_experiments.reports.results import read_results
from anomexpert_experiments.reports.study_files import write_study_report
from anomexpert_experiments.reports.study_tables import paper_table
from anomexpert_experiments.reports.summary import summary_table
from anomexpert_experiments.reports.verdict import verdict

pytestmark = pytest.mark.slow
CLASSES = ("<script>document.title='run'</script>", "=cost_$5 & $6 #1")
METHOD = r"=[a]_b|<b>%&\input{x} λ 心é"


@pytest.fixture(scope="module")
def study(cli, tiny, make_exams, tmp_path_factory):
    folder = tmp_path_factory.mktemp("secret")
    sheet = make_exams(folder / "data", labels=CLASSES)
    definition = {
        "base": str(tiny),
        "settings": {"wandb.mode": "offline", "data.source": str(sheet)},
        "seeds": [0, 1],
        "variants": {"AnomExpert": {}, METHOD: {"model": "MeanNetMIL"}},
        "sweep": {"model.top_k": [1, 4]},
    }
    (folder / "pilot.yaml").write_text(yaml.safe_dump(definition, sort_keys=False))
    cli("benchmark", "--config", folder / "pilot.yaml", "--out", folder / "pilot")
    return folder / "pilot"


@pytest.fixture
def copy(study, tmp_path):
    return shutil.copytree(
        study, tmp_path / "copy", ignore=shutil.ignore_patterns("*.ckpt", "wandb")
    )


def test_the_table_has_the_mean_and_sample_deviation_of_the_runs(study):
    runs = pd.read_csv(study / "runs.csv")
    table = pd.read_csv(study / "table.csv", index_col="method")
    assert table.index.tolist() == ["AnomExpert", f"'{METHOD}", "top_k=1"]
    for metric in ("accuracy", "precision", "recall", "f1", "auc"):
        for method, (first, second) in runs.groupby("method")[metric]:
            assert table.loc[method, f"{metric}_mean"] == pytest.approx((first + second) / 2)
            assert table.loc[method, f"{metric}_std"] == pytest.approx(abs(first - second) / 2**0.5)
    assert table["p_holm"].notna().tolist() == [False, True, True]


def test_report_rebuilds_the_tables_from_the_saved_files(cli, study, copy):
    names = ("table.md", "table.csv", "table.tex", "runs.csv", "report.html")
    for name in names:
        (copy / name).unlink()
    cli("report", copy)
    assert [(copy / name).read_text() for name in names] == [(study / n).read_text() for n in names]


def test_best_and_second_are_marked_as_printed_and_the_last_never(study):
    results = read_results(study)
    summary = summary_table(results)
    for means, ranks in [
        ([0.09, 0.8001, 0.8002], [0, 1, 1]),
        ([0.5, 0.9, 0.1], [2, 1, 0]),
        ([0.9, 0.5, 0.5], [1, 0, 0]),
        ([0.5, 0.5, np.nan], [0, 0, 0]),
    ]:
        table = paper_table(results, summary.assign(f1_mean=means))
        assert [row[5].rank for row in table.rows] == ranks


def test_the_verdict_follows_the_test_and_not_the_means(study):
    results = read_results(study)
    summary = summary_table(results).assign(
        method=["AnomExpert", "B", "C"], f1_mean=[0.5, 0.7, 0.4], difference=[np.nan, 0.2, -0.1]
    )
    for p, answer in [
        ([0.2, 0.05], "No method is clearly better or worse than AnomExpert in F1."),
        ([0.01, 0.3], "B is better than AnomExpert in F1."),
        ([0.3, 0.01], "AnomExpert is better than C in F1."),
    ]:
        said = verdict(results, summary.assign(p_holm=[np.nan, *p]))
        assert said[:2] == [answer, "The highest mean F1 is 70.0%, of B."]
        assert said[-1] == "Each method was trained with 2 seeds."
    assert "no result" in verdict(results, summary.assign(seeds=[0, 1, 2]))[0]
    assert "1 to 2 seeds. With one" in verdict(results, summary.assign(seeds=[2, 1, 2]))[-1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([*range(20, 40)], {"20 to 24": 5, "25 to 29": 5, "30 to 34": 5, "35 to 39": 5}),
        ([20, 21, 22, 23] * 2 + [30, 31, 31, 40, ""], {"20 to 22": 6, "23 to 40": 6, "(empty)": 1}),
        ([0] * 9 + [1] * 5 + [2, 3, 3, 4, 7], {"0": 9, "1": 5, "2 to 7": 5}),
        ([f"{20 + n}+{n % 7}" for n in range(10)], {"20 to 24": 5, "25 to 29": 5}),
        ([f"0{30 + n}Y" for n in range(10)], {"30 to 34": 5, "35 to 39": 5}),
        (["a"] * 5 + ["b", "b", "c"], {"a": 5, "(other)": 3}),
    ],
)
def test_a_subgroup_has_five_cases_or_more(values, expected):
    assert Counter(groups_of(pd.Series(map(str, values)), 5)) == expected


def test_shared_images_claim_no_significance(cli, copy):
    file = copy / "runs/AnomExpert/seed-0/metrics.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"images_of_two_patients": 3}))
    cli("report", copy)
    assert pd.read_csv(copy / "table.csv")["p_holm"].isna().all()
    text = (copy / "table.md").read_text()
    assert "95% (optimistic)" in text and "Holm" not in text
    assert "No method can be called better, since the scored cases share images." in text


def test_one_seed_claims_no_significance(copy):
    (copy / "runs/AnomExpert/seed-1/metrics.json").unlink()
    _, summary, text = write_study_report(copy)
    assert summary["difference"].notna().any()
    assert summary[["p", "p_holm", "difference_low"]].isna().all(axis=None)
    assert "No method can be called better on one seed." in text


def test_the_word_file_has_each_class_and_the_pages_conclusion(study):
    document = docx.Document(study / "table.docx")
    page = BeautifulSoup((study / "report.html").read_text(), "html.parser")
    answer, *cautions = (paragraph.text for paragraph in document.paragraphs[1:])
    assert answer == " ".join(paragraph.text for paragraph in page.select(".lead p"))
    cautions = cautions[: cautions.index("Methods")]
    assert cautions == [paragraph.text for paragraph in page.select("#cautions p")]
    assert any(text.startswith("Warning. Few patients") for text in cautions)
    (referral,) = (text for text in cautions if " would refer " in text)
    assert all(method in referral for method in ("AnomExpert", METHOD, "top_k=1"))
    of_classes = [table for table in document.tables if table.cell(0, 2).text == "Sensitivity"]
    assert [cell.text for cell in of_classes[0].columns[0].cells[1:]] == list(CLASSES)
    assert (len(of_classes), len(document.inline_shapes)) == (3, len(CLASSES))


def test_a_study_of_kappa_is_reported_before_any_run_has_finished(copy):
    index = json.loads((copy / "study.json").read_text())
    (copy / "study.json").write_text(json.dumps(index | {"metric": "kappa"}))
    for file in copy.glob("runs/*/*/metrics.json"):
        file.unlink()
    assert "No method has a result yet." in write_study_report(copy)[2]


def test_a_study_of_mixed_precisions_says_so(cli, copy):
    assert "The runs differ" not in (copy / "table.md").read_text()
    file = copy / "runs/AnomExpert/seed-1/environment.json"
    file.write_text(file.read_text().replace("32-true", "bf16-mixed"))
    cli("report", copy)
    assert "differ in their precision" in (copy / "table.md").read_text()


def test_latex_compiles_alone_and_inside_a_document(copy, program):
    for name, body in {
        "long": r"\input{tables}",
        "short": r"\input{table}\input{table-notes}",
    }.items():
        document = rf"\documentclass{{article}}\begin{{document}}{body}The end.\end{{document}}"
        (copy / f"{name}.tex").write_text(document)
    for name in ("tables", "long", "short"):
        command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", name]
        subprocess.run(command, cwd=copy, check=True, stdout=subprocess.DEVNULL)
        text = subprocess.check_output(
            [program("pdftotext"), f"{name}.pdf", "-"], cwd=copy, text=True
        )
        assert r"<b>%&\input{x}" in text and "macro averages" in " ".join(text.split())
        assert ("The end." in text) == (name != "tables")
        assert "Float too large" not in (copy / f"{name}.log").read_text("latin-1")
    assert r"\newlabel{tab:pilot}" in (copy / "short.aux").read_text()
    assert "macro averages" not in (copy / "table.tex").read_text()
    assert (copy / "sensitivity.pdf").read_bytes().startswith(b"%PDF")


def test_the_page_in_a_browser(study, read_page):
    page = read_page(study / "report.html")
    assert page.title() == "Study: pilot"
    assert page.locator("script, td b").count() == 0
    assert page.locator("td", has_text=METHOD).count() > 0
    assert page.locator("img").count() == 1 + len(CLASSES) + 3
    assert "trained with 2 seeds" in page.locator(".lead").inner_text()
    assert "up to 8 frames per clip" in page.locator("ul.notes").inner_text()
    assert "Sensitivity" not in page.locator("h2").all_inner_texts()
    assert page.locator("caption", has_text="Accuracy (%) by scan").count() == 0

    runs = [pd.read_csv(file) for file in sorted(study.glob("runs/AnomExpert/*/predictions.csv"))]
    truth, called = (pd.concat(runs)[column] == CLASSES[0] for column in ("label", "predicted"))
    cells = page.locator("details[open] tr").nth(1).locator("td").all_inner_texts()
    assert cells[0] == CLASSES[0]
    assert [re.fullmatch(r"(.*?)\s\(.*–.*\)", cell)[1] for cell in cells[2:4]] == [
        f"{100 * called[truth].mean():.1f}",
        f"{100 * (~called[~truth]).mean():.1f}",
    ]
    matrix = page.locator("details[open] table").last
    assert matrix.locator("th").all_inner_texts()[1:] == list(CLASSES)
    first = (runs[0][column].str.lstrip("'") for column in ("label", "predicted"))
    counts = sklearn.confusion_matrix(*first, labels=CLASSES)
    assert matrix.locator("td + td").all_inner_texts() == [str(n) for n in counts.flat]


def test_wandb_mirrors_the_run(study, read_wandb):
    folder = study / "runs/top_k=1/seed-1"
    logged, results = read_wandb(folder), json.loads((folder / "metrics.json").read_text())
    assert (logged["run"].run_group, logged["run"].job_type) == ("pilot", "top_k=1")
    assert (logged["config"]["seed"], logged["config"]["top_k"]) == (1, 1)
    curve = pd.read_csv(folder / "history.csv")["train/loss"].tolist()
    assert [row["train/loss"] for row in logged["history"]] == pytest.approx(curve)
    assert logged["summary"]["best/test_f1"] == results["test"]["f1"]
    assert logged["summary"]["best/epoch"] == results["best_epoch"]


def test_wandb_gets_no_case_id_path_or_host(study, read_wandb):
    for folder in (study, study / "runs/AnomExpert/seed-0"):
        logged = read_wandb(folder)
        assert logged["run"].host != socket.gethostname()
        # `wandb sync` finds a table's file by this local path, which is no part of the run.
        staging = str(folder / "wandb/artifacts/staging").encode()
        assert b"secret" not in logged["bytes"].replace(staging, b"")
        files = [file for file in folder.glob("wandb/offline-run-*/files/**/*") if file.is_file()]
        assert len(files) == (folder == study)
        assert not any("secret" in file.read_text() for file in files)
    (table,) = study.glob("wandb/offline-run-*/files/media/table/*.json")
    assert [row[0] for row in json.loads(table.read_text())["data"]][1] == METHOD


def test_predictions_go_to_wandb_on_request_without_identifiers(cli, tiny, exams, tmp_path):
    sheet = pd.read_csv(exams).assign(image=lambda table: f"{exams.parent}/" + table["image"])
    sheet["Mother name"] = sheet["case"].str.replace("secret", "Jane Doe ")
    sheet["patient"] = sheet["case"].str.replace("secret", "MRN-77")
    sheet["p_notes"] = "Seen by Dr Roe in room " + sheet["case"].str[-2:]
    sheet.to_csv(tmp_path / "named.csv", index=False)
    shared = ("--wandb.mode=offline", "--wandb.share_predictions=true")
    shared += ("--data.sheet.keep_columns=[site, Mother name, p_notes]",)
    cli(
        "fit", "-c", tiny, "--data.source", tmp_path / "named.csv", "--out", tmp_path / "r", *shared
    )
    (table,) = tmp_path.glob("r/wandb/offline-run-*/files/media/table/*.json")
    assert "secret" in table.read_text() and "north" in table.read_text()
    for private in ("Jane Doe", "MRN-77", "Dr Roe"):
        assert private in (tmp_path / "r/predictions.csv").read_text()
        assert private not in table.read_text()


@pytest.mark.parametrize("kept_lines", [0, 1, -1])
def test_a_cut_predictions_file_is_named(refusal, copy, kept_lines):
    file = next(copy.glob("runs/*/*/predictions.csv"))
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:kept_lines]))
    assert str(file) in refusal("report", copy)


def test_every_dashboard_panel_names_a_logged_key(cli, study, read_wandb, tmp_path):
    from anomexpert_experiments.studies.dashboards import dashboards

    run = read_wandb(study / "runs/AnomExpert/seed-0")
    tables = {key.partition(".")[0] for key in read_wandb(study)["history"][0]}
    logged = {
        "LinePlot": set(run["history"][0]),
        "WeavePanelSummaryTable": tables,
        "BarPlot": set(run["summary"]) | set(run["config"]),
        "ScatterPlot": set(run["summary"]) | set(run["config"]),
    }
    for workspace in dashboards("lab", "anomexpert", "pilot").values():
        assert {key.name for key in workspace.runset_settings.groupby} <= set(run["config"])
        for panel in (panel for section in workspace.sections for panel in section.panels):
            fields = [
                getattr(panel, f, None) for f in ("x", "y", "metrics", "groupby", "table_name")
            ]
            keys = [key for f in fields if f for key in (f if isinstance(f, list) else [f])]
            assert keys and {getattr(k, "name", k) for k in keys} <= logged[type(panel).__name__]
    cli("dashboard", "--out", tmp_path, "--study", "pilot")
    assert "best/test_f1" in (tmp_path / "comparison.json").read_text()
    assert "sinkhorn" in (tmp_path / "ablation.json").read_text()
