"""`anomexpert explain`."""

from anomexpert.files.folders import new_folder
from anomexpert_experiments.cli import options, parsers
from anomexpert_experiments.runs.opening import open_trained
from anomexpert_experiments.runs.retesting import explain_trained
from anomexpert_experiments.runs.scoring import data_notes


def main(arguments: list[str]) -> None:
    given, data = options.parse(parsers.explain(), arguments)
    trained = open_trained(given.run, given.trust, given.device)
    out = options.out_folder(given, "explain")
    with new_folder(out) as files:
        scores = explain_trained(trained, data, files)

    synthetic = " of SYNTHETIC data" if scores["synthetic"] else ""
    print(f"{scores['method']} on {scores['cases']} {scores['split']} cases{synthetic}")
    for name in filter(scores.__contains__, ("prototypes", "kmeans")):
        print(
            "{}: plane accuracy {plane_accuracy:.3f}, NMI {plane_nmi:.3f}".format(
                name, **scores[name]
            )
        )
    if "evidence_auc" in scores:
        print(f"evidence against relevance: AUC {scores['evidence_auc']:.3f}")
    for note in data_notes({"cases_seen_in_training": scores.get("cases_seen_in_training")}):
        print(note)
    print(
        f"Written to {out}: explain.html, the pages of the cases, explanation.json, and each "
        "figure as PNG and PDF."
    )
