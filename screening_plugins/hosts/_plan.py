"""The race inside a host, and the final run that they call for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.data._splits import Fold
from screening_plugins.data._units import Units
from screening_plugins.hosts._engine import Engine, HostPilot, Recipe, new_screener
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._screener import Screener, divergence
from screening_plugins.hosts._settings import Access, HostSettings, choose_access
from screening_plugins.hosts._units import split_rows
from screening_plugins.screening._params import LearnedScreening
from screening_plugins.selection._defaults import HOSTS, Candidate
from screening_plugins.selection._racing import HIGHEST_THRESHOLD, Race
from screening_plugins.selection._report import PilotReport

LARGE_UNIT = 3  # rows of a group or period
FURTHER_ROUNDS = 0.1  # on all rows, after a pilot's own trees, as a share of those
# XGBoost does not tell a callback its round limit. The candidates race for this many rounds times the
# learning rate, and only the winner goes on, if the user's loop gets that far.
HORIZON, FEWEST_RACED, MOST_RACED = 30.0, 100, 1000


class RecordedPilot:
    """A host's pilot as the race wants it."""

    def __init__(self, pilot: HostPilot, keeps_trees: bool) -> None:
        self.pilot: Any = pilot
        self.initial_loss = self._least = pilot.held_out_loss()
        # The rounds so far, and the training rows' margins after the best of them.
        self.rounds: list[Round] | None = [] if keeps_trees else None
        self.n_best, self.best_margins = 0, None
        self.widenings: list[np.ndarray] = []  # after each round; see `HeldOutLoss`

    def run(self, n_rounds: int) -> np.ndarray:
        grown, loss = self.pilot.grow(), self.pilot.held_out_loss()
        if hasattr(self.pilot, "rows"):
            self.widenings.append(self.pilot.rows.widening)
        if self.rounds is not None:
            self.rounds.append(grown)
            if loss < self._least:
                self._least, self.n_best, self.best_margins = (
                    loss,
                    len(self.rounds),
                    self.pilot.rows.copy_margins(),
                )
        return np.array([loss])

    def margins(self) -> np.ndarray:
        return self.pilot.held_out_margins()


def _candidates(access: Access, settings: HostSettings, n_rows: int, unit_size: float) -> list[Candidate]:
    """The rule takes rows as independent. Noise that a unit's rows share scores `unit_size` times as high."""
    depth, leaves = settings.depth_and_leaves
    n_leaves = min(2 ** min(depth, 5) if depth > 0 else 32, leaves if leaves > 0 else 32)
    found = [HOSTS.candidate("", n_leaves, n_rows, settings.subsample if settings.subsample < 1 else None)]
    if access < Access.ROWS:
        thresholds = [0.0, 0.4 * (max(n_leaves, 8) / 32) ** 1.5][: 1 + access]
        found = [Candidate(threshold, settings.subsample) for threshold in thresholds]
    if unit_size >= LARGE_UNIT and found[-1].threshold:
        found.append(found[-1]._replace(threshold=min(found[-1].threshold * unit_size, HIGHEST_THRESHOLD)))
    return found


class Plan:
    """The winning candidate, and its number of rounds at the learning rate of the first."""

    def __init__(self, engine: Engine, units: Units, max_rounds: int | None) -> None:
        self._engine, self.settings = engine, engine.settings
        with engine.quietly():
            self._folds, self._owners, n_rows = split_rows(engine, units, HOSTS.enough)
        access = choose_access(LearnedScreening(), self.settings, engine.custom_objective)
        is_large, rate = n_rows > HOSTS.large_table, self.settings.learning_rate
        self._replays = is_large and len(self._folds) == 1 and units.periods is None
        self._replays &= access == Access.ROWS and engine.can_replay
        # A few large units are memorised within a few long steps, which is too coarse a count.
        may_stride = access == Access.ROWS and not self._replays and (is_large or units.size < LARGE_UNIT)
        self._stride, self._may_extend = HOSTS.stride(rate) if may_stride else 1, max_rounds is None
        with progress_bar(None) as bar, engine.quietly():
            self._race = Race(
                start_pilot=self._open_pilot,
                folds=self._folds,
                learning_rate=rate,
                max_rounds=max_rounds or int(np.clip(HORIZON / max(rate, 1e-9), FEWEST_RACED, MOST_RACED)),
                bar=bar,
                stride=self._stride,
            )
            self._trials = self._race.run(_candidates(access, self.settings, n_rows, units.size))
        if not self._may_extend:
            self._race.close()
        if self._folds and not np.isfinite(self._trials[0].losses.values).any():
            raise divergence()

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
            return self._race.refit_rounds(self._trials[0])
        return math.ceil(self.replayed.n_best * (1 + FURTHER_ROUNDS))

    @property
    def widening(self) -> np.ndarray | None:
        """What the last round adds to each output."""
        best = self._trials[0]
        if not best.best_rounds or not best.pilots[0].widenings or self.settings.max_delta_step < math.inf:
            return None
        shifts = [pilot.widenings[best.best_rounds - 1] for pilot in best.pilots]
        mean = np.average(shifts, axis=0, weights=[fold.weight for fold in self._folds])
        return mean if mean.any() else None

    def final_run(self) -> tuple[Screener, Recipe]:
        candidate = self._trials[0].candidate
        screener = new_screener(LearnedScreening(), self._engine, candidate.threshold)
        return screener, Recipe(self._owners, candidate.subsample)

    def look_beyond(self, n_rounds: float) -> None:
        """Let the winner's pilots go on, until they have stopped or call for more than `n_rounds`."""
        while self._may_extend and self._folds and not self._trials[0].has_stopped:
            if n_rounds < (self.n_rounds if self.replayed is None else self.replayed.n_best):
                return
            with self._engine.quietly():
                self._race.extend(2 * self._race.max_rounds)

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
        reached = min(n_rounds // self._stride, best.best_rounds)
        loss = best.loss if is_complete or not reached else float(best.losses.values[reached - 1])
        return PilotReport.of(self._trials, [n_rounds], [1.0], loss, -loss)

    def _start_pilot(self, candidate: Candidate, fold: Fold) -> HostPilot:
        owners = np.full(self._engine.data.labels.shape[1], -1)
        owners[fold.train] = fold.train if self._owners is None else self._owners[fold.train]
        screener = new_screener(LearnedScreening(), self._engine, candidate.threshold, self._stride)
        return self._engine.start_pilot(screener, Recipe(owners, candidate.subsample), fold.held_out)

    @contextmanager
    def _open_pilot(self, candidate: Candidate, fold: Fold) -> Iterator[RecordedPilot]:
        yield (pilot := RecordedPilot(self._start_pilot(candidate, fold), self._replays))
        pilot.pilot = None
