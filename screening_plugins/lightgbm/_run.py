"""The rounds of one LightGBM booster, while the host computes the gradients.

LightGBM's running scores ignore any edit of a tree, and only the booster that grew a tree can apply it to
binned rows. So the booster goes on growing, and the screened trees are kept here as text.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np

from screening_plugins._sampling import round_key
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._screener import Screener
from screening_plugins.lightgbm import _format
from screening_plugins.lightgbm._host import Host, evaluate_scores
from screening_plugins.lightgbm._settings import LEAF_REFRESHING, LightGBMSettings

Objective = Callable[..., tuple[Any, Any]]


class LightGBMRun(ABC):
    """The user's model, in the making."""

    def __init__(
        self,
        booster: lightgbm.Booster,
        settings: LightGBMSettings,
        screener: Screener,
        objective: Objective | None = None,
    ) -> None:
        self._booster, self._objective = booster, objective
        self._host, self._settings, self._screener = Host(booster), settings, screener
        self._template = self._host.text()
        self._trees = _format.tree_texts(self._template)
        self._n_outputs = booster.num_model_per_iteration()

    @abstractmethod
    def grow(self) -> Round: ...

    def evaluate(self, index: int, name: str, feval: Any) -> list[Any]:
        """The metrics of the model so far, on the training set (index 0) or a validation set."""
        return evaluate_scores(self._booster, index, name, feval)

    def margins(self) -> list[np.ndarray]:
        """The model's margins on each dataset. No round may follow."""
        self._host.set_parameters(objective="none")
        shapes = [(self._n_outputs, data.num_data()) for data in datasets(self._booster)]
        return self._host.read_scores(shapes)

    def follow(self, params: dict[str, Any]) -> LightGBMSettings:
        """Take up the `reset_parameter` that the user's booster has just had."""
        self._settings = LightGBMSettings(self._host.text(n_rounds=1))
        self._screener.follow(self._settings)
        return self._settings

    def count_trees(self) -> int:
        return len(self._trees)

    def model_text(self, history: str) -> str:
        return _format.write_model(self._template, self._trees, history)


def datasets(booster: lightgbm.Booster) -> list[lightgbm.Dataset]:
    """In the order of the host's running scores."""
    return [booster.train_set, *booster.valid_sets]


def new_forest(host: Host, n_rounds_before: int, n_outputs: int, all_digits: bool) -> _format.LightGBMForest:
    """The trees of the round just grown."""
    if host.count_rounds() == n_rounds_before:
        return _format.LightGBMForest([_format.EMPTY_TREE] * n_outputs)
    forest = _format.LightGBMForest(_format.tree_texts(host.text(n_rounds_before, 1)))
    if all_digits:
        forest.restore_digits(host.text(n_rounds_before, 1, "DumpModel"))
    return forest


class LightGBMPlainRun(LightGBMRun):
    """The host's own rounds, as it would grow them without a callback."""

    def grow(self) -> Round:
        n_rounds = self._host.count_rounds()
        lightgbm.Booster.update(self._booster, fobj=self._objective)
        n_splits = _format.count_splits(self._host.text(n_rounds, 1))
        return Round(n_splits, n_splits)

    def count_trees(self) -> int:
        return self._host.count_rounds() * self._n_outputs

    def model_text(self, history: str) -> str:
        return _format.write_model(self._template, _format.tree_texts(self._host.text()), history)


class LightGBMTreeRun(LightGBMRun):
    """The host keeps its objective and samplers, so at a threshold of zero this is the plain host."""

    _UNREACHABLE_FREQUENCY = 10**9
    _has_retracted = False

    def grow(self) -> Round:
        host, settings = self._host, self._settings
        if self._has_retracted and settings.bagging_freq > 1:
            self._schedule_bag()
        n_rounds = host.count_rounds()
        lightgbm.Booster.update(self._booster, fobj=self._objective)
        # The learned rule shrinks by far more than the missing digits, so it need not pay for them.
        forest = new_forest(host, n_rounds, self._n_outputs, not self._screener.learns or n_rounds == 0)
        if settings["objective"] in LEAF_REFRESHING:
            forest.average_leaves(forest.hessian())
        if settings.directions.any():
            forest.describe_splits(settings.directions, np.zeros(0))
        decision = self._screener.screen_trees(forest, forest.hessian())
        self._trees += forest.screened(decision)
        if not forest.is_unchanged_by(decision):
            if n_rounds == 0:
                # A booster left without trees would add its base score again. Any tree prevents that.
                host.prepend(host.text())
            host.retract_round(forest.at_leaves(forest.step - decision.step))
            self._has_retracted = True
        return Round.of(forest, decision)

    def follow(self, params: dict[str, Any]) -> LightGBMSettings:
        earlier, settings = self._settings, super().follow(params)
        if settings.bagging_freq >= self._UNREACHABLE_FREQUENCY:
            settings.bagging_freq, settings.seed = earlier.bagging_freq, earlier.seed
        return settings

    def _schedule_bag(self) -> None:
        """The host does not count a retracted round, so it no longer knows when a new bag is due.

        Any change of frequency makes it draw one now, and the same seed gives the same bag.
        """
        round_index, settings = len(self._trees) // self._n_outputs, self._settings
        self._host.set_parameters(
            bagging_freq=self._UNREACHABLE_FREQUENCY + round_index % 2,
            bagging_seed=round_key(settings.seed, round_index // settings.bagging_freq) >> 2,
            # Setting any parameter restarts the random thresholds of extra_trees.
            extra_seed=round_key(int(settings["extra_seed"]), round_index) >> 2,
        )
