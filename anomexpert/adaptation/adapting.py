"""From a model and a site's cases to the adapted model, and to what it does out of fold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from anomexpert.adaptation import familiarity, head
from anomexpert.adaptation.familiarity import Moments, SiteDifference
from anomexpert.data.cases import Case, is_synthetic
from anomexpert.data.images.cache import ImageCache
from anomexpert.data.images.copies import picture_numbers
from anomexpert.data.needs import labelled_for
from anomexpert.data.splits import dealt_folds
from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.accuracy import Estimate
from anomexpert.evaluation.bootstrap import Array, interval, patient_weights
from anomexpert.evaluation.thresholds import FEWEST_CASES
from anomexpert.inference import leaks
from anomexpert.inference.decision import DecisionRule, Prediction
from anomexpert.inference.fitting import HeldOut, fit_decision
from anomexpert.inference.predictor import FeatureReader, Predictor
from anomexpert.inference.trained_model import TrainedModel
from anomexpert.inference.uncertainty import Calibration
from anomexpert.tasks import Task

FOLDS = 5
FEWEST_PATIENTS, FEWEST_OF_A_LABEL = 10, 5
FEWEST_WITH_A_NUMBER = 2 * FEWEST_CASES
LEAST_GAIN = 0.01
"""In the task's ranking metric. Less is not worth a head that the first site has never tested."""
TRAIN_ANEW = (
    "train one on this site's normal exams, with `anomexpert fit --data.target.kind novelty`."
)
WITHOUT_LABELS = (
    "This model was adapted to a new site without labels. Its probabilities and thresholds are not "
    "that site's, and its accuracy there is unknown until it is tested on labelled cases."
)
WITHOUT_NUMBERS = (
    "This model was adapted to a new site without labels. Its prediction interval is not that "
    "site's, and its error there is unknown until it is tested on labelled cases."
)
_OF_KNOWN_PATIENTS = (
    "with the id of a patient who trained the model (if the ids only coincide, give this site's a "
    "prefix)"
)


@dataclass(frozen=True)
class Adaptation:
    """What was done, and each case's result before and after."""

    before: list[Prediction]
    after: list[Prediction]
    """By a rule, and any head, that was fitted on the other folds' patients."""
    difference: SiteDifference
    left_out: dict[str, int]
    """How many cases, for each reason."""
    head_gain: Estimate | None
    """In the task's ranking metric, out of fold. None if no refit was tried."""

    @property
    def has_new_head(self) -> bool:
        return _is_proven(self.head_gain)


def adapt(
    model: TrainedModel, cases: Sequence[Case], cache: ImageCache, same_organ: bool = False
) -> Adaptation:
    """Change the model so that it suits these cases, of which any may lack a label.

    Args:
        model: A calibrated model or ensemble.
        cases: Those of the new site.
        cache: Their pixels and features.
        same_organ: Go on even if the images are as remote as those of another organ.
    """
    task, known = model.diagnostic_task, model.calibration
    if known is None:
        raise InputError("This model has no calibration. Adapt a finished run, or an export.")
    require(not task.learns_from_normal_alone, f"A novelty model is not adapted: {TRAIN_ANEW}")
    cases = labelled_for(task, cases)
    _require_enough(task, cases, "")
    predictor = Predictor(model, cache)
    before, read = predictor.predict(cases, keep_features=False), predictor.feature_reader(cases)
    difference, remoteness = familiarity.compared_with(known, map(read, cases))
    require(
        same_organ or not difference.suggests_another_organ or _ranks_above_chance(task, before),
        "These exams seem to show another organ. The typical one lies "
        f"{difference.remoteness:.2f} times as far from the training images as the model's limit, "
        "and no labels show that it can diagnose them. Train a new model with `anomexpert fit`. "
        "If you have checked that they show the same organ, add --same-organ.",
    )
    strays = [False] * len(cases) if same_organ else familiarity.are_strays(remoteness)
    before, left_out = _usable(model, before, cache, strays)
    cases = [prediction.case for prediction in before]
    _require_enough(task, cases, "".join(f" Left out: {n} {why}." for why, n in left_out.items()))

    fold_of = dealt_folds(cases, FOLDS, seed=0)
    site = _Site(predictor, read, before, np.array([fold_of[case.patient] for case in cases]))
    logits, gain = site.best_logits()
    after = site.out_of_fold(logits)
    everyone, local = np.ones(len(cases), bool), familiarity.centred_on(known, site.moments)
    model.decision_rule = site.rule(logits, everyone, local, _is_proven(gain))
    if _is_proven(gain):
        site.refit_head(everyone)
    leaks.note_further_cases(model, cases, cache)
    provenance = model.provenance
    provenance.trained_on_synthetic |= is_synthetic(cases)
    caveat = WITHOUT_LABELS if task.has_classes else WITHOUT_NUMBERS
    provenance.caveats = [text for text in provenance.caveats if text != caveat]
    provenance.caveats += [] if site.is_labelled.any() else [caveat]
    return Adaptation(before, after, difference, left_out, gain)


def _usable(
    model: TrainedModel, predictions: list[Prediction], cache: ImageCache, strays: list[bool]
) -> tuple[list[Prediction], dict[str, int]]:
    """Seen cases would set thresholds that are too good, and strays would become familiar."""
    cases = [prediction.case for prediction in predictions]
    seen = leaks.seen_images(model, cases, cache)
    known = leaks.seen_patients(model, cases) or [False] * len(cases)
    flags = zip(seen, known, _are_repeats(cases, cache), strays, strict=True)
    reasons = [
        "with images that the model has seen" if is_seen
        else _OF_KNOWN_PATIENTS if is_known
        else "whose images are all blank, or copies of other cases' images" if is_repeat
        else "that seem to show another organ" if is_stray
        else ""
        for is_seen, is_known, is_repeat, is_stray in flags
    ]  # fmt: skip
    kept = [found for found, reason in zip(predictions, reasons, strict=True) if not reason]
    return kept, dict(Counter(filter(None, reasons)))


def _are_repeats(cases: Sequence[Case], cache: ImageCache) -> list[bool]:
    """Whether each case shows nothing that the cases before it have not shown."""
    numbers, shown, repeats = picture_numbers(cases, cache), set[int](), []
    for keys in cache.case_keys(cases):
        pictures = {numbers[key] for key in keys if key in numbers}
        repeats.append(pictures <= shown)
        shown |= pictures
    return repeats


def _require_enough(task: Task, cases: Sequence[Case], note: str) -> None:
    patients = len({case.person for case in cases})
    require(
        patients >= FEWEST_PATIENTS,
        f"Adapting takes the exams of {FEWEST_PATIENTS} patients or more, and there are "
        f"{patients}.{note}",
    )
    with_number = _patients_with_a_number(cases)
    require(
        not 0 < with_number < FEWEST_WITH_A_NUMBER,
        f"Adapting with labels takes {FEWEST_WITH_A_NUMBER} labelled patients or more, and there "
        f"are {with_number}. Label more cases, or remove the labels.{note}",
    )
    counts = _patients_by_class(cases)
    listed = ", ".join(f"{count} labelled {name!r}" for name, count in counts.most_common(10))
    require(
        not counts or _second_commonest(counts) >= FEWEST_OF_A_LABEL,
        f"Adapting with labels takes {FEWEST_OF_A_LABEL} patients or more in each of two classes, "
        f"and there are {listed}. Label more cases, or remove the labels.{note}",
    )
    # Calibration would learn that such a class never occurs, and referral would then miss it.
    absent = [name for name in task.class_names if name not in counts]
    require(
        not (counts and absent and task.has_one_class_a_case),
        f"No labelled case is of the class {some(absent)}, which the adapted model would then "
        f"overlook. Add cases of every class, or remove the labels.{note}",
    )


def _patients_by_class(cases: Sequence[Case]) -> Counter[str]:
    pairs = {(name, case.person) for case in cases if case.label for name in case.classes}
    return Counter(name for name, _ in sorted(pairs))


def _patients_with_a_number(cases: Sequence[Case]) -> int:
    return len({case.person for case in cases if case.number is not None})


def _can_be_ranked(cases: Sequence[Case]) -> bool:
    """Whether enough patients have labels to tell how well a model ranks them."""
    has_two_classes = _second_commonest(_patients_by_class(cases)) >= FEWEST_CASES
    return has_two_classes or _patients_with_a_number(cases) >= FEWEST_WITH_A_NUMBER


def _second_commonest(counts: Counter[str]) -> int:
    return sorted([0, 0, *counts.values()])[-2]


def _areas(task: Task, cases: Sequence[Case], logits: Tensor) -> Array:
    """The labelled cases' ranking metric, and then that of each resample of the patients."""
    labelled = [case for case in cases if case.label]
    probabilities = task.probabilities(logits[[bool(case.label) for case in cases]]).numpy()
    targets = task.targets([case.label for case in labelled]).numpy()
    resamples = patient_weights([case.person for case in labelled], np.random.default_rng(0))
    weights = np.c_[np.ones(len(labelled), np.float32), resamples]
    return task.resampled_metrics(probabilities, targets, targets, weights)[task.ranking_metric[0]]


def _ranks_above_chance(task: Task, predictions: Sequence[Prediction]) -> bool:
    cases = [prediction.case for prediction in predictions]
    if not _can_be_ranked(cases):
        return False
    return interval(_areas(task, cases, _logits(predictions))[1:])[0] > task.ranking_metric[1]


def _is_proven(gain: Estimate | None) -> bool:
    return gain is not None and gain.low > 0 and gain.value >= LEAST_GAIN


def _logits(predictions: Sequence[Prediction]) -> Tensor:
    return torch.stack([prediction.diagnosis.logits for prediction in predictions])


class _Site:
    """The cases in their folds. An argument `among` says which cases a step may learn from."""

    def __init__(
        self, predictor: Predictor, read: FeatureReader, before: list[Prediction], folds: Array
    ) -> None:
        model = predictor.model
        assert model.calibration is not None
        self.model, self.task, self.known = model, model.diagnostic_task, model.calibration
        self.predictor, self.read, self.before = predictor, read, before
        self.cases = [prediction.case for prediction in before]
        self.is_labelled = np.array([bool(case.label) for case in self.cases])
        self.folds = [folds == name for name in np.unique(folds)]
        self.moments = [Moments.of(self._bags(f), len(self.known.centre)) for f in self.folds]
        self.distances = torch.zeros(len(before))
        """From the images of the other folds."""
        for at, fold in enumerate(self.folds):
            others = familiarity.centred_on(self.known, self.moments[:at] + self.moments[at + 1 :])
            self.distances[fold] = others.distances(self._bags(fold))

    def _bags(self, among: Array) -> Iterator[Tensor]:
        return map(self.read, compress(self.cases, among))

    def refit_head(self, among: Array) -> None:
        chosen = among & self.is_labelled
        cases = list(compress(self.cases, chosen))
        head.refit_head(self.model, cases, _logits(self.before)[chosen], self.read)

    def best_logits(self) -> tuple[Tensor, Estimate | None]:
        """The present head's, or those of refitted heads out of fold if they prove better."""
        present = _logits(self.before)
        has_enough = _can_be_ranked(self.cases)
        if not has_enough or self.model.ignores_images or not head.head_parameters(self.model):
            return present, None
        refitted = present.clone()
        for fold in self.folds:
            with head.restoring_head(self.model):
                self.refit_head(~fold)
                held_out = self.predictor.each_diagnosis(list(compress(self.cases, fold)))
                refitted[fold] = torch.stack([diagnosis.logits for diagnosis in held_out])
        old, new = (_areas(self.task, self.cases, logits) for logits in (present, refitted))
        gain = Estimate(float(new[0] - old[0]), *interval((new - old)[1:]))
        return refitted if _is_proven(gain) else present, gain

    def out_of_fold(self, logits: Tensor) -> list[Prediction]:
        after = list(self.before)
        for fold in self.folds:
            # The distances are known, so the rule needs no description of the other folds' images.
            rule = self.rule(logits, ~fold, self.known, is_out_of_fold=True)
            for index in np.flatnonzero(fold):
                diagnosis = replace(self.before[index].diagnosis, logits=logits[index])
                case, distance = self.cases[index], self.distances[index]
                after[index] = rule.decide(self.task, case, diagnosis, distance)
        return after

    def rule(
        self, logits: Tensor, among: Array, images: Calibration, is_out_of_fold: bool
    ) -> DecisionRule:
        diagnoses = [prediction.diagnosis for prediction in self.before]
        labels, people = [case.label for case in self.cases], [case.person for case in self.cases]
        everyone = HeldOut.of(diagnoses, labels, people, self.distances, is_out_of_fold)
        held_out = replace(everyone, logits=logits).part(among.tolist())
        aims = replace(self.model.decision_rule, calibration=images)
        rule = fit_decision(self.task, held_out, aims)
        assert rule.calibration is not None
        if not (known := list(filter(None, held_out.labels))):
            return rule
        return replace(rule, calibration=self._with_local_thresholds(rule.calibration, known))

    def _with_local_thresholds(self, fitted: Calibration, labels: Sequence[str]) -> Calibration:
        """The highest logit is no guide at a site that shifts the logits.

        So the most probable class is called or, if the model trained with class weights, the one
        that is most probable for its share here.
        """
        if not (self.task.has_classes and self.task.has_one_class_a_case):
            return fitted
        weights = [w for name, w in self.model.named_buffers() if name.endswith("class_weights")]
        counts = np.ones(self.model.num_classes)
        if any((of_member != 1).any() for of_member in weights):
            counts += self.task.indicators(self.task.targets(labels).numpy()).sum(axis=0)
        return replace(fitted, thresholds=(counts / counts.sum()).tolist())
