"""Equal tuning: the same number of trials for every method, on the validation cases of a split.

Each fold has a search of its own, since one fold's validation cases are scored in another.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anomexpert.errors import require
from anomexpert.evaluation.metrics import direction
from anomexpert.files.storage import read_json, write_json, write_text
from anomexpert_experiments.records.reading import read_metrics
from anomexpert_experiments.reports.tuning import (
    SEARCH_FILE,
    SEARCH_FORMAT,
    SEARCH_KEYS,
    search_folder,
)
from anomexpert_experiments.studies.definition import MAX_RUNS, Study
from anomexpert_experiments.studies.planning import PlannedRun
from anomexpert_experiments.studies.search_space import (
    SearchSpace,
    Settings,
    space_of,
    with_settings,
)
from anomexpert_experiments.studies.variants import Variant, blaming

# Trials that are proposed together. It is fixed, so that no result depends on --jobs.
ROUND = 4

logger = logging.getLogger(__name__)


@dataclass
class Search:
    """The trials of one method on one split. `search.json` holds them, and the winner."""

    folder: Path
    runs: list[PlannedRun]
    """Those that will take the winner's settings, as they are without them."""
    space: SearchSpace
    metric: str
    budget: int
    proposed: list[Settings]
    winner: int | None

    def trials(self) -> list[PlannedRun]:
        run, planned = self.runs[0], []
        for number, settings in enumerate(self.proposed):
            config = with_settings(run.config, settings)
            config |= {"evaluate_test": False, "seed_everything": self.seed}
            config |= {"folds": None, "learning_curve": False}
            config["wandb"] |= {
                "study": f"{config['wandb']['study']}-tuning",
                "variant": f"{run.variant}, trial {number}",
            }
            folder = self.folder / f"trial-{number}"
            planned.append(replace(run, seed=self.seed, folder=folder, config=config, trial=number))
        return planned

    @property
    def seed(self) -> int:
        """Trials use their runs' seed if each seed splits differently, and otherwise seed 0."""
        return self.runs[0].seed if self.folder.name.startswith("seed-") else 0

    def tuned_runs(self) -> list[PlannedRun]:
        if self.winner is None:
            return []
        chosen = self.proposed[self.winner]
        return [replace(run, config=with_settings(run.config, chosen)) for run in self.runs]

    def propose_up_to(self, count: int) -> None:
        """Proposals use only the scores of whole rounds, so an interruption changes none."""
        scores = list(map(self._merit, self._validation()))
        for number in range(len(self.proposed), count):
            earlier = list(zip(self.proposed, scores, strict=False))[: number - number % ROUND]
            self.proposed.append(self.space.propose(number, earlier))
        self._save()

    def conclude(self) -> None:
        """A few validation cases give many ties, which the Brier score then breaks."""
        ranks = {
            number: (self._merit(scores) or 0, -scores.get("brier", 0))
            for number, scores in enumerate(self._validation())
            if scores
        }
        self.winner = max(ranks, key=ranks.__getitem__, default=None)
        self._save()

    def _merit(self, scores: dict[str, Any]) -> float | None:
        """Higher is better. None for a trial that failed, or whose score is undefined."""
        score: float | None = scores.get(self.metric)
        return None if score is None else direction(self.metric) * score

    def _validation(self) -> list[dict[str, Any]]:
        return [read_metrics(trial.folder)["val"] if trial.done else {} for trial in self.trials()]

    def _save(self) -> None:
        trials = [
            {"settings": settings, "done": bool(scores), "score": scores.get(self.metric)}
            for settings, scores in zip(self.proposed, self._validation(), strict=True)
        ]
        write_json(
            self.folder / SEARCH_FILE,
            {
                "format_version": SEARCH_FORMAT,
                "budget": self.budget,
                "metric": self.metric,
                "space": _described(self.space),
                "trials": trials,
                "winner": self.winner,
            },
        )


def plan_searches(
    study: Study, variants: Sequence[Variant], runs: Sequence[PlannedRun], out: Path
) -> list[Search]:
    """Restore the searches in `out`. Raises if its runs were tuned differently, or not at all."""
    _require_same_budget(study, out)
    if not study.tune:
        return []
    searches = []
    for variant in variants:
        with blaming(variant.name):
            searched = study.stored["searched"] if study.is_as_stored else {}
            space = space_of(variant, searched.get(variant.name))
        by_folder: dict[Path, list[PlannedRun]] = {}
        for run in runs:
            if run.variant == variant.name:
                own_folds = bool(study.folds) and run.whole is None
                folder = search_folder((run.whole or run).folder, run.fold, own_folds)
                by_folder.setdefault(folder, []).append(run)
        for folder, of_split in by_folder.items():
            search = Search(folder, of_split, space, study.metric, study.tune, [], None)
            _restore(search)
            searches.append(search)
    total = len(runs) + study.tune * len(searches)
    require(
        total <= MAX_RUNS,
        f"With its trials the study has {total:,} runs, and the limit is {MAX_RUNS:,}.",
    )
    return searches


def known_runs(searches: Sequence[Search]) -> list[PlannedRun]:
    """The trials so far, and the runs with their winners' settings where there are any yet."""
    return [run for s in searches for run in (*s.trials(), *(s.tuned_runs() or s.runs))]


def tune(
    searches: Sequence[Search], start: Callable[[Sequence[PlannedRun]], None]
) -> list[PlannedRun]:
    """Carry out the trials that are left, and return the runs with their winners' settings."""
    if left := [search for search in searches if search.winner is None]:
        budget = left[0].budget
        for first in range(0, budget, ROUND):
            end = min(first + ROUND, budget)
            for search in left:
                search.propose_up_to(end)
            trials = [trial for search in left for trial in search.trials()[first:end]]
            # A process that was killed from outside must not cost its method a trial.
            for attempt in ("Tuning", "Once more, the failed ones among"):
                if waiting := [trial for trial in trials if not trial.done]:
                    logger.info(f"{attempt} trials {first} to {end - 1} of {budget}.")
                    start(waiting)
            for trial in trials:
                for checkpoint in trial.folder.rglob("*.ckpt") if trial.done else ():
                    checkpoint.unlink()
    for search in left:
        search.conclude()
        for run in search.runs if search.winner is None else ():
            write_text(run.log.with_suffix(".error"), f"Every trial in {search.folder} failed.")
    return [run for search in searches for run in search.tuned_runs()]


def _restore(search: Search) -> None:
    file = search.folder / SEARCH_FILE
    if file.exists():
        stored = read_json(file, SEARCH_FORMAT, SEARCH_KEYS)
        require(
            (stored["metric"], stored["space"]) == (search.metric, _described(search.space)),
            f"{search.folder} was tuned with another recipe, search space or metric. Continue it "
            "unchanged, delete that folder and the method's runs, or choose another --out.",
        )
        search.proposed = [trial["settings"] for trial in stored["trials"]][: search.budget]
        search.winner = stored["winner"] if stored["budget"] == search.budget else None
    started = [run.folder for run in search.runs if any(run.folder.glob("[!.]*"))]
    require(
        search.winner is not None or not started,
        f"{started and started[0]} was started without these {search.budget} trials. Leave out "
        "--tune, delete that folder, or choose another --out.",
    )


def _require_same_budget(study: Study, out: Path) -> None:
    """Check the methods that this call leaves out too, or a later table would mix budgets."""
    for file in out.glob(f"tuning/*/*/{SEARCH_FILE}"):
        budget = read_json(file, SEARCH_FORMAT, ["budget"])["budget"]
        require(
            budget == study.tune or (study.tune and not any(out.glob("runs/*/*/config.yaml"))),
            f"{out} was started with --tune {budget}. Give that again, or choose another --out. "
            f"For another number of trials, delete {out / 'runs'}: finished trials are kept.",
        )


def _described(space: SearchSpace) -> dict[str, Any]:
    return {
        name: {
            "recipe": space.recipe[name],
            "choices" if isinstance(values, list) else "range": list(values),
        }
        for name, values in space.ranges.items()
    }
