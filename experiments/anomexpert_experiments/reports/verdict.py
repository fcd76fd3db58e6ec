"""A study's answer in words: which method is better, if any, and on how many seeds."""

import pandas as pd

from anomexpert.evaluation.metrics import direction
from anomexpert.pages.words import counted, listed, percent
from anomexpert_experiments.reports.results import StudyResults
from anomexpert_experiments.reports.study_tables import title_in_sentence
from anomexpert_experiments.reports.summary import SIGNIFICANCE


def verdict(results: StudyResults, summary: pd.DataFrame) -> list[str]:
    """The answer first, and then what it rests on."""
    scored = summary[summary["seeds"] > 0].set_index("method")
    if scored.empty:
        return ["No method has a result yet."]
    metric, title = results.metric, title_in_sentence(results)
    means = scored[f"{metric}_mean"].dropna()
    if means.empty:
        return [f"These cases leave {title} undefined, so no method can be ranked.", _seeds(scored)]
    best = results.written(metric, means.max() if direction(metric) > 0 else means.min())
    leaders = [str(name) for name, mean in means.items() if results.written(metric, mean) == best]
    best += "%" * results.has_classes
    sites = _sites(results, leaders[0])
    if len(scored) == 1:
        answer = f"{leaders[0]} scores {best} in {title}, with no rival to compare."
        return [*sites, answer, _seeds(scored)]
    answer, *details = _comparison(results, scored)
    subject = f"highest mean {title}" if results.has_classes else f"best {title}"
    highest = f"The {subject} is {best}, of {listed(leaders)}."
    return [*sites, answer, highest, *details, _seeds(scored)]


def _sites(results: StudyResults, method: str) -> list[str]:
    """If AUCs are computed within sites, how the method did in each."""
    seeds = results.over_seeds.get(method)
    if not (seeds and (sites := seeds.by_site)):
        return []
    noun = seeds.seeds[0].site_noun
    areas = {name: seeds.scores["auc"].mean() for name, seeds in sites.items()}
    each = (f"{'undefined' if pd.isna(a) else percent(a) + '%'} in {n}" for n, a in areas.items())
    return [
        f"The AUC of {method} is {listed(list(each))}.",
        f"Every AUC compares cases within a {noun}, and weights each {noun} by its cases. The "
        f"other metrics are of all cases together, so they also reward recognising the {noun}.",
    ]


def _comparison(results: StudyResults, scored: pd.DataFrame) -> list[str]:
    reference, title = results.reference, title_in_sentence(results)
    others = scored.drop(index=reference, errors="ignore")
    paired = others[others["difference"].notna()]
    if reference not in scored.index:
        return [f"No method can be called better yet: {reference}, the reference, has no result."]
    if paired.empty:
        return ["No method can be called better: they were scored on different cases."]
    if not results.claims_significance:
        why = "are validation cases" if results.scores_validation else "share images"
        return [f"No method can be called better, since the scored cases {why}."]
    untested = list(paired.index[paired["p_holm"].isna()])
    paired = paired.drop(index=untested)
    if paired.empty:
        advice = "Run three or more, as with --seeds 0 1 2 3 4."
        if scored["seeds"].min() > 1:
            return [f"No method can be called better: these cases are too few to resample {title}."]
        return ["No method can be called better on one seed.", advice]

    is_clear = paired["p_holm"] < SIGNIFICANCE
    gains = direction(results.metric) * paired["difference"]
    better, worse = (list(paired.index[is_clear & side]) for side in (gains > 0, gains < 0))
    findings = []
    if better:
        findings.append(f"{listed(better)} {_be(better)} better than {reference} in {title}.")
    if worse:
        findings.append(f"{reference} is better than {listed(worse)} in {title}.")
    if unclear := list(paired.index[~is_clear]):
        findings.append(
            f"{listed(unclear)} {_be(unclear)} not clearly better or worse than {reference}."
            if findings
            else f"No method is clearly better or worse than {reference} in {title}."
        )
    if untested:
        findings.append(f"Not tested, for lack of a second seed: {listed(untested)}.")
    if apart := list(others.index[others["difference"].isna()]):
        findings.append(f"Not compared, for lack of the same cases: {listed(apart)}.")
    findings.append(
        f"Each is tested against {reference} alone, at p < {SIGNIFICANCE} after Holm's correction."
    )
    if unclear:
        findings.append("An unclear difference does not show that two methods are equal.")
    return findings


def _seeds(scored: pd.DataFrame) -> str:
    fewest, most = scored["seeds"].min(), scored["seeds"].max()
    count = counted(most, "seed") if fewest == most else f"{fewest} to {most} seeds"
    luck = " With one, the luck of training is not measured." if fewest == 1 else ""
    return f"{'Each method' if len(scored) > 1 else 'It'} was trained with {count}.{luck}"


def _be(names: list[str]) -> str:
    return "is" if len(names) == 1 else "are"
