"""The files of a run or a test."""

import re
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from anomexpert.files.storage import read_json, read_table, require_format
from anomexpert.files.yaml_files import read_yaml
from anomexpert.tasks.task import Condition, Task
from anomexpert.upgrade.earlier import EARLIER, filled

RUN_FORMAT = 4
CONFIG_HEADER = "# AnomExpert run, format "
_COHORT_COLUMNS = ["case", "patient", "label", "split", "images"]


def format_of(run: Path) -> int:
    """That of the release which started the run."""
    file = run / "environment.json"
    return int(read_json(file, RUN_FORMAT)["format_version"]) if file.exists() else RUN_FORMAT


def read_config(file: Path) -> dict[str, Any]:
    """Any config. That of a run says so in its first line, also once it is copied elsewhere."""
    config = read_yaml(file)
    header = re.search(rf"^\W*{CONFIG_HEADER}(\d+)".encode(), file.read_bytes())
    version = int(header[1]) if header else RUN_FORMAT
    require_format({"format_version": version}, RUN_FORMAT, file)
    if version == RUN_FORMAT or not isinstance(config.get("model"), dict):
        return config
    method = str(config["model"].get("class_path")).rpartition(".")[2]
    gained = {"model": {"init_args": EARLIER["third_method_arguments"].get(method, {})}}
    config = filled(filled(config, gained), EARLIER["third_config"])
    if version > 2:
        return config
    config = filled(config, EARLIER["second_config"])
    if version > 1:
        return config
    gained = {"model": {"init_args": EARLIER["method_arguments"].get(method, {})}}
    return filled(filled(config, gained), EARLIER["config"])


def metrics(results: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one class a case, so the support adds up to the number of cases.

    The referral of formats 1 and 2 promises nothing.
    """
    referral = {
        "referral": EARLIER["second_description"]["referral"],
        "referral_accuracy": EARLIER["description"]["referral_accuracy"],
    }
    results = referral | results
    if results["format_version"] > 1:
        point = EARLIER["second_description"]["operating_point"]
        return filled(results, {"operating_point": point})
    return {
        "target": EARLIER["config"]["data"]["target"],
        "operating_point": EARLIER["description"]["operating_point"],
        "cases": {split: sum(counts.values()) for split, counts in results["support"].items()},
        "caveats": [],
    } | results


def predictions(
    table: pd.DataFrame, results: dict[str, Any], task: Task, condition: Condition | None
) -> pd.DataFrame:
    """In format 2, the column `predicted` took no notice of the operating point."""
    if results["format_version"] > 2 or condition is None or "operating_decision" not in table:
        return table
    columns = [f"calibrated_{name}" for name in task.class_names]
    calibrated = torch.tensor(table[columns].to_numpy(float))
    is_positive = torch.tensor((table["operating_decision"] == "positive").to_numpy())
    decided = task.decisions_given(calibrated, results["thresholds"], condition, is_positive)
    return table.assign(predicted=task.labels(decided))


def cohort(folder: Path, scored: pd.DataFrame) -> pd.DataFrame:
    """What `cohort.csv` would hold, as far as a folder of format 1 and its predictions tell."""
    if (folder / "splits.csv").exists():
        table = read_table(folder / "splits.csv", _COHORT_COLUMNS)
    else:
        images = read_table(folder / "evidence.csv", ["case"])["case"].value_counts()
        table = scored.assign(split="test", images=scored["case"].map(images))
    ours = "patient|label|predicted|refer|(p|calibrated)_.*"
    metadata = scored.set_index("case").filter(regex=f"^(?!({ours})$)")
    return table[_COHORT_COLUMNS].join(metadata.add_prefix("sheet_"), "case")
