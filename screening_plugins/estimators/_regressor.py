"""The regressor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from screening_plugins import tables
from screening_plugins.estimators._base import Rows, ScreeningEstimator, Task, counted
from screening_plugins.estimators._docstrings import documented
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._objectives import Objective, for_targets, regression_loss
from screening_plugins.losses import SeveralTargets, Stacked
from screening_plugins.tables._targets import on_host
from screening_plugins.tables._units import Units


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class ScreeningRegressor(RegressorMixin, ScreeningEstimator):
    """Gradient-boosted trees that screen their own splits and stop by themselves.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        Or "absolute_error", "quantile", "pseudo_huber", "poisson", "gamma" or "tweedie". A function takes
        `(y, margins)` and returns each row's gradient and hessian, and optionally its loss. Weights are
        applied afterwards, and `predict` gives the margins.
    quantile : float or ascending sequence of float, optional
        The level of the quantile loss. A sequence gives a column for each level, and they never cross.
    loss_parameter : float, optional
        Tweedie's variance power (1.5 by default), or the residual at which pseudo-Huber turns linear (by
        default half of y's median absolute deviation).
    {arguments}
    """

    _kind = "ScreeningRegressor"

    loss: str | Objective = "squared_error"
    quantile: float | Sequence[float] | None = None
    loss_parameter: float | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @documented
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Find on held-out rows how long to train, and then train on all rows.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,), or (n_rows, n_targets) in any units
        {rows}
        """
        validation = Rows(X_val, y_val, sample_weight_val, offset_val)
        self._fit(Rows(X, y, sample_weight, offset, groups, time), validation, eval_set)
        return self

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Predict y, in its own units. Several targets, or several quantiles, get a column each."""
        return self._predictions(self._margins(X, offset))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """What `predict` gives after each round."""
        return map(self._predictions, self._staged_margins(X, offset))

    def _predictions(self, margins: np.ndarray) -> np.ndarray:
        link = self._fitted.link
        return link.inverse_link(margins).T if isinstance(link, Stacked) else link.inverse_link(margins)[0]

    def _read_task(self, rows: Rows, n_rows: int) -> Task:
        loss = regression_loss(self.loss, self.loss_parameter, self.quantile)
        y, weights = self._read_columns(rows, n_rows)
        if y.ndim == 1:
            loss.check_training_targets(counted(y, weights))
        loss = for_targets(loss, y, weights, scale=self.loss_parameter is None)
        return Task(loss, y, weights, Units.read(n_rows, rows.groups, rows.time))

    def _read_targets(self, rows: Rows, n_rows: int, task: Task) -> tuple[np.ndarray, np.ndarray | None]:
        y, weights = self._read_columns(rows, n_rows)
        if y.shape[1:] != task.y.shape[1:]:
            expected = task.loss.n_outputs if isinstance(task.loss, SeveralTargets) else 1
            raise ValueError(
                f"y has shape {tuple(y.shape)}, but the training rows have {expected} target(s)."
            )
        task.loss.check_targets(counted(y, weights))
        return y, weights

    def _read_columns(self, rows: Rows, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
        reader, shape = self._reader(rows.X), getattr(rows.y, "shape", None) or np.shape(on_host(rows.y, "y"))
        weights = reader.read_weights(rows.weights, n_rows)
        if len(shape) != 2 or shape[1] < 2:
            return reader.read_targets(rows.y, n_rows), weights
        y = np.column_stack([tables.read_targets(column, n_rows) for column in on_host(rows.y, "y").T])
        return reader.read_targets(y.ravel(), y.size).reshape(y.shape), weights

    def _adopt(self, fitted: Fitted) -> None:
        if fitted.classes is not None:
            raise ValueError("a regressor has no classes")
        super()._adopt(fitted)
