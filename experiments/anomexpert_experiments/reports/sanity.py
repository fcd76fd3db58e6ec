"""The sanity rows of a study: their scores, and which methods fail to beat them."""

import pandas as pd

from anomexpert.errors import require
from anomexpert.evaluation.metrics import METRICS
from anomexpert.files.storage import read_json
from anomexpert.inference.prediction_files import PROBABILITY_PREFIX
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import percent
from anomexpert_experiments.reports.results import RunResult, StudyResults, Supplement
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.reports.study_tables import COMPARED_TITLES, qualifier, spread
from anomexpert_experiments.runs.records import encoder_name

SANITY_FILE, SANITY_FORMAT = "sanity.json", 1
ROWS = {
    "majority": ("Majority class", "the majority class"),
    "size": ("Bag size alone", "bag size alone"),
    "features": ("Logistic regression", "the logistic regression on the frozen features"),
}
"""Each row's name in the table, and in a sentence."""


def sanity_supplement(results: StudyResults, summary: pd.DataFrame) -> Supplement | None:
    """None for a study that has no such rows."""
    for method in sorted(results.repeats, key=lambda method: method != results.reference):
        runs = [run for run in results.runs if run.method == method]
        if all(run.metrics and (run.folder / SANITY_FILE).exists() for run in runs):
            scores = _scores(results, method)
            notes = _notes(results, summary, method, scores)
            return Supplement(_table(results, scores), notes, scores)
    return None


def _scores(results: StudyResults, method: str) -> pd.DataFrame:
    """`sanity.csv`, in the order of `ROWS`. They have used the splits and encoder of `method`."""
    like = results.repeats[method][0]
    each = pd.DataFrame(
        {"baseline": title} | _repeat(folds, row, results.split, like).scores()
        for row, (title, _) in ROWS.items()
        for folds in results.complete_seeds(method)
    )
    # Without folds every seed has the same split, and these rows have no seed of their own.
    scores = each.drop_duplicates() if not results.folds else each
    table = scores.groupby("baseline", sort=False).agg(["mean", "std"])
    table.columns = pd.Index(map("_".join, table.columns))
    return table.reset_index()


def _table(results: StudyResults, scores: pd.DataFrame) -> TextTable:
    shown = dict.fromkeys([*METRICS, results.metric])
    rows = [
        [row["baseline"], *(spread(row, m) for m in shown)] for row in scores.to_dict("records")
    ]
    title = f"Sanity rows{qualifier(results)}: what a method should beat, in %"
    return TextTable(title, ["Baseline", *(COMPARED_TITLES[name] for name in shown)], rows)


def _notes(
    results: StudyResults, summary: pd.DataFrame, method: str, scores: pd.DataFrame
) -> list[str]:
    cases = results.repeats[method][0].cases
    paired = [name for name, seeds in results.repeats.items() if seeds[0].cases == cases]
    means = summary.set_index("method").loc[paired]
    found = []
    for metric in dict.fromkeys([results.metric, "auc"]):
        column = f"{metric}_mean"
        found += _verdicts(means[column].dropna(), scores[column], COMPARED_TITLES[metric])
    if others := [name for name in results.repeats if name not in paired]:
        found.append(f"Scored on other cases than the sanity rows: {', '.join(others)}.")
    encoder = results.finished(method)[0].config["model"]["init_args"]["encoder"]
    return [
        *found,
        "The sanity rows are fitted on the training cases. The logistic regression scores each "
        f"image from its standardised frozen features ({encoder_name(encoder)}), and averages "
        "the scores of a case.",
    ]


def _verdicts(means: "pd.Series[float]", bars: "pd.Series[float]", title: str) -> list[str]:
    found = []
    for (_, words), bar in zip(ROWS.values(), bars, strict=True):
        # Compared as printed, so that the words agree with the tables.
        behind = [
            str(m) for m, mean in means.items() if round(100 * mean, 1) <= round(100 * bar, 1)
        ]
        if behind:
            verb = "does" if len(behind) == 1 else "do"
            found.append(f"{', '.join(behind)} {verb} not beat {words} ({title} {percent(bar)}).")
    if found or means.empty:
        return found
    return [f"Every method's mean {title} is above the three sanity rows."]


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
