"""One candidate's pilots, and what they have shown so far."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Generic, Protocol, TypeVar

import numpy as np

from screening_plugins.data._splits import Fold
from screening_plugins.selection._defaults import Candidate

TOLERANCE = 1e-5  # a gain below this share of the gain so far is no improvement
REFIT_POWER = 0.8  # the best round count grows as about this power of the rows


class Pilot(Protocol):
    """A fit on one fold's training rows. It shares no state with other pilots."""

    initial_loss: float  # on the held-out rows, before the first round

    def run(self, n_rounds: int) -> np.ndarray:
        """Run the next 1 to `n_rounds` rounds, and return the held-out loss after each. Lower is better."""

    def margins(self) -> np.ndarray:
        """The held-out rows' margins after the rounds so far, shaped (n_outputs, n_rows)."""


P = TypeVar("P", bound=Pilot)


class Curve:
    """A figure at the rounds at which it was measured. Lower is better."""

    def __init__(self, initial: float) -> None:
        self.initial, self.rounds, self.values = initial, np.zeros(0, int), np.zeros(0)

    def extend(self, rounds: Sequence[int] | np.ndarray, values: Sequence[float] | np.ndarray) -> None:
        self.rounds = np.append(self.rounds, rounds)
        self.values = np.append(self.values, np.where(np.isnan(values), np.inf, values))

    def least(self, n_rounds: float = math.inf) -> float:
        return float(self.values[self.rounds <= n_rounds].min(initial=math.inf))

    @property
    def late_gain(self) -> float:
        """What the latter half of the rounds gained."""
        return self.least(self.rounds[-1] / 2) - self.least()

    @property
    def best_round(self) -> int:
        """The first that is as good as the best."""
        least = self.least()
        slack = TOLERANCE * gain if 0 < (gain := self.initial - least) < math.inf else 0
        return int(self.rounds[np.argmax(self.values <= least + slack)])


class Trial(Generic[P]):
    """Its rounds are the pilots' own, each of which stands for `stride` of the model's."""

    def __init__(
        self, candidate: Candidate, folds: Sequence[Fold], stride: int, stride_power: float = 1.0
    ) -> None:
        self.candidate, self.folds, self.stride = candidate, folds, stride
        self._stretch = stride**stride_power
        self.pilots: list[P] = []  # one for each fold
        self.resources = ExitStack()
        self.losses = Curve(math.nan)
        self.criterion = self.losses  # under `scoring`, a curve of its own
        self.best_rounds = 0  # 0 if a constant does as well
        self.has_stopped = False

    @property
    def n_rounds(self) -> int:
        return len(self.losses.values)

    def pooled(self, losses: Sequence[float] | Sequence[np.ndarray]) -> np.ndarray:
        return np.average(losses, axis=0, weights=[fold.weight for fold in self.folds])

    @property
    def loss(self) -> float:
        """At the best round."""
        return float(self.losses.values[self.best_rounds - 1]) if self.best_rounds else self.losses.initial

    @property
    def refit_rounds(self) -> int:
        """For all the rows, at the model's learning rate."""
        if not self.best_rounds:
            return 1
        share = np.mean([fold.train_share for fold in self.folds]) if self.folds[0].needs_refit else 1
        return round(self.best_rounds * self._stretch / share**REFIT_POWER)
