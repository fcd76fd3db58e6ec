from dataclasses import replace

import numpy as np
import pytest
import torch

from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.fitting import HeldOut, fit_decision
from anomexpert.inference.novelty import NoveltyLimit
from anomexpert.tasks import TargetFormat, task_for

TASK = task_for(TargetFormat(), ["Normal", "ill"])


def logits_of(scores):
    return torch.tensor(np.c_[scores, -np.asarray(scores)])


def test_a_novelty_model_refers_between_the_plain_threshold_and_the_strict_one():
    """Ten patients have ten cases each, so the strict threshold lies above all of their scores."""
    task = task_for(TargetFormat("novelty"), ["abnormal", "Normal"])
    scores, people = np.arange(100) / 100, [str(case % 10) for case in range(100)]
    rule = fit_decision(task, HeldOut(logits_of(scores), ["Normal"] * 100, people))
    found = rule.apply(task, logits_of([0.1, 0.885, 0.905, 0.985, 1.1]))
    assert task.labels(found.predicted) == ["Normal"] * 4 + ["abnormal"]
    assert found.is_uncertain.tolist() == [False, False, True, True, False]
    assert rule.apply(task, logits_of(scores)).is_uncertain.sum() == 10


def test_one_call_sets_the_limits_of_novelty_and_familiarity_and_counts_a_person_once():
    labels, people = ["Normal", "ill"] * 20, [str(case % 8) for case in range(40)]
    values = torch.arange(40.0)
    rule = fit_decision(TASK, HeldOut(logits_of([1.0, -1.0] * 20), labels, people, values, values))
    assert rule.novelty_limit == NoveltyLimit(38, patients=4)
    assert rule.calibration.distance_threshold == pytest.approx(19.5 + 3 * np.arange(40).std())
    assert rule.referral.patients == [4, 4]


def test_without_labels_the_cases_that_are_called_normal_set_the_limit_of_novelty():
    people, novelty = list("abc"), torch.tensor([1.0, 2.0, 9.0])
    held_out = HeldOut(logits_of([1.0, 1.0, -1.0]), [""] * 3, people, novelty)
    before = DecisionRule(novelty_limit=NoveltyLimit(0.5, patients=30))
    assert fit_decision(TASK, held_out, before).novelty_limit == NoveltyLimit(2, patients=0)
    all_ill = replace(held_out, logits=logits_of([-1.0] * 3))
    assert fit_decision(TASK, all_ill, before).novelty_limit == NoveltyLimit(0.5, patients=0)
