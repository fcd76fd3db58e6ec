"""`test` and `explain`: a trained model on its own test split or on another source."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from anomexpert import CaseBagDataModule, CohortRules, SplitPlan, upgrade
from anomexpert.data.cases import Case, is_synthetic
from anomexpert.data.identity import canonical
from anomexpert.data.needs import labelled_for
from anomexpert.errors import InputError, require, some
from anomexpert.explain.report import explain
from anomexpert.files.storage import write_json
from anomexpert.recipe.parsing import data_module
from anomexpert_experiments.runs import records, scoring, stored_data
from anomexpert_experiments.runs.opening import DataOptions, Trained

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scored:
    data: CaseBagDataModule
    cases: list[Case]
    is_stored_split: bool = False
    changes: list[str] = field(default_factory=list)
    """How the run's own source differs from what it was in training."""


def retest(trained: Trained, options: DataOptions, out: Path) -> dict[str, Any]:
    """Write `metrics.json` and the predictions into `out`, and return the former."""
    model, scored = trained.model, _cases_to_score(trained, options)
    data, cases = scored.data, labelled_for(model.diagnostic_task, scored.cases)
    results = scoring.score_splits(model, data, {"test": cases}, out)
    scored_ids = {canonical(case.id) for case in cases}
    others = [case for case in data.cohort.cases if canonical(case.id) not in scored_ids]
    listed = [replace(c, split="test") for c in cases] + [replace(c, split="") for c in others]
    records.write_cohort(listed, out)
    earlier = trained.results if scored.is_stored_split else {}
    shared = records.shared_images(cases, data.cache)
    results |= {
        "synthetic": is_synthetic(cases) or model.provenance.trained_on_synthetic,
        "best_epoch": trained.results.get("best_epoch"),
        "images_in_two_splits": earlier.get("images_in_two_splits", 0),
        "images_of_two_patients": shared["images_of_two_patients"],
        "caveats": trained.results.get("caveats", model.caveats()),
        "source": Path(str(data.source)).name,
        "development": trained.development()._asdict(),
        "packages": records.package_versions(),
        "source_changes": "; ".join(scored.changes),
        **_leaks(trained, scored),
    }
    write_json(out / "metrics.json", results)
    return records.read_metrics(out, ())


def explain_trained(trained: Trained, options: DataOptions, out: Path) -> dict[str, Any]:
    if trained.run is None:
        scored = _cases_to_score(trained, options)
        data, cases = scored.data, labelled_for(trained.model.diagnostic_task, scored.cases)
        training = [case for case in data.source_cases if case.split == "train"]
    else:
        data = trained.own_data(options)
        cases = data.cases_in("test" if "test" in trained.results else "val")
        training = data.cases_in("train")
    return explain(trained.model, data, training, cases, out)


def _cases_to_score(trained: Trained, options: DataOptions) -> _Scored:
    if run := trained.run:
        data = options.applied_to(trained.config["data"])
        if trained.is_own_path(data):
            return _from_own_source(trained, run, data)
    data = trained.other_data(options)
    is_split = options.has_flag("split") or data.split_plan != SplitPlan()
    if run and not is_split and (moved := _as_moved_source(trained, run, options, data)):
        return _stored_test_split(run, moved)
    if is_split or any(case.split for case in data.source_cases):
        return _Scored(data, _test_cases(data))
    if _was_developed_on_default_split(trained, data):
        logger.info("The model was trained on this source: scoring the test split that it left.")
        return _Scored(data, _test_cases(data))
    return _Scored(data, data.source_cases)


def _as_moved_source(
    trained: Trained, run: Path, options: DataOptions, data: CaseBagDataModule
) -> CaseBagDataModule | None:
    """The run's own source, if `data` is that at another path. Then the run's rules still hold."""
    rules = CohortRules(**trained.config["data"]["select"])
    if data.select == CohortRules() and rules != CohortRules():
        with_rules = trained.other_data(options)
        with_rules.select = rules
        with suppress(InputError):  # Another source may lack the columns that the rules name.
            if _has_cases_of(run, with_rules):
                return with_rules
    return data if _has_cases_of(run, data) else None


def _was_developed_on_default_split(trained: Trained, data: CaseBagDataModule) -> bool:
    """An export has no splits.csv, but knows its images."""
    if trained.run is not None or not all(case.label for case in data.source_cases):
        return False
    seen = trained.model.has_seen(data.cache.case_keys(data.source_cases))
    unseen = {case.id for case, has in zip(data.source_cases, seen, strict=True) if not has.all()}
    if len(unseen) in (0, len(seen)):
        return False
    return unseen == {case.id for case in data.cases_in("test")}


def _from_own_source(trained: Trained, run: Path, data: CaseBagDataModule) -> _Scored:
    if data.split_plan == SplitPlan(**trained.config["data"]["split"]):
        return _stored_test_split(run, data)
    now = stored_data.splits_table(data.source_cases, data.cache)
    changes = ["it is split as --data.split says", *stored_data.changes(run, now, ["split"])]
    return _Scored(data, _test_cases(data), changes=changes)


def _test_cases(data: CaseBagDataModule) -> list[Case]:
    require(data.cases_in("test"), f"{data.source} has no test cases.")
    return data.cases_in("test")


def _cases_as_read_for(run: Path, data: CaseBagDataModule) -> list[Case]:
    return upgrade.cases_of_run(run, data) or data.source_cases


def _has_cases_of(run: Path, data: CaseBagDataModule) -> bool:
    """Whether it has the run's cases with their images, and no others."""
    stored = stored_data.read_splits(run)
    if set(map(canonical, stored["case"])) != {canonical(c.id) for c in data.cohort.cases}:
        return False
    now = stored_data.splits_table(_cases_as_read_for(run, data), data.cache)
    return len(now.merge(stored, on=["case", "images_digest"])) == len(stored)


def _stored_test_split(run: Path, data: CaseBagDataModule) -> _Scored:
    stored, cases = stored_data.read_splits(run), _cases_as_read_for(run, data)
    wanted = set(stored["case"][stored["split"] == "test"])
    require(wanted, f"{run} has no test cases. Give another source as --data.source.")
    missing = sorted(wanted - {case.id for case in cases})
    require(not missing, f"The run's test cases {some(missing)} are gone from {data.source}.")
    changes = stored_data.changes(run, stored_data.splits_table(cases, data.cache), ["split"])
    if moved := [c.id for c in cases if c.split and (c.split == "test") != (c.id in wanted)]:
        changes.append(f"its split column moves {some(moved, 3)}, and the stored split is scored")
    return _Scored(data, [case for case in cases if case.id in wanted], True, changes)


def _leaks(trained: Trained, scored: _Scored) -> dict[str, Any]:
    model, run = trained.model, trained.run
    if model.provenance.seen_images is None and run is not None:
        _recall_seen_images(trained, run, scored)
    seen = [bool(has.any()) for has in model.has_seen(scored.data.cache.case_keys(scored.cases))]
    patients: set[str] = set()
    if run is not None:
        stored = stored_data.read_splits(run).query("split != 'test'")
        patients = set(map(canonical, stored["patient"]))
        now = stored_data.splits_table(scored.cases, scored.data.cache)
        seen = list(now["images_digest"].isin(stored["images_digest"]) | np.array(seen))
    return {
        "cases_seen_in_training": int(sum(seen)),
        "patient_ids_seen_in_training": sum(
            canonical(case.patient) in patients and not has_images
            for case, has_images in zip(scored.cases, seen, strict=True)
        ),
        "training_images_unknown": model.provenance.seen_images is None,
    }


def _recall_seen_images(trained: Trained, run: Path, scored: _Scored) -> None:
    """For a model that does not list them. The run's source may still have them."""
    with suppress(InputError, OSError):
        data = scored.data
        if not scored.is_stored_split:
            data = data_module(trained.config, {"data.cache_dir": str(data.cache.folder.parent)})
        if (keys := upgrade.seen_keys(run, data)) is not None:
            trained.model.note_seen(keys)
