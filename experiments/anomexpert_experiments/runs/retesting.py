"""`test` and `explain`: a trained model on its own test split or on another source."""

import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd

from anomexpert import CaseBagDataModule, CohortRules, Predictor, SplitPlan, upgrade
from anomexpert.adaptation.familiarity import compared_with
from anomexpert.data.cases import Case, is_synthetic, raise_problems
from anomexpert.data.identity import canonical, likeness
from anomexpert.data.images.cache import images_of
from anomexpert.data.images.outlines import outlined
from anomexpert.data.needs import labelled_for
from anomexpert.data.splits import assign_splits, split_problems
from anomexpert.data.ties import count_leaks, has_leaks
from anomexpert.errors import InputError, require, some
from anomexpert.explain.report import explain
from anomexpert.files.storage import write_table
from anomexpert.inference import leaks
from anomexpert.inference.prediction_files import NOVELTY, output_columns
from anomexpert.recipe.parsing import data_module
from anomexpert_experiments.records.names import HELD_OUT
from anomexpert_experiments.records.reading import read_metrics
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.runs import members, recording, scoring, stored_data
from anomexpert_experiments.runs.never_seen import is_never_seen
from anomexpert_experiments.runs.opening import DataOptions, Trained

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Scored:
    data: CaseBagDataModule
    cases: list[Case]
    is_stored_split: bool = False
    changes: list[str] = field(default_factory=list)
    """How the run's own source differs from what it was in training."""
    is_left_out: bool = False
    """Whether these are an export's own test cases, which only their images reveal."""

    @property
    def is_own_source(self) -> bool:
        return self.is_stored_split or bool(self.changes)


def retest(trained: Trained, options: DataOptions, out: Path) -> dict[str, Any]:
    """Write `metrics.json` and the predictions into `out`, and return the former."""
    model, scored = trained.model, _cases_to_score(trained, options)
    task, data = model.diagnostic_task, scored.data
    new = [case for case in scored.cases if is_never_seen(task, case)]
    cases = labelled_for(task, [case for case in scored.cases if not is_never_seen(task, case)])
    if model.input_needs().has_heat_maps:
        outlined(images_of(cases), data.cache)  # A bad mask stops the test before any scoring.
    results = scoring.score_splits(model, data, {"test": cases}, out, never_seen=new)
    scored_ids = {canonical(case.id) for case in cases}
    others = [case for case in data.cohort.cases if canonical(case.id) not in scored_ids]
    listed = [replace(c, split="test") for c in cases] + [replace(c, split="") for c in others]
    recording.write_cohort(listed, out)
    _copy_held_out_scores(trained, out)
    earlier = trained.results if scored.is_stored_split else {}
    shared = count_leaks(cases, data.cache)
    leaks_found = {
        "images_in_two_splits": earlier.get("images_in_two_splits"),
        "patients_in_two_splits": earlier.get("patients_in_two_splits"),
        "images_of_two_patients": shared["images_of_two_patients"],
    }
    results = replace(
        results,
        synthetic=is_synthetic(scored.cases) or model.provenance.trained_on_synthetic,
        best_epoch=trained.results.get("best_epoch"),
        caveats=trained.results.get("caveats", model.caveats()),
        leaks=leaks_found | _leaks(trained, scored),
        trained_with_leaks=model.provenance.had_leaks and not has_leaks(earlier),
        source=Path(str(data.source)).name,
        source_changes="; ".join(scored.changes),
        development=trained.development()._asdict(),
        packages=recording.package_versions(),
        new_site=_new_site(trained, cases, data)
        if cases and not (scored.is_own_source or scored.is_left_out)
        else None,
    )
    scoring.as_reported(results, out).write(out)
    return read_metrics(out, ())


def _copy_held_out_scores(trained: Trained, out: Path) -> None:
    """With them, the test's report can show other thresholds that its own cases did not set."""
    task, known, results = trained.model.diagnostic_task, trained.model.calibration, trained.results
    split = results.get("out_of_fold", "val")
    # Another checkpoint of the run has other thresholds, and the stored scores are not its own.
    is_chosen = known is not None and known.thresholds == results.get("thresholds")
    if not (trained.run and is_chosen and task.has_classes):
        return
    with suppress(InputError):  # A run can be handed on without its tables of patients.
        scored = ScoredCases.read(trained.run, results, split)
        table = scored.table.filter(["label", *output_columns(task), NOVELTY])
        write_table(out / HELD_OUT, table.assign(patient=pd.factorize(scored.sample.patients)[0]))


def _new_site(trained: Trained, cases: list[Case], data: CaseBagDataModule) -> dict[str, Any]:
    """What the verdict on another cohort needs, besides the predictions."""
    if (known := trained.model.calibration) is None:
        return {}
    read = Predictor(trained.model, data.cache).feature_reader(cases)
    difference, _ = compared_with(known, map(read, cases))
    usual_size = median_low(len(case.images) for case in cases)
    return {
        "home": trained.home(),
        "difference": asdict(difference),
        "exam_sizes": [known.exam_sizes and known.exam_sizes[1], usual_size],
    }


def explain_trained(trained: Trained, options: DataOptions, out: Path) -> dict[str, Any]:
    if trained.run is None:
        scored = _cases_to_score(trained, options)
        data, cases = scored.data, labelled_for(trained.model.diagnostic_task, scored.cases)
        training = [case for case in data.source_cases if case.split == "train"]
    else:
        data = trained.own_data(options)
        if trained.results.get("out_of_fold") == ("test" if "test" in trained.results else "val"):
            return _explain_out_of_fold(trained, trained.run, data, out)
        cases = data.cases_in("test" if "test" in trained.results else "val")
        training = data.cases_in("train")
    return explain(trained.model, data, training, cases, out)


def _explain_out_of_fold(
    trained: Trained, run: Path, data: CaseBagDataModule, out: Path
) -> dict[str, Any]:
    ensemble, names = trained.model, [fold["fold"] for fold in trained.results["folds"]]
    models = members.load_models(run, names, ensemble.modules_to_trust(), ensemble.device)
    first, cases = models[names[0]], data.cases_in("train")
    first.provenance.prototype_names = ensemble.provenance.prototype_names
    fold_of = stored_data.read_splits(run).set_index("case")["fold"]
    model_of = {case.id: models[fold_of[case.id]] for case in cases}
    training = [case for case in cases if model_of[case.id] is not first]
    return explain(first, data, training, cases, out, model_of)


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
    if left_out := _left_out_by_default_split(trained, data):
        logger.info("The model was trained on this source: scoring the test split that it left.")
        return _Scored(data, left_out, is_left_out=True)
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


def _left_out_by_default_split(trained: Trained, data: CaseBagDataModule) -> list[Case]:
    """The test cases, if an export was trained on this source. It knows only its images."""
    if trained.run is not None or not all(case.label for case in data.source_cases):
        return []
    seen = trained.model.has_seen(data.cache.case_keys(data.source_cases))
    unseen = {case.id for case, has in zip(data.source_cases, seen, strict=True) if not has.all()}
    if len(unseen) in (0, len(seen)):
        return []
    task = trained.model.diagnostic_task
    only_scored = {case.id for case in data.source_cases if not task.learns_from(case.label)}
    # Under `allow_leaks`, and in earlier releases, the cases were dealt without their ties.
    for cases in (data.source_cases, data.cohort.cases):
        tested = [case for case in assign_splits(cases, SplitPlan()) if case.split == "test"]
        if unseen - only_scored == {case.id for case in tested} - only_scored:
            return tested
    return []


def _from_own_source(trained: Trained, run: Path, data: CaseBagDataModule) -> _Scored:
    if data.split_plan == SplitPlan(**trained.config["data"]["split"]):
        return _stored_test_split(run, data)
    now = stored_data.splits_table(data.source_cases, data.cache)
    changes = ["it is split as --data.split says", *stored_data.changes(run, now, ["split"])]
    return _Scored(data, _test_cases(data), changes=changes)


def _test_cases(data: CaseBagDataModule) -> list[Case]:
    """Nothing trains on the other splits here. What matters is a leak from the model's own."""
    cases = assign_splits(data.source_cases, data.split_plan)
    raise_problems(split_problems(cases, allow_leaks=True))
    tested = [case for case in cases if case.split == "test"]
    require(tested, f"{data.source} has no test cases.")
    return tested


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
    require(
        wanted or "fold" not in stored,
        f"The ensemble of {run} has trained on all its cases, and {run / 'report.html'} has their "
        "out-of-fold results. To test the ensemble, give another source as --data.source.",
    )
    require(wanted, f"{run} has no test cases. Give another source as --data.source.")
    missing = sorted(wanted - {case.id for case in cases})
    require(not missing, f"The run's test cases {some(missing)} are gone from {data.source}.")
    changes = stored_data.changes(run, stored_data.splits_table(cases, data.cache), ["split"])
    if moved := [c.id for c in cases if c.split and (c.split == "test") != (c.id in wanted)]:
        changes.append(f"its split column moves {some(moved, 3)}, and the stored split is scored")
    return _Scored(data, [case for case in cases if case.id in wanted], True, changes)


def _leaks(trained: Trained, scored: _Scored) -> dict[str, Any]:
    model, run, cases, cache = trained.model, trained.run, scored.cases, scored.data.cache
    if run and model.provenance.seen_textures is None:
        _recall_seen_cases(trained, run, scored)
    images, patients = leaks.seen_images(model, cases, cache), leaks.seen_patients(model, cases)
    if run is not None:
        stored = stored_data.read_splits(run).query("split in ('train', 'val')")
        digests = stored_data.splits_table(cases, cache)["images_digest"]
        images = (digests.isin(stored["images_digest"]) | np.array(images)).tolist()
        if scored.is_own_source:
            developed = set(map(canonical, stored["patient"]))
            patients = [canonical(case.patient) in developed for case in cases]
        elif patients is None and (developed := stored_data.developing_patients(run)):
            alike = set(map(likeness, developed))
            patients = [not alike.isdisjoint(map(likeness, case.patient_ids)) for case in cases]
    return leaks.leak_counts(model, cases, images, patients, scored.is_own_source)


def _recall_seen_cases(trained: Trained, run: Path, scored: _Scored) -> None:
    """For a model of an earlier release, which keeps less of them. Its source may be at hand."""
    with suppress(InputError, OSError):
        data = scored.data
        if not scored.is_stored_split:
            data = data_module(trained.config, {"data.cache_dir": str(data.cache.folder.parent)})
        if (cases := upgrade.seen_cases(run, data)) is not None:
            leaks.note_cases(trained.model, cases, data.cache)
