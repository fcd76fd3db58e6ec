"""A study as its YAML states it."""

import math
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import jsonargparse

from anomexpert.errors import InputError, require, some
from anomexpert.evaluation.metrics import METRICS
from anomexpert.files.storage import read_json
from anomexpert.files.yaml_files import read_yaml
from anomexpert_experiments.configs import PRESETS, find_config
from anomexpert_experiments.reports.results import STUDY_FORMAT
from anomexpert_experiments.runs.settings import as_input_errors

MAX_VARIANTS = 1_000
MAX_RUNS = 10_000


@dataclass(frozen=True)
class Study:
    """Variants of a base config, each trained with every seed. The keys are in docs/studies.md."""

    base: str | list[str] = "frozen"
    settings: dict[str, Any] = field(default_factory=dict)
    variants: dict[str, dict[str, Any] | None] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: [0, 1, 2, 3, 4])
    folds: int | None = None
    leave_one_out: str | None = None
    reference: str | None = None
    metric: str = "f1"
    keep_test: bool = False
    tune: int = 0
    replaces: str | None = None

    def __post_init__(self) -> None:
        require(0 < len(self.seeds) == len(set(self.seeds)), "Give one or more different seeds.")
        require(self.folds is None or self.folds >= 3, "Cross-validation needs at least 3 folds.")
        require(not (self.folds and self.leave_one_out), "Give folds or leave_one_out, not both.")
        require(self.folds or not self.keep_test, "Keeping the test split needs --folds.")
        require(self.tune == 0 or self.tune > 1, "Tuning needs at least 2 trials.")
        require(not (self.grid and self.sweep), "Give a grid or a sweep, not both.")
        compared = (*METRICS, "kappa")
        require(self.metric in compared, f"The metric must be one of {some(compared, 10)}.")
        names = [*self.variants, *self.grid, *self.sweep]
        bare = [name for name in names if not isinstance(name, str)]
        require(not bare, f"Put quotes around the name {some(bare)}, to keep it text.")
        empty = [name for name, values in (self.grid | self.sweep).items() if not values]
        require(not empty, f"There are no values for {some(empty)}.")
        variants = (len(self.variants) or 1) * math.prod(map(len, self.grid.values()))
        variants += sum(map(len, self.sweep.values()))
        require(
            variants <= MAX_VARIANTS,
            f"The study has over {MAX_VARIANTS:,} variants, which is the limit. Try fewer values.",
        )
        runs = variants * len(self.seeds) * (self.folds or 1)
        require(
            runs <= MAX_RUNS,
            f"The study has {runs:,} runs (variants × seeds × folds), and the limit is "
            f"{MAX_RUNS:,}. Split it into several.",
        )

    @property
    def recipe(self) -> str:
        """The names of the base configs."""
        bases = [self.base] if isinstance(self.base, str) else self.base
        return " + ".join(Path(base).stem for base in bases)


def study_for(study: Study, file: Path, out: Path) -> tuple[Study, Path]:
    """This study or, in a folder that was started by the study which it replaces, that one."""
    if study.replaces and (out / "study.json").exists():
        started = read_json(out / "study.json", STUDY_FORMAT, ["name"])["name"]
        if started == study.replaces:
            return read_study(study.replaces)
    return study, file


def read_study(name: str) -> tuple[Study, Path]:
    """The study in a file or a preset, with the paths of its base configs resolved."""
    file = find_config(name, PRESETS / "studies")
    content = read_yaml(file)
    keys = [key.name for key in fields(Study)]
    unknown = [key for key in content if key not in keys]
    require(
        not unknown, f"{file} has the unknown key {some(unknown)}. A study has {some(keys, 10)}."
    )
    blank = [key for key in ("base", "seeds") if key in content and content[key] in (None, "")]
    require(not blank, f"{file} has no value for {some(blank)}. Give one, or remove the line.")
    # A section whose entries are all commented out is null.
    content = {key: value for key, value in content.items() if value is not None}
    parser = jsonargparse.ArgumentParser(exit_on_error=False)
    parser.add_argument("--study", type=Study)
    try:
        with as_input_errors():
            study: Study = parser.instantiate(parser.parse_object({"study": content})).study
        bases = [study.base] if isinstance(study.base, str) else study.base
        found = [str(find_config(base, relative_to=file.parent)) for base in bases]
        return replace(study, base=found), file
    except InputError as error:
        raise InputError(f"{file}: {error}") from error
