"""`anomexpert dashboard`."""

from argparse import Namespace

from anomexpert.errors import require
from anomexpert.files.storage import write_text
from anomexpert_experiments.studies.dashboards import dashboards, publish


def main(given: Namespace) -> None:
    require(given.entity or not given.online, "--online needs your W&B user or team as --entity.")
    for name, workspace in dashboards(given.entity, given.project, given.study).items():
        if given.online:
            print(publish(workspace))
        else:
            # The library has no public way to serialise a workspace.
            definition = workspace._to_model().spec.model_dump_json(by_alias=True, indent=2)
            write_text(given.out / f"{name}.json", definition)
            print(f"Wrote {given.out / name}.json. Add --online --entity NAME to save it in W&B.")
