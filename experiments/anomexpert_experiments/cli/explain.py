"""`anomexpert explain`."""

from argparse import Namespace

from anomexpert.files.folders import new_folder
from anomexpert_experiments.records.notes import data_notes
from anomexpert_experiments.reports.accuracy.examples import link_explanation
from anomexpert_experiments.runs.opening import DataOptions, default_out, open_trained
from anomexpert_experiments.runs.retesting import explain_trained


def main(given: Namespace) -> None:
    trained = open_trained(given.run, given.trust, given.device)
    out = given.out or default_out(given.run, "explain")
    with new_folder(out) as files:
        scores = explain_trained(trained, DataOptions.of(given), files)
    link_explanation(out.parent)

    synthetic = " of synthetic data" if scores["synthetic"] else ""
    print(f"{scores['method']} on {scores['cases']} {scores['split']} cases{synthetic}")
    for name in filter(scores.__contains__, ("prototypes", "kmeans")):
        accuracy, nmi = scores[name]["plane_accuracy"], scores[name]["plane_nmi"]
        print(f"{name}: plane accuracy {accuracy:.3f}, NMI {nmi:.3f}")
    if "evidence_auc" in scores:
        print(f"evidence against relevance: AUC {scores['evidence_auc']:.3f}")
    leaks = ("cases_seen_in_training", "patient_ids_seen_in_training")
    for note in data_notes({name: scores.get(name) for name in leaks}):
        print(note)
    print(
        f"Written to {out}: explain.html, the pages of the cases, explanation.json, and each "
        "figure as PNG and PDF."
    )
