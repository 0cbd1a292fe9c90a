"""Screening with access to the rows: XGBoost only grows trees on the gradients that it is given."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from screening_plugins._sampling import round_key
from screening_plugins.hosts._engine import Recipe
from screening_plugins.hosts._forest import Round
from screening_plugins.hosts._rows import BuiltInObjective, Objective, TrainingRows
from screening_plugins.hosts._screener import Screener
from screening_plugins.xgboost._bins import GPUBins
from screening_plugins.xgboost._format import SavedModel, saved_round
from screening_plugins.xgboost._host import (
    boost,
    configure,
    is_binned,
    lend,
    load,
    on_all_workers,
    predict_margins,
)
from screening_plugins.xgboost._run import ScreenedRun, Start
from screening_plugins.xgboost._settings import XGBoostSettings
from screening_plugins.xgboost._trees import XGBoostForest

# XGBoost makes no split that gains under 1e-6, and keeps gains in single precision.
SAFE_GRADIENT_SIZES = 2.0**-5, 2.0**40
# Within this, two leaves become one in the grower's single-precision scores in about 1 round of 100.
PAIRS_TOLD_APART = 2**16
# Reading a round saves every tree that the grower holds.
MAX_HELD_TREES = 16


class XGBoostGrower:
    """Grows and screens rounds for a pilot or for the user's model, and keeps none of them."""

    def __init__(
        self, start: Start, model: SavedModel, rows: TrainingRows, bins: GPUBins | None, recipe: Recipe
    ) -> None:
        self._bins, self._has_base_margin = bins, len(start.matrix.get_base_margin()) > 0
        self.rows, self._model, self._screener, self._matrix = rows, model, recipe.screener, start.matrix
        self.recipe = recipe
        self.held_out_loss, self.held_out_margins = rows.held_out_loss, rows.held_out_margins
        self.round_index = start.booster.num_boosted_rounds()
        self._own_subsample = recipe.subsample if start.settings.subsample == 1 else 1.0
        self._booster, self._walker = start.booster.copy(), start.booster.copy()
        size, (smallest, largest) = rows.gradient_size(), SAFE_GRADIENT_SIZES
        is_unsafe = 0 < size < smallest or largest < size < math.inf
        self._scale = 2.0 ** -round(math.log2(size)) if is_unsafe else 1.0
        self._empty_model = model.for_growing(start.settings.grower_objective).write([])
        self.follow(start.settings)

    def follow(self, settings: XGBoostSettings) -> None:
        self._settings = settings
        self._config = settings.for_given_gradients(self._scale, **self.recipe.changes)
        self._screener.follow(settings, self.rows.safe_step)
        self._scores: Any = None  # the booster's own, unscreened
        self._n_held = 0  # rounds in the booster; 0 if it is to be emptied

    def grow(self) -> Round:
        rows, settings, matrix = self.rows, self._settings, self._matrix
        rate = settings.subsample if settings.subsample < 1 else self._own_subsample
        derivatives = rows.draw_bag(settings.seed, self.round_index, rate, self._scale)
        with lend(matrix):
            if not self._n_held:
                self._empty_booster()
            boost(self._booster, matrix, self.round_index, derivatives)
            del derivatives  # makes room for the scores and leaves
            forest = self._model.last_round(self._booster, settings, self._scale)
            leaves = self._bins.find_leaves(forest) if self._bins else self._leaves_by_scores(forest)
        self.round_index += 1
        are_found = on_all_workers(leaves is not None)
        self._n_held = self._n_held + 1 if are_found and self._may_keep_trees(forest) else 0
        if not self._n_held:
            self._scores = None
        if not are_found:
            self._bins = None  # the host no longer has those
            leaves = rows.copy_in(self._walked_leaves(forest))
        return Round.of(forest, self._screener.screen_rows(forest, leaves, rows))

    def _empty_booster(self) -> None:
        load(self._booster, self._empty_model, self._config, None)
        # With a seed of its own, the columns that it samples do not depend on what other boosters drew.
        seed = round_key(self._settings.seed, self.round_index)
        configure(self._booster, self._settings.named_updater, seed=seed)
        if not self._bins or self._has_base_margin:  # see `boost`
            # This also makes the cache that the host adds new leaves to, with no walk.
            self._scores = predict_margins(self._booster, self._matrix, self.rows.copy_in)

    def _leaves_by_scores(self, forest: XGBoostForest) -> Any:
        before, self._scores = self._scores, predict_margins(self._booster, self._matrix, self.rows.copy_in)
        return self.rows.find_leaves(forest, before.T, self._scores.T, self._scale)

    def _may_keep_trees(self, forest: XGBoostForest) -> bool:
        """Emptying the booster costs as much as a small round, but old trees blur new leaves' scores."""
        n_pairs = (forest.n_splits + forest.n_trees) ** 2 / forest.n_trees
        limit = min(MAX_HELD_TREES / forest.n_trees, math.inf if self._bins else PAIRS_TOLD_APART / n_pairs)
        return self._n_held + 1 < limit

    def _walked_leaves(self, forest: XGBoostForest) -> np.ndarray:
        # Not a slice of the booster: on 3.2 a slice forgets how to recode categories.
        model, matrix = self._model.write([saved_round(forest.trees, forest.n_outputs)]), self._matrix
        walker = load(self._walker, model, self._settings.text, None)
        if not is_binned(matrix):
            # On a GPU, 3.4 names wrong leaves for missing values in the last rows of an unbinned matrix.
            walker.set_param({"device": "cpu"})
        nodes = walker.predict(matrix, pred_leaf=True)
        return np.array(nodes.reshape(matrix.num_row(), forest.n_trees).T, np.int32, order="C")


class XGBoostGradientRun(ScreenedRun):
    """`bias` goes into the first trees. `objective_under` gives the objective after a change of settings."""

    member = 0

    def __init__(
        self,
        start: Start,
        screener: Screener,
        model: SavedModel,
        growers: list[XGBoostGrower],
        bias: np.ndarray | None,
        objective_under: Callable[[XGBoostSettings], Objective],
    ) -> None:
        super().__init__(start, screener)
        self._model, self._growers, self._bias, self._objective_under = model, growers, bias, objective_under

    def follow(self, settings: XGBoostSettings, *arguments: Any) -> None:
        changes_objective = settings.objective_parameters != self._settings.objective_parameters
        super().follow(settings, *arguments)
        objective = self._objective_under(settings) if changes_objective else None
        for grower in self._growers:
            if isinstance(objective, BuiltInObjective):
                grower.rows.set_objective(objective)
            grower.follow(settings)

    def grow(self) -> Round:
        grower = self._growers[self.member]
        return self.append(grower.grow().scaled(grower.recipe.weight * grower.recipe.screener.stride))

    def append(self, grown: Round) -> Round:
        assert grown.screened is not None
        forest, decision = grown.screened
        self._rounds.append(forest, decision if self._bias is None else forest.shifted(decision, self._bias))
        self._bias = None
        return grown

    def shift(self, constants: np.ndarray) -> None:
        self._bias = constants

    def skip_to(self, n_rounds: int, margins: np.ndarray) -> None:
        self._growers[0].round_index += n_rounds
        self._growers[0].rows.set_margins(margins)
