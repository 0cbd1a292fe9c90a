"""A fit under `LearnedScreening`: race the candidates, choose a blend and its pruning, and refit that."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from screening_plugins.boosting._boosting import Fit, HeldOut, blend, make_job, prune, run_job
from screening_plugins.boosting._defaults import Menu
from screening_plugins.boosting._features import Features, Split
from screening_plugins.boosting._pilots import EnginePilot, best_margins, open_pilot
from screening_plugins.boosting.engines._protocol import Engine, Job
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import Fold, draw_folds
from screening_plugins.losses import Loss
from screening_plugins.selection._defaults import TRAINER, Candidate
from screening_plugins.selection._held_out import HeldOutRows, Pruning
from screening_plugins.selection._racing import Race, part_of_time
from screening_plugins.selection._report import PilotReport
from screening_plugins.selection._scoring import Scorer
from screening_plugins.selection._shortlist import sample_size, shortlist
from screening_plugins.selection._trial import Trial
from screening_plugins.trees._blending import blend_forests
from screening_plugins.trees._pruning import pruned

KEPT_SHARES = 0.5, 0.35, 0.25, 0.18, 0.125, 0.06  # of the splits


@dataclass(frozen=True, kw_only=True)
class PilotedFit:
    engine: Engine
    features: Features
    loss: Loss
    has_classes: bool
    menu: Menu
    max_rounds: int
    bar: tqdm
    validation: Dataset | None = None  # the user's own held-out rows, which take the place of folds
    scorer: Scorer | None = None
    deadline: float = math.inf  # on the clock of time.monotonic

    def run(self) -> Fit:
        folds, splits = self._split()
        held_out = HeldOutRows([split.held_out[0] for split in splits], self.loss, self.scorer)
        # A pilot that will be the model must take the model's steps.
        stride = 1 if folds and self._can_serve and not folds[0].needs_refit else self.menu.stride
        candidates = self._shortlist(folds, splits)
        # If no pilot can be the model, the refit must finish, and it may take three times as long as they do.
        race = self._race(folds, splits, held_out, stride, share_of_time=1 if self._can_serve else 1 / 4)
        trials = race.run(candidates)
        rounds = np.array([race.refit_rounds(trial) for trial in trials])
        if not folds:
            fit = self._refit(trials[0], rounds[0])
            return fit._replace(pilot=PilotReport.of(trials, [fit.forest.n_rounds], [1.0]))

        weights = held_out.choose_blend(self._map(best_margins, trials), rounds.tolist(), self.max_rounds)
        members = np.flatnonzero(weights)
        is_capped = max(rounds[0], trials[0].best_rounds * stride + 1) > self.max_rounds
        self.bar.set_description("refit", refresh=False)
        jobs: list[Callable[[], Any]] = [
            partial(self._refit, trials[index], rounds[index]) for index in members
        ]
        jobs.append(
            partial(_choose_pruning, [trials[index] for index in members], weights[members], held_out)
        )
        *fits, pruning = self._map(call, jobs)
        rounds[:], rounds[members] = 0, [fit.forest.n_rounds for fit in fits]
        figures = held_out.loss(pruning.margins), held_out.score(pruning.margins)
        parts = zip(splits, held_out.by_fold(pruning.margins), strict=True)
        return prune(blend(fits, weights[members]), pruning.kept_share, pruning.scales)._replace(
            pilot=PilotReport.of(trials, rounds.tolist(), weights.tolist(), *figures),
            held_out=[HeldOut(split.held_out[0], margins) for split, margins in parts],
            cut_short=bool(is_capped),
        )

    @property
    def _can_serve(self) -> bool:
        """Whether a pilot's trees mean the same on the columns of the whole table."""
        return self.validation is not None or self.features.are_stable

    def _map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """The user's own loss need not be safe in threads."""
        return list(map(function, items)) if self.loss.is_custom else self.engine.map(function, items)

    def _split(self) -> tuple[list[Fold], list[Split]]:
        if self.validation is not None:
            whole = Fold(np.zeros(0, int), np.zeros(0, int), 1.0, 1.0, needs_refit=False)
            self.features.derive(self.features.data)
            return [whole], [self.features.whole.scoring([self.validation])]
        data, seed = self.features.data.on_host(), self.menu.shared.seed
        folds = draw_folds(
            data.units, data.y, data.weights, classes=self.has_classes, seed=seed, enough=TRAINER.enough
        )[: TRAINER.most_folds]
        # A search for rules has threads of its own, may call the user's objective, and must take Ctrl-C.
        return folds, self.features.of_folds(folds, self._map if self.features.are_stable else map)

    def _job(self, candidate: Candidate, split: Split, stride: int = 1) -> Job:
        shape = self.menu.shapes[candidate.shape]
        split = split if candidate.derived else split.plain or split
        settings = replace(
            shape,
            learning_rate=shape.learning_rate * stride,
            subsample=candidate.subsample,
            **split.constraints._asdict(),
        )
        return make_job(
            self.engine, split.train, split.bins, self.loss, settings, candidate.threshold, split.held_out
        )._replace(columns=split.columns)

    def _race(
        self,
        folds: list[Fold],
        splits: list[Split],
        held_out: HeldOutRows,
        stride: int,
        share_of_time: float,
        **options: Any,
    ) -> Race[EnginePilot]:
        split_of = dict(zip(map(id, folds), splits, strict=True))
        n_held_out = sum(len(split.held_out[0].y) for split in splits)
        return Race(
            start_pilot=lambda candidate, fold: open_pilot(
                self.engine, self._job(candidate, split_of[id(fold)], stride)
            ),
            folds=folds,
            learning_rate=self.menu.shared.learning_rate,
            max_rounds=self.max_rounds,
            bar=self.bar,
            stride=stride,
            stride_power=TRAINER.stride_power,
            floor=held_out.floor,
            bolder=self.menu.bolder,
            score=held_out.score if self.scorer else None,
            # The log loss of separable classes falls for ever. One nat over all held-out rows is only chance.
            least_gain=self.loss.is_log_loss / max(n_held_out, 1),
            deadline=part_of_time(self.deadline, share_of_time),
            run_jobs=map if self.engine.runs_ahead else self._map,
            **options,
        )

    def _shortlist(self, folds: list[Fold], splits: list[Split]) -> list[Candidate]:
        """On a large table, only the candidates that do best on a sample are tried on all rows."""
        menu = self.menu.with_derived() if self.features.whole.plain else self.menu
        candidates, n_finalists = menu.candidates, menu.n_finalists
        if len(candidates) <= n_finalists or not folds:
            return candidates
        train, rng = splits[0].train, np.random.default_rng(self.menu.shared.seed)
        rows = np.sort(rng.choice(len(train.y), sample_size(len(train.y)), replace=False))
        held_out = HeldOutRows(splits[0].held_out, self.loss, self.scorer)
        sample = splits[0].take(rows)
        trials = self._race(
            folds[:1], [sample], held_out, self.menu.stride, share_of_time=1 / 4, drops_losers=n_finalists > 1
        ).run(candidates)
        return shortlist(
            candidates[0], trials, n_finalists, held_out, lambda: self._map(best_margins, trials)
        )

    def _refit(self, trial: Trial[EnginePilot], n_rounds: int) -> Fit:
        """The first fold's pilot serves if it saw nearly all rows, or if time runs out."""
        can_serve = trial.best_rounds > 0 and self._can_serve
        if can_serve and (not trial.folds[0].needs_refit or time.monotonic() >= self.deadline):
            return trial.pilots[0].fit(trial.best_rounds)
        job = self._job(trial.candidate, self.features.whole)
        fit = run_job(self.engine, job, min(int(n_rounds), self.max_rounds), self.bar, deadline=self.deadline)
        if trial.folds and not trial.best_rounds:
            # The constant that was scored, which a lone leaf would move.
            return fit._replace(forest=replace(fit.forest, trees=fit.forest.trees.scaled(0.0)))
        is_short = fit.forest.n_rounds < min(trial.best_rounds * trial.stride, self.max_rounds)
        return trial.pilots[0].fit(trial.best_rounds) if can_serve and is_short else fit


def _choose_pruning(
    members: Sequence[Trial[EnginePilot]], weights: np.ndarray, held_out: HeldOutRows
) -> Pruning:
    by_member = [[pilot.forest(trial.best_rounds) for pilot in trial.pilots] for trial in members]
    forests = [blend_forests(of_fold, weights) for of_fold in zip(*by_member, strict=True)]

    widest = max(members, key=lambda trial: trial.candidate.derived)

    def margins(forests: Sequence[Any]) -> np.ndarray:
        return np.hstack([pilot.predict(one) for pilot, one in zip(widest.pilots, forests, strict=True)])

    smaller = map(margins, zip(*(pruned(forest, KEPT_SHARES) for forest in forests), strict=True))
    start = margins([forest.head(0) for forest in forests])
    return held_out.choose_pruning(start, margins(forests), zip(KEPT_SHARES, smaller, strict=True))
