"""Screened training under the rules that read rows: LightGBM only grows trees on the gradients it is given.

The host's running scores then matter to nobody, and serve only to tell each row's leaf.
"""

from typing import Any

import lightgbm
import numpy as np

from screening_plugins.callbacks._forest import Forest
from screening_plugins.callbacks._rows import Cluster, CustomObjective, TrainingRows
from screening_plugins.callbacks._screener import Screener
from screening_plugins.lightgbm._format import LightGBMForest
from screening_plugins.lightgbm._run import Objective, Run, count_bins, datasets
from screening_plugins.lightgbm._scorer import Scorer


def _bound(objective: Objective, train_set: lightgbm.Dataset) -> CustomObjective:
    def derivatives(margins: np.ndarray) -> tuple[Any, Any]:
        first, second = objective(margins.copy(order="F"), train_set)
        if np.size(first) != margins.size or np.size(second) != margins.size:
            return first, second
        # LightGBM reads flat derivatives class by class.
        return np.reshape(first, margins.shape, order="F"), np.reshape(second, margins.shape, order="F")

    return derivatives


class GradientRun(Run):
    def __init__(self, booster: lightgbm.Booster, screener: Screener, objective: Objective | None) -> None:
        super().__init__(booster, screener, objective)
        train_set, settings = booster.train_set, self.settings
        self._scorer = Scorer(settings)
        self._host.set_parameters(objective="none")
        self._host.stop_sampling_rows()
        self._shapes = [(self.n_outputs, dataset.num_data()) for dataset in datasets(booster)]
        self._scores = self._host.read_scores(self._shapes)

        labels: Any = train_set.get_field("label")
        weights: Any = train_set.get_field("weight")
        # The base score goes into the first round's trees.
        self._bias: np.ndarray | None = None
        is_first = not self.trees and train_set.get_field("init_score") is None
        if is_first and settings["objective"] != "custom" and settings["boost_from_average"] == "1":
            self._bias = settings.base_scores(labels, weights)
        self._margins = [
            scores + (0 if self._bias is None else self._bias[:, None]) for scores in self._scores
        ]

        loss = (
            settings.built_in_objective(labels, weights)
            if objective is None
            else _bound(objective, train_set)
        )
        self._rows = TrainingRows(self._margins[0], loss, weights, settings.n_threads, Cluster())
        screener.describe_grower(count_bins(train_set), settings)

    def grow(self, booster: lightgbm.Booster) -> None:
        rows, seed = self._rows, int(self.settings["bagging_seed"])
        rows.compute_gradients()
        rate = self.settings.subsample
        n_rounds = self._host.count_rounds()
        self._host.grow(rows.draw_bag(seed, self.screener.round_index, rate))
        forest = self._new_forest(n_rounds)
        leaves = self._read_leaves(forest) or self._label_leaves(forest)
        decision = self.screener.screen_rows(forest, leaves[0], rows, float(self.settings["learning_rate"]))
        for margins, row_leaves in zip(self._margins[1:], leaves[1:], strict=True):
            forest.add_to(margins, row_leaves, decision, rows.n_threads)
        self.trees += forest.screened(decision, self._bias)
        self._bias = None

    def _read_leaves(self, forest: Forest) -> list[np.ndarray] | None:
        """The leaves of each dataset's rows, if the changes in their scores tell."""
        scores, found = self._host.read_scores(self._shapes), []
        for before, after in zip(self._scores, scores, strict=True):
            if (leaves := forest.find_leaves(before, after, self._rows.n_threads)) is None:
                return None
            found.append(leaves)
        self._scores = scores
        return found

    def _label_leaves(self, forest: LightGBMForest) -> list[np.ndarray]:
        """Retracting the round walks its trees, and can leave evenly spaced labels in the scores."""
        largest = max(np.abs(values).max() for values in (forest.step, *self._scores))
        # Far above rounding, and above the 1e-35 under which LightGBM takes a leaf's value for zero.
        labels = np.arange(len(forest.step)) * max(largest * 2.0**-40, 1e-30)
        labelled = Forest(forest.n_outputs, forest.starts, forest.children, forest.gain, labels)
        self._host.retract_round(forest.at_leaves(forest.step - labels))
        if (leaves := self._read_leaves(labelled)) is None:
            raise self.screener.divergence()
        return leaves

    def reread_settings(self) -> None:
        super().reread_settings()
        if int(self.settings["bagging_freq"]) > 0:
            self._host.stop_sampling_rows()

    def _is_ours(self, name: str, value: str) -> bool:
        return (name, value) in (("objective", "custom"), ("bagging_freq", "0"))

    def evaluate(self, booster: lightgbm.Booster, index: int, name: str, feval: Any) -> list[Any]:
        return self._scorer.evaluate(datasets(booster)[index], name, self._margins[index], feval)

    def margins(self, booster: lightgbm.Booster) -> list[np.ndarray]:
        return self._margins
