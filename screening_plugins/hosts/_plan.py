"""The race inside a host, and the runs that it calls for."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.data._splits import Fold
from screening_plugins.data._targets import on_host
from screening_plugins.data._units import Units
from screening_plugins.hosts._engine import HostEngine, HostPilot, Recipe, new_screener
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._rows import HeldOutLoss
from screening_plugins.hosts._scoring import HeldOutScore
from screening_plugins.hosts._screener import divergence
from screening_plugins.hosts._settings import Access, choose_access
from screening_plugins.hosts._units import split_rows
from screening_plugins.screening._params import LearnedScreening
from screening_plugins.selection._defaults import HOSTS, Candidate
from screening_plugins.selection._held_out import greedy_weights
from screening_plugins.selection._hosts import HostPolicy, Member, weight_limit
from screening_plugins.selection._racing import Race
from screening_plugins.selection._report import PilotReport
from screening_plugins.selection._trial import Trial


class RecordedPilot:
    """A host's pilot as the race wants it. It remembers what is needed of its trial's best round."""

    def __init__(self, pilot: HostPilot, trial: Trial, keeps_trees: bool) -> None:
        self.pilot: Any = pilot
        self._trial, self._n_rounds = trial, 0
        self.held_out: Any = self.pilot.rows.held_out if hasattr(self.pilot, "rows") else None  # outlives it
        self.initial_loss = pilot.held_out_loss()
        self._margins = {0: pilot.held_out_margins()}  # by round
        self.rounds: list[Round] | None = [] if keeps_trees else None

    def run(self, n_rounds: int) -> np.ndarray:
        self._margins = {kept: self._margins[kept] for kept in (0, self._best_round())}
        losses = np.empty(n_rounds)
        for index in range(n_rounds):
            grown, self._n_rounds = self.pilot.grow(), self._n_rounds + 1
            losses[index] = self.pilot.held_out_loss()
            if self.rounds is not None:
                self.rounds.append(grown)
            # A pilot that will be the model is never blended, and a score is read only between stages.
            if self.rounds is None or index == n_rounds - 1:
                self._margins[self._n_rounds] = self.pilot.held_out_margins()
        return losses

    def margins(self) -> np.ndarray:
        return on_host(self._margins[self._n_rounds], "margins")

    def best_margins(self) -> np.ndarray:
        return on_host(self._margins[self._best_round()], "margins")

    def _best_round(self) -> int:
        """Or the nearest that is kept, where many are as good as the best."""
        return min(self._margins, key=lambda kept: abs(kept - self._trial.best_rounds))


class Plan:
    """The members of the model, and their numbers of rounds at the learning rate of the first."""

    def __init__(
        self, engine: HostEngine, units: Units, scoring: Any, max_rounds: int, is_thrifty: bool
    ) -> None:
        self._engine, self.settings = engine, engine.settings
        with engine.quietly():
            self._folds, self._owners, n_rows = split_rows(engine, units, HOSTS.enough)
        del self._folds[HOSTS.most_folds :]
        self._score = None if scoring is None else HeldOutScore(scoring, engine, self._folds)
        access = choose_access(LearnedScreening(), self.settings, engine.custom_objective)
        self._changes = {name: engine.unset(shape.settings) for name, shape in HOSTS.shapes.items()}
        shapes = [name for name, shape in HOSTS.shapes.items() if self._changes[name] or not shape.settings]
        # A custom objective's loss is known only along a pilot's own path.
        can_blend = access == Access.ROWS and not engine.custom_objective
        self._most_weight = self._limit_weights() if can_blend else math.inf
        loss = self.settings.loss
        self._floor = 0.0 if can_blend and loss and not loss.has_log_link else math.nan
        self._policy = HostPolicy(
            host=self.settings.host,
            folds=self._folds,
            n_rows=n_rows,
            unit_size=units.size,
            n_leaves=self.settings.most_leaves,
            learning_rate=self.settings.learning_rate,
            max_rounds=max_rounds,
            subsample=None if engine.unset({"subsample": 1}) else self.settings.subsample,
            shapes=shapes if can_blend else shapes[:1],
            edits_trees=access >= Access.TREES,
            reads_rows=access == Access.ROWS,
            can_replay=engine.can_replay,
            is_thrifty=is_thrifty,
            ranks=engine.data.queries is not None,
        )
        # Where the host computes the gradients, the loss before the first round counts as infinite.
        with progress_bar(None) as bar, engine.quietly(), np.errstate(invalid="ignore"):
            new_race = partial(self._new_race, bar)
            self._trials, self.members = self._policy.choose(new_race, self._blend if can_blend else None)
        self.has_pilots = bool(self._folds)
        self.is_constant = self.has_pilots and not self._trials[0].best_rounds
        self.offset: np.ndarray | None = None  # what the last round adds to each output
        if self.has_pilots:
            self._assess(scoring, access)

    def recipes(self) -> list[Recipe]:
        return [
            self._recipe(member.trial.candidate, self._owners, member.stride)._replace(weight=member.weight)
            for member in self.members
        ]

    @property
    def replayed(self) -> Sequence[Round]:
        """The pilot's rounds that begin the model, in place of a refit."""
        best = self._trials[0]
        return best.pilots[0].rounds[: best.best_rounds] if self._policy.replays else ()

    def replayed_margins(self, n_rounds: int) -> np.ndarray:
        """The training rows' margins after the replayed pilot's first rounds, which are grown again."""
        again: Any = self._start_pilot(self._trials[0].candidate, self._folds[0])
        for _ in range(n_rounds):
            again.grow()
        return again.rows.margins

    def report(self, rounds: Sequence[int]) -> PilotReport:
        """`rounds` is what each member has had so far."""
        shares = {member.trial: (n, member.weight) for member, n in zip(self.members, rounds, strict=True)}
        counts, weights = zip(*(shares.get(trial, (0, 0)) for trial in self._trials), strict=True)
        return PilotReport.of(self._trials, counts, weights, *self._figures)

    def _assess(self, scoring: Any, access: Access) -> None:
        best, margins = self._trials[0], self._mean_margins(self.members)
        if not np.isfinite(best.losses.values).any():
            raise divergence()
        loss = self.members[0].trial.loss if len(self.members) == 1 else self._loss(best, margins)
        self._figures = loss, -loss if self._score is None else self._score(margins)
        if access == Access.ROWS and not self.is_constant and self.settings.max_delta_step == math.inf:
            offset = best.pooled([judge.offset(part) for judge, part in self._by_fold(best, margins)])
            self.offset = offset if offset.any() else None

    def _blend(self, trials: Sequence[Trial]) -> np.ndarray:
        margins = [self._mean_margins([Member(trial, 0)]) for trial in trials]
        return greedy_weights(margins, self._score or (lambda mean: -self._loss(trials[0], mean)))

    def _loss(self, trial: Trial, margins: np.ndarray) -> float:
        return trial.pooled([judge.loss(part) for judge, part in self._by_fold(trial, margins)]).item()

    @staticmethod
    def _by_fold(trial: Trial, margins: np.ndarray) -> Iterator[tuple[HeldOutLoss, np.ndarray]]:
        """All trials have the same held-out rows, so any one's pilots can judge."""
        parts = np.split(margins, np.cumsum([len(fold.held_out) for fold in trial.folds])[:-1], axis=1)
        return zip([pilot.held_out for pilot in trial.pilots], parts, strict=True)

    @staticmethod
    def _mean_margins(members: Sequence[Member]) -> np.ndarray:
        parts = [np.hstack([pilot.best_margins() for pilot in member.trial.pilots]) for member in members]
        return np.average(parts, axis=0, weights=[member.weight for member in members])

    def _new_race(self, bar: Any) -> Race[RecordedPilot]:
        @contextmanager
        def open_pilot(candidate: Candidate, fold: Fold) -> Iterator[RecordedPilot]:
            trial = next(trial for trial in race.trials if trial.candidate is candidate)
            yield (pilot := RecordedPilot(self._start_pilot(candidate, fold), trial, self._policy.replays))
            pilot.pilot = None

        race = Race(
            start_pilot=open_pilot,
            folds=self._folds,
            learning_rate=self.settings.learning_rate,
            max_rounds=self._policy.max_rounds,
            bar=bar,
            stride=self._policy.stride,
            stride_power=self._policy.stride_power,
            score=self._score,
            floor=self._floor,
            bolder=self._policy.bolder,
        )
        return race

    def _start_pilot(self, candidate: Candidate, fold: Fold) -> HostPilot:
        owners = np.full(self._engine.data.labels.shape[1], -1)
        owners[fold.train] = fold.train if self._owners is None else self._owners[fold.train]
        recipe, limit = self._recipe(candidate, owners, self._policy.stride), self._most_weight
        pilot: Any = self._engine.start_pilot(recipe, fold.held_out)
        if limit < math.inf:
            pilot.rows.discount_held_out(limit / self._weights[fold.held_out].clip(limit))
        return pilot

    def _limit_weights(self) -> float:
        data, total = self._engine.data, self._engine.cluster.total
        # A worker without rows has no weights either.
        if not total(np.array([float(data.weights is not None)]))[0]:
            return math.inf
        self._weights = np.zeros(0) if data.weights is None else data.weights.clip(0)
        if (limit := weight_limit(self._weights, total)) < math.inf:
            for index, fold in enumerate(self._folds):
                weight = total(self._weights[fold.held_out].clip(0, limit).sum(dtype=float, keepdims=True))
                self._folds[index] = fold._replace(weight=weight.item())
        return limit

    def _recipe(self, candidate: Candidate, owners: np.ndarray | None, stride: float) -> Recipe:
        screener = new_screener(LearnedScreening(), self._engine, candidate.threshold, stride)
        return Recipe(screener, owners, candidate.subsample, self._changes.get(candidate.shape, {}))
