"""The sanity rows of a study: their scores, and which methods fail to beat them."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from anomexpert.errors import require
from anomexpert.evaluation.bootstrap import expanded, interval
from anomexpert.evaluation.errors import COMPARED_FOR_A_NUMBER
from anomexpert.evaluation.metrics import METRICS, direction
from anomexpert.files.storage import read_json
from anomexpert.inference.prediction_files import PROBABILITY_PREFIX
from anomexpert.pages.cautions import Caution, Level, as_warnings
from anomexpert.pages.text_table import TextTable
from anomexpert.pages.words import listed, percent
from anomexpert_experiments.records.reading import encoder_name
from anomexpert_experiments.reports.over_seeds import OverSeeds
from anomexpert_experiments.reports.results import RunResult, StudyResults, Supplement
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.reports.study_tables import COMPARED_TITLES, qualifier, spread

SANITY_FILE, SANITY_FORMAT = "sanity.json", 1
ROWS = {
    "majority": ("Majority class", "the majority class"),
    "size": ("Bag size alone", "bag size alone"),
    "features": ("Logistic regression", "the logistic regression on the frozen features"),
}
"""Each row's name in the table, and in a sentence."""
ROWS_FOR_A_NUMBER = ROWS | {
    "majority": ("Training median", "guessing the training median"),
    "features": ("Linear regression", "the linear regression on the frozen features"),
}


def sanity_supplement(results: StudyResults) -> Supplement | None:
    """None for a study that has no such rows."""
    for method in sorted(results.repeats, key=lambda method: method != results.reference):
        runs = [run for run in results.runs if run.method == method]
        if all(run.metrics and (run.folder / SANITY_FILE).exists() for run in runs):
            # The rows have used the splits and the encoder of this method.
            like, seeds = results.repeats[method][0], results.complete_seeds(method)
            # These rows have no seed. Only an earlier release gave each seed its own folds.
            seeds = seeds if results.folds and runs[0].fold else seeds[:1]
            rows = {
                row: OverSeeds([_repeat(folds, row, results.split, like) for folds in seeds])
                for row in ROWS
            }
            scores = _scores(results, rows)
            notes, cautions = _remarks(results, method, rows)
            return Supplement(_table(results, scores), notes, scores, cautions)
    return None


def _names(results: StudyResults) -> dict[str, tuple[str, str]]:
    return ROWS if results.has_classes else ROWS_FOR_A_NUMBER


def _scores(results: StudyResults, rows: dict[str, OverSeeds]) -> pd.DataFrame:
    """`sanity.csv`."""
    names = _names(results)
    scores = pd.concat(seeds.scores.assign(baseline=names[row][0]) for row, seeds in rows.items())
    table = scores.groupby("baseline", sort=False).agg(["mean", "std"])
    table.columns = pd.Index(map("_".join, table.columns))
    return table.reset_index()


def _table(results: StudyResults, scores: pd.DataFrame) -> TextTable:
    shown = dict.fromkeys(
        [*METRICS, results.metric] if results.has_classes else COMPARED_FOR_A_NUMBER
    )
    rows = [
        [row["baseline"], *(spread(row, m, partial(results.written, m)) for m in shown)]
        for row in scores.to_dict("records")
    ]
    title = (
        f"Sanity rows{qualifier(results)}: what a method should beat"
        + ", in %" * results.has_classes
    )
    return TextTable(title, ["Baseline", *(COMPARED_TITLES[name] for name in shown)], rows)


def _remarks(
    results: StudyResults, method: str, rows: dict[str, OverSeeds]
) -> tuple[list[str], list[Caution]]:
    like = results.over_seeds[method]
    paired = {name: s for name, s in results.over_seeds.items() if s.is_paired_with(like)}
    if results.has_classes:
        metrics = dict.fromkeys([results.metric, "auc"])
        verdicts = [note for metric in metrics for note in sanity_verdicts(paired, rows, metric)]
    else:
        verdicts = sanity_verdicts(paired, rows, "mae", partial(results.written, "mae"))
    found = []
    if others := [name for name in results.repeats if name not in paired]:
        found.append(f"Scored on other cases than the sanity rows: {', '.join(others)}.")
    encoder = results.finished(method)[0].config["model"]["init_args"]["encoder"]
    regression = _names(results)["features"][0].lower()
    found.append(
        f"The sanity rows are fitted on the training cases. The {regression} scores each "
        f"image from its standardised frozen features ({encoder_name(encoder)}), and averages "
        "the scores of a case."
    )
    return found, verdicts


def sanity_verdicts(
    methods: dict[str, OverSeeds],
    rows: dict[str, OverSeeds],
    metric: str,
    written: Callable[[float], str] = percent,
) -> list[Caution]:
    """A method beats a row if the paired 95% interval of its lead lies above zero."""
    title, found = COMPARED_TITLES[metric], []
    means = pd.Series(
        {name: seeds.scores[metric].mean() for name, seeds in methods.items()}
    ).dropna()
    for row, baseline in rows.items():
        bar = baseline.scores[metric].mean()
        # Compared as printed, so that the words agree with the tables.
        is_level = means.map(written) == written(bar)
        behind = list(map(str, means.index[is_level | (direction(metric) * (means - bar) < 0)]))
        rival = (ROWS_FOR_A_NUMBER if metric == "mae" else ROWS)[row][1]
        ahead = [str(m) for m in means.index if m not in behind]
        unclear = [m for m in ahead if not _is_clearly_above(methods[m], baseline, metric)]
        for names, verb in ((behind, "beat"), (unclear, "clearly beat")):
            if names:
                subject = f"{listed(names)} {'does' if len(names) == 1 else 'do'}"
                found.append(f"{subject} not {verb} {rival} ({title} {written(bar)}).")
    if found or means.empty:
        return as_warnings(found, "report that row too.")
    lead = "error is clearly below" if metric == "mae" else f"mean {title} is clearly above"
    return [Caution(Level.NOTE, f"Every method's {lead} the three sanity rows.")]


def _is_clearly_above(method: OverSeeds, baseline: OverSeeds, metric: str) -> bool:
    own = method.estimate(metric)
    if own.value == 1 and direction(metric) > 0:
        # Its resamples are all perfect too, however few the cases.
        return bool(own.low > baseline.scores[metric].mean())
    ours, theirs = (seeds.resampled[metric].mean(axis=0) for seeds in (method, baseline))
    lead = expanded(
        direction(metric) * (ours - theirs), method.patients_of_a_class, np.random.default_rng(1)
    )
    return interval(lead)[0] > 0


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
    table = like.table[["case", "patient", "label"]].join(table)
    return ScoredCases(table, like.task, sites=like.sites, tied_to=like.tied_to)
