"""A trained model with its data, from a run's folder or from an export."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from anomexpert import CaseBagDataModule, CaseClassifier, ImageReading, load
from anomexpert.data.sources import PHANTOM
from anomexpert.errors import require
from anomexpert.files.folders import first_unused
from anomexpert.files.storage import read_json
from anomexpert.fitting import machine
from anomexpert.presets.layers import Settings, last_values
from anomexpert.recipe.parsing import data_module
from anomexpert.recipe.stack import read_layers
from anomexpert.saving.export import DESCRIPTION
from anomexpert.upgrade import MODEL_FORMAT
from anomexpert_experiments.records.names import PREDICTION_FILES
from anomexpert_experiments.records.reading import config_of, results_of
from anomexpert_experiments.reports.accuracy.new_site import home_figures
from anomexpert_experiments.reports.accuracy.stored import Stored
from anomexpert_experiments.reports.development import Development, development_of
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.runs import stored_data


@dataclass(frozen=True)
class DataOptions:
    """What a command was told about its data: config files, and `--data.*` arguments."""

    configs: Sequence[Settings]
    flags: Sequence[Settings]

    @classmethod
    def of(cls, given: Namespace) -> "DataOptions":
        return cls(read_layers(given.config), given.settings)

    def applied_to(self, stored: Settings, *last: Settings) -> CaseBagDataModule:
        return data_module({"data": stored}, *self.configs, *self.flags, *last)

    def has_flag(self, setting: str) -> bool:
        return any(name.startswith(f"data.{setting}") for name in last_values(self.flags))

    def names_a_source(self) -> bool:
        return "data.source" in last_values([*self.configs, *self.flags])


@dataclass(frozen=True)
class Trained:
    model: CaseClassifier
    run: Path | None
    """None for an export, which keeps nothing of its data."""
    config: dict[str, Any]
    results: dict[str, Any]
    exported: Development = Development()
    """How an export's model was developed. For a run, the config and the results say that."""
    exported_home: dict[str, Any] = field(default_factory=dict)
    moved: Stored | None = None
    """The run's predictions, if the model has been given another operating point."""

    def home(self) -> dict[str, Any]:
        """The model's figures on its own held-out cases, as far as they are known."""
        # A site that was held out is no home.
        has_test = "test" in self.results and not self.config["data"]["split"]["hold_out"]
        split = "test" if has_test else "val"
        if self.run is None or split not in self.results:
            return self.exported_home
        if self.moved:
            return home_figures(self.moved.predictions[split])
        if not (self.run / PREDICTION_FILES[split]).is_file():
            scores = self.results[split]
            return (
                {"auc": scores["auc"]} if "auc" in scores else {"mae": [scores["mae"], None, None]}
            )
        return home_figures(ScoredCases.read(self.run, self.results, split))

    def development(self) -> Development:
        return development_of(self.config, self.results) if self.config else self.exported

    def own_data(self, options: DataOptions) -> CaseBagDataModule:
        """The data that the run was trained on, wherever it lies now."""
        assert self.run is not None
        data = options.applied_to(self.config["data"])
        stored_data.adopt_started_cases(self.run, data)
        stored_data.require_same_data(self.run, stored_data.splits_table(data.cases, data.cache))
        return data

    def other_data(self, options: DataOptions) -> CaseBagDataModule:
        """Another source, which has its own conventions, splits and rules of inclusion."""
        require(options.names_a_source(), "An export has no data of its own: give --data.source.")
        stored = self.config.get("data") or {"reading": reading_of(self.model)}
        target = asdict(self.model.diagnostic_task.target)
        # The run's clinical sheet is left out too: another cohort may use the same patient numbers.
        afresh: dict[str, Any] = {"sheet": {}, "split": {}, "select": {}, "clinical": {}}
        data = options.applied_to(stored | afresh | {"target": target})
        data.clinical = data.clinical.for_model(self.model.clinical_variables)
        return data

    def is_own_path(self, data: CaseBagDataModule) -> bool:
        stored = self.config["data"]
        if data.source == stored["source"] == PHANTOM:
            settings = ("phantom_cases", "phantom_seed", "phantom_anomalies")
            return all(stored[name] == getattr(data, name) for name in settings)
        return Path(str(data.source)).expanduser().resolve() == Path(stored["source"]).resolve()


def open_trained(path: Path, trust: Sequence[str], device: str) -> Trained:
    if (path / DESCRIPTION).is_file():
        model = loaded_model(path, trust, device)
        about = read_json(path / DESCRIPTION, MODEL_FORMAT)
        development = Development(**about.get("development", {}))
        return Trained(model, None, {}, {}, development, about.get("home", {}))
    results = results_of(path)
    model = loaded_model(path, trust, device)
    # The run's results always have the prototypes' planes, and its checkpoint may lack them.
    planes = results.get("prototype_planes", {})
    model.provenance.prototype_planes = {int(number): plane for number, plane in planes.items()}
    model.provenance.caveats = results["caveats"]  # So may it lack these.
    return Trained(model, path, config_of(path), results)


def default_out(trained: Path, command: str) -> Path:
    """A folder in the run. An export is handed on, so it must not collect case ids and images."""
    return first_unused((Path() if (trained / DESCRIPTION).is_file() else trained) / command)


def loaded_model(path: Path, trust: Sequence[str], device: str) -> CaseClassifier:
    return load(path, trust).to(machine.working_device(device, "--device"))


def reading_of(model: CaseClassifier) -> dict[str, Any]:
    return asdict(model.provenance.reading or ImageReading())
