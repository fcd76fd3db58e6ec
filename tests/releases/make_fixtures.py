"""Stores what a release stores, for the tests beside this file to open with later code.

Run it once for each release, with that release on the PYTHONPATH and a new folder:

    OMP_NUM_THREADS=1 python make_fixtures.py COMMIT

It names the presets of the last release that was pinned. For the next one, change those names.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import transformers
import yaml
from PIL import Image

from anomexpert_experiments.cli import main
from anomexpert_experiments.runs import checkpointing

# The stored files name this folder. The tests put their copy's path in its place.
ROOT = Path(tempfile.gettempdir()) / "anomexpert-release"


def cli(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def write_exams():
    """Each sheet has another kind of label for the same 30 exams."""
    random, rows = np.random.default_rng(0), []
    for number in range(30):
        folder = ROOT / f"exams/{number:02d}"
        folder.mkdir(parents=True)
        for index in range(2):
            pixels = random.integers(0, 90, (16, 16), dtype=np.uint8)
            pixels[4:12, 4:12] += np.uint8(number % 2 * index * 120)
            Image.fromarray(pixels).save(folder / f"{index}.png")
        age = 20 + 3 * (number % 2) + random.integers(6)
        rows.append((f"c{number}", f"p{number}", f"exams/{number:02d}", age, "fm"[number // 2 % 2]))
    table = pd.DataFrame(rows, columns=["case", "patient", "image", "age", "sex"])
    labels = {
        "exams": ["clear", "spot"] * 15,
        "multilabel": ["Normal", "spot", "shade", "spot; shade", "Normal", "spot"] * 5,
        "ordinal": [0, 2, 0, 1, 1, 2] * 5,
    }
    for name, column in labels.items():
        table.assign(label=column).to_csv(ROOT / f"{name}.csv", index=False)


def write_config():
    """A ViT of a few thousand parameters, which keeps every checkpoint small."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    architecture = transformers.ViTConfig(
        num_hidden_layers=1, image_size=16, patch_size=8, initializer_range=0.3, **sizes
    ).to_diff_dict()
    encoder = {"name": "tiny-vit", "weights": "random", "architecture": architecture}
    encoder |= {"image_size": 16, "frozen": True, "neck_width": 8}
    config = {
        "model": {"init_args": {"encoder": encoder, "lr": 0.01}},
        "data": {"source": str(ROOT / "exams.csv"), "augment": False, "batch_size": 4},
        "trainer": {"max_epochs": 6},
        "wandb": {"mode": "disabled"},
    }
    (ROOT / "tiny.yaml").write_text(yaml.safe_dump(config))


def fit_until_epoch_three(*arguments):
    start = checkpointing.EpochRecorder.on_train_epoch_start

    def stop(recorder, trainer, model):
        if trainer.current_epoch == 3:
            raise KeyboardInterrupt
        start(recorder, trainer, model)

    with (
        mock.patch.object(checkpointing.EpochRecorder, "on_train_epoch_start", stop),
        mock.patch.object(checkpointing, "SAVING_SHARE_OF_TIME", 1e9),
        contextlib.suppress(SystemExit),
    ):
        main([str(argument) for argument in arguments])


def write_runs():
    fit = ("fit", "--config", ROOT / "tiny.yaml", "--model.width=8", "--model.num_prototypes=4")
    point = ("--positive=spot", "--operating_point=youden")
    cli(*fit, *point, "--out", ROOT / "finished")
    fit_until_epoch_three(*fit, *point, "--out", ROOT / "interrupted")
    cli("export", ROOT / "finished", "--out", ROOT / "export", "--no-onnx")
    targets = {"multilabel": "{kind: multilabel}", "ordinal": "{kind: ordinal, order: [0, 1, 2]}"}
    for kind, target in targets.items():
        source = f"--data.source={ROOT / kind}.csv"
        cli(*fit, source, "--data.target", target, "--out", ROOT / kind)

    folds = ("--base", ROOT / "tiny.yaml", "--methods=AnomExpertPlus", "--folds=3", "--keep-test")
    variables = "--data.clinical.columns=[age, sex]"
    cli("benchmark", *folds, *point, variables, "--seeds=0", "--out", ROOT / "folds")
    cli("export", ROOT / "folds", "--out", ROOT / "ensemble", "--no-onnx")
    cli("test", ROOT / "ensemble", "--data.source", ROOT / "exams.csv", "--out", ROOT / "tested")
    for model in ("finished", "multilabel", "ordinal", "ensemble"):
        sheet = ROOT / f"{model if model in targets else 'exams'}.csv"
        cli("predict", ROOT / model, sheet, "--out", ROOT / "predicted" / model)


def write_splits_with_masks():
    """The digests of a sheet whose column `mask` holds anything."""
    sheet, run = ROOT / "masks.csv", ROOT / "masks"
    pd.read_csv(ROOT / "exams.csv").assign(mask=["", "1,1,4,4", "worn"] * 10).to_csv(
        sheet, index=False
    )
    cli("fit", "--config", ROOT / "tiny.yaml", "--data.source", sheet, "--out", run)
    (run / "splits.csv").rename(ROOT / "splits-with-masks.csv")
    shutil.rmtree(run)
    sheet.unlink()


def write_studies():
    """Each was stopped before some variants had begun. `NAME.csv` is how it would have ended."""
    encoder = yaml.safe_load((ROOT / "tiny.yaml").read_text())["model"]["init_args"]["encoder"]
    del encoder["neck_width"]
    small = [f"--model.encoder.{name}={json.dumps(value)}" for name, value in encoder.items()]
    small = [flag.replace('"', "") if "{" not in flag else flag for flag in small]
    small += [f"--data.source={ROOT / 'exams.csv'}", "--trainer.max_epochs=3"]
    small += ["--wandb.mode=disabled", "--jobs=1"]
    studies = {
        "comparison": ("--seeds", 0, 1, "--methods", "MeanNetMIL", "AdditiveMIL", "AnomExpertPlus"),
        "strong": ("--seeds", 0, "--methods", "MeanNetMIL", "AdditiveMIL", "AnomExpertPlus"),
        "ablation": ("--seeds", 1, "--folds=3", "--methods", "AnomExpert", "no bias"),
    }
    started = {
        "comparison": "MeanNetMIL/seed-0",
        "strong": "AnomExpertPlus/seed-0",
        "ablation": "no-bias-*/seed-1-fold-1",
    }
    extra = {
        "comparison": ["--model.encoder.neck_width=8", "--tune=2"],
        "strong": ["--model.encoder.readout.stages=[0]"],
        "ablation": ["--model.encoder.neck_width=8", "--model.width=8"],
    }
    for name, options in studies.items():
        out = ROOT / "studies" / name
        cli("benchmark", "--config", name, *small, *extra[name], *options, "--out", out)
        (out / "runs.csv").rename(out.with_suffix(".csv"))
        kept = list(out.glob(f"runs/{started[name]}"))
        for run in set(out.glob("runs/*/*/")) - set(kept):
            shutil.rmtree(run)
        for file in [*out.glob("*.*"), *out.glob("runs/*/*/sanity.json")]:
            if file.name != "study.json":
                file.unlink()


if __name__ == "__main__":
    write_exams()
    write_config()
    write_runs()
    write_splits_with_masks()
    write_studies()
    for run in ("finished", "multilabel", "ordinal"):
        (ROOT / run / "last.ckpt").unlink()
    unwanted = shutil.ignore_patterns("*.lock", "*.log", "*.html", "report", "cases")
    shutil.copytree(ROOT, sys.argv[1], ignore=unwanted)
    shutil.rmtree(ROOT)
