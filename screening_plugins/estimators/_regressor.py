"""The regressor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils import Tags

from screening_plugins.boosting._boosting import Fit, HeldOut
from screening_plugins.boosting._intervals import calibrate, centres
from screening_plugins.boosting._training import Training
from screening_plugins.data import read_targets
from screening_plugins.data._dataset import host_table
from screening_plugins.data._reading import is_on_device
from screening_plugins.data._splits import FEWEST_UNITS
from screening_plugins.data._table import to_numpy
from screening_plugins.data._targets import on_host
from screening_plugins.data._units import Units
from screening_plugins.estimators._base import RawRows, ScreeningEstimator, Task, counted
from screening_plugins.estimators._checks import seconds, share
from screening_plugins.estimators._continuing import share_seen
from screening_plugins.estimators._dask import lazily
from screening_plugins.estimators._describing import importances
from screening_plugins.estimators._docstrings import documented
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._host_arguments import translating
from screening_plugins.estimators._margins import margins_of, margins_with_offsets
from screening_plugins.estimators._objectives import Objective, for_targets, regression_loss
from screening_plugins.losses._outputs import HostMargins

MOSTLY_SEEN = 0.5  # an evaluation set with this share of training rows calibrates nothing
OVERTIME = 0.1  # of a time limit, for the intervals


@documented
@translating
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
    scoring : str or callable, optional
        A scikit-learn scorer or its name. It decides when to stop, the blend and the pruning, on held-out
        rows and with their weights. By default the loss does. Trees are grown on the loss either way.
    {arguments}
    """

    _kind = "ScreeningRegressor"

    loss: str | Objective = "squared_error"
    quantile: float | Sequence[float] | None = None
    loss_parameter: float | None = None
    scoring: Any = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @lazily
    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Predict y, in its own units. Several targets, or several quantiles, get a column each."""
        return self._outputs(X, offset).predictions(self._fitted.link)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """R². For a list of quantiles, the mean share of a constant's pinball loss that they remove."""
        y, weights = (to_numpy(one) if is_on_device(one) else one for one in (y, sample_weight))
        link = self._checked_fit().link
        predicted = HostMargins(self._margins(X, offset)).predictions(link)
        if not link.levels:
            return float(r2_score(y, predicted, sample_weight=weights))
        scores = [
            d2_pinball_score(y, column, sample_weight=weights, alpha=level)
            for level, column in zip(link.levels, predicted.T, strict=True)
        ]
        return float(np.mean(scores))

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """What `predict` gives after each round."""
        return (stage.predictions(self._fitted.link) for stage in self._staged_outputs(X, offset))

    @lazily
    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> np.ndarray:
        """A lower and an upper bound, between which y falls in about `coverage` of new rows.

        That is a share of all rows like the held-out ones, not a chance for each single row. The bounds are
        wider where the model's errors were larger.

        Returns
        -------
        ndarray of shape (n_rows, 2), or (n_rows, n_targets, 2)
        """
        coverage, (table, offsets), fitted = share(coverage, "coverage"), self._read(X, offset), self._fitted
        if not fitted.intervals:
            raise ValueError(
                "predict_interval needs rows that were held out from the fit, and this model had none. Fit "
                f"it with the default params on at least {FEWEST_UNITS} rows, or pass X_val and y_val to fit."
            )
        margins, table = margins_of(fitted, table, self.n_jobs), host_table(table)
        targets = centres(margins if offsets is None else margins + offsets, fitted.link)
        bounds = [
            intervals.predict(table, centre, coverage, self.n_jobs)
            for intervals, centre in zip(fitted.intervals, targets, strict=True)
        ]
        return np.stack(bounds, axis=1) if len(bounds) > 1 else bounds[0]

    def _completed(self, fitted: Fitted, training: Training, fit: Fit) -> Fitted:
        held_out, train = fit.held_out, training.train.on_host()
        # The user's own rows come first if they may have stopped the model short of its pilots.
        if training.scored and (training.validation is not None or training.patience or not held_out):
            data = training.scored[-1]
            if data is training.validation or share_seen(fitted, data, self.n_jobs) < MOSTLY_SEEN:
                held_out = [HeldOut(data, margins_with_offsets(fitted, data, self.n_jobs))]
        if not held_out:
            return fitted
        intervals = calibrate(
            held_out,
            fitted.link,
            targets=counted(train.y, train.weights),
            importances=importances(fitted),
            n_jobs=self.n_jobs,
            deadline=training.deadline + OVERTIME * seconds(self.time_limit, "time_limit"),
        )
        return replace(fitted, intervals=intervals)

    def _read_task(self, rows: RawRows, n_rows: int) -> Task:
        loss = regression_loss(self.loss, self.loss_parameter, self.quantile)
        y, weights = self._read_columns(rows, n_rows)
        for column in [counted(y, weights)] if y.ndim == 1 else counted(y, weights).T:
            loss.check_training_targets(column)
        loss = for_targets(loss, y, weights, scale=self.loss_parameter is None)
        return Task(loss, y, weights, Units.read(n_rows, rows.groups, rows.time))

    def _read_targets(self, rows: RawRows, n_rows: int, task: Task) -> tuple[np.ndarray, np.ndarray | None]:
        y, weights = self._read_columns(rows, n_rows)
        if y.shape[1:] != task.y.shape[1:]:
            raise ValueError(
                f"y has shape {tuple(y.shape)}, but the training rows have {task.loss.n_targets} target(s)."
            )
        task.loss.check_targets(counted(y, weights))
        return y, weights

    def _read_columns(self, rows: RawRows, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
        reader, shape = self._reader(rows.X), getattr(rows.y, "shape", None) or np.shape(on_host(rows.y, "y"))
        weights = reader.read_weights(rows.weights, n_rows)
        if len(shape) != 2 or shape[1] < 2:
            return reader.read_targets(rows.y, n_rows), weights
        y = np.column_stack([read_targets(column, n_rows) for column in on_host(rows.y, "y").T])
        return reader.read_targets(y.ravel(), y.size).reshape(y.shape), weights

    def _adopt(self, fitted: Fitted) -> None:
        if fitted.classes is not None:
            raise ValueError("a regressor has no classes")
        if len(fitted.intervals) not in (0, fitted.link.n_targets):
            raise ValueError("its intervals do not fit its targets")
        super()._adopt(fitted)
