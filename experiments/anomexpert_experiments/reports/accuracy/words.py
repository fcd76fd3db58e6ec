"""The answer, the warnings and the methods, in sentences."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from anomexpert.evaluation.accuracy import Estimate
from anomexpert.evaluation.bootstrap import RESAMPLES
from anomexpert.evaluation.thresholds import ThresholdRule, threshold_text
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.referral import Referral
from anomexpert.inference.uncertainty import UNCERTAIN, UNFAMILIAR
from anomexpert.pages.cautions import Caution, Level, as_warnings
from anomexpert.pages.words import counted, listed, percent
from anomexpert_experiments.records.notes import data_notes, never_seen_in_words
from anomexpert_experiments.reports.accuracy.cohort import MOST_COLUMNS, missing_values
from anomexpert_experiments.reports.accuracy.conclusion import Conclusion, Merit
from anomexpert_experiments.reports.accuracy.follow_ups import leading_auc, pooled_auc_in_words
from anomexpert_experiments.reports.accuracy.measure_tables import in_sentence, number
from anomexpert_experiments.reports.accuracy.section import Section, Yardstick
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.cautions import cautions_on, too_few
from anomexpert_experiments.reports.scored import Question, ScoredCases

AUC_STEPS, WIDEST_AUC_INTERVAL = (0.7, 0.8, 0.9), 0.25
_NAMES = {"ppv": "PPV", "npv": "NPV", "auc": "AUC"}
_STATISTICS = (
    "Sensitivity, specificity, PPV, NPV and AUC compare each condition with all other cases, "
    "and the AUC uses the uncalibrated probabilities. Their 95% intervals allow for "
    "several cases of one patient: exact binomial (Korn and Graubard) for shares, and "
    "for the AUC the span of DeLong's on the logit scale and Newcombe's. Those of macro averages "
    f"are percentiles of {RESAMPLES:,} bootstrap resamples of the patients, widened near 100%."
)
_NO_TEST = "This is no test: these cases also set {}, so the figures are too good."
_DEVELOPED = "The model was developed as follows."
_SOFTWARE = "The software was AnomExpert {anomexpert} with PyTorch {torch}."


class Methods(NamedTuple):
    """The methods section, by topic. What the run did not record is empty."""

    data: str
    exclusions: str
    missing: str
    partitions: str
    inputs: str
    model: str
    training: str
    selection: str
    thresholds: str
    referral: str
    statistics: str
    comparisons: str
    software: str

    def paragraphs(self) -> list[str]:
        """On the data, on the model, and on the statistics."""
        starts = [0, *map(self._fields.index, ("inputs", "statistics")), len(self)]
        return [" ".join(filter(None, self[start:end])) for start, end in pairwise(starts)]


def cohort_in_words(stored: Stored) -> str:
    """The first sentence of a results section."""
    table, main = stored.scored.table, stored.main
    text = f"We scored {counted(len(table), stored.case_noun)} of "
    text += counted(stored.scored.patient_count, "patient")
    text += ", each out of fold" if stored.is_out_of_fold else ""
    if main:
        text += f". By the reference, {main.present.sum():,} ({percent(main.present.mean())}%) "
        text += f"were positive for {main.name}"
    return f"{text}."


def conclusion(stored: Stored, sections: Sequence[Section]) -> Conclusion:
    scored, area = stored.scored, leading_auc(stored, stored.scored)
    chance = Yardstick("chance (AUC 0.5)", Estimate(*(end - 0.5 for end in area)), is_trivial=True)
    # A terminal has room for the first details only.
    details = [pooled_auc_in_words(stored)]
    # Those cases are counted at the model's own operating point.
    details += never_seen_in_words(stored.results) if stored is stored.original else []
    details += [text for s in sections if s.name == "referral" for text in s.findings[:1]]
    details.append(_weakest_class(stored))
    merit, yardsticks = Merit(area, AUC_STEPS, WIDEST_AUC_INTERVAL), [chance, _majority(scored)]
    result = result_in_words(stored)
    return Conclusion.of(stored, result, merit, yardsticks, details, cautions(stored), sections)


def result_in_words(stored: Stored) -> str:
    scored, main, area = stored.scored, stored.main, leading_auc(stored, stored.scored)
    right, share = scored.is_right.sum(), percent(scored.is_right.mean())
    counts = f"got {right:,} of {counted(len(scored.table), stored.case_noun)} right ({share}%)"
    if main:
        counts = f"{_found_and_flagged(main, stored.case_noun)}; in all, it {counts}"
    counts, rule = f"it {counts}", scored.point.rule if scored.at_operating_point else ""
    if rule:
        counts = f"at a threshold set for {ThresholdRule.parse(rule)}, {counts}"
    opening = counts[0].upper() + counts[1:]
    if np.isnan(area.value):
        return f"{opening}."
    name = "AUC" if main or scored.is_binary else "macro AUC"
    figure = in_sentence("auc", area, "95% interval ")
    if scored.sites is None:
        return f"{opening}, and its {name} was {figure}."
    return f"Within each {scored.site_noun}, its {name} was {figure}; over all cases, {counts}."


def _found_and_flagged(main: Question, noun: str) -> str:
    hits, missed, alarms, clear = main.counts
    if not hits + missed:
        return (
            f"met no {noun} {main.described}, and wrongly flagged {alarms:,} of {alarms + clear:,}"
        )
    found = f"found {hits:,} of {counted(hits + missed, noun)} {main.described}"
    if not alarms + clear:
        return f"{found}, and met no other"
    return f"{found}, and wrongly flagged {alarms:,} of {counted(alarms + clear, 'other')}"


def _majority(scored: ScoredCases) -> Yardstick:
    """Where sites explain the label, a guess that knows the site is the fair one."""
    labels, everyone = scored.table["label"], np.ones(len(scored.table), bool)
    sites = everyone if scored.sites is None else scored.sites
    guess = labels.groupby(sites).transform(lambda of_site: of_site.value_counts().index[0])
    is_right, name = (guess == labels).to_numpy(), f"calling every case '{guess.iloc[0]}'"
    if guess.nunique() > 1:
        name = f"guessing the commonest label of each {scored.site_noun}"
    lead = scored.sample.share_difference(scored.is_right, is_right, everyone)
    return Yardstick(f"{name} ({percent(is_right.mean())}% right)", lead, is_trivial=True)


def _weakest_class(stored: Stored) -> str:
    """An average over many classes can hide one that the model mostly misses."""
    present = [question for question in stored.scored.of_each_class if question.present.any()]
    if stored.scored.is_binary or len(present) < 2:
        return ""
    weakest = min(present, key=lambda question: question.called[question.present].mean())
    hits, missed, *_ = weakest.counts
    found = f"{hits:,} of {counted(hits + missed, 'case')} {weakest.described}"
    return f"At its weakest, it recognised {found}." if missed else ""


def figures_in_words(stored: Stored) -> str:
    scored, main = stored.scored, stored.main
    estimates = scored.estimates(main) if main else {"accuracy": scored.accuracy}
    defined = [item for item in estimates.items() if not np.isnan(item[1].value)]
    text = ", ".join(_estimate(*item, is_first=not index) for index, item in enumerate(defined))
    if main and {"ppv", "npv"} & dict(defined).keys():
        text += f". PPV and NPV hold for these cases' prevalence of {main.present.mean():.1%}"
    if not np.isnan(kappa := scored.scores().get("kappa", np.nan)):
        text += f". Over all grades, quadratic kappa was {number('kappa', kappa)}"
    return f"{text[0].upper()}{text[1:]}."


def _estimate(measure: str, found: Estimate, is_first: bool) -> str:
    label = "95% interval " if is_first else ""
    return f"{_NAMES.get(measure, measure)} {in_sentence(measure, found, label)}"


def cautions(stored: Stored) -> list[Caution]:
    """What must be read before the figures are believed."""
    shortcuts = [asdict(s) for s in stored.shortcuts if not s.is_among(stored.readers)]
    found = data_notes(stored.results | {"shortcuts": shortcuts})
    if stored.results.get("images_of_two_patients") and not stored.scored.tied_to:
        text = "Some patients share images, so the intervals are too narrow."
        found += as_warnings([text], "find the copies with anomexpert audit, and remove them.")
    found += cautions_on(stored.scored, [stored.main] if stored.main else [])
    if stored.split == "val" and not stored.is_out_of_fold:
        fitted = "the calibration and the thresholds" if stored.task.has_classes else "the interval"
        step = "once your settings are final, score other cases with anomexpert test."
        found.append(Caution(Level.SERIOUS, _NO_TEST.format(fitted), step))
    step = "report the figure that was reached, and not the aim."
    found += as_warnings([_missed_aim(stored)], step) + too_few(stored.results)
    if absent := [f"'{q.name}'" for q in stored.scored.of_each_class if not q.present.any()]:
        text = f"The averages leave out {listed(absent)}, which no scored case has."
        found.append(Caution(Level.NOTE, text, "test the model on such cases too."))
    return found


def _missed_aim(stored: Stored) -> str:
    point = stored.scored.point
    condition = point.condition(stored.task)
    if condition is None or point.rule is None or not stored.scored.at_operating_point:
        return ""
    rule = ThresholdRule.parse(point.rule)
    found = stored.scored.estimates(stored.scored.question(condition)).get(rule.measure)
    if found is None or not found.value < rule.target:
        return ""
    return (
        f"The operating point aimed at {rule} for {condition.name}, and reached "
        f"{found.value:.1%} on these cases."
    )


def subgroups_note(stored: Stored) -> str:
    note = (
        "Numbers are in bands of about a quarter of the cases. Subgroups are exploratory, and not "
        "corrected for multiple comparisons. Columns that may identify patients are left out."
    )
    if len(stored.metadata.columns) > MOST_COLUMNS:
        note += (
            f" Only the first {MOST_COLUMNS} columns are shown, here and in the cohort table: "
            "choose them with data.sheet.keep_columns."
        )
    return note


def methods(stored: Stored, sections: Sequence[Section]) -> Methods:
    return methods_with(stored, sections, _thresholds(stored), _referral(stored), _STATISTICS)


def methods_with(
    stored: Stored, sections: Sequence[Section], thresholds: str, referral: str, statistics: str
) -> Methods:
    """The arguments are the topics that depend on the kind of label."""
    development = stored.development
    if development.partitions and not stored.is_fit:  # It speaks of other cases than `_data`.
        development = development._replace(partitions=f"{_DEVELOPED} {development.partitions}")
    return Methods(
        **development._asdict(),
        data=_data(stored),
        exclusions=_exclusions(stored),
        missing=_missing(stored),
        model=_model(stored),
        thresholds=thresholds,
        referral=referral,
        statistics=statistics,
        comparisons=" ".join(filter(None, (section.methods for section in sections))),
        software=_SOFTWARE.format(**stored.packages) if stored.packages else "",
    )


def _data(stored: Stored) -> str:
    table = stored.scored.table
    source = f" from {stored.source_in_words}" if stored.source else ""
    is_tested = stored.split == "test" and not stored.is_out_of_fold
    kind = "test case" if is_tested else stored.case_noun
    text = (
        f"We analysed {counted(len(table), kind)} of "
        f"{counted(stored.scored.patient_count, 'patient')}{source}, with each case's label as "
        "the reference standard."
    )
    if stored.is_external:
        text += " They were an external cohort: the model was developed on another source."
    is_said = stored.is_fit and stored.results.get("names_patients") is False  # In `partitions`.
    if not is_said and (table["case"] == stored.scored.sample.patients).all():
        text += " Each case counted as a patient of its own."
    if shared := stored.results.get("images_of_two_patients"):
        text += (
            f" The cases were not independent: {counted(shared, 'image')} occurred in several "
            "patients, as the same file or as a near copy."
        )
        if stored.scored.tied_to:
            text += " Patients who shared an image counted as one, also in the intervals."
    return text


def _missing(stored: Stored) -> str:
    count = len(stored.scored.table)
    gaps = [
        f"{column} in {n:,} ({percent(n / count)}%)" for column, n in missing_values(stored).items()
    ]
    if not gaps:
        return "" if stored.metadata.empty else "No value of the cohort table was missing."
    text = f"Of the {count:,} analysed cases, values were missing for {'; '.join(gaps)}."
    text += " These cases were kept."
    if stored.results.get("variables"):
        text += " A missing variable of the model was given the training mean and a flag."
    return text


def _exclusions(stored: Stored) -> str:
    if not stored.knows_source:
        return ""
    reasons = "; ".join(f"{count:,} with {why}" for why, count in stored.exclusions.items())
    text = f"Cases excluded: {reasons}." if reasons else "No case of the source was excluded."
    if files := stored.results.get("skipped_files"):
        text += f" We left out {counted(files, 'file')} that could not be used."
    return text


def _model(stored: Stored) -> str:
    task, results = stored.task, stored.results
    output = task.answer.format(len(task.class_names))
    size = "" if task.learns_from_normal_alone else f", with {results['parameters']:,} parameters"
    return f"The model was {results['method']}{size}. It gave each case {output}."


def _thresholds(stored: Stored) -> str:
    point = stored.operating_point_in_words
    cases, sentences = stored.threshold_cases, []
    if stored.task.learns_from_normal_alone:
        sentences.append(f"Only the normal cases among the {cases} set the score's scale.")
    elif stored.scored.is_calibrated:
        method = "Platt" if stored.results["referral"]["cutoffs"] else "temperature"
        sentences.append(f"Probabilities were calibrated by {method} scaling on the {cases}.")
    if stored.task.has_one_class_a_case:
        within = " among those that the operating point allowed" if point else ""
        if not (point and stored.scored.is_binary):
            sentences.append(f"A case was given the class with the highest score{within}.")
    elif stored.has_thresholds_by_fold:
        sentences.append(
            "Each diagnosis was made if its calibrated probability reached its fold's threshold, "
            "which had the best F1 on other patients."
        )
    elif thresholds := stored.results.get("thresholds"):
        pairs = zip(stored.task.class_names, map(threshold_text, thresholds), strict=True)
        sentences.append(
            "Each diagnosis was made if its calibrated probability reached the threshold that had "
            f"the best F1 on them ({'; '.join(map(': '.join, pairs))})."
        )
    elif not stored.scored.is_calibrated:
        sentences.append("Each diagnosis was made if its probability was at least 0.5.")
    return " ".join(filter(None, [*sentences, point]))


def _referral(stored: Stored) -> str:
    if not stored.scored.is_calibrated:
        return ""
    refer, referral = stored.scored.table["refer"], Referral(**stored.results["referral"])
    promise = referral.in_words(stored.task, stored.results["referral_accuracy"])
    if novel := (refer == NOVEL).sum():
        promise = f"It would also refer {novel:,} as unlike any normal case. {promise}"
    return (
        f"The model would refer {counted((refer == UNCERTAIN).sum(), 'case')} as uncertain and "
        f"{(refer == UNFAMILIAR).sum():,} as unlike its training images; all were analysed with "
        f"their predictions. {promise}"
    ).strip()
