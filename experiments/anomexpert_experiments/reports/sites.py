"""Which columns of a source may be sites, such as hospitals or scanners, that explain the label.

A model that recognises such a site gets a high AUC without seeing any disease. But a finding in
words, such as a lesion's shape, has the same kind of values, and a model is meant to see that.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from anomexpert.audit.shortcuts import SMALLEST_AUC, ShortcutTest, column_features, names_sites
from anomexpert.data.cases import RARE
from anomexpert.data.identity import folded
from anomexpert.data.variables import column_named
from anomexpert.files.storage import read_table
from anomexpert.tasks import Task
from anomexpert_experiments.records.names import COHORT, COHORT_COLUMNS, METADATA_PREFIX, TIED_TO
from anomexpert_experiments.reports.accuracy.readings import ANSWERS

LEAST_INFLATION = 0.02
"""A column inflates the AUC if that of all cases together is this much higher than within it."""
LEAST_COLLAPSE, MOST_SKILL_LEFT = 0.2, 1 / 3
"""The AUC collapses if it falls by that much, and keeps at most this share of its lead over 0.5."""
FEWEST_FOR_COLLAPSE = 60
"""With fewer scored patients, the AUC within a finding often collapses by chance."""
FEWEST_PATIENTS = 5
"""Smaller sites are put together, and are not named."""
LEAST_MIXED_SHARE = 0.25
_GRADE = re.compile(r"\D*rads\D*\d.*|\d{1,2}(\.0)? ?[a-e]?")


def are_sites(header: str, auc: float, auc_within: float, patients: int) -> bool:
    """Whether a column that inflates the AUC is taken as the sites.

    Under any header, a column is taken if the model has learned little else. The AUC of all cases
    would then be the most misleading, should the column hold sites.
    """
    falls = patients >= FEWEST_FOR_COLLAPSE and auc - auc_within >= LEAST_COLLAPSE
    return names_sites(header) or (falls and auc_within - 0.5 <= MOST_SKILL_LEFT * (auc - 0.5))


def site_columns(folder: Path, task: Task, variables: Sequence[str]) -> dict[str, "pd.Series[str]"]:
    """Each case's site, for each column of a stored cohort that explains the label as sites can.

    A clinical variable among `variables` is meant to explain the label, so it is no site.
    """
    if not (folder / COHORT).exists():
        return {}
    cohort = read_table(folder / COHORT, COHORT_COLUMNS).set_index("case")
    labels, found = cohort["label"], {}
    persons = cohort[TIED_TO if TIED_TO in cohort else "patient"]
    test = ShortcutTest(list(map(task.classes_in, labels)), list(persons))
    for header, values in cohort.filter(regex=f"^{METADATA_PREFIX}").items():
        name = str(header).removeprefix(METADATA_PREFIX)
        is_large = persons.groupby(values).transform("nunique") >= FEWEST_PATIENTS
        sites = values.where(is_large & (values != ""), RARE)
        if column_named(name, variables) or not _divides_like_sites(sites, labels):
            continue
        areas = test.areas(column_features(list(sites)))
        explains_label = np.nanmax([0, *areas]) >= SMALLEST_AUC
        if explains_label and (names_sites(name) or not _is_a_reading(sites, task, test)):
            found[name] = sites
    return found


def _divides_like_sites(sites: "pd.Series[str]", labels: "pd.Series[str]") -> bool:
    """A histology or a code of the diagnosis does not, since each of its values has one label."""
    is_named = sites != RARE
    is_mixed = labels.groupby(sites).transform("nunique") > 1
    has_sites = sites[is_named].nunique() > 1 and is_named.mean() > 0.5
    return bool(has_sites and (is_named & is_mixed).mean() >= LEAST_MIXED_SHARE)


def _is_a_reading(sites: "pd.Series[str]", task: Task, test: ShortcutTest) -> bool:
    """Whether the values are answers, or grades whose order explains the label.

    A reader sees the disease, so the model is expected to agree with such a column.
    """
    texts = sites.map(folded)
    values = set(texts) - {RARE}
    if values <= {*ANSWERS, "0", "1", *map(folded, task.class_names)}:
        return True
    if len(values) < 3 or not all(map(_GRADE.fullmatch, values)):
        return False
    # The grade 0 of BI-RADS and its kin stands outside their order.
    order = sorted(values - {"0"}, key=lambda text: (int(re.findall(r"\d+", text)[0]), text))
    ranks = texts.map({text: rank for rank, text in enumerate(order)})
    in_order = np.c_[ranks.fillna(0), ranks.isna(), texts == "0"]
    areas = (test.areas(features) for features in (in_order, column_features(list(texts))))
    by_order, by_value = (np.nanmax([0, *of_classes]) for of_classes in areas)
    return bool(by_order >= by_value - LEAST_INFLATION)
