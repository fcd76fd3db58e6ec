"""Made-up predictions, whose right figures are known, as the files of a test."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import torch
from scipy import special

from anomexpert.inference.operating_point import OperatingPoint
from anomexpert.inference.referral import Referral
from anomexpert.tasks import TargetFormat, task_for
from anomexpert.upgrade import RUN_FORMAT

TASK = task_for(TargetFormat(), ["ill", "well"])
GRADES = np.array(["2", "3", "4a", "4B", "5"])


def predictions(count=240, skill=1.5, seed=0):
    """A third are ill. Patients 0 to 29 have two exams."""
    random, patients = np.random.default_rng(seed), np.r_[:30, : count - 30]
    ill = patients % 3 == 0
    p = special.expit(skill * (ill - 0.5) + random.normal(size=count))
    grade = (1.3 + 1.8 * ill + random.normal(size=count)).round().clip(0, 4).astype(int)
    return pd.DataFrame(
        {"case": [f"secret{n}" for n in range(count)], "patient": [f"p{n}" for n in patients]}
        | {"label": np.where(ill, "ill", "well"), "predicted": np.where(p > 0.5, "ill", "well")}
        | {"p_ill": p, "p_well": 1 - p, "calibrated_ill": p, "calibrated_well": 1 - p}
        | {"refer": np.where(abs(p - 0.5) < 0.1, "uncertain", ""), "birads": GRADES[grade]}
    )


def of_kind(kind, count=150):
    """Predictions and their task, for three classes, diagnoses or grades, novelty or a number."""
    random, names = np.random.default_rng(0), ["Normal", "cyst", "spot"]
    table = pd.DataFrame({"case": [f"secret{n}" for n in range(count)], "patient": range(count)})
    if kind == "regression":
        label = random.normal(50, 10, count).round(1)
        estimate = 50 + 0.7 * (label - 50) + random.normal(0, 4, count)
        table = table.assign(label=label, predicted=estimate, low=estimate - 8, high=estimate + 8)
        return table.assign(refer=""), task_for(TargetFormat(kind), ["estimate"])
    names = {"multilabel": names[1:], "novelty": ["abnormal", "Normal"]}.get(kind, names)
    task = task_for(TargetFormat(kind, order=names if kind == "ordinal" else []), names)
    labels = ["Normal", "cyst", "spot", "cyst; spot"] if kind == "multilabel" else names
    table["label"] = random.choice(labels, count)
    truth = task.indicators(task.targets(table["label"]).numpy())
    p = task.probabilities(torch.tensor(2 * truth - 1 + random.normal(size=truth.shape)))
    table["predicted"] = task.labels(task.decisions(p))
    for prefix in ("p_", "calibrated_"):
        table[[prefix + name for name in names]] = p.numpy()
    return table.assign(refer=""), task


def write_test(folder, table, task=TASK, **results):
    """The files of `anomexpert test`."""
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / "predictions.csv", index=False)
    sheet = table.loc[:, "refer":].iloc[:, 1:].add_prefix("sheet_")
    cohort = table[["case", "patient", "label"]].assign(split="test", images=3).join(sheet)
    cohort.to_csv(folder / "cohort.csv", index=False)
    if not task.has_classes:
        results |= {"prediction_interval": {"half_width": 8, "patients": 100}}
    results |= {"format_version": RUN_FORMAT, "test": {}, "method": "M", "parameters": 1}
    results |= {"classes": task.class_names, "target": asdict(task.target), "caveats": []}
    results |= {"cases": {"test": len(table)}, "support": {}}
    results |= {"operating_point": asdict(OperatingPoint()), "referral": asdict(Referral())}
    results |= {"referral_accuracy": 0.95}
    (folder / "metrics.json").write_text(json.dumps(results))
    return folder
