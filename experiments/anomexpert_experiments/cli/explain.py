"""`anomexpert explain`."""

from anomexpert.explain.report import explain
from anomexpert_experiments.cli import options


def main(arguments: list[str]) -> None:
    parser = options.command_parser(
        "explain",
        "Draw and score what a run has learned, on its test cases; on its validation cases if it "
        "left the test split untouched.",
    )
    options.add_run_options(parser)
    given, overrides = options.parse(parser, arguments)
    run = options.open_run(given, "explain")
    data = options.own_data(run, given, overrides)
    cases = data.cases_in("test" if "test" in run.results else "val")
    scores = explain(run.model, data, data.cases_in("train"), cases, run.out)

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
    print(f"Written to {run.out}: explain.html, explanation.json, and each figure as PNG and PDF.")
