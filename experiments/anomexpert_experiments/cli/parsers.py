"""Each command's flags. They stand apart from the commands, so that `--help` needs no torch.

A command has a function of its name here. That function's docstring is its description in the help.
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path

_FIT_EPILOG = """Any setting can be overridden by its dotted name:
  --data.source exams.csv      phantom, a folder or a sheet
  --folds 5                    cross-validate by patient; or --folds COLUMN, for given folds
  --model TransMIL             a method's name, or the class path of your own
  --model.lr 3e-4  --model.encoder.name resnet50  --trainer.max_epochs 10
  --optimizer AdamW  --optimizer.lr 1e-3  --lr_scheduler StepLR  --lr_scheduler.step_size 10
  --trainer.callbacks+=LearningRateMonitor  --trainer.fast_dev_run true
  --ckpt_path RUN/last.ckpt    start from this checkpoint
  --seed_everything 1
  --evaluate_test false        leave the test split untouched"""
MEASUREMENTS = (
    *("help", "cached", "busy", "epoch", "bf16", "bags", "augmentation"),
    *("scale", "memory", "inference", "folds", "serve", "serve-load"),
)


def parser_of(command: str) -> ArgumentParser:
    add_flags = globals()[command.replace("-", "_")]
    parser = ArgumentParser(
        f"anomexpert {command}", description=add_flags.__doc__, allow_abbrev=False
    )
    add_flags(parser)
    return parser


def audit(parser: ArgumentParser) -> None:
    """List a source's broken files, leaks and shortcuts.

    The exit status is 1 if any of them would stop training or invalidate its result.
    """
    _add_data_options(parser)
    parser.add_argument("source", metavar="SOURCE", help="phantom, a folder or a sheet")
    parser.add_argument("--out", type=Path, help="the page's folder (default: a new one in runs/)")


def fit(parser: ArgumentParser) -> None:
    """Train a method, and test it. By default AnomExpertPlus, on the recipe strong."""
    parser.epilog = _FIT_EPILOG
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument(
        "-c",
        "--config",
        action="append",
        default=[],
        help="a YAML file or a preset (finetune, features, first-look, paper-vit-small, "
        "paper-vit-tiny), on top of the recipe strong",
    )
    parser.add_argument("--out", type=Path, help="the run's folder (default: a new one in runs/)")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out, if any")
    _add_reader(parser)
    parser.add_argument("--explain", action="store_true", help="also write what `explain` does")
    parser.add_argument("--online", action="store_true", help="send the curves and scores to W&B")
    parser.add_argument("--help-all", action="store_true", help="describe every setting")
    parser.add_argument(
        "--model.help", dest="model_help", metavar="NAME", help="describe a method's settings"
    )
    parser.add_argument("--print_config", action="store_true", help="print every setting, and stop")


def validate(parser: ArgumentParser) -> None:
    """Score a run, or one of its checkpoints, on its validation split."""
    _add_scored_model(parser, "the folder of a trained run")


def test(parser: ArgumentParser) -> None:
    """Score a run on its test split.

    With --data.source OTHER, score the test split of that source, or all of it if it has no splits.
    """
    _add_scored_model(parser, "the folder of a trained run, an export or a checkpoint")
    parser.add_argument("--positive", metavar="CLASS", help="what the report leads with")
    _add_reader(parser)


def predict(parser: ArgumentParser) -> None:
    """Diagnose exams that have no label. The exit status is 1 if some could not be."""
    _add_data_options(parser)
    parser.add_argument(
        "run", type=Path, metavar="RUN", help="a run or an export; several are an ensemble"
    )
    parser.add_argument(
        "exams", type=Path, nargs="+", metavar="CASE_FOLDER", help="one for each case, or one sheet"
    )
    parser.add_argument("--out", type=Path, help="default: a new folder, predictions")
    _add_model_options(parser)


def serve(parser: ArgumentParser) -> None:
    """Receive exams by DICOM or from a page, and diagnose each. For research only.

    By default only this machine can reach it, and nothing is sent to a PACS.
    """
    parser.add_argument("run", type=Path, metavar="MODEL", help="an export or a run")
    parser.add_argument(
        "--out", type=Path, default=Path("served"), help="the record's folder (default: served)"
    )
    _add_model_options(parser)
    parser.add_argument(
        "--keep-days",
        type=float,
        default=7,
        metavar="DAYS",
        help="remove an exam's received files after this time (default: 7)",
    )
    parser.add_argument(
        "--clinical-sheet", type=Path, metavar="FILE", help="clinical variables, by patient or case"
    )
    dicom = parser.add_argument_group("DICOM")
    dicom.add_argument("--dicom-host", default="127.0.0.1", help="any other needs --allow")
    dicom.add_argument("--dicom-port", type=int, default=11112, help="default: 11112")
    dicom.add_argument("--ae-title", default="ANOMEXPERT", help="default: ANOMEXPERT")
    dicom.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="TITLE@ADDRESS",
        help="a sender's AE title and its IP address or network; repeat it for each",
    )
    dicom.add_argument(
        "--quiet-seconds",
        type=float,
        default=30,
        metavar="SECONDS",
        help="decide an exam once no image has arrived for this long (default: 30)",
    )
    dicom.add_argument("--send-to", metavar="TITLE@HOST:PORT", help="the PACS for the results")
    page = parser.add_argument_group("the page and POST /predict")
    page.add_argument("--http-host", default="127.0.0.1", help="any other needs --token-file")
    page.add_argument("--http-port", type=int, default=8000, help="default: 8000")
    page.add_argument("--token-file", type=Path, metavar="FILE", help="holds the password")
    page.add_argument("--tls-cert", type=Path, metavar="FILE", help="serve HTTPS; in PEM format")
    page.add_argument("--tls-key", type=Path, metavar="FILE", help="the certificate's private key")


def explain(parser: ArgumentParser) -> None:
    """Draw and score what a run has learned.

    It uses the test cases, or the validation cases if the run left the test split untouched.
    """
    _add_run_options(parser, "the folder of a trained run, or an export with --data.source")


def export(parser: ArgumentParser) -> None:
    """Write a model as a folder to hand on, with no case id and no path."""
    _add_run_options(parser, "a trained run, or a study for the ensemble of its folds")
    parser.add_argument("--method", metavar="NAME", help="the row of a study that has several")
    _add_operating_point(parser, "give a run's model this threshold, with no new training")
    parser.add_argument("--positive", metavar="CLASS", help="what that threshold is to find")
    onnx = parser.add_mutually_exclusive_group()
    onnx.add_argument("--no-onnx", action="store_true", help="leave out model.onnx")
    onnx.add_argument(
        "--int8", action="store_true", help="add model-int8.onnx, checked on validation cases"
    )


def adapt(parser: ArgumentParser) -> None:
    """Fit a trained model to the exams of a new site, given as --data.source.

    It learns what is familiar there. With labels it also sets the calibration, the thresholds and
    the referral anew, and refits the head if that proves better out of fold.
    """
    _add_data_options(parser)
    parser.add_argument("run", type=Path, metavar="MODEL", help="a trained run, or an export")
    parser.add_argument("--out", type=Path, help="the new model's folder (default: adapted)")
    parser.add_argument("--no-onnx", action="store_true", help="leave out model.onnx")
    parser.add_argument(
        "--same-organ", action="store_true", help="go on if the exams seem to show another organ"
    )
    _add_model_options(parser)


def benchmark(parser: ArgumentParser) -> None:
    """Run a study and write its tables. Call it again to continue."""
    parser.add_argument(
        "-c",
        "--config",
        help="a study's YAML, or strong, ablation, ablation-plus, sensitivity, clinical, "
        "paper-comparison, paper-ablation, paper-sensitivity (default: the study in --out, or "
        "else strong)",
    )
    parser.add_argument("--out", type=Path, help="the study's folder (default: runs/STUDY)")
    parser.add_argument("--base", nargs="+", metavar="CONFIG", help="in place of the study's base")
    _add_study_options(parser, "only these rows; the class path of your own method adds a row")
    parser.add_argument(
        "--folds",
        type=lambda text: int(text) if text.isdecimal() else text,
        help="cross-validate as fit --folds does: a number, or a column",
    )
    parser.add_argument(
        "--keep-test",
        action="store_const",
        const=True,
        help="with folds: leave the test split unscored, as --evaluate_test false does",
    )
    parser.add_argument("--leave-one-out", metavar="COLUMN", help="test on each site in turn")
    parser.add_argument(
        "--tune", type=int, metavar="N", help="first give each method N trials on validation cases"
    )
    parser.add_argument("--dry-run", action="store_true", help="check and list the runs")
    parser.add_argument("--print_config", action="store_true", help="print the study, and stop")


def paper(parser: ArgumentParser) -> None:
    """Make the paper's two tables and two figures, on its protocol. Call it again to continue."""
    parser.add_argument("--out", type=Path, default=Path("runs/paper"), help="default: runs/paper")
    parser.add_argument(
        "-c", "--config", action="append", default=[], help="a file with settings for every run"
    )
    _add_study_options(parser, "only these rows of Table 1; a class path adds a row")
    parser.add_argument("--dry-run", action="store_true", help="only say how long it will take")


def report(parser: ArgumentParser) -> None:
    """Write the tables and the page of a study, a run or a test from its files."""
    _add_data_options(parser)
    parser.epilog = "The --data.sheet.* settings of fit apply to --labels."
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="a study, a run, a test, or serve's --out"
    )
    parser.add_argument(
        "--labels", type=Path, metavar="SHEET", help="the true diagnoses of the served exams"
    )
    parser.add_argument("--positive", metavar="CLASS", help="what a run's report leads with")
    _add_operating_point(parser, "report at this threshold, and leave the model as it is")
    parser.add_argument("--method", metavar="NAME", help="of a study: this row's accuracy report")
    _add_reader(parser)
    parser.add_argument(
        "--against",
        type=Path,
        metavar="RUN",
        help="compare the AUC with that of the same cases here",
    )
    parser.add_argument(
        "--margin", type=float, help="count the patients for an interval of ± this, such as 0.03"
    )


def dashboard(parser: ArgumentParser) -> None:
    """Create the comparison and ablation dashboards.

    Without --online, their definitions are only written to files.
    """
    parser.add_argument("--online", action="store_true", help="save them in W&B")
    parser.add_argument("--entity", default="", help="your W&B user or team")
    parser.add_argument("--project", default="anomexpert")
    parser.add_argument("--study", help="show this study alone: the name of its --out folder")
    parser.add_argument("--out", type=Path, default=Path("runs/dashboards"))


def speed(parser: ArgumentParser) -> None:
    """Measure speed and memory. Keep the machine quiet."""
    parser.add_argument("--images", type=Path, help="a folder of PNGs (default: made-up ones)")
    parser.add_argument(
        "--sheet", type=Path, help="exams for the row folds (default: made-up ones)"
    )
    parser.add_argument(
        "--size", type=float, default=1.0, help="the share of the usual cases, for a brief look"
    )
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    parser.add_argument("--out", type=Path, default=Path("runs/speed.csv"), help="the table's file")


def missing_plane(parser: ArgumentParser) -> None:
    """Build 900 exams from FETAL_PLANES_DB, labelled with the plane they lack."""
    parser.add_argument("sheet", type=Path, help="FETAL_PLANES_DB_data.csv, beside its Images")
    parser.add_argument("--out", type=Path, default=Path("missing-plane.csv"), help="the new sheet")
    parser.add_argument("--seed", type=int, default=0)


def biliary_atresia(parser: ArgumentParser) -> None:
    """Write the sheet of Zhou et al.'s gallbladder images.

    Their external cohort is the test split.
    """
    parser.add_argument("folder", type=Path, help="the downloaded repository, or its data folder")
    parser.add_argument("--out", type=Path, default=Path("cases.csv"), help="the new sheet")


def _add_study_options(parser: ArgumentParser, methods: str) -> None:
    parser.epilog = "Any setting of fit applies to every run: --data.source exams.csv"
    parser.add_argument("--methods", nargs="+", default=[], metavar="NAME", help=methods)
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED")
    parser.add_argument("--jobs", type=int, help="runs at a time (default: as many as fit)")
    parser.add_argument(
        "--slurm", nargs="*", metavar="KEY=VALUE", help="run as Slurm jobs: partition=gpu time=240"
    )
    parser.add_argument("--online", action="store_true", help="send curves and scores to W&B")
    parser.set_defaults(settings_prefix="--")


def _add_reader(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--reader",
        action="append",
        default=[],
        metavar="COLUMN",
        help="compare with a human's scores, grades or diagnoses in this column; once for each",
    )


def _add_operating_point(parser: ArgumentParser, what: str) -> None:
    rules = "sensitivity=0.9, specificity=0.9 or youden"
    parser.add_argument("--operating_point", metavar="RULE", help=f"{what}: {rules}")


def _add_data_options(parser: ArgumentParser) -> None:
    parser.epilog = "The --data.* settings of fit apply, such as --data.sheet.encoding cp1252."
    parser.add_argument(
        "-c", "--config", action="append", default=[], help="a file or preset with data settings"
    )
    parser.set_defaults(settings_prefix="--data.")


def _add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module from which your own method or encoder may be imported",
    )
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:1 or mps")


def _add_scored_model(parser: ArgumentParser, what: str) -> None:
    _add_run_options(parser, what, nargs="?")
    parser.add_argument(
        "--ckpt_path", type=Path, metavar="FILE", help="score this checkpoint, or best or last"
    )


def _add_run_options(parser: ArgumentParser, what: str, nargs: str | None = None) -> None:
    _add_data_options(parser)
    parser.add_argument("run", type=Path, nargs=nargs, metavar="RUN", help=what)
    parser.add_argument(
        "--out", type=Path, help="default: a new folder in a run, or here for an export"
    )
    _add_model_options(parser)
