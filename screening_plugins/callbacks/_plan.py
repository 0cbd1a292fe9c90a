"""The policy's pilots inside a host, and the final run that they call for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from screening_plugins.callbacks import _defaults
from screening_plugins.callbacks._engine import Access, Engine, Pilot, Sample
from screening_plugins.callbacks._forest import Round
from screening_plugins.callbacks._screener import Screener, choose_access, divergence
from screening_plugins.callbacks._units import split_rows
from screening_plugins.common._progress import progress_bar
from screening_plugins.screening._history import PilotReport
from screening_plugins.screening._params import LearnedScreening
from screening_plugins.screening._policy import Candidate, Policy
from screening_plugins.tables._folds import Fold
from screening_plugins.tables._units import Units

BATCH = 10  # rounds between two updates of the progress bar


class RecordedPilot:
    """A host's pilot as the policy wants it. A second race rereads its losses, and then goes on.

    Each of its rounds stands for `pace` of the user's.
    """

    def __init__(self, pilot: Pilot, pace: int, keeps_trees: bool) -> None:
        self.pilot: Any = pilot
        self._pace = pace
        self.initial_loss = self._least = pilot.held_out_loss()
        self.losses, self.n_read = list[float](), 0
        # The rounds so far, and the training rows' margins after the best of them.
        self.rounds: list[Round] | None = [] if keeps_trees else None
        self.n_best, self.best_margins = 0, None
        self.widenings: list[np.ndarray] = []  # after each round; see `HeldOut`

    def run(self, n_rounds: int) -> np.ndarray:
        first, self.n_read = self.n_read, self.n_read + min(n_rounds, BATCH)
        while len(self.losses) < self.n_read:
            grown, last = self.pilot.grow(), self.losses[-1] if self.losses else self.initial_loss
            loss = self.pilot.held_out_loss()
            self.losses += [*(last + (loss - last) * k / self._pace for k in range(1, self._pace)), loss]
            if hasattr(self.pilot, "rows"):
                self.widenings += [self.pilot.rows.widening] * self._pace
            if self.rounds is not None:
                self.rounds.append(grown)
                if loss < self._least:
                    self._least, self.n_best = loss, len(self.losses)
                    self.best_margins = self.pilot.rows.copy_margins()
        return np.array(self.losses[first : self.n_read])


class Plan:
    """The winning candidate, and its number of rounds at the learning rate of the first."""

    def __init__(self, engine: Engine, units: Units, max_rounds: int | None) -> None:
        self._engine, self.settings = engine, engine.settings
        with engine.quietly():
            self._folds, self._owners, n_rows = split_rows(engine, units, _defaults.ENOUGH)
        access = choose_access(LearnedScreening(), self.settings, engine.custom_objective)
        is_large = n_rows >= _defaults.LARGE_TABLE and len(self._folds) == 1 and units.periods is None
        self._replays = is_large and access == Access.ROWS and engine.can_replay
        may_hurry = access == Access.ROWS and not self._replays
        self._pace = _defaults.pace(self.settings, n_rows, units.size) if may_hurry else 1

        raced = _defaults.RACE_TIME / max(self.settings.learning_rate, 1e-9)
        self._horizon = max_rounds or int(np.clip(raced, _defaults.FEWEST_RACED, _defaults.MOST_RACED))
        self._may_extend = max_rounds is None
        self._unfinished: dict[tuple[Candidate, int], RecordedPilot] = {}
        self._trials = self._race(_defaults.candidates(access, self.settings, n_rows, units.size))

    @property
    def has_pilots(self) -> bool:
        return bool(self._folds)

    @property
    def replayed(self) -> RecordedPilot | None:
        """The pilot whose trees begin the model, in place of a refit."""
        best = self._trials[0]
        return best.pilots[0] if self._replays and best.best_rounds else None

    @property
    def n_rounds(self) -> int:
        if self.replayed is None:
            return round(self._trials[0].refit_rounds * self._stretch)
        return math.ceil(self.replayed.n_best * (1 + _defaults.FURTHER_ROUNDS))

    @property
    def _stretch(self) -> float:
        return self._pace**_defaults.STRETCH if self._trials[0].best_rounds else 1

    @property
    def widening(self) -> np.ndarray | None:
        """What the last round adds to each output."""
        best = self._trials[0]
        if not best.best_rounds or not best.pilots[0].widenings or self.settings.max_delta_step < math.inf:
            return None
        shifts = [pilot.widenings[best.best_rounds - 1] for pilot in best.pilots]
        mean = np.average(shifts, axis=0, weights=[fold.weight for fold in self._folds])
        return mean if mean.any() else None

    def final_run(self) -> tuple[Screener, Sample]:
        candidate = self._trials[0].candidate
        screener = Screener(LearnedScreening(), self._engine, candidate.threshold)
        return screener, Sample(self._owners, candidate.subsample)

    def look_beyond(self, n_rounds: float) -> None:
        """Let the winner's pilots go on, until they have stopped or call for more than `n_rounds`."""
        while (
            self._may_extend and self._trials[0].best_rounds and len(self._trials[0].curve) >= self._horizon
        ):
            if n_rounds < (self.n_rounds if self.replayed is None else self.replayed.n_best):
                return
            self._horizon *= 2
            self._trials[0] = self._race([self._trials[0].candidate])[0]

    def replayed_margins(self, n_rounds: int) -> np.ndarray:
        """The training rows' margins after the first rounds of the replayed pilot."""
        assert self.replayed is not None
        if n_rounds == self.replayed.n_best and self.replayed.best_margins is not None:
            return self.replayed.best_margins
        again: Any = self._start_pilot(self._trials[0].candidate, self._folds[0])
        for _ in range(n_rounds):
            again.grow()
        return again.rows.copy_margins()

    def report(self, n_rounds: int, is_complete: bool) -> PilotReport:
        best = self._trials[0]
        reached = min(n_rounds, best.best_rounds)
        loss = best.loss if is_complete or not reached else float(best.curve[reached - 1])
        return PilotReport.of(self._trials, [n_rounds], [1.0], loss)

    def _start_pilot(self, candidate: Candidate, fold: Fold) -> Pilot:
        owners = np.full(self._engine.data.labels.shape[1], -1)
        owners[fold.train] = fold.train if self._owners is None else self._owners[fold.train]
        screener = Screener(LearnedScreening(), self._engine, candidate.threshold, self._pace)
        return self._engine.start_pilot(screener, Sample(owners, candidate.subsample), fold.held_out)

    def _race(self, candidates: list[Candidate]) -> list[Any]:
        @contextmanager
        def open_pilot(candidate: Candidate, fold: Fold) -> Iterator[RecordedPilot]:
            key = candidate, id(fold)
            pilot = self._unfinished.pop(key, None) or RecordedPilot(
                self._start_pilot(candidate, fold), self._pace, self._replays
            )
            pilot.n_read = 0
            yield pilot
            if self._may_extend and len(pilot.losses) >= self._horizon:
                self._unfinished[key] = pilot
            else:
                pilot.pilot = None

        with progress_bar(None) as bar, self._engine.quietly():
            trials = Policy(
                start_pilot=open_pilot,
                folds=self._folds,
                learning_rate=self.settings.learning_rate,
                max_rounds=self._horizon,
                bar=bar,
            ).race(candidates)
        if self._folds and not np.isfinite(trials[0].curve).any():
            raise divergence()
        return trials
