"""The answer, the cautions, the methods and the verdict at a new site, for a number."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from anomexpert.adaptation.familiarity import SiteDifference
from anomexpert.audit.shortcuts import names_sites
from anomexpert.evaluation.accuracy import Estimate, difference_of
from anomexpert.evaluation.bootstrap import RESAMPLES, Array
from anomexpert.evaluation.carrying_over import FAILS, HOLDS, UNCLEAR, against_aim
from anomexpert.evaluation.errors import correlations
from anomexpert.inference.interval import COVERAGE, PredictionInterval
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.cautions import as_warnings
from anomexpert.pages.words import counted, decimal
from anomexpert_experiments.reports.accuracy import new_site, words
from anomexpert_experiments.reports.accuracy.conclusion import Conclusion, Merit
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.cautions import MOST_UNFAMILIAR
from anomexpert_experiments.reports.numbers.measures import Comparison, Errors, with_ends
from anomexpert_experiments.reports.numbers.rivals import GUESS, Rival

REMOVED_ERROR_STEPS, WIDEST_REMOVED_ERROR = (0.15, 0.3, 0.5), 0.4
"""As shares of the error of guessing. The steps are about correlations of 0.5, 0.7 and 0.85."""
LEAST_INFLATION = 0.05
"""Of the correlation, by differences between sites."""
ERROR_TOLERANCE = 0.2
"""At a new site, an error that is larger by less than this share of the first site's holds."""
_STATISTICS = (
    "We report the mean absolute error, Pearson's correlation, the bias (the mean of estimate "
    "less label) and Bland and Altman's limits of agreement (the bias ± 1.96 standard deviations). "
    f"Their 95% intervals are percentiles of {RESAMPLES:,} bootstrap resamples of the patients, "
    "widened by Student's t. That of the coverage is exact binomial (Korn and Graubard). The "
    "model was compared, on the same resamples, with giving every case the median of the scored "
    "labels, which is the best constant."
)


def conclusion(
    stored: Stored, errors: Errors, comparisons: Sequence[Comparison], sections: Sequence[Section]
) -> Conclusion:
    """The first of the `comparisons` is that with guessing the median."""
    scored, task, guess = errors.scored, errors.scored.task, comparisons[0]
    cautions = words.cautions(stored)
    if errors.measures["coverage"].high < COVERAGE:
        text = (
            f"The prediction intervals hold clearly fewer than {COVERAGE:.0%} of these labels, so "
            "they are too narrow for such cases."
        )
        cautions += as_warnings([text], "set them anew on such cases, with anomexpert adapt.")
    for name, sites, text in _inflating_sites(stored, errors):
        cautions += as_warnings([text], "report the lower figure.")
        medians = pd.Series(scored.labels).groupby(sites).transform("median").to_numpy()
        rival = Comparison.of(errors, Rival(f"{GUESS} of each {name}", medians))
        guess = min(guess, rival, key=lambda each: each.rival["mae"].value)
    yardsticks = [each.yardstick(task) for each in (guess, *comparisons[1:])]
    yardsticks[0] = yardsticks[0]._replace(is_trivial=True)
    # With equal labels, the guess has no error to remove.
    removed = Estimate(*np.divide(yardsticks[0].lead, guess.rival["mae"].value or np.nan))
    merit = Merit(removed, REMOVED_ERROR_STEPS, WIDEST_REMOVED_ERROR)
    width = task.amount(float(np.mean(np.diff(scored.ends))) / 2)
    coverage = (
        f"The {COVERAGE:.0%} prediction intervals, of ± {width}, held {scored.is_covered.sum():,} "
        f"of the {len(scored.table):,} labels: {errors.in_sentence('coverage', '% (')}."
    )
    result = _result(errors)
    return Conclusion.of(stored, result, merit, yardsticks, [coverage], cautions, sections)


def _result(errors: Errors) -> str:
    error = errors.in_sentence("mae", " on average (mean absolute error; 95% interval ")
    text = f"Its estimates were off by {error}"
    if np.isnan(errors.measures["correlation"].value):
        return f"{text}."
    return f"{text}, and their correlation with the labels was {errors.in_sentence('correlation')}."


def bias_in_words(errors: Errors) -> str:
    amount = errors.scored.task.amount
    low, high = (amount(errors.measures[name].value) for name in ("lower_limit", "upper_limit"))
    return (
        f"The bias was {errors.in_sentence('bias')}, with limits of agreement of {low} and {high}."
    )


def _inflating_sites(stored: Stored, errors: Errors) -> Iterator[tuple[str, Array, str]]:
    """Each such column's name, its values and a sentence on it.

    Where the sites' labels differ, recognising the site is enough for a correlation.
    """
    table, pooled = errors.scored.table, errors.measures["correlation"].value
    columns = {
        str(name): values.reindex(table["case"]).fillna("").to_numpy()
        for name, values in stored.metadata.items()
        if names_sites(str(name))
    }
    if stored.is_out_of_fold and (column := stored.results.get("site_column")):
        columns[column] = table["fold"].to_numpy()
    numbers = table[["predicted", "label"]].astype(float)
    for name, sites in columns.items():
        estimates, labels = (numbers - numbers.groupby(sites).transform("mean")).to_numpy().T
        within = correlations(estimates, labels, np.ones((len(table), 1))).item()
        if pooled - within >= LEAST_INFLATION:
            text = (
                f"The correlation of {decimal(pooled)} falls to {decimal(within)} among cases with "
                f"the same {name!r}. The higher figure also rewards recognising the {name}."
            )
            yield name, sites, text


def methods(stored: Stored, sections: Sequence[Section]) -> words.Methods:
    interval = PredictionInterval(**stored.results["prediction_interval"])
    how = (
        "The prediction interval was set by split conformal prediction, from the absolute errors "
        "of held-out patients."
    )
    if stored.is_out_of_fold:
        promise = "Each fold had its own, which was set on the other folds."
    else:
        promise = interval.in_words() or interval.caution()
    referred = counted(int(stored.scored.is_referred.sum()), "case")
    return words.methods_with(
        stored,
        sections,
        thresholds=f"{how} {promise}",
        referral=f"The model would refer {referred}; all were analysed with their estimates.",
        statistics=_STATISTICS,
    )


def site_section(stored: Stored, errors: Errors, guess: Comparison) -> Section | None:
    """None for the model's own cases, or for ones that it has seen."""
    if not (site := new_site.unseen_site(stored)):
        return None
    home = Estimate(*np.array(site["home"].get("mae", [None] * 3), float))
    findings = {
        "error": _error_against(home, errors, guess),
        "prediction interval": new_site.Finding(
            against_aim(errors.measures["coverage"], COVERAGE),
            f"it has {errors.in_sentence('coverage', '% (')} of the labels, against an aim of "
            f"{COVERAGE:.0%}",
        ),
    }
    unfamiliar = (errors.scored.table["refer"] == UNFAMILIAR).to_numpy()
    counts = f"{unfamiliar.sum():,} of {len(unfamiliar):,} cases are unfamiliar"
    difference, states = SiteDifference(**site["difference"]), [f.state for f in findings.values()]
    if difference.suggests_another_organ and not guess.difference.high < 0:
        advice = "check that these exams show the model's organ"
    elif FAILS in states or unfamiliar.mean() > MOST_UNFAMILIAR:
        advice = "run 'anomexpert adapt' on labelled cases of this site, then test other patients"
    elif UNCLEAR in states:
        advice = "test more labelled cases before you rely on the model here"
    else:
        advice = "nothing in these cases calls for adapting the model"
    images = new_site.images_in_words(counts, unfamiliar.mean(), difference, site["exam_sizes"])
    return new_site.verdict_section(findings, images, f"{advice}.")


def _error_against(home: Estimate, errors: Errors, guess: Comparison) -> new_site.Finding:
    change = difference_of(errors.measures["mae"], home)
    reason = f"the mean absolute error is {errors.in_sentence('mae')}, "
    if np.isnan(home.value):
        reason += "and the model does not record its own"
    else:
        first = with_ends(errors.scored.task, "mae", home)
        reason += f"against {first} on the held-out cases of the model's first site"
    state = UNCLEAR
    if change.low > 0 and change.value > ERROR_TOLERANCE * home.value:
        state = FAILS
    elif (
        change.value <= ERROR_TOLERANCE * home.value
        and change.high < 2 * ERROR_TOLERANCE * home.value
    ):
        state = HOLDS
    if not guess.difference.high < 0:
        state = UNCLEAR if state == HOLDS else state
        reason += ". It may be no better than guessing the median"
    return new_site.Finding(state, reason)
