"""Screening with access to the rows: LightGBM only grows trees on the gradients that it is given.

It does so in a booster of our own, whose running scores matter to nobody and only tell each row's leaf.
"""

import math
from typing import Any

import lightgbm
import numpy as np

from screening_plugins._sampling import round_key
from screening_plugins.hosts._engine import Recipe
from screening_plugins.hosts._forest import Round, RoundTrees
from screening_plugins.hosts._rows import TrainingRows
from screening_plugins.hosts._screener import Screener, divergence
from screening_plugins.lightgbm._evaluator import Evaluator
from screening_plugins.lightgbm._format import LightGBMForest
from screening_plugins.lightgbm._host import Host, new_booster
from screening_plugins.lightgbm._run import LightGBMRun, datasets, new_forest
from screening_plugins.lightgbm._settings import LightGBMSettings

# Outside the bag hessians are zero, and the host fails on a side whose sum is only rounding error.
LEAST_HESSIAN = 1e-10  # for each row
DEFAULT_LEVEL_LIMITS = 10, 100  # cat_smooth and min_data_per_group


class LightGBMGrower:
    """Grows and screens rounds for a pilot or for the user's model, and keeps none of them."""

    def __init__(
        self,
        params: dict[str, Any],
        settings: LightGBMSettings,
        datasets: list[lightgbm.Dataset],
        bin_counts: np.ndarray,
        rows: TrainingRows,
        recipe: Recipe,
    ) -> None:
        self.rows, self._screener, self._bin_counts = rows, recipe.screener, bin_counts
        self.recipe, self.held_out_margins = recipe, rows.held_out_margins
        self._own_subsample = recipe.subsample if settings.subsample == 1 else 1.0
        self._owner_share = 1.0
        if recipe.owners is not None:
            self._owner_share = np.mean((recipe.owners == np.arange(len(recipe.owners)))[recipe.owners >= 0])
        changes = {**recipe.changes, **self._take_up(settings), "objective": "none", "metric": "None"}
        self._booster = new_booster(params, datasets[0], **changes)
        for dataset in datasets[1:]:
            self._booster.add_valid(dataset, "")
        self._host = Host(self._booster)
        self.round_index = self._host.count_rounds()
        self._shapes = [(len(rows.margins), dataset.num_data()) for dataset in datasets]
        self.scores = self._host.read_scores(self._shapes)
        self.other_leaves: list[np.ndarray] = []  # of the validation sets' rows, in the last round

    def follow(self, settings: LightGBMSettings, params: dict[str, Any]) -> None:
        # Setting any parameter restarts the random thresholds of extra_trees.
        seed = round_key(int(settings["extra_seed"]), self.round_index) >> 2
        self._host.set_parameters(**params | self._take_up(settings) | {"extra_seed": seed})

    def _take_up(self, settings: LightGBMSettings) -> dict[str, Any]:
        """Return the parameters that the booster must have in place of the user's."""
        self._settings, learns = settings, self._screener.learns
        self._screener.follow(settings, self.rows.safe_step)
        self._rate = settings.subsample if settings.subsample < 1 else self._own_subsample
        self._period = settings.bagging_freq if learns and settings.subsample < 1 else 1
        self._penalties = settings.category_penalties(self._bin_counts) * learns
        self._describes = self._penalties.any() or settings.directions.any()
        # The host takes the rows of zero hessian to be spread evenly, and counts them towards a leaf.
        share = self._rate * self._owner_share if learns else 1
        least_rows, least_hessian = (
            int(settings["min_data_in_leaf"]),
            float(settings["min_sum_hessian_in_leaf"]),
        )
        # The same count decides which levels are common enough to split on. The defaults hide many as it is,
        # so our own bag does not add to them.
        limits = float(settings["cat_smooth"]), int(settings["min_data_per_group"])
        counted = share / self._own_subsample if learns and limits == DEFAULT_LEVEL_LIMITS else share
        categories = {"cat_smooth": limits[0] / counted, "min_data_per_group": math.ceil(limits[1] / counted)}
        # It also rounds its estimate in each bin, so where a hessian is a count, that is the surer limit.
        if learns and self.rows.has_unit_hessians:
            least_hessian, share = max(least_hessian, least_rows - 0.5), self._owner_share
        return categories | {
            "bagging_freq": 0,
            "min_data_in_leaf": math.ceil(least_rows / share),
            "min_sum_hessian_in_leaf": least_hessian or LEAST_HESSIAN * self.rows.margins.shape[1],
        }

    def grow(self) -> Round:
        rows, n_rounds = self.rows, self._host.count_rounds()
        self._host.grow(rows.draw_bag(self._settings.seed, self.round_index // self._period, self._rate))
        self.round_index += 1
        # The learned rule shrinks by far more than the missing digits, so it need not pay for them.
        forest = new_forest(self._host, n_rounds, len(rows.margins), not self._screener.learns)
        if self._describes:
            forest.describe_splits(self._settings.directions, self._penalties)
        leaves, *self.other_leaves = self._read_leaves(forest) or self._label_leaves(forest)
        return Round.of(forest, self._screener.screen_rows(forest, leaves, rows))

    def held_out_loss(self) -> float:
        return self.rows.held_out_loss()

    def _read_leaves(self, forest: RoundTrees) -> list[np.ndarray] | None:
        """The leaves of each dataset's rows, if the changes in their scores tell."""
        scores, found = self._host.read_scores(self._shapes), []
        for before, after in zip(self.scores, scores, strict=True):
            if (leaves := forest.find_leaves(before, after, self.rows.n_threads)) is None:
                return None
            found.append(leaves)
        self.scores = scores
        return found

    def _label_leaves(self, forest: LightGBMForest) -> list[np.ndarray]:
        """Retracting the round walks its trees, and can leave evenly spaced labels in the scores."""
        largest = max(np.abs(values).max() for values in (forest.step, *self.scores))
        # Far above rounding, and above the 1e-35 under which LightGBM takes a leaf's value for zero.
        labels = np.arange(len(forest.step)) * max(largest * 2.0**-40, 1e-30)
        labelled = RoundTrees(forest.n_outputs, forest.starts, forest.children, forest.gain, labels)
        self._host.retract_round(forest.at_leaves(forest.step - labels))
        if (leaves := self._read_leaves(labelled)) is None:
            raise divergence()
        return leaves


class LightGBMGradientRun(LightGBMRun):
    """The user's booster stays untrained, and only takes changes of parameters. `bias` starts the model."""

    member = 0
    _train_shift: np.ndarray | None = None  # in the model, but not in the margins that it was grown on

    def __init__(
        self,
        booster: lightgbm.Booster,
        settings: LightGBMSettings,
        screener: Screener,
        growers: list[LightGBMGrower],
        bias: np.ndarray | None,
    ) -> None:
        super().__init__(booster, settings, screener)
        self._growers, self._bias = growers, bias
        self._datasets, self._evaluator = datasets(booster), Evaluator(settings)
        self._other_margins = [
            scores + (0 if bias is None else bias[:, None]) for scores in growers[0].scores[1:]
        ]

    def grow(self) -> Round:
        grower = self._growers[self.member]
        grown = self.append(grower.grow().scaled(grower.recipe.weight * grower.recipe.screener.stride))
        assert grown.screened is not None
        forest, decision = grown.screened
        for margins, leaves in zip(self._other_margins, grower.other_leaves, strict=True):
            forest.add_to(margins, leaves, decision.step, self._settings.n_threads)
        return grown

    def append(self, grown: Any) -> Round:
        forest, decision = grown.screened
        self._trees += forest.screened(decision, self._bias)
        self._bias = None
        return grown

    def shift(self, constants: np.ndarray) -> None:
        self._bias = constants + (0 if self._bias is None else self._bias)
        self._train_shift = constants[:, None]
        for margins in self._other_margins:
            margins += self._train_shift

    def skip_to(self, n_rounds: int, margins: np.ndarray) -> None:
        self._growers[0].round_index += n_rounds
        self._growers[0].rows.set_margins(margins)

    def follow(self, params: dict[str, Any]) -> LightGBMSettings:
        self._settings = LightGBMSettings(self._host.text(n_rounds=1))
        for grower in self._growers:
            grower.follow(self._settings, params)
        return self._settings

    def evaluate(self, index: int, name: str, feval: Any) -> list[Any]:
        return self._evaluator.evaluate(self._datasets[index], name, self.margins()[index], feval)

    def margins(self) -> list[np.ndarray]:
        own: Any = sum(grower.recipe.weight * grower.rows.margins for grower in self._growers)
        return [own if self._train_shift is None else own + self._train_shift, *self._other_margins]
