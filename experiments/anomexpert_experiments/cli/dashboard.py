"""`anomexpert dashboard`."""

import argparse
from pathlib import Path

from anomexpert.errors import require
from anomexpert.files.storage import write_text
from anomexpert_experiments.studies.dashboards import dashboards, publish


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "anomexpert dashboard",
        description="Create the comparison and ablation dashboards. Without --online, their "
        "definitions are only written to files.",
    )
    parser.add_argument("--online", action="store_true", help="save them in W&B")
    parser.add_argument("--entity", default="", help="your W&B user or team")
    parser.add_argument("--project", default="anomexpert")
    parser.add_argument("--study", help="show this study alone: the name of its --out folder")
    parser.add_argument("--out", type=Path, default=Path("runs/dashboards"))
    given = parser.parse_args(arguments)
    require(given.entity or not given.online, "--online needs your W&B user or team as --entity.")
    for name, workspace in dashboards(given.entity, given.project, given.study).items():
        if given.online:
            print(publish(workspace))
        else:
            # The library has no public way to serialise a workspace.
            definition = workspace._to_model().spec.model_dump_json(by_alias=True, indent=2)
            write_text(given.out / f"{name}.json", definition)
            print(f"Wrote {given.out / name}.json. Add --online --entity NAME to save it in W&B.")
