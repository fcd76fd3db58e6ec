from types import SimpleNamespace

import numpy as np
import pandas as pd

from anomexpert.inference.decision import DecisionRule
from anomexpert.inference.novelty import NoveltyLimit
from anomexpert.tasks import TargetFormat, task_for
from anomexpert_experiments.reports.scored import ScoredCases
from anomexpert_experiments.runs.members import fit_on_stored_scores


def test_an_ensemble_of_stored_runs_counts_tied_patients_once_and_refits_its_novelty_limit():
    task, number = task_for(TargetFormat(), ["Normal", "ill"]), np.arange(12)
    is_ill = number >= 8
    table = pd.DataFrame({"patient": number.astype(str), "p_ill": np.where(is_ill, 0.8, 0.3)})
    table = table.assign(label=np.where(is_ill, "ill", "Normal"), p_Normal=1 - table["p_ill"])
    tied_to = {"1": "0", "2": "0", "9": "8"}
    scores = [
        ScoredCases(each, task, tied_to=tied_to)
        for each in (table.assign(novelty=number), table.assign(novelty=3 * number), table)
    ]
    rule = DecisionRule(novelty_limit=NoveltyLimit(0.5))
    ensemble = SimpleNamespace(diagnostic_task=task, decision_rule=rule)
    fit_on_stored_scores(ensemble, scores, out_of_fold=False)
    assert ensemble.decision_rule.referral.patients == [6, 3]
    assert ensemble.decision_rule.novelty_limit == NoveltyLimit(2 * 7, patients=6)
