"""`anomexpert test`."""

from pathlib import Path

from anomexpert import load
from anomexpert.errors import require
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.records import first_unused, require_unused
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
    require(
        (given.run / "metrics.json").is_file(),
        f"{given.run} is not the folder of a finished run: it has no metrics.json.",
    )
    out = given.out or first_unused(given.run / "test")
    require_unused(out)

    model = load(given.run, given.trust).to(options.device_named(given.device))
    stored = options.stored_data_settings(given.run)
    data = options.data_module(stored, given.config, overrides)
    same_path = is_same_source(stored, data)
    if not same_path:
        # Another sheet has its own conventions.
        data = options.data_module(stored | {"sheet": {}}, given.config, overrides)
    print(summary(retest(given.run, model, data, same_path, out)))
    print(f"Written to {out} (metrics.json, predictions.csv)")
