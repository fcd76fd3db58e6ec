"""`anomexpert explain`."""

from pathlib import Path

from anomexpert.explain.report import explain
from anomexpert.yaml_files import read_yaml
from anomexpert_experiments.cli import options
from anomexpert_experiments.runs import records


def main(arguments: list[str]) -> None:
    parser = options.command_parser(
        "explain",
        "Draw and score what a run has learned, on its test cases; on its validation cases if it "
        "left the test split untouched.",
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a trained run")
    parser.add_argument("--out", type=Path, help="default: a new folder in RUN")
    options.add_model_options(parser)
    given, overrides = options.parse(parser, arguments)
    results = records.results_of(given.run)
    out = given.out or records.first_unused(given.run / "explain")
    records.require_unused(out)

    model = options.loaded_model(given.run, given)
    stored = read_yaml(given.run / "config.yaml")["data"]
    data = options.data_module(stored, given.config, overrides)
    records.require_same_data(given.run, records.splits_table(data.cases, data.cache))
    cases = data.cases_in("test" if "test" in results else "val")
    scores = explain(model, data, data.cases_in("train"), cases, out)

    print(f"{scores['method']} on {len(cases)} {scores['split']} cases", end="")
    print(" of SYNTHETIC data" * scores["synthetic"])
    for name in filter(scores.__contains__, ("prototypes", "kmeans")):
        print(
            "{}: plane accuracy {plane_accuracy:.3f}, NMI {plane_nmi:.3f}".format(
                name, **scores[name]
            )
        )
    if "evidence_auc" in scores:
        print(f"evidence against relevance: AUC {scores['evidence_auc']:.3f}")
    print(f"Written to {out}: explain.html, explanation.json, and each figure as PNG and PDF.")
