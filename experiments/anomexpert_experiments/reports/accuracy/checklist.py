"""The items of STARD 2015 and CLAIM 2024, by topic and in our own words."""

from typing import NamedTuple

from anomexpert.pages.text_table import TextTable
from anomexpert_experiments.reports.accuracy.words import Methods


class Item(NamedTuple):
    topic: str
    stard: str
    claim: str
    answer: str = ""
    """Empty if the run cannot tell."""


def checklist(methods: Methods, has_subgroups: bool) -> tuple[TextTable, TextTable]:
    """What the run answers, and what is left to the author."""
    items = _items(methods, has_subgroups)
    header = ["Topic", "STARD", "CLAIM"]
    answered = [item for item in items if item.answer]
    return (
        TextTable("STARD and CLAIM items that this run answers", [*header, "Answer"], answered),
        TextTable("Items left to the author", header, [i[:3] for i in items if not i.answer]),
    )


def _items(methods: Methods, has_subgroups: bool) -> list[Item]:
    flow = "See the flow diagram." if methods.exclusions else ""
    missing = f"{methods.exclusions} {methods.missing}".strip() if methods.exclusions else ""
    subgroups = "See the subgroups, which are exploratory." if has_subgroups else ""
    return [
        Item("A title and an abstract that name the kind of study", "1, 2", "1, 2"),
        Item("Background, intended use and aims", "3, 4", "3, 4, 6"),
        Item("Whether data was collected before or after planning", "5", "5"),
        Item("Who could enter the source, where, when and how", "6, 7, 8, 9", "7, 8"),
        Item("How the data was de-identified", "", "11"),
        Item("Missing data, and cases and files left out", "16", "12", missing),
        Item("How the images were acquired", "", "13"),
        Item("What of each exam was used", "", "9, 10", methods.inputs),
        Item("How the labels were made, by whom, and why so", "10b, 11, 12b", "14, 15, 16, 17"),
        Item("How well readers agree on the labels", "", "18"),
        Item("Who was blind to what", "13a, 13b", ""),
        Item("How cases were partitioned", "", "19, 20", methods.partitions),
        Item("How the number of cases was decided", "18", "21"),
        Item("The model under test", "10a", "22", methods.model),
        Item("Software", "", "23", methods.software),
        Item("Starting weights and training", "", "24, 25", methods.training),
        Item("The choice of the final model", "", "26, 27", methods.selection),
        Item("Thresholds, and how they were fixed", "12a", "", methods.thresholds),
        Item("Measures and their uncertainty", "14", "28, 29", methods.statistics),
        Item("Results that the model is unsure of", "15", "", methods.referral),
        Item("Variation in accuracy", "17", "30", subgroups),
        Item("Explanations and errors (anomexpert explain draws both)", "", "31, 39"),
        Item("Which test data is internal, and which external", "", "32, 33"),
        Item("The flow of cases", "19", "35", flow),
        Item("Characteristics of the cases", "20", "36", "See the cohort table."),
        Item("Severity of disease, and other diagnoses", "21a, 21b", ""),
        Item("Time and treatment between the exam and the reference", "22", ""),
        Item("Results against the reference", "23", "", "See the cases behind each figure."),
        Item("Accuracy with its precision", "24", "37, 38", "See the tables of accuracy."),
        Item("Harm from the exam or the reference", "25", ""),
        Item("Limits of the study, and what it means for practice", "26, 27", "40, 41"),
        Item("Registration, protocol and funding", "28, 29, 30", "34, 42, 44"),
        Item("Where the software, the model and the data can be had", "", "43"),
    ]
