"""Screened training of one LightGBM booster.

LightGBM's running scores ignore any edit of a tree, and only the booster that grew a tree can apply it to
binned rows. So the user's booster goes on growing, and the screened trees are kept here as text.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np

from screening_plugins.callbacks._callback import encode_history
from screening_plugins.callbacks._screener import Screener
from screening_plugins.common._sampling import round_key
from screening_plugins.lightgbm import _format
from screening_plugins.lightgbm._host import Host, evaluate_scores
from screening_plugins.lightgbm._settings import Settings

Objective = Callable[..., tuple[Any, Any]]


class Run(ABC):
    def __init__(self, booster: lightgbm.Booster, screener: Screener, objective: Objective | None) -> None:
        self.screener, self._objective, self._host = screener, objective, Host(booster)
        self._template = self._host.text()
        self.settings = Settings(self._template)
        self.settings.check(screener.reads_rows)
        self.trees = _format.tree_texts(self._template)
        self.n_outputs = booster.num_model_per_iteration()

    @abstractmethod
    def grow(self, booster: lightgbm.Booster) -> None:
        """Add one screened round."""

    @abstractmethod
    def evaluate(self, booster: lightgbm.Booster, index: int, name: str, feval: Any) -> list[Any]:
        """The metrics of the screened model on the training set (index 0) or a validation set."""

    @abstractmethod
    def margins(self, booster: lightgbm.Booster) -> list[np.ndarray]:
        """The screened model's margins on each dataset. No round may follow."""

    def reread_settings(self) -> None:
        """Follow a change of parameters by another callback. The objective and the bag may be ours by now."""
        current = Settings(self._host.text(n_rounds=1))
        self.settings.update(
            {name: value for name, value in current.items() if not self._is_ours(name, value)}
        )
        self.settings.check(self.screener.reads_rows)

    @abstractmethod
    def _is_ours(self, name: str, value: str) -> bool:
        """Whether the run, and not the user, gave a parameter this value."""

    def model_text(self) -> str:
        history = encode_history(self.screener.params, self.screener.own_history)
        return _format.write_model(self._template, self.trees, history)

    def _new_forest(self, n_rounds_before: int) -> _format.LightGBMForest:
        """The trees of the round just grown."""
        if self._host.count_rounds() == n_rounds_before:
            return _format.LightGBMForest([_format.EMPTY_TREE] * self.n_outputs)
        forest = _format.LightGBMForest(_format.tree_texts(self._host.text(n_rounds_before, 1)))
        # The learned rule shrinks by far more than the missing digits, so it need not pay for them.
        if not self.screener.learns:
            forest.restore_digits(self._host.text(n_rounds_before, 1, "DumpModel"))
        return forest


def datasets(booster: lightgbm.Booster) -> list[lightgbm.Dataset]:
    """In the order of the host's running scores."""
    return [booster.train_set, *booster.valid_sets]


def count_bins(dataset: lightgbm.Dataset) -> np.ndarray:
    """For each feature; 0 for one that the host will never split on."""
    return np.array([dataset.feature_num_bin(feature) for feature in range(dataset.num_feature())])


class LiteralRun(Run):
    """The host keeps its objective and samplers, so at a threshold of zero this is the plain host."""

    _UNREACHABLE_FREQUENCY = 10**9
    _has_retracted = False

    def grow(self, booster: lightgbm.Booster) -> None:
        if self._has_retracted and int(self.settings["bagging_freq"]) > 1:
            self._schedule_bag()
        n_rounds = self._host.count_rounds()
        lightgbm.Booster.update(booster, fobj=self._objective)
        forest = self._new_forest(n_rounds)
        decision = self.screener.screen_trees(forest, forest.hessian())
        self.trees += forest.screened(decision)
        if forest.is_unchanged_by(decision):
            return
        if n_rounds == 0:
            # A booster left without trees would add its base score again. Any tree prevents that.
            self._host.prepend(self._host.text())
        self._host.retract_round(forest.at_leaves(forest.step - decision.step))
        self._has_retracted = True

    def _schedule_bag(self) -> None:
        """The host does not count a retracted round, so it no longer knows when a new bag is due.

        Any change of frequency makes it draw one now, and the same seed gives the same bag.
        """
        round_index, seed = self.screener.round_index, int(self.settings["bagging_seed"])
        self._host.set_parameters(
            bagging_freq=self._UNREACHABLE_FREQUENCY + round_index % 2,
            bagging_seed=round_key(seed, round_index // int(self.settings["bagging_freq"])) >> 2,
            # Setting any parameter restarts the random thresholds of extra_trees.
            extra_seed=round_key(int(self.settings["extra_seed"]), round_index) >> 2,
        )

    def _is_ours(self, name: str, value: str) -> bool:
        is_placeholder = name == "bagging_freq" and int(value) >= self._UNREACHABLE_FREQUENCY
        return is_placeholder or name in ("bagging_seed", "extra_seed")

    def evaluate(self, booster: lightgbm.Booster, index: int, name: str, feval: Any) -> list[Any]:
        return evaluate_scores(booster, index, name, feval)

    def margins(self, booster: lightgbm.Booster) -> list[np.ndarray]:
        self._host.set_parameters(objective="none")
        return self._host.read_scores([(self.n_outputs, data.num_data()) for data in datasets(booster)])
