"""A study in W&B: its table, and the dashboards over its runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from anomexpert.data.fingerprints import digest
from anomexpert.errors import InputError, first_line
from anomexpert.evaluation.metrics import METRICS
from anomexpert.fitting.tracking import project_name, wandb_run
from anomexpert.presets.options import Tracking
from anomexpert_experiments.runs.tracking import log_table

if TYPE_CHECKING:
    from wandb_workspaces.workspaces import Workspace

TABLE_KEY = "study_table"
SWITCHES = ("prototype_loss_weight", "sinkhorn", "sparse_selection", "selection_bias")
SWEPT = ("num_prototypes", "top_k", "prototype_loss_weight")


def log_study(tracking: Tracking, out: Path, table: pd.DataFrame, synthetic: bool) -> None:
    """The study's table, as a run of its own in the study's group."""
    config = {"study": tracking.study, "synthetic": synthetic}
    with wandb_run(tracking, out, digest(out.resolve())[:12], "table", config) as logger:
        if logger is not None:
            log_table(logger.experiment, TABLE_KEY, table)


def publish(workspace: "Workspace") -> str:
    """Save a workspace unless W&B has it already, perhaps edited, and say where it is."""
    # The library would make up a new name for every call, and so add a view each time.
    workspace._internal_name = f"nw-{digest(workspace.name)[:11]}-v"
    try:
        if _is_saved(workspace):
            return f"{workspace.name} is left as it is: {workspace.url}"
        return f"{workspace.name}: {workspace.save().url}"
    # The errors of W&B's two libraries have no other class in common.
    except Exception as error:
        raise InputError(
            f"W&B did not save the dashboard in {workspace.entity}/{workspace.project}: "
            f"{first_line(error).rstrip('.')}. Check `wandb login`, and that you may write to that "
            "project. A project exists once a run has been sent to it."
        ) from error


def _is_saved(workspace: "Workspace") -> bool:
    from wandb_workspaces.workspaces._api import get_view_dict

    view = workspace._internal_name.removeprefix("nw-").removesuffix("-v")
    try:
        get_view_dict(workspace.entity, workspace.project, view)
    except ValueError:
        return False
    return True


def dashboards(entity: str, project: str, study: str | None) -> dict[str, "Workspace"]:
    """Seeds are averaged within a study's variant. With `study`, no other study is shown."""
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports import v2 as panels

    def curves(*keys: str) -> list[panels.LinePlot]:
        return [
            panels.LinePlot(title=key, x="epoch", y=[key], groupby_rangefunc="stddev")
            for key in keys
        ]

    def workspace(name: str, **sections: list[Any]) -> "Workspace":
        scores = [
            panels.BarPlot(
                title=f"Test {metric} of the kept epoch",
                metrics=[f"best/test_{metric}"],
                groupby_rangefunc="stddev",
            )
            for metric in METRICS
        ]
        table = panels.WeavePanelSummaryTable(table_name=TABLE_KEY)
        everything: dict[str, list[Any]] = {
            "Results": [table, *scores],
            "Training": curves("train/loss", "val/f1"),
        }
        return workspaces.Workspace(
            entity=entity,
            project=project_name(project),
            name=f"AnomExpert {name}: {study}" if study else f"AnomExpert {name}",
            sections=[
                workspaces.Section(name=title, panels=content, is_open=True)
                for title, content in (everything | sections).items()
            ],
            runset_settings=workspaces.RunsetSettings(
                groupby=[workspaces.Config("study"), workspaces.Config("variant")],
                filters=[workspaces.Config("study") == study] if study else [],
            ),
        )

    return {
        "comparison": workspace("comparison"),
        "ablation": workspace(
            "ablation",
            Prototypes=curves("train/prototype_loss", "val/prototypes_effective"),
            Switches=[
                panels.BarPlot(
                    title=f"Validation F1 by {switch}",
                    metrics=["best/val_f1"],
                    groupby=panels.Config(switch),
                )
                for switch in SWITCHES
            ],
            Sensitivity=[
                panels.ScatterPlot(
                    title=f"Validation F1 against {setting}",
                    x=panels.Config(setting),
                    y=panels.SummaryMetric("best/val_f1"),
                )
                for setting in SWEPT
            ],
        ),
    }
