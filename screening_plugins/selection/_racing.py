"""The race among candidates, and when each one stops. It serves the trainer and the hosts.

A pilot trains on one fold, with one candidate's settings, and is judged on the fold's held-out rows. All
pilots advance by the same few rounds, as independent jobs. Between these stages, a candidate is stopped if it
no longer improves, or cannot catch up. So the order and the speed of the jobs decide nothing.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic

import numpy as np
from tqdm.auto import tqdm

from screening_plugins.data._splits import Fold
from screening_plugins.selection._defaults import HOSTS, Candidate
from screening_plugins.selection._trial import Curve, P, Trial

PATIENCE, FEWEST_PATIENCE, MOST_PATIENCE = 4.0, 10, 100  # rounds times the learning rate; rounds
STAGES = 4  # in a patience
SLACK = 1.25  # a candidate may yet gain this many times what the latter half of its rounds gained
HIGHEST_THRESHOLD = 10.0
# A pilot stops if the latter half of its rounds gained less than this share of the loss that is left. On more
# rows than these, smaller gains are real, and the share falls with their root.
NEGLIGIBLE, NEGLIGIBLE_ROWS = 0.015, 1000
LITTLE_NOISE = 0.35  # the share of a constant's loss that is left
NOTHING_PASSES = 1e6  # a threshold
UNPILOTED = 3.0  # rounds times the learning rate, on a table too small for a pilot
TIE_BREAK = 1e-4  # the weight of the loss beside a score, which may be flat over many rounds


def part_of_time(deadline: float, share: float) -> float:
    """The deadline of a step that may take this share of the time that is left."""
    now = time.monotonic()
    return now + share * (deadline - now)


@dataclass(kw_only=True)
class Race(Generic[P]):
    start_pilot: Callable[[Candidate, Fold], AbstractContextManager[P]]
    folds: Sequence[Fold]
    learning_rate: float  # the model's
    max_rounds: int  # likewise
    bar: tqdm
    stride: int = 1
    stride_power: float = HOSTS.stride_power
    # Of all folds' held-out margins, end to end. Higher is better. Without it, the loss decides.
    score: Callable[[np.ndarray], float] | None = None
    floor: float = math.nan  # the loss of exact predictions, if that is known
    # The same candidate with less insurance against noise, if there is one.
    bolder: Callable[[Candidate], Candidate | None] = lambda candidate: None
    least_gain: float = 0.0  # of the latter half of a pilot's rounds, for it to go on
    deadline: float = math.inf  # on the clock of time.monotonic
    drops_losers: bool = True  # which saves time, but may cost a candidate that finds an interaction late
    run_jobs: Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]] = map
    trials: list[Trial[P]] = field(default_factory=list, init=False)  # after `run`, the best first

    @property
    def _rate(self) -> float:
        return max(self.learning_rate * self.stride, 1e-9)

    @property
    def patience(self) -> int:
        return int(np.clip(PATIENCE / self._rate, FEWEST_PATIENCE, MOST_PATIENCE))

    def run(self, candidates: Sequence[Candidate]) -> list[Trial[P]]:
        if not self.folds:
            self.trials = [Trial(candidates[0]._replace(threshold=0.0), [], 1)]
            return self.trials
        self._started = time.monotonic()
        try:
            self._advance([self._enter(candidate) for candidate in candidates])
            self._try_bolder()
        finally:  # a traceback would keep their threads and GPU memory
            for trial in self.trials:
                trial.resources.close()
        best = self.trials[0]
        if best.criterion.least() == math.inf and best.losses.least() < best.losses.initial:
            raise ValueError(
                "scoring is NaN on the held-out rows after every round, so it cannot tell when to stop. They "
                "may lack a class: choose another scorer, or pass validation rows that it can score."
            )
        if not best.criterion.least() < best.criterion.initial:
            best.candidate = best.candidate._replace(threshold=NOTHING_PASSES, subsample=1.0)
            best.best_rounds, best.has_stopped, self.trials = 0, True, [best]
        return self.trials

    def refit_rounds(self, trial: Trial[P]) -> int:
        """It may exceed `max_rounds`."""
        return (
            trial.refit_rounds
            if self.folds
            else min(math.ceil(UNPILOTED * self.stride / self._rate), self.max_rounds)
        )

    def _enter(self, candidate: Candidate) -> Trial[P]:
        self.trials.append(Trial(candidate, self.folds, self.stride, self.stride_power))
        return self.trials[-1]

    def _open(self, trial: Trial[P]) -> None:
        for fold in self.folds:
            trial.pilots.append(trial.resources.enter_context(self.start_pilot(trial.candidate, fold)))
        trial.losses.initial = trial.pooled([pilot.initial_loss for pilot in trial.pilots]).item()
        if self.score is not None:
            initial = self._criterion(trial, trial.losses.initial)  # a constant has no correlation, say
            trial.criterion = Curve(math.inf if math.isnan(initial) else initial)

    def _advance(self, running: list[Trial[P]]) -> None:
        while running:
            # The best candidate's remaining rounds, and its refit, need most of the time.
            if 3 * (time.monotonic() - self._started) > self.deadline - self._started:
                running = [min(running, key=lambda trial: trial.criterion.least())]
            self._run_stage(running)
            for trial in running:
                trial.has_stopped = self._is_done(trial) or self._is_hopeless(trial)
                if trial.has_stopped:
                    trial.resources.close()
            running = [one for one in running if self._rounds_left(one) and time.monotonic() < self.deadline]
        self.trials = sorted(
            filter(lambda one: one.pilots, self.trials), key=lambda one: one.criterion.least()
        )

    def _try_bolder(self) -> None:
        """Where there is little noise, sampling rows and columns may only cost. Drop it while that helps."""
        best = None
        while best is not self.trials[0] and time.monotonic() < self.deadline:
            best = self.trials[0]
            if best.loss - self.floor < LITTLE_NOISE * (best.losses.initial - self.floor):
                candidate = self.bolder(best.candidate)
                if candidate and all(trial.candidate != candidate for trial in self.trials):
                    self._advance([self._enter(candidate)])

    def _run_stage(self, trials: Sequence[Trial[P]]) -> None:
        """The trials have all run the same number of rounds."""
        done = trials[0].n_rounds
        needed = min(self.patience - self._waited(trial) for trial in trials)
        size = min(
            max(needed, self.patience // STAGES), self.patience // (2 if self.score is None else STAGES)
        )
        if self.score is not None or not done:  # a score, and the clock, are read between stages
            size = min(size, 1 + done // 2)
        size = min(size, self._rounds_left(trials[0]))
        for trial in trials:
            if not trial.pilots:
                self._open(trial)
        pilots = [pilot for trial in trials for pilot in trial.pilots]
        results = iter(list(self.run_jobs(partial(self._run, n_rounds=size), pilots)))
        for trial in trials:
            by_fold = [next(results) for _ in self.folds]
            rounds = done + 1 + np.arange(min(map(len, by_fold)))
            trial.losses.extend(rounds, trial.pooled([losses[: len(rounds)] for losses in by_fold]))
            if self.score is not None:
                trial.criterion.extend(rounds[-1:], [self._criterion(trial, trial.losses.values[-1])])
            trial.best_rounds = trial.criterion.best_round
        self.bar.update(size * len(trials))

    def _run(self, pilot: P, n_rounds: int) -> np.ndarray:
        losses = pilot.run(n_rounds)
        while len(losses) < n_rounds and time.monotonic() < self.deadline:
            losses = np.append(losses, pilot.run(n_rounds - len(losses)))
        return losses

    def _criterion(self, trial: Trial[P], loss: float) -> float:
        assert self.score is not None
        score, start = (
            self.score(np.hstack([pilot.margins() for pilot in trial.pilots])),
            trial.losses.initial,
        )
        change = (loss - start) / (abs(loss) + abs(start) or 1)
        return -score + TIE_BREAK * (abs(score) or 1) * np.nan_to_num(change)

    def _rounds_left(self, trial: Trial[P]) -> int:
        return 0 if trial.has_stopped else math.ceil(self.max_rounds / self.stride) - trial.n_rounds

    def _is_done(self, trial: Trial[P]) -> bool:
        n_rows = len(self.folds[0].train) or math.inf  # unknown beside X_val
        share = NEGLIGIBLE * min(math.sqrt(NEGLIGIBLE_ROWS / n_rows), 1)
        least_gain = np.fmax(self.least_gain, share * (trial.losses.least() - self.floor))
        # Short steps gain little long before the loss has levelled.
        is_late = trial.n_rounds >= 2 * max(self.patience, int(PATIENCE / self._rate))
        has_levelled = is_late and trial.losses.late_gain < least_gain
        return has_levelled or self._waited(trial) > self.patience - self.patience // STAGES

    def _waited(self, trial: Trial[P]) -> int:
        """A score can stall while the loss still falls, and then improve again."""
        return trial.n_rounds and trial.n_rounds - max(trial.best_rounds, trial.losses.best_round)

    def _is_hopeless(self, trial: Trial[P]) -> bool:
        if not self.drops_losers or trial.n_rounds < 1.5 * self.patience:
            return False
        curve = trial.criterion
        quarter, half = curve.least(trial.n_rounds / 4), curve.least(trial.n_rounds / 2)
        if curve.late_gain > quarter - half:  # each doubling of its rounds gains more than the last
            return False
        return curve.least() - SLACK * curve.late_gain > min(rival.criterion.least() for rival in self.trials)
