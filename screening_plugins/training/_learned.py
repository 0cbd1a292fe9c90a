"""A fit under `LearnedScreening`: race the candidates, choose a blend and its pruning, and refit that."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from tqdm.auto import tqdm

from screening_plugins.common._progress import progress_bar
from screening_plugins.engines._protocol import Dataset, Engine, Job, TreeSettings
from screening_plugins.losses import Logistic, Loss, Softmax
from screening_plugins.screening._history import PilotReport
from screening_plugins.screening._policy import Candidate, Policy, Trial
from screening_plugins.tables._bins import Bins
from screening_plugins.tables._folds import Fold, draw_folds
from screening_plugins.tables._table import Table
from screening_plugins.tables._units import Units
from screening_plugins.training._blending import blend, blend_forests, choose_weights
from screening_plugins.training._boosting import EarlyStopper, Fit, HeldOut, make_job, run_job
from screening_plugins.training._defaults import CLEAR_LEAD, RACE_ROWS, RACE_SHARE, Menu
from screening_plugins.training._pilots import EnginePilot, HeldOutRows, started_early
from screening_plugins.training._pruning import Pruning, choose_pruning, prune
from screening_plugins.training._rows import with_host_arrays

SIDE_BY_SIDE, SIDE_BY_SIDE_ROWS = 8, 250_000  # so many pilots, of so many rows, fill a GPU

_Split = tuple[Dataset, Dataset]  # a fold's training rows and its held-out rows


@dataclass(frozen=True, kw_only=True)
class LearnedFit:
    """`train` and `units` come from `counted_rows`."""

    engine: Engine
    train: Dataset
    units: Units
    loss: Loss
    classes: bool
    menu: Menu
    max_rounds: int
    validation: Dataset | None = None  # the user's own held-out rows, which take the place of folds
    # The table as a fold must see it, if some of its columns were learned from the target.
    fold_table: Callable[[Fold], Table] | None = None
    pilots_can_serve: bool = True  # False if those columns mean something else in each fold
    deadline: float = math.inf  # on the clock of time.monotonic
    progress: bool | None = None

    def run(self, evaluations: Sequence[Dataset] = (), early_stopping_rounds: int | None = None) -> Fit:
        """The evaluation sets see only the final model's rounds."""
        folds, splits = self._split()
        held_out = HeldOutRows(self.engine, [data for _, data in splits], self.loss)
        with progress_bar(self.progress) as bar:
            candidates = self._shortlist(folds, splits, bar)
            trials = self._race(candidates, folds, splits, bar, self.menu.search_time)
            weights = choose_weights(trials, held_out, self.max_rounds)
            members = [trials[index] for index in np.flatnonzero(weights)]
            pruning = _choose_pruning(members, weights[weights > 0], held_out)
            bar.set_description("refit", refresh=False)
            fits = [self._refit(trial, folds, bar) for trial in members]
        fit = prune(blend(fits, weights[weights > 0]), pruning.kept_share, pruning.scales)
        rounds = np.zeros(len(trials), int)
        rounds[weights > 0] = [member.forest.n_rounds for member in fits]
        forest = fit.forest.without_unused_edges()
        losses = [self.engine.evaluate(forest, data, self.loss) for data in evaluations]
        codes = self.units.codes if self.validation is None else None
        parts = zip(folds, held_out.folds, held_out.by_fold(pruning.margins), strict=False)
        fit = fit._replace(
            forest=forest,
            losses=np.reshape(losses, (len(evaluations), forest.n_rounds)).T,
            pilot=PilotReport.of(trials, rounds.tolist(), weights.tolist(), pruning.loss),
            held_out=[
                HeldOut(data, margins, None if codes is None else codes[fold.held_out])
                for fold, data, margins in parts
            ],
        )
        stopper = EarlyStopper(early_stopping_rounds)
        stopper.record(fit.losses)
        is_capped = max(trials[0].refit_rounds, trials[0].best_rounds + 1) > self.max_rounds
        return stopper.cut(fit)._replace(cut_short=is_capped and stopper.rounds_left > 0)

    @property
    def _settings(self) -> TreeSettings:
        """For what all shapes share."""
        return self.menu.shapes[self.menu.candidates[0].shape]

    @cached_property
    def _bins(self) -> Bins:
        return self.engine.find_bins(self.train.table, self._settings.max_bins)

    def _split(self) -> tuple[list[Fold], list[_Split]]:
        if self.validation is not None:
            whole = Fold(np.zeros(0, int), np.zeros(0, int), 1.0, 1.0, needs_refit=False)
            return [whole], [(self.train, self.validation)]
        host, splits = with_host_arrays(self.train), []
        folds = draw_folds(self.units, host.y, host.weights, classes=self.classes, seed=self._settings.seed)
        for fold in folds:
            data = self.train if self.fold_table is None else self.train._replace(table=self.fold_table(fold))
            splits.append((data.take(fold.train), data.take(fold.held_out)))
        return folds, splits

    def _job(self, candidate: Candidate, train: Dataset, *held_out: Dataset) -> Job:
        settings = replace(self.menu.shapes[candidate.shape], subsample=candidate.subsample)
        return make_job(self.engine, train, self._bins, self.loss, settings, candidate.threshold, held_out)

    def _race(
        self,
        candidates: Sequence[Candidate],
        folds: list[Fold],
        splits: list[_Split],
        bar: tqdm,
        search_time: float,
        drops_losers: bool = True,
    ) -> list[Trial[EnginePilot]]:
        split_of = dict(zip(map(id, folds), splits, strict=True))

        @contextmanager
        def start_pilot(candidate: Candidate, fold: Fold) -> Iterator[EnginePilot]:
            job = self._job(candidate, *split_of[id(fold)])
            with self.engine.start(job) as session:
                pilot = EnginePilot(job, session)
                yield pilot
            pilot.session = None

        is_small = all(len(train.y) <= SIDE_BY_SIDE_ROWS for train, _ in splits)
        n_early = SIDE_BY_SIDE // len(folds) if self.engine.overlaps_sessions and folds and is_small else 0
        with started_early(start_pilot, candidates[:n_early], folds) as start:
            return Policy(
                start_pilot=start,
                folds=folds,
                learning_rate=self._settings.learning_rate,
                max_rounds=self.max_rounds,
                bar=bar,
                search_time=search_time,
                least_gain=self._least_gain(splits),
                deadline=self.deadline,
                drops_losers=drops_losers,
            ).race(candidates)

    def _least_gain(self, splits: list[_Split]) -> float:
        """The log loss of separable classes falls for ever. One nat over all held-out rows is only chance."""
        n_rows = sum(len(held_out.y) for _, held_out in splits)
        return 1 / n_rows if n_rows and isinstance(self.loss, Logistic | Softmax) else 0.0

    def _shortlist(self, folds: list[Fold], splits: list[_Split], bar: tqdm) -> list[Candidate]:
        """On a large table, only the candidates that do best on a sample are tried on all rows.

        A sample favours the smoother shapes, so the menu's first stays unless the sample has no use for it.
        If there is room for only one, it stays unless another has a clear lead.
        """
        candidates = self.menu.candidates
        if len(candidates) <= self.menu.n_finalists or not folds:
            return candidates
        (train, held_out), rng = splits[0], np.random.default_rng(self._settings.seed)
        n_rows = min(max(RACE_ROWS, int(RACE_SHARE * len(train.y))), len(train.y))
        sample = train.take(np.sort(rng.choice(len(train.y), n_rows, replace=False)))
        is_final = self.menu.n_finalists == 1
        trials = self._race(candidates, folds[:1], [(sample, held_out)], bar, 0.0, drops_losers=not is_final)
        if not trials[0].best_rounds:
            return candidates[:1]
        if is_final:
            bound = trials[0].loss + CLEAR_LEAD * (trials[0].pilots[0].initial_loss - trials[0].loss)
            stays = any(trial.candidate == candidates[0] and trial.loss <= bound for trial in trials)
            return [candidates[0] if stays else trials[0].candidate]
        weights = choose_weights(trials, HeldOutRows(self.engine, [held_out], self.loss), math.inf)
        ranked = [trials[index].candidate for index in np.argsort(-weights, kind="stable") if weights[index]]
        return sorted(ranked, key=lambda candidate: candidate != candidates[0])[: self.menu.n_finalists]

    def _refit(self, trial: Trial[EnginePilot], folds: list[Fold], bar: tqdm) -> Fit:
        """The first fold's pilot serves if it saw nearly all rows, or if time runs out."""
        can_serve = trial.best_rounds > 0 and self.pilots_can_serve
        if can_serve and not folds[0].needs_refit:
            return trial.pilots[0].fit(trial.best_rounds)
        n_rounds = min(trial.refit_rounds, self.max_rounds)
        fit = run_job(
            self.engine, self._job(trial.candidate, self.train), n_rounds, bar, deadline=self.deadline
        )
        if folds and not trial.best_rounds:  # the constant that was scored, which even a lone leaf would move
            return fit._replace(forest=replace(fit.forest, trees=fit.forest.trees.scaled(0.0)))
        is_short = fit.forest.n_rounds < trial.best_rounds
        return trial.pilots[0].fit(trial.best_rounds) if can_serve and is_short else fit


def _choose_pruning(
    members: Sequence[Trial[EnginePilot]], weights: np.ndarray, held_out: HeldOutRows
) -> Pruning:
    if not held_out.folds:
        return Pruning(1.0, np.ones(1), np.zeros((0, 0)), math.nan)
    by_member = [[pilot.forest(trial.best_rounds) for pilot in trial.pilots] for trial in members]
    return choose_pruning(
        [blend_forests(forests, weights) for forests in zip(*by_member, strict=True)], held_out
    )
