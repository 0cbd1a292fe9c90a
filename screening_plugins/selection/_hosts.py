"""What the callbacks try inside a host, and the model that their pilots call for."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins.data._splits import Fold
from screening_plugins.selection._defaults import HOSTS, Candidate
from screening_plugins.selection._racing import HIGHEST_THRESHOLD, Race
from screening_plugins.selection._trial import Trial

LARGE_UNIT = 3  # rows of a group or period
GAIN_THRESHOLD = 0.4  # where splits can be scored only by their recorded gains
FEWEST_EFFECTIVE_ROWS = 100  # of the held-out weights; or a tenth of the rows, if that is less
# A member's steps are longer by this power of 1 / its weight. At 1, a blend takes the rounds of one run.
# XGBoost's smaller leaves lose more by long steps, and screening adds less to the time of its rounds.
MEMBER_STRIDE_POWER = {"lightgbm": 1.0, "xgboost": 0.5}


class Member(NamedTuple):
    """One of the runs whose weighted mean is the model."""

    trial: Trial
    n_rounds: int
    weight: float = 1.0
    stride: float = 1.0  # how many times over it takes each step


class HostPolicy(NamedTuple):
    """What is known before the pilots."""

    host: str
    folds: Sequence[Fold]
    n_rows: int
    unit_size: float
    n_leaves: int  # the most that a tree can have
    learning_rate: float
    max_rounds: int
    subsample: float | None  # the user's
    shapes: Collection[str]  # those that the user's settings leave open
    edits_trees: bool
    reads_rows: bool
    can_replay: bool
    is_thrifty: bool  # whether a blend's members take longer steps, to save rounds
    ranks: bool

    @property
    def replays(self) -> bool:
        """Whether the best pilot's trees begin the model, in place of a refit."""
        return self.reads_rows and self.can_replay and not self._needs_refit

    @property
    def _needs_refit(self) -> bool:
        return not self.folds or self.folds[0].needs_refit

    @property
    def stride(self) -> int:
        """A few large units are memorised within a few long steps, which is too coarse a count."""
        is_coarse = self.unit_size >= LARGE_UNIT and self.n_rows <= HOSTS.large_table
        return 1 if is_coarse or self.replays or not self.edits_trees else HOSTS.stride(self.learning_rate)

    @property
    def stride_power(self) -> float:
        """A ranking metric is flat around its best round, so a longer refit gains nothing."""
        return 1.0 if self.ranks else HOSTS.stride_power

    def candidates(self) -> list[Candidate]:
        found = [HOSTS.candidate(shape, self.n_leaves, self.n_rows, self.subsample) for shape in self.shapes]
        if not self.reads_rows:
            scaled = found[0].threshold * GAIN_THRESHOLD / HOSTS.shapes[found[0].shape].threshold
            found = [self._plain, found[0]._replace(threshold=scaled, subsample=self._plain.subsample)]
            # A few queries take many folds, and still cannot tell two candidates apart.
            found = found[self.ranks and len(self.folds) > 1 :] if self.edits_trees else found[:1]
        elif not self._needs_refit:
            del found[1:]
        # The rule takes rows as independent. Noise that a unit's rows share scores that many times as high.
        if self.unit_size >= LARGE_UNIT and (first := next((one for one in found if one.threshold), None)):
            found.append(first._replace(threshold=min(first.threshold * self.unit_size, HIGHEST_THRESHOLD)))
        return found

    def is_cut_short(self, trial: Trial) -> bool:
        return bool(self.folds) and self._needs_refit and trial.refit_rounds > self.max_rounds

    def bolder(self, candidate: Candidate) -> Candidate | None:
        return self._plain if candidate.subsample < self._plain.subsample else None

    @property
    def _plain(self) -> Candidate:
        """The host as the user has set it up."""
        return Candidate(0.0, self.subsample or 1.0, "plain")

    def choose(
        self, new_race: Callable[[], Race], blend: Callable[[Sequence[Trial]], np.ndarray] | None
    ) -> tuple[list[Trial], list[Member]]:
        """All trials, the best first, and the model. `blend` weighs trials, if their margins can be mixed."""
        race = new_race()
        trials = race.run(self.candidates())
        # Screening and sampling slow a fit down, which only pays if it may run for long enough.
        if self.is_cut_short(trials[0]):
            if all(trial.candidate != self._plain for trial in trials):
                rivals = [rival for rival in new_race().run([self._plain]) if rival.best_rounds]
                trials = sorted([*trials, *rivals], key=lambda trial: trial.criterion.least())
            trials = sorted(
                trials, key=lambda trial: not trial.has_stopped and trial.candidate != self._plain
            )
        best = trials[0]
        if self.replays and best.best_rounds:
            return trials, [Member(best, best.best_rounds)]
        if blend is not None and len(trials) > 1:
            shares = [pair for pair in zip(trials, blend(trials), strict=True) if pair[1]]
            for power in MEMBER_STRIDE_POWER[self.host] * self.is_thrifty, 1.0:
                members = [_member(trial, weight, weight**-power) for trial, weight in shares]
                if sum(member.n_rounds for member in members) <= self.max_rounds:
                    return trials, members
        return trials, [Member(best, race.refit_rounds(best))]


def _member(trial: Trial, weight: float, stride: float) -> Member:
    stride = min(stride, trial.stride)
    return Member(trial, math.ceil(trial.refit_rounds / stride**HOSTS.stride_power), weight, stride)


def weight_limit(weights: np.ndarray, total: Callable[[np.ndarray], np.ndarray]) -> float:
    """What a held-out row may weigh, lest a few decide the stop alone. `total` adds up over the workers."""
    limit = math.inf
    while True:
        limited = np.minimum(weights, limit, dtype=float)
        n_rows, first, second = total(np.array([np.count_nonzero(weights), limited.sum(), limited @ limited]))
        if not first**2 < second * min(FEWEST_EFFECTIVE_ROWS, n_rows / 10):
            return limit
        limit = second / first / 2
