"""The sanity rows of a study: their scores, and which methods fail to beat them."""

from dataclasses import dataclass

import pandas as pd

from anomexpert.errors import require
from anomexpert.evaluation.metrics import METRICS
from anomexpert.files.storage import read_json
from anomexpert.inference.prediction_files import PROBABILITY_PREFIX
from anomexpert.pages.text_table import Cell, TextTable
from anomexpert_experiments.reports.results import RunResult, StudyResults
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.reports.study_tables import (
    COMPARED_TITLES,
    percent,
    qualifier,
    spread,
)
from anomexpert_experiments.runs.records import encoder_name

SANITY_FILE, SANITY_FORMAT = "sanity.json", 1
ROWS = {
    "majority": ("Majority class", "the majority class"),
    "size": ("Bag size alone", "bag size alone"),
    "features": ("Logistic regression", "the logistic regression on the frozen features"),
}
"""Each row's name in the table, and in a sentence."""


@dataclass(frozen=True)
class Sanity:
    method: str
    """The method whose splits and encoder the rows have used."""
    scores: pd.DataFrame
    """`sanity.csv`: one row each, in the order of `ROWS`."""

    def table(self, results: StudyResults) -> TextTable:
        shown = dict.fromkeys([*METRICS, results.metric])
        rows = [
            [Cell(row["baseline"]), *(Cell(spread(row, metric)) for metric in shown)]
            for row in self.scores.to_dict("records")
        ]
        title = f"Sanity rows{qualifier(results)}: what a method should beat, in %"
        return TextTable(title, ["Baseline", *(COMPARED_TITLES[name] for name in shown)], rows)

    def notes(self, results: StudyResults, summary: pd.DataFrame) -> list[str]:
        cases = results.repeats[self.method][0].cases
        paired = [method for method, seeds in results.repeats.items() if seeds[0].cases == cases]
        means = summary.set_index("method").loc[paired]
        found = []
        for metric in dict.fromkeys([results.metric, "auc"]):
            found += self._verdicts(means[f"{metric}_mean"].dropna(), metric)
        if others := [method for method in results.repeats if method not in paired]:
            found.append(f"Scored on other cases than the sanity rows: {', '.join(others)}.")
        encoder = results.finished(self.method)[0].config["model"]["init_args"]["encoder"]
        return [
            *found,
            "The sanity rows are fitted on the training cases. The logistic regression scores each "
            f"image from its standardised frozen features ({encoder_name(encoder)}), and averages "
            "the scores of a case.",
        ]

    def _verdicts(self, means: "pd.Series[float]", metric: str) -> list[str]:
        found = []
        for (_, words), bar in zip(ROWS.values(), self.scores[f"{metric}_mean"], strict=True):
            # Compared as printed, so that the words agree with the tables.
            behind = [
                str(m) for m, mean in means.items() if round(100 * mean, 1) <= round(100 * bar, 1)
            ]
            if behind:
                verb = "does" if len(behind) == 1 else "do"
                found.append(
                    f"{', '.join(behind)} {verb} not beat {words} "
                    f"({COMPARED_TITLES[metric]} {percent(bar)})."
                )
        if found or means.empty:
            return found
        return [f"Every method's mean {COMPARED_TITLES[metric]} is above the three sanity rows."]


def read_sanity(results: StudyResults) -> Sanity | None:
    """None for a study that has no such rows."""
    for method in sorted(results.repeats, key=lambda method: method != results.reference):
        runs = [run for run in results.runs if run.method == method]
        if all(run.metrics and (run.folder / SANITY_FILE).exists() for run in runs):
            seeds = [[r for r in runs if r.seed == s] for s in dict.fromkeys(r.seed for r in runs)]
            like = results.repeats[method][0]
            each = pd.DataFrame(
                {"baseline": title} | _repeat(folds, row, results.split, like).scores()
                for row, (title, _) in ROWS.items()
                for folds in seeds
            )
            # Without folds every seed has the same split, and these rows have no seed of their own.
            scores = each.drop_duplicates() if not results.folds else each
            table = scores.groupby("baseline", sort=False).agg(["mean", "std"])
            table.columns = pd.Index(map("_".join, table.columns))
            return Sanity(method, table.reset_index())
    return None


def _repeat(folds: list[RunResult], row: str, split: str, like: ScoredCases) -> ScoredCases:
    """One row's predictions, pooled over the folds of a seed, for the cases of `like`."""
    answers: dict[str, list[str | float]] = {}
    for run in folds:
        stored = read_json(run.folder / SANITY_FILE, SANITY_FORMAT, ["splits"])
        answers |= stored["splits"].get(split, {}).get(row, {})
    require(
        set(answers) == set(like.table["case"]),
        f"{folds[0].folder / SANITY_FILE} is damaged, or that of another fold is. Delete them, "
        "and call benchmark again.",
    )
    columns = ["predicted", *(PROBABILITY_PREFIX + name for name in like.task.class_names)]
    table = pd.DataFrame([answers[case] for case in like.table["case"]], columns=columns)
    return ScoredCases(like.table[["case", "patient", "label"]].join(table), like.task)
