"""The policy: which threshold to screen at, and when to stop. It serves the trainer and both callbacks.

A pilot trains on one fold, with one candidate's settings, and reports its loss on the fold's held-out rows.
Each candidate's pilots run until that loss stops falling. The caller then refits the best on all rows.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from tqdm.auto import tqdm

from screening_plugins.tables._folds import Fold

PATIENCE_TIME, FEWEST_PATIENCE, MOST_PATIENCE = 4.0, 10, 100  # rounds times the learning rate; rounds
TOLERANCE = 1e-5  # a gain below this share of the gain so far is no improvement
HOPE = 2.0  # a candidate may yet gain this many times what the latter half of its rounds gained
THRESHOLD_FACTOR, HIGHEST_THRESHOLD = 3.0, 10.0
NOTHING_PASSES = 1e6  # a threshold
REFIT_POWER = 0.8  # the best round count grows as about this power of the rows
TINY_TIME = 3.0  # rounds times the learning rate, on a table too small for a pilot


class Pilot(Protocol):
    initial_loss: float  # on the held-out rows, before the first round

    def run(self, n_rounds: int) -> np.ndarray:
        """Run the next 1 to `n_rounds` rounds, and return the held-out loss after each. Lower is better."""


P = TypeVar("P", bound=Pilot)


@dataclass(frozen=True)
class Candidate:
    threshold: float
    subsample: float = 1.0
    shape: str = ""  # the caller's name for its other settings


class Trial(NamedTuple, Generic[P]):
    """What one candidate's pilots showed."""

    candidate: Candidate
    pilots: list[P]  # one for each fold, closed
    curve: np.ndarray  # the held-out loss after each round, over all folds
    loss: float
    best_rounds: int
    refit_rounds: int  # for all the rows; it may exceed `max_rounds`


@dataclass(frozen=True, kw_only=True)
class Policy(Generic[P]):
    start_pilot: Callable[[Candidate, Fold], AbstractContextManager[P]]
    folds: Sequence[Fold]
    learning_rate: float
    max_rounds: int
    bar: tqdm
    # The best candidate's threshold is raised until its rounds times the rate reach this.
    search_time: float = 0.0
    least_gain: float = 0.0  # of the latter half of a pilot's rounds, for it to go on
    deadline: float = math.inf  # on the clock of time.monotonic
    drops_losers: bool = True  # which saves time, but may cost a candidate that finds an interaction late

    @property
    def patience(self) -> int:
        return int(np.clip(PATIENCE_TIME / max(self.learning_rate, 1e-9), FEWEST_PATIENCE, MOST_PATIENCE))

    def race(self, candidates: Sequence[Candidate]) -> list[Trial[P]]:
        """Try the candidates, likeliest first, and return the trials, best first."""
        if not self.folds:
            n_rounds = min(math.ceil(TINY_TIME / max(self.learning_rate, 1e-9)), self.max_rounds)
            return [Trial(replace(candidates[0], threshold=0.0), [], np.zeros(0), math.nan, 0, n_rounds)]
        trials: list[Trial[P]] = []
        started = time.monotonic()
        for candidate in candidates:
            # Another trial and the refit each take about as long as those so far.
            if trials and 2 * (time.monotonic() - started) / len(trials) > self.deadline - time.monotonic():
                break
            trials.append(self._try(candidate, trials))
        self._raise_threshold(trials)
        trials.sort(key=lambda trial: trial.loss)
        return self._constant_unless_better(trials)

    def _raise_threshold(self, trials: list[Trial[P]]) -> None:
        """Short pilots mean a noisy table, where a higher threshold often pays and costs little to try."""
        best = min(trials, key=lambda trial: trial.loss)
        n_rounds = len(best.curve)
        while (
            n_rounds * self.learning_rate < self.search_time
            and 0 < best.candidate.threshold < HIGHEST_THRESHOLD
            and time.monotonic() < self.deadline
        ):
            higher = replace(best.candidate, threshold=best.candidate.threshold * THRESHOLD_FACTOR)
            trials.append(self._try(higher, trials))
            if trials[-1].loss >= best.loss:
                return
            best = trials[-1]
            n_rounds += len(best.curve)

    def _constant_unless_better(self, trials: list[Trial[P]]) -> list[Trial[P]]:
        best, initial_loss = (
            trials[0],
            self._pooled([pilot.initial_loss for pilot in trials[0].pilots]).item(),
        )
        if best.loss < initial_loss:
            return trials
        constant = replace(best.candidate, threshold=NOTHING_PASSES, subsample=1.0)
        return [Trial(constant, best.pilots, best.curve, initial_loss, 0, 1)]

    def _try(self, candidate: Candidate, rivals: Sequence[Trial[P]]) -> Trial[P]:
        """The folds advance together, since it is their pooled loss that decides."""
        self.bar.set_description(f"pilot {len(rivals) + 1}", refresh=False)
        to_beat = min((trial.loss for trial in rivals if self.drops_losers), default=math.inf)
        with ExitStack() as stack:
            pilots = [stack.enter_context(self.start_pilot(candidate, fold)) for fold in self.folds]
            initial_loss, curve = self._pooled([pilot.initial_loss for pilot in pilots]).item(), np.zeros(0)
            while (n_rounds := self._rounds_left(curve, initial_loss, to_beat)) > 0:
                first = pilots[0].run(n_rounds)
                losses = [first, *(self._run(pilot, len(first)) for pilot in pilots[1:])]
                curve = np.append(curve, self._pooled(losses))
                self.bar.update(len(first))
        best_rounds = _best_rounds(curve, initial_loss)
        growth = np.mean([fold.train_share for fold in self.folds]) ** -REFIT_POWER
        refit_rounds = round(best_rounds * growth) if self.folds[0].needs_refit else best_rounds
        return Trial(candidate, pilots, curve, float(curve[best_rounds - 1]), best_rounds, refit_rounds)

    def _rounds_left(self, curve: np.ndarray, initial_loss: float, to_beat: float) -> int:
        """Only rounds that are sure to be needed, so that the size of an engine's batches changes nothing."""
        n_rounds, patience = len(curve), self.patience
        if n_rounds and time.monotonic() >= self.deadline:
            return 0
        if n_rounds and n_rounds % patience == 0:
            least, earlier = float(curve.min()), float(curve[: n_rounds // 2].min())
            is_hopeless = least - HOPE * (earlier - least) > to_beat
            if (is_hopeless or earlier - least < self.least_gain) and n_rounds > patience:
                return 0
        best_rounds = _best_rounds(curve, initial_loss) if n_rounds else 0
        return min(best_rounds + patience, self.max_rounds, (n_rounds // patience + 1) * patience) - n_rounds

    def _pooled(self, losses: Sequence[float] | Sequence[np.ndarray]) -> np.ndarray:
        pooled = np.average(losses, axis=0, weights=[fold.weight for fold in self.folds])
        return np.nan_to_num(pooled, nan=np.inf, posinf=np.inf)

    @staticmethod
    def _run(pilot: Pilot, n_rounds: int) -> np.ndarray:
        losses = pilot.run(n_rounds)
        while len(losses) < n_rounds:
            losses = np.append(losses, pilot.run(n_rounds - len(losses)))
        return losses


def _best_rounds(curve: np.ndarray, initial_loss: float) -> int:
    """The first round whose loss is as good as the least."""
    least = curve.min()
    gain = initial_loss - least
    return int(np.argmax(curve <= least + (TOLERANCE * gain if 0 < gain < math.inf else 0))) + 1
