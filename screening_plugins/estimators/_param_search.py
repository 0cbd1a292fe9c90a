"""A cross-validated grid search over the fixed rule's two parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import product
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import KFold, StratifiedKFold, check_cv, cross_val_score
from sklearn.utils.validation import check_is_fitted

from screening_plugins._progress import progress_bar
from screening_plugins.data import count_rows, read_targets
from screening_plugins.estimators._booster import ScreeningBooster, objective_loss
from screening_plugins.estimators._checks import seed
from screening_plugins.screening._params import ScreeningParams

_BOOSTER_ARGUMENTS = (
    *("n_estimators", "learning_rate", "max_depth", "min_samples_leaf", "num_bins"),
    *("tree_type", "objective", "device", "n_jobs"),
)


def _loss(booster: ScreeningBooster, X: Any, y: np.ndarray) -> float:
    """Log loss, which also takes targets between 0 and 1, or RMSE."""
    loss = objective_loss(booster.objective).mean(booster.predict(X)[None], y)
    return loss if booster.objective == "binary" else float(np.sqrt(2 * loss))


@dataclass(eq=False, repr=False)
class ScreeningParamSearch(BaseEstimator):
    """Choose `ScreeningBooster`'s `(s_w, s_r)` by cross-validation, as ibu-boost's class does.

    Parameters
    ----------
    s_w_grid, s_r_grid : sequence of float
        Every pair is scored. Only a pair's threshold shapes the trees, so equal thresholds are fitted once.
    cv : int or scikit-learn splitter, default=3
        A number of shuffled folds, stratified under the binary objective.
    n_estimators, learning_rate, max_depth, min_samples_leaf, num_bins, tree_type, objective, device, n_jobs
        Passed to `ScreeningBooster`.
    lam, standardize
        Passed to `ScreeningParams`.
    random_state : int, RandomState, Generator or None, default=0
        Shuffles the folds.
    verbose : bool, optional
        True shows a bar and prints the results. By default a long search shows a bar on a terminal.

    Attributes
    ----------
    best_params_ : ScreeningParams
        Ready for `ScreeningBooster(params=...)`. The first in the grid wins a tie.
    best_score_ : float
        Its mean RMSE or log loss. Lower is better.
    cv_results_ : list of dict
        `s_w`, `s_r`, `threshold`, `mean_score` and `std_score` of each pair.
    """

    s_w_grid: Sequence[float] = (-4.0, -2.0, 0.0)
    s_r_grid: Sequence[float] = (-6.0, -4.0, -2.0, 0.0)
    cv: Any = 3
    _: KW_ONLY
    n_estimators: int = 50
    learning_rate: float = 0.1
    max_depth: int = 6
    min_samples_leaf: int = 20
    num_bins: int = 255
    lam: float = 1.0
    standardize: bool = True
    tree_type: str = "oblivious"
    objective: str = "regression"
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: Any = 0
    verbose: bool | None = None

    def fit(self, X: Any, y: Any) -> Self:
        """Score every pair on the same folds."""
        grid = [
            ScreeningParams(*pair, self.lam, self.standardize)
            for pair in product(self.s_w_grid, self.s_r_grid)
        ]
        if not grid:
            raise ValueError("s_w_grid and s_r_grid must each hold at least one value.")
        # Only a pair's threshold shapes the trees.
        distinct = {params.threshold: params for params in grid}
        targets = read_targets(y, count_rows(X))
        folds = list(self._splitter().split(X, targets))
        settings, losses = {name: getattr(self, name) for name in _BOOSTER_ARGUMENTS}, {}
        with progress_bar(self.verbose, len(distinct), " settings") as bar:
            for threshold, params in distinct.items():
                booster = ScreeningBooster(params=params, progress=False, **settings)
                losses[threshold] = cross_val_score(
                    booster, X, targets, scoring=_loss, cv=folds, error_score="raise"
                )
                bar.update()
        self.cv_results_ = [
            {
                "s_w": params.s_w,
                "s_r": params.s_r,
                "threshold": params.threshold,
                "mean_score": float(losses[params.threshold].mean()),
                "std_score": float(losses[params.threshold].std()),
            }
            for params in grid
        ]
        best = int(np.argmin([result["mean_score"] for result in self.cv_results_]))
        self.best_params_, self.best_score_ = grid[best], self.cv_results_[best]["mean_score"]
        if self.verbose:
            print(self.results_table())
        return self

    def results_table(self) -> str:
        """The results as text, best first."""
        check_is_fitted(self)
        metric = "log loss" if self.objective == "binary" else "RMSE"
        lines = [
            "{s_w:7.2f} {s_r:7.2f} {threshold:11.3g} {mean_score:11.5g} {std_score:11.3g}".format(**result)
            for result in sorted(self.cv_results_, key=lambda result: result["mean_score"])
        ]
        lines[0] += "  best"
        return "\n".join([f"{'s_w':>7} {'s_r':>7} {'threshold':>11} {metric:>11} {'std':>11}", *lines])

    def _splitter(self) -> Any:
        if not isinstance(self.cv, Integral):
            return check_cv(self.cv)
        splitter = StratifiedKFold if self.objective == "binary" else KFold
        return splitter(self.cv, shuffle=True, random_state=seed(self.random_state))
