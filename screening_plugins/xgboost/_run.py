"""Screened training of one XGBoost booster.

XGBoost's running scores ignore any edit of a tree. So the host only grows trees, and the screened
ones and their margins are kept here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xgboost

from screening_plugins.callbacks._rows import host_shaped
from screening_plugins.callbacks._screener import Screener
from screening_plugins.xgboost._format import Model, Rounds
from screening_plugins.xgboost._host import base_margin, load, predict_margins
from screening_plugins.xgboost._settings import Settings

Objective = Callable[..., tuple[Any, Any]]


class Run(ABC):
    _model: Model  # from the first round on: only then has the host found its base score and categories

    def __init__(self, booster: xgboost.Booster, screener: Screener) -> None:
        self.screener = screener
        self.settings = Settings(booster)
        self.settings.check(screener.reads_rows)
        # Always copy(): on 3.2 a new Booster() would reseed the sampler that all boosters share.
        self._host, self._evaluator = booster.copy(), booster.copy()
        self._loaded_rounds: tuple[int, int] | None = None  # those in the evaluator
        self.rounds = Model(booster).rounds() if booster.num_boosted_rounds() else Rounds([])
        # For each matrix: its margins, and the number of rounds that they include.
        self._margins: dict[xgboost.DMatrix, tuple[np.ndarray, int]] = {}

    @abstractmethod
    def grow(self, matrix: xgboost.DMatrix, iteration: int, objective: Objective | None) -> None:
        """Add one screened round."""

    def set_param(self, *arguments: Any) -> None:
        self._host.set_param(*arguments)
        self.settings = Settings(self._host)
        self.settings.check(self.screener.reads_rows)
        self._loaded_rounds = None

    def booster(self) -> xgboost.Booster:
        """A plain booster of the rounds so far."""
        if self.screener.round_index == self.screener.first_round:
            return self._host.copy()
        return load(self._host.copy(), self._model.write(self.rounds.since(0)), self._host.save_config())

    def margins(self, matrix: xgboost.DMatrix) -> np.ndarray:
        """The margins of the rounds so far."""
        if matrix not in self._margins or self._margins[matrix][1] < len(self.rounds):
            with self.evaluator(matrix):
                pass
        return self._margins[matrix][0]

    @contextmanager
    def evaluator(self, matrix: xgboost.DMatrix) -> Iterator[xgboost.Booster]:
        """A booster that predicts as the screened model on this matrix, and walks only trees new to it."""
        margins, n_included = self._margins.get(matrix, (None, 0))
        if self._loaded_rounds != (wanted := (n_included, len(self.rounds))):
            load(self._evaluator, self._model.write(self.rounds.since(n_included)), self.settings.text)
            self._loaded_rounds = wanted
        with base_margin(matrix, margins):
            self._margins[matrix] = predict_margins(self._evaluator, matrix), len(self.rounds)
            yield self._evaluator


def call_objective(objective: Objective, margins: np.ndarray, matrix: xgboost.DMatrix) -> tuple[Any, Any]:
    """Call a custom objective as the host would: on a float32 array of its own."""
    return objective(np.array(margins, np.float32, order="C"), matrix)


class LiteralRun(Run):
    """The host keeps its objective and samplers, and until the first rejection its trees too.

    So at a threshold of zero this is the plain host, down to its random draws.
    """

    _has_rejected = False

    def grow(self, matrix: xgboost.DMatrix, iteration: int, objective: Objective | None) -> None:
        if objective is None:
            self.settings.check_objective(reads_rows=False)
        host, before = self._host, None
        if self._has_rejected:
            before = self.margins(matrix)
            load(host, self._model.write([]), host.save_config())
        if objective is not None and before is not None:
            # Called now, the objective finds the user's own base margin in the matrix.
            objective = _returning(call_objective(objective, host_shaped(before.T), matrix))
        with base_margin(matrix, before):
            host.update(matrix, iteration, objective)
            after = predict_margins(host, matrix)

        # Saving takes time for each tree held, so a host that holds them all gives up a slice.
        newest = host if self._has_rejected else host[len(self.rounds)]
        if self.screener.round_index == self.screener.first_round:
            self._model = Model(host)
        forest = self._model.last_round(newest, self.settings.learning_rate)
        decision = self.screener.screen_trees(forest, forest.hessian())
        self.rounds.append(forest, decision)
        if forest.is_unchanged_by(decision):
            self._margins[matrix] = after, len(self.rounds)
            return
        if not self._has_rejected:
            self._has_rejected = True
            # From 3.4 this seeds by the rounds that the host holds, and it will now hold none.
            host.set_param({"seed_per_iteration": False})
        # Failing this, `margins` walks the screened trees.
        n_threads = self.settings.n_threads
        if before is not None and (leaves := forest.find_leaves(before.T, after.T, n_threads)) is not None:
            margins = np.array(before.T, float, order="C")
            forest.add_to(margins, leaves, decision, n_threads)
            self._margins[matrix] = np.array(margins.T, np.float32, order="C"), len(self.rounds)


def _returning(derivatives: tuple[Any, Any]) -> Objective:
    return lambda margins, matrix: derivatives
