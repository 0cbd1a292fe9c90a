"""Screened training under the rules that read rows: XGBoost only grows trees on the gradients it is given."""

import math
from functools import partial
from typing import Any

import numpy as np
import xgboost
from xgboost import collective

from screening_plugins.callbacks._rows import BuiltInObjective, Cluster, CustomObjective, TrainingRows
from screening_plugins.common._sampling import round_key
from screening_plugins.xgboost._format import Model, saved_round
from screening_plugins.xgboost._host import boost, load, predict_margins
from screening_plugins.xgboost._run import Objective, Run, call_objective
from screening_plugins.xgboost._trees import XGBoostForest

# XGBoost makes no split that gains under 1e-6, and keeps gains in single precision.
SAFE_GRADIENT_SIZES = 2.0**-5, 2.0**40
# Within this, two leaves become one in the grower's single-precision scores in about 1 round of 100.
PAIRS_TOLD_APART = 2**16
# Reading a round saves every tree that the grower holds.
MAX_HELD_TREES = 16


class Collective(Cluster):
    """The workers of a distributed fit."""

    def total(self, values: np.ndarray) -> np.ndarray:
        return collective.allreduce(values, collective.Op.SUM).reshape(values.shape)

    def count_before(self, count: int) -> int:
        counts = np.zeros(collective.get_world_size(), np.int64)
        counts[collective.get_rank()] = count
        return int(self.total(counts)[: collective.get_rank()].sum())


class GradientRun(Run):
    _rows: TrainingRows | None = None
    _scores: np.ndarray | None = None  # the grower's own, unscreened; None if it is to be emptied
    _n_held = 0  # rounds in the grower

    def set_param(self, *arguments: Any) -> None:
        super().set_param(*arguments)
        self._scores = None

    def grow(self, matrix: xgboost.DMatrix, iteration: int, objective: Objective | None) -> None:
        if self._rows is None:
            self._rows = self._start(matrix, objective)
        else:
            self._rows.compute_gradients()
        rows, settings = self._rows, self.settings
        rate = float(settings.tree["subsample"])
        before = self._empty_grower(matrix, rate) if self._scores is None else self._scores
        derivatives = rows.draw_bag(settings.seed, self.screener.round_index, rate, self._scale)
        boost(self._grower, matrix, iteration, derivatives)
        del derivatives  # makes room for the scores and leaves
        self._n_held += 1

        forest = self._model.last_round(self._grower, settings.learning_rate, self._scale)
        after = predict_margins(self._grower, matrix)
        leaves = forest.find_leaves(before.T, after.T, rows.n_threads, self._scale)
        self._scores = after if leaves is not None and self._may_keep_trees(forest) else None
        if leaves is None:
            leaves = self._walked_leaves(forest, matrix)
        self.rounds.append(forest, self.screener.screen_rows(forest, leaves, rows, settings.learning_rate))

    def _empty_grower(self, matrix: xgboost.DMatrix, rate: float) -> np.ndarray:
        """Drop the grower's trees, and return its scores: zero, or the matrix's base margin."""
        load(self._grower, self._empty_model, self.settings.for_given_gradients(self._scale, rate))
        # With a seed of its own, the columns that it samples do not depend on what other boosters drew.
        self._grower.set_param({"seed": round_key(self.settings.seed, self.screener.round_index)})
        self._n_held = 0
        # This also makes the cache that the host adds new leaves to, with no walk.
        return predict_margins(self._grower, matrix)

    def _may_keep_trees(self, forest: XGBoostForest) -> bool:
        """Emptying the grower costs as much as a small round, but old trees blur the scores of new leaves."""
        n_pairs = (forest.n_splits + forest.n_trees) ** 2 / forest.n_trees
        limit = min(MAX_HELD_TREES / forest.n_trees, PAIRS_TOLD_APART / n_pairs)
        # An emptied grower shares a seed with the other workers, so all must be emptied together.
        return self._n_held < limit and not collective.is_distributed()

    def _start(self, matrix: xgboost.DMatrix, objective: Objective | None) -> TrainingRows:
        """Prepare the grower, and return the rows with their first gradients."""
        if objective is None:
            self.settings.check_objective(reads_rows=True)
        self._rehearse(matrix, objective is not None)
        self._grower, self._empty_model = self._host.copy(), self._model.for_growing()
        self.screener.describe_grower(self._count_bins(matrix), self.settings)

        n_rows = matrix.num_row()
        margins = np.array(self.margins(matrix).reshape(n_rows, self._model.n_outputs).T, float, order="C")
        del self._margins[matrix]
        weights = matrix.get_weight()
        # In ranking, weights belong to groups, and only the objective can apply them.
        row_weights = weights if len(weights) == n_rows > 0 else None
        loss: BuiltInObjective | CustomObjective
        if objective is None:
            labels = matrix.get_label()
            loss = self.settings.built_in_objective(
                labels.reshape(n_rows, -1 if n_rows else 1).T, row_weights
            )
        else:
            loss = partial(call_objective, objective, matrix=matrix)
        cluster = Collective() if collective.is_distributed() else Cluster()
        rows = TrainingRows(margins, loss, row_weights, self.settings.n_threads, cluster)
        rows.compute_gradients()
        size, (smallest, largest) = rows.gradient_size(), SAFE_GRADIENT_SIZES
        self._scale = (
            2.0 ** -round(math.log2(size)) if 0 < size < smallest or largest < size < math.inf else 1.0
        )
        return rows

    def _rehearse(self, matrix: xgboost.DMatrix, custom: bool) -> None:
        """Let the host check the labels, estimate the base score and bin the matrix, by growing a stump."""
        stand_in = self._host.copy()
        stand_in.set_param({"max_depth": 1})
        stand_in.update(matrix, 0, (lambda margins, _: (margins * 0, margins * 0 + 1)) if custom else None)
        self._model = Model(stand_in)

    def _count_bins(self, matrix: xgboost.DMatrix) -> np.ndarray:
        if self.settings.uses_bins:
            # Each numeric feature's cuts are the edges of its bins, the outer two included.
            edges = np.diff(matrix.get_quantile_cut()[0].astype(int))
            return edges - (np.array(matrix.feature_types or "q") != "c")
        return np.full(matrix.num_col(), min(matrix.num_row(), int(self.settings.tree["max_bin"])))

    def _walked_leaves(self, forest: XGBoostForest, matrix: xgboost.DMatrix) -> np.ndarray:
        # Not a slice of the grower: on 3.2 a slice forgets how to recode categories.
        model = self._model.write([saved_round(forest.trees, forest.n_outputs)])
        self._loaded_rounds = None
        walker = load(self._evaluator, model, self.settings.text)
        if not isinstance(matrix, xgboost.QuantileDMatrix | xgboost.ExtMemQuantileDMatrix):
            # On a GPU, 3.4 names wrong leaves for missing values in the last rows of an unbinned matrix.
            walker.set_param({"device": "cpu"})
        nodes = walker.predict(matrix, pred_leaf=True)
        return np.array(nodes.reshape(matrix.num_row(), forest.n_trees).T, np.int32, order="C")
