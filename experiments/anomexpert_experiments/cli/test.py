"""`anomexpert test`."""

from anomexpert_experiments.cli import options
from anomexpert_experiments.runs.retesting import is_same_source, retest
from anomexpert_experiments.runs.scoring import summary


def main(arguments: list[str]) -> None:
    parser = options.command_parser(
        "test",
        "Score a run on its test split. With --data.source OTHER, score the test split of that "
        "source, or all of it if it has no splits.",
    )
    options.add_run_options(parser)
    given, overrides = options.parse(parser, arguments)
    run = options.open_run(given, "test")
    stored = run.config["data"]
    data = options.data_module(stored, given.config, overrides)
    same_path = is_same_source(stored, data)
    if not same_path:
        # Another sheet has its own conventions.
        data = options.data_module(stored | {"sheet": {}}, given.config, overrides)
    print(summary(retest(given.run, run.model, data, same_path, run.out)))
    print(f"Written to {run.out} (metrics.json, predictions.csv)")
