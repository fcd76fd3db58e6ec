"""One case's result in words."""

from dataclasses import dataclass

from anomexpert.data.cases import Case
from anomexpert.inference.decision import Prediction
from anomexpert.inference.interval import COVERAGE, NumberEstimate
from anomexpert.inference.leaks import TRAINED_WITH_LEAKS
from anomexpert.inference.novelty import NOVEL
from anomexpert.inference.operating_point import POSITIVE
from anomexpert.inference.uncertainty import COLLAPSED, UNCALIBRATED, UNFAMILIAR
from anomexpert.module import CaseClassifier


@dataclass(frozen=True)
class Verdict:
    answer: str
    reasons: list[str]
    about_the_model: str = ""
    """Why it refers so many cases, if that is for want of held-out patients."""


def verdict(model: CaseClassifier, prediction: Prediction) -> Verdict:
    """A referral comes before whatever the model leans to."""
    task = model.diagnostic_task
    nothing = f"no {task.answer_noun}"
    if prediction.impossible_values:
        return Verdict(f"Refer: an impossible clinical value, {nothing}", [to_correct(prediction)])
    if prediction.refer == UNFAMILIAR:
        reason = (
            "These images are unlike those that the model was trained on, so its output means "
            "nothing here."
        )
        return Verdict(f"Refer: unfamiliar images, {nothing}", [reason])
    if prediction.estimate:
        return _of_a_number(model, prediction, prediction.estimate)
    by_threshold = list(filter(None, [why_not_likeliest(model, prediction)]))
    if prediction.refer == NOVEL:
        reasons = ["The model would call this case normal.", *by_threshold, _novelty(prediction)]
        reasons.append(model.decision_rule.novelty_limit.in_words())
        if prediction.diagnosis.lacks_a_plane:
            return Verdict("Refer: a usual plane is missing or unlike the normal ones", reasons)
        return Verdict("Refer: a part is unlike any normal case", reasons)
    if task.learns_from_normal_alone and (decision := prediction.decision):
        answer = "Unlike" if decision.result == POSITIVE else "Like"
        reasons = [_novelty(prediction), f"At its operating point, the case is {decision}."]
        return Verdict(f"{answer} the normal cases", [*reasons, *task.notes])
    label = task.label_in_words(prediction.predicted)
    least = model.calibration.confidence_threshold if model.calibration else 0
    percentage, threshold = _told_apart(prediction.confidence, least)
    confidence = f"a confidence of {percentage}"
    if not task.has_one_class_a_case:
        confidence += " that it has every diagnosis right"
    leaning = f"It leans to {label}, with {confidence}."
    if prediction.refer == UNCALIBRATED:
        reason = "This model has no calibration, so that figure may be far off."
        return Verdict("Refer: the model cannot tell when it is unsure", [leaning, reason])
    decision = prediction.decision
    decided = by_threshold + [f"At its operating point, the case is {decision}."] * bool(decision)
    rule = model.decision_rule
    too_few = rule.referral.caution(task, rule.referral_accuracy)
    if prediction.refer:
        why = (
            "This model refers every case."
            if least > 1
            else f"A case is referred below {threshold}."
        )
        if others := ", ".join(map(task.label_in_words, prediction.not_ruled_out)):
            why = f"It cannot rule out: {others}."
        advice = others and too_few and f"{too_few} With --folds, all patients count."
        return Verdict("Refer: the model is uncertain", [leaning, *decided, why], advice)
    promise = rule.referral.in_words(task, rule.referral_accuracy)
    reasons = [f"The model's prediction is {label}, with {confidence}.", *decided]
    reasons.append(promise or too_few)
    if decision is None:
        return Verdict(label, reasons)
    answer = f"{decision.result.capitalize()} for {decision.condition}"
    is_binary = len(task.class_names) == 2 and task.has_one_class_a_case
    if decision.result == POSITIVE or is_binary or task.target.is_normal(prediction.predicted):
        return Verdict(answer, reasons)
    # The case lacks the condition, and has another that the heading must not hide.
    return Verdict(f"{answer}, but {label}", reasons)


def why_not_likeliest(model: CaseClassifier, prediction: Prediction) -> str:
    """Empty if the answer is the most probable one, or if no probabilities are shown."""
    task, calibration = model.diagnostic_task, model.calibration
    if calibration is None or prediction.refer == UNFAMILIAR or task.learns_from_normal_alone:
        return ""
    settled = model.decision_rule.operating_point.condition(task) if prediction.decision else None
    return task.why_not_likeliest(
        prediction.calibrated, calibration.thresholds, prediction.predicted, settled
    )


def _of_a_number(model: CaseClassifier, prediction: Prediction, found: NumberEstimate) -> Verdict:
    task, interval = model.diagnostic_task, model.decision_rule.prediction_interval
    value, low, high = map(task.amount, (found.value, found.low, found.high))
    if prediction.refer == UNCALIBRATED:
        reason = f"Its estimate is {value}, and it has no prediction interval."
        return Verdict("Refer: the model cannot tell how far off it may be", [reason])
    if not prediction.refer:
        answer = f"Estimate {value} ({COVERAGE:.0%} interval {low} to {high})"
        return Verdict(answer, [interval.in_words()])
    reasons = [f"Its estimate is {found.in_words(task)}.", interval.caution()]
    reasons += [
        f"With the files that were left out, it would be {task.amount(float(other))}."
        for other in prediction.not_ruled_out
    ]
    return Verdict("Refer: the model is uncertain", list(filter(None, reasons)))


def to_correct(prediction: Prediction) -> str:
    names = " and ".join(prediction.impossible_values)
    return (
        f"The value of {names} is unlike that of every training patient. Correct it, or leave "
        "it empty if it is unknown."
    )


def _novelty(prediction: Prediction) -> str:
    if prediction.diagnosis.lacks_a_plane:
        return (
            f"Its novelty of {prediction.novelty:.3f} is how far its nearest image lies from a "
            "plane that most normal exams have."
        )
    return f"Its most unusual part has a novelty of {prediction.novelty:.3f}."


def exam_cautions(model: CaseClassifier, case: Case) -> list[str]:
    """A model is as sure of part of an exam as of a whole one."""
    count, sizes = len(case.images), model.calibration and model.calibration.exam_sizes
    if model.encoder.feature_width or model.ignores_images:
        return []
    facts = []
    if len({image.file for image in case.images}) == 1:
        facts.append("It has a single clip." if count > 1 else "It has a single image.")
    if sizes and count < max(sizes[0], sizes[1] / 2):
        facts.append(
            f"The held-out cases had at least {sizes[0]} images, and typically {sizes[1]}; "
            f"this one has {count}."
        )
    sureness = model.diagnostic_task.sureness_noun
    warning = f"The {sureness} does not allow for views that are missing."
    return [" ".join(["This exam may be incomplete.", *facts, warning])] if facts else []


def model_cautions(model: CaseClassifier) -> list[str]:
    has_collapsed = bool(model.calibration and model.calibration.prototypes_collapsed)
    found = [COLLAPSED] * has_collapsed + [TRAINED_WITH_LEAKS] * model.provenance.had_leaks
    return found + model.caveats()


def confidence_in_words(confidence: float, digits: int = 1) -> str:
    text = f"{confidence:.{digits}%}"
    return "over 99.9%" if text == "100.0%" else text


def _told_apart(confidence: float, threshold: float) -> tuple[str, str]:
    """With as many digits as it takes to show which is higher."""
    digits = next((d for d in range(1, 7) if f"{confidence:.{d}%}" != f"{threshold:.{d}%}"), 1)
    return confidence_in_words(confidence, digits), f"{threshold:.{digits}%}"
