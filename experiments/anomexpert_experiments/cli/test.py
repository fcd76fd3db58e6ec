"""`anomexpert test`."""

from pathlib import Path

from anomexpert.yaml_files import read_yaml
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.records import first_unused, require_unused, results_of
from anomexpert_experiments.runs.retesting import is_same_source, retest
from anomexpert_experiments.runs.scoring import summary


def main(arguments: list[str]) -> None:
    parser = options.command_parser(
        "test",
        "Score a run on its test split. With --data.source OTHER, score the test split of that "
        "source, or all of it if it has no splits.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a trained run")
    parser.add_argument("--out", type=Path, help="default: a new folder in RUN")
    options.add_model_options(parser)
    given, overrides = options.parse(parser, arguments)
    results_of(given.run)
    out = given.out or first_unused(given.run / "test")
    require_unused(out)

    model = options.loaded_model(given.run, given)
    stored = read_yaml(given.run / "config.yaml")["data"]
    data = options.data_module(stored, given.config, overrides)
    same_path = is_same_source(stored, data)
    if not same_path:
        # Another sheet has its own conventions.
        data = options.data_module(stored | {"sheet": {}}, given.config, overrides)
    print(summary(retest(given.run, model, data, same_path, out)))
    print(f"Written to {out} (metrics.json, predictions.csv)")
