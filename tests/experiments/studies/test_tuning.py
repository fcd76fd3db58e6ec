import json
import shutil
import signal
from dataclasses import replace

import pandas as pd
import pytest
import yaml

from anomexpert import InputError
from anomexpert_baselines import MeanNetMIL
from anomexpert_experiments.reports.tuning import trial_sources
from anomexpert_experiments.studies.definition import Study, read_study
from anomexpert_experiments.studies.planning import plan, side_by_side
from anomexpert_experiments.studies.search_space import SearchSpace, space_of
from anomexpert_experiments.studies.tuning import plan_searches, tune
from anomexpert_experiments.studies.variants import expand

COMMON = {"lr", "weight_decay", "encoder.neck_dropout"}


@pytest.mark.parametrize(
    ("budget", "others"),
    [
        (1, ""),
        (3, ", 2 drawn at random"),
        (4, ", 3 drawn at random"),
        (12, ", 3 drawn at random, 8 proposed by Optuna's TPE sampler"),
    ],
)
def test_the_report_names_only_the_samplers_that_ran(budget, others):
    assert trial_sources(budget) == "1 with its untuned recipe" + others


@pytest.mark.slow
def test_a_killed_tuning_ends_as_an_unbroken_one(
    cli, refusal, bags, interrupt, read_wandb, tmp_path
):
    study = ["benchmark", "--base=features", "--methods=MeanNetMIL", "--seeds=3", "--jobs=1"]
    study += [*bags.options, "--trainer.max_epochs=2"]
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    cli(*study, "--tune=5", "--wandb.mode=offline", "--out", whole)
    trials = killed / "tuning/MeanNetMIL/split"
    midway = (trials / "trial-1/config.yaml").exists
    assert interrupt([*study, "--tune=5", "--out", killed], midway, signal.SIGKILL) == -9
    written = (trials / "trial-0/metrics.json").stat().st_mtime_ns
    cli(*study, "--tune=5", "--out", killed)
    assert (trials / "trial-0/metrics.json").stat().st_mtime_ns == written
    for name in ("tuning.csv", "table.md", "runs/MeanNetMIL/seed-3/predictions.csv"):
        assert (killed / name).read_text() == (whole / name).read_text()

    def rate(run):
        return yaml.safe_load((run / "config.yaml").read_text())["model"]["init_args"]["lr"]

    results = {f.parent: json.loads(f.read_text()) for f in trials.glob("*/metrics.json")}
    assert len({rate(trial) for trial in results}) == 5
    assert not any("test" in scores for scores in results.values())
    best = max(results, key=lambda t: (results[t]["val"]["f1"], -results[t]["val"]["brier"]))
    assert rate(killed / "runs/MeanNetMIL/seed-3") == rate(best) != rate(trials / "trial-0")
    report = (killed / "table.md").read_text()
    assert "has 5 trials" in report and f"| 0.001 | {rate(best)} |" in report
    assert len(pd.read_csv(killed / "runs.csv")) == 1
    assert read_wandb(whole / "tuning/MeanNetMIL/split/trial-4")["run"].run_group == "whole-tuning"

    for other in ([], ["--tune=6"]):
        assert "--tune 5" in refusal(*study, *other, "--out", killed)
    assert "other settings" in refusal(*study, "--tune=5", "--data.batch_size=3", "--out", killed)
    shutil.rmtree(killed / "tuning")
    assert "without these 5 trials" in refusal(*study, "--tune=5", "--out", killed)


@pytest.fixture
def planned(tiny, tmp_path):
    def searches(**keys):
        study = Study([str(tiny)], seeds=[0, 1], tune=6, **keys)
        variants = expand(study, [], [])
        runs = side_by_side(plan(study, variants, tmp_path), variants)
        return plan_searches(study, variants, runs, tmp_path)

    return searches


def pretend(trials, fails=lambda trial: False):
    """In place of training: the nearer the rate is to 0.01, the better."""
    for trial in trials:
        if not fails(trial):
            val = {"f1": 1 - abs(trial.config["model"]["init_args"]["lr"] - 0.01), "brier": 0}
            rest = dict.fromkeys(["method", "parameters", "best_epoch", "classes", "support"])
            trial.folder.mkdir(parents=True)
            content = {"format_version": 2, "val": val, "caveats": [], **rest}
            (trial.folder / "metrics.json").write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ({}, 1),
        ({"folds": 3}, 3),
        ({"folds": 3, "keep_test": True}, 3),
        ({"leave_one_out": "site"}, 3),
    ],
)
def test_a_run_takes_the_winner_of_trials_on_its_own_split(planned, keys, count):
    trials = []
    runs = tune(planned(**keys), lambda batch: (trials.extend(batch), pretend(batch)))
    assert len(trials) == 6 * count and not any(t.config["evaluate_test"] for t in trials)
    assert len(runs) == (6 if keys else 2)
    for run in runs:
        of_split = [t.config["model"] for t in trials if t.fold == run.fold]
        assert len(of_split) == 6
        assert run.config["model"] == min(of_split, key=lambda m: abs(m["init_args"]["lr"] - 0.01))


def test_a_failed_trial_is_tried_twice_and_then_counts(planned):
    tried = []

    def start(batch):
        tried.extend(trial.trial for trial in batch)
        pretend(batch, lambda t: t.trial == 1 or (t.trial == 2 and tried.count(2) == 1))

    first = tune(planned(), start)
    assert tune(planned(), start) == first
    assert tried == [0, 1, 2, 3, 1, 2, 4, 5]


def test_without_a_finished_trial_the_runs_fail(planned, tmp_path):
    assert tune(planned(), lambda batch: None) == []
    assert "Every trial" in (tmp_path / "runs/base/seed-1.error").read_text()


def test_proposals_follow_the_scores():
    space = SearchSpace({"size": 0}, {"size": (1, 1000)})
    means = []
    for sign in (1, -1):
        earlier = [({"size": size}, sign * size) for size in (0, 1, 3, 10, 30, 100, 300, 1000)]
        means.append(pd.Series(space.propose(n, earlier)["size"] for n in range(8, 16)).median())
    assert means[0] > 100 and means[1] < 10


def test_what_a_study_sets_is_not_tuned(tiny):
    def space(*overrides, **changes):
        (variant,) = expand(Study([str(tiny)], variants={"one": changes}), overrides, [])
        return space_of(variant, None).ranges

    assert space(model="MeanNetMIL").keys() == COMMON
    assert space()["lr"] == (0.0006, 0.015)
    assert space({"model.lr": "0.1"}, **{"model.top_k": 4}).keys() == {
        *COMMON - {"lr"},
        "num_prototypes",
    }
    assert space(
        {"model.encoder.frozen": False}, {"optimizer": "SGD"}, model="MeanNetMIL"
    ).keys() == {
        "optimizer.init_args.lr",
        "optimizer.init_args.weight_decay",
    }


def test_trials_start_from_a_recipes_settings_for_the_method(tiny, tmp_path):
    settings = {"lr": 0.02, "attention_width": 7, "gated": False}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump({"methods": {"AttentionMIL": settings}}))
    bases, named = [str(tiny), str(tmp_path / "recipe.yaml")], {"one": {"model": "AttentionMIL"}}
    study = Study(bases, variants=named, seeds=[0], tune=4)
    variants = expand(study, [], [])
    runs = plan(study, variants, tmp_path)
    (search,) = plan_searches(study, variants, runs, tmp_path)
    search.propose_up_to(4)
    first, *others = [trial.config["model"]["init_args"] for trial in search.trials()]
    assert first == runs[0].config["model"]["init_args"] and settings.items() <= first.items()
    assert not any(other["gated"] for other in others)
    assert search.space.ranges["lr"] == (0.004, 0.1) and 7 in search.space.ranges["attention_width"]


def test_every_packaged_space_is_sound(tiny):
    for variant in expand(replace(read_study("strong"), base=[str(tiny)]), [], []):
        assert space_of(variant, None).propose(1, []).keys() >= COMMON


@pytest.mark.parametrize(
    ("declared", "named"),
    [({"rate": [1]}, "'rate'"), ({"lr": (0, 1)}, "above 0"), ({}, "nothing to tune")],
)
def test_a_bad_space_is_refused(planned, monkeypatch, declared, named):
    monkeypatch.setattr(MeanNetMIL, "search_space", declared)
    with pytest.raises(InputError, match=f"'Mean'.*{named}"):
        planned(variants={"Mean": {"model": "MeanNetMIL"}})
