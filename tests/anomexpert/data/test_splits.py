from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anomexpert import SplitPlan
from anomexpert.data.cases import Case
from anomexpert.data.splits import assign_splits, class_problems, split_problems

seeded = settings(derandomize=True, deadline=None, database=None)
visits = st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc")), min_size=1, max_size=80)


def cohort(visits):
    return [Case(f"c{n}", (), f"p{patient}", label) for n, (patient, label) in enumerate(visits)]


def split_of(cases, **plan):
    return {case.id: case.split for case in assign_splits(cases, SplitPlan(**plan))}


@seeded
@given(visits, st.integers(0, 99))
def test_a_patient_has_one_split_whatever_the_order_of_the_rows(visits, seed):
    cases = cohort(visits)
    splits = split_of(cases, seed=seed)
    assert len({(c.patient, splits[c.id]) for c in cases}) == len({c.patient for c in cases})
    assert split_of(cases[::-1], seed=seed) == splits


@seeded
@given(st.lists(st.integers(10, 300), min_size=2, max_size=5), st.integers(0, 99))
def test_each_class_is_split_70_10_20(sizes, seed):
    cases = cohort(enumerate(str(label) for label, size in enumerate(sizes) for _ in range(size)))
    counts = Counter((case.label, case.split) for case in assign_splits(cases, SplitPlan(seed)))
    for label, size in enumerate(sizes):
        found = [counts[str(label), split] for split in ("train", "val", "test")]
        assert found == pytest.approx([0.7 * size, 0.1 * size, 0.2 * size], abs=1)


@seeded
@given(visits, st.integers(3, 6))
def test_each_case_is_tested_in_one_fold_and_validates_in_another(visits, folds):
    cases = cohort(visits)
    splits = [split_of(cases, folds=folds, fold=fold) for fold in range(folds)]
    for case in cases:
        assert Counter(s[case.id] for s in splits) == {"test": 1, "val": 1, "train": folds - 2}


def test_the_seed_changes_the_split():
    cases = cohort(enumerate("ab" * 20))
    assert split_of(cases, seed=0) != split_of(cases, seed=1)


def test_validation_is_taken_from_training_where_a_source_has_none():
    cases = cohort(enumerate("ab" * 20))
    cases = [replace(case, split="test" if n < 8 else "train") for n, case in enumerate(cases)]
    splits = list(split_of(cases).values())
    assert splits[:8] == ["test"] * 8 and Counter(splits[8:]) == {"train": 28, "val": 4}


def test_problems_name_the_patient_and_the_class():
    rows = [("p1", "a", "train"), ("p1", "b", "test"), ("p2", "A", "train"), ("p3", "a", "")]
    cases = [Case(f"c{n}", (), *row) for n, row in enumerate(rows)]
    text = " ".join(split_problems(cases) + class_problems(cases))
    assert "Patient 'p1' is in train (case 'c0') and test (case 'c1')" in text
    assert "Cases 'c3' have no split" in text
    assert "Unknown class 'b': case 'c1'" in text
    assert "differ only in letter case" in text


@seeded
@given(visits, st.integers(3, 6), st.integers(0, 9), st.integers(0, 9))
def test_folds_that_keep_the_test_split_score_each_other_case_once(visits, folds, seed, repeat):
    cases = cohort(visits)
    usual = split_of(cases, seed=seed)
    plan = {"seed": seed, "folds": folds, "keep_test": True, "repeat": repeat}
    splits = [split_of(cases, fold=fold, **plan) for fold in range(folds)]
    for case in cases:
        roles = Counter(split[case.id] for split in splits)
        if usual[case.id] == "test":
            assert roles == {"kept": folds}
        else:
            assert roles["test"] == 1 and roles["train"] + roles["val"] == folds - 1
    for split in splits:
        assert len({(c.patient, split[c.id]) for c in cases}) == len({c.patient for c in cases})


def test_the_kept_cases_are_those_of_the_source_or_of_a_site():
    cases = cohort(enumerate("ab" * 20))
    given = [replace(case, split="test" if n < 8 else "train") for n, case in enumerate(cases)]
    sited = [replace(case, metadata={"site": str(n < 8)}) for n, case in enumerate(cases)]
    for found in (
        split_of(given, folds=4, keep_test=True),
        split_of(sited, folds=4, keep_test=True, hold_out={"site": "True"}),
    ):
        splits = list(found.values())
        assert splits[:8] == ["kept"] * 8
        assert Counter(splits[8:]) == {"train": 21, "val": 3, "test": 8}
    assert split_of(given, folds=4, keep_test=True, repeat=1) != found

    given[0] = replace(given[0], patient=given[-1].patient)
    (problem,) = split_problems(assign_splits(given, SplitPlan(folds=4, keep_test=True)))
    assert "Patient 'p39' is in " in problem and "kept (case" in problem
