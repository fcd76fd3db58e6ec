"""The answer, the cautions, the methods and the verdict at a new site, for a number."""

from collections.abc import Iterator, Sequence

import numpy as np

from anomexpert.adaptation.familiarity import SiteDifference
from anomexpert.audit.shortcuts import names_sites
from anomexpert.evaluation.accuracy import Estimate, difference_of
from anomexpert.evaluation.bootstrap import RESAMPLES
from anomexpert.evaluation.carrying_over import FAILS, HOLDS, UNCLEAR, against_aim
from anomexpert.evaluation.errors import correlations
from anomexpert.evaluation.thresholds import FEWEST_CASES
from anomexpert.inference.interval import COVERAGE, PredictionInterval
from anomexpert.inference.uncertainty import UNFAMILIAR
from anomexpert.pages.words import counted, decimal
from anomexpert_experiments.reports.accuracy import new_site, words
from anomexpert_experiments.reports.accuracy.section import Section
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.cautions import MOST_UNFAMILIAR
from anomexpert_experiments.reports.numbers.measures import Comparison, Errors, with_ends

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


def answer(stored: Stored, errors: Errors) -> list[str]:
    scored, task, found = errors.scored, errors.scored.task, errors.measures
    cases = counted(len(scored.table), stored.case_noun)
    low, high = (task.amount(found[name].value) for name in ("lower_limit", "upper_limit"))
    width = task.amount(float(np.mean(np.diff(scored.ends))) / 2)
    correlation = errors.in_sentence("correlation")
    return [
        f"The mean absolute error on {cases} was {errors.in_sentence('mae', ' (95% interval ')}.",
        "The correlation is undefined."
        if np.isnan(found["correlation"].value)
        else f"The correlation with the labels was {correlation}.",
        f"The bias was {errors.in_sentence('bias')}, with limits of agreement of {low} and {high}.",
        f"The {COVERAGE:.0%} prediction intervals, of ± {width}, held {scored.is_covered.sum():,} "
        f"of the {len(scored.table):,} labels: {errors.in_sentence('coverage', '% (')}.",
    ]


def cautions(stored: Stored, errors: Errors, guess: Comparison) -> Iterator[str]:
    if (patients := errors.scored.patient_count) < FEWEST_CASES:
        yield f"FEW PATIENTS: {patients}. The figures and their intervals are rough."
    if not guess.difference.high < 0:
        yield "The model's error is not clearly smaller than that of guessing the median."
    if errors.measures["coverage"].high < COVERAGE:
        yield (
            f"The prediction intervals hold clearly fewer than {COVERAGE:.0%} of these labels, so "
            "they are too narrow for such cases."
        )
    yield from _of_sites(stored, errors)


def _of_sites(stored: Stored, errors: Errors) -> Iterator[str]:
    """Where the sites' labels differ, recognising the site is enough for a correlation."""
    table, pooled = errors.scored.table, errors.measures["correlation"].value
    columns = {
        name: values.reindex(table["case"]).fillna("").to_numpy()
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
            yield (
                f"The correlation of {decimal(pooled)} falls to {decimal(within)} among cases with "
                f"the same {name!r}. The higher figure also rewards recognising the {name}, and so "
                "does the lead over guessing. Report the lower one."
            )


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


def site_verdict(stored: Stored, errors: Errors, guess: Comparison) -> list[str]:
    """Four paragraphs. None for the model's own cases, or for ones that it has seen."""
    if not (site := new_site.unseen_site(stored)):
        return []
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
    return [
        *new_site.findings_in_words(findings),
        new_site.images_in_words(counts, unfamiliar.mean(), difference, site["exam_sizes"]),
        f"Next: {advice}.",
    ]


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
