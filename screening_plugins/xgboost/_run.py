"""Screened training of one XGBoost booster.

XGBoost's running scores ignore any edit of a tree. So the host only grows trees, and the screened
ones and their margins are kept here.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from screening_plugins.hosts._rows import host_shaped
from screening_plugins.hosts._screener import Decision, Screener, changes_nothing
from screening_plugins.hosts._trees import add_trees, can_tell_apart, find_leaves
from screening_plugins.xgboost._format import Model, Round, XGBoostTree, load
from screening_plugins.xgboost._margins import base_margin, predict_margins
from screening_plugins.xgboost._settings import Settings

Objective = Callable[..., tuple[Any, Any]]


class Run(ABC):
    def __init__(self, booster: xgboost.Booster, screener: Screener) -> None:
        self.screener = screener
        self.settings = Settings(booster)
        self.settings.check(screener.reads_rows)
        # Always copy(): on 3.2 a new Booster() would reseed the sampler that all boosters share.
        self._host, self._evaluator = booster.copy(), booster.copy()
        self._model = Model(booster)
        self.rounds: list[Round] = list(self._model.rounds())
        # For each matrix: its margins, and the number of rounds that they include.
        self._margins: dict[xgboost.DMatrix, tuple[np.ndarray, int]] = {}

    @abstractmethod
    def grow(self, matrix: xgboost.DMatrix, iteration: int, objective: Objective | None) -> None:
        """Add one screened round."""

    def set_param(self, *arguments: Any) -> None:
        self._host.set_param(*arguments)
        self.settings = Settings(self._host)
        self.settings.check(self.screener.reads_rows)

    def booster(self) -> xgboost.Booster:
        """A plain booster of the rounds so far."""
        return load(self._host.copy(), self._model.write(self.rounds), self._host.save_config())

    def margins(self, matrix: xgboost.DMatrix) -> np.ndarray:
        """The margins of the rounds so far. Only the trees that the matrix has not met are walked."""
        margins, n_included = self._margins.get(matrix, (None, 0))
        if margins is None or n_included < len(self.rounds):
            self._load_evaluator(n_included)
            with base_margin(matrix, margins):
                margins = predict_margins(self._evaluator, matrix)
            self._margins[matrix] = margins, len(self.rounds)
        return margins

    def evaluate(
        self, matrix: xgboost.DMatrix, name: str, iteration: int, transform: bool
    ) -> tuple[str, np.ndarray]:
        """The host's line of metrics for a matrix, and its margins, or its predictions if `transform`."""
        margins, n_included = self._margins.get(matrix, (None, 0))
        self._load_evaluator(n_included)
        with base_margin(matrix, margins):
            line = self._evaluator.eval_set([(matrix, name)], iteration)
            self._margins[matrix] = predict_margins(self._evaluator, matrix), len(self.rounds)
            return line, self._evaluator.predict(matrix, output_margin=not transform)

    def _load_evaluator(self, first_round: int) -> None:
        load(self._evaluator, self._model.write(self.rounds[first_round:]), self.settings.text)

    def _append(self, trees: list[XGBoostTree], decisions: list[Decision]) -> None:
        self.rounds.append([tree.screened(decision) for tree, decision in zip(trees, decisions, strict=True)])

    def _cached_leaves(
        self, trees: list[XGBoostTree], before: np.ndarray, after: np.ndarray, scale: float = 1
    ) -> list[np.ndarray] | None:
        """Each row's leaf in each tree, from the host's margins around the round, if they tell."""
        if len(trees) != self._model.n_outputs or not len(before):
            return None
        largest, leaves = max(float(before.max()), -float(before.min())), []
        for tree in trees:
            steps = tree.step[tree.leaves] * scale
            if not can_tell_apart(steps, largest, np.float32):
                return None
            changes = np.subtract(after[:, tree.output], before[:, tree.output], dtype=float)
            leaves.append(find_leaves(changes, steps, tree.leaves, self.settings.n_threads))
        return leaves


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
            self._model = Model(host)  # now with the base score and categories that the host has found
        trees = self._model.last_round(newest, self.settings.learning_rate)
        decisions = self.screener.screen_trees(trees)
        self._append(trees, decisions)
        if changes_nothing(trees, decisions):
            self._margins[matrix] = after, len(self.rounds)
            return
        if not self._has_rejected:
            self._has_rejected = True
            # From 3.4 this seeds by the rounds that the host holds, and it will now hold none.
            host.set_param({"seed_per_iteration": False})
        # Failing this, `margins` walks the screened trees.
        if before is not None and (leaves := self._cached_leaves(trees, before, after)):
            margins, steps = np.array(before.T, float, order="C"), [decision.step for decision in decisions]
            add_trees(margins, trees, leaves, steps, self.settings.n_threads)
            self._margins[matrix] = np.array(margins.T, np.float32, order="C"), len(self.rounds)


def _returning(derivatives: tuple[Any, Any]) -> Objective:
    return lambda margins, matrix: derivatives
