"""Scoring a finished run again, on its own test split or on another source."""

from pathlib import Path
from typing import Any

import pandas as pd

from anomexpert import CaseBagDataModule, CaseClassifier
from anomexpert.data.cases import Case, is_synthetic, raise_problems
from anomexpert.data.sources import PHANTOM
from anomexpert.data.splits import split_problems
from anomexpert.errors import require, some
from anomexpert.files.storage import read_json, read_table, write_json
from anomexpert.inference.predictions import diagnose
from anomexpert_experiments.runs import scoring
from anomexpert_experiments.runs.records import RUN_FORMAT, record_skipped, results_of, splits_table


def is_same_source(stored: dict[str, Any], data: CaseBagDataModule) -> bool:
    if data.source == stored["source"] == PHANTOM:
        phantom = (stored["phantom_cases"], stored["phantom_seed"])
        return phantom == (data.phantom_cases, data.phantom_seed)
    return Path(data.source).expanduser().resolve() == Path(stored["source"]).resolve()


def _cases_to_score(splits: pd.DataFrame, data: CaseBagDataModule, own: bool) -> list[Case]:
    """The test split that the run stored if `data` is its own source, and else that of `data`."""
    cases = data.source_cases
    if own:
        wanted = set(splits["case"][splits["split"] == "test"])
        missing = sorted(wanted - {case.id for case in cases})
        require(not missing, f"The run's test cases {some(missing)} are gone from {data.source}.")
        cases = [case for case in cases if case.id in wanted]
    elif any(case.split for case in cases):
        raise_problems(split_problems(cases))
        cases = [case for case in cases if case.split == "test"]
    require(cases, f"{data.source} has no test cases.")
    return cases


def retest(
    run: Path, model: CaseClassifier, data: CaseBagDataModule, same_path: bool, out: Path
) -> dict[str, Any]:
    earlier = results_of(run)
    planes = {int(number): plane for number, plane in earlier["prototype_planes"].items()}
    splits = read_table(run / "splits.csv")
    # A source that has only been moved is still the run's own.
    now, identity = splits_table(data.source_cases, data.cache), ["case", "images_digest"]
    own = same_path or len(now.merge(splits, on=identity)) == len(now) == len(splits)
    cases = _cases_to_score(splits, data, own)
    seen, scored = splits[splits["split"] != "test"], splits_table(cases, data.cache)
    same_images = scored["images_digest"].isin(seen["images_digest"])
    same_patient = scored["patient"].isin(seen["patient"]) & ~same_images
    diagnoses = list(diagnose(model, data.loader(cases, model)))
    scores = scoring.score(model, cases, diagnoses, planes, out / "predictions.csv")
    write_json(
        out / "metrics.json",
        {
            "format_version": RUN_FORMAT,
            "test": scores,
            "synthetic": is_synthetic(cases) or model.trained_on_synthetic,
            **{name: earlier[name] for name in ("method", "parameters", "best_epoch", "classes")},
            "support": {"test": scoring.support(cases, model.class_names)},
            "skipped_files": record_skipped(data.cohort.skipped, out),
            "images_in_two_splits": earlier["images_in_two_splits"] if own else 0,
            "cases_seen_in_training": int(same_images.sum()),
            "patient_ids_seen_in_training": int(same_patient.sum()),
        },
    )
    return read_json(out / "metrics.json", RUN_FORMAT)
