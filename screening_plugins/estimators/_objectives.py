"""From an estimator's `loss` argument, a name or the user's function, to a `Loss`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from screening_plugins.data._targets import on_host
from screening_plugins.estimators._checks import share
from screening_plugins.losses import (
    LOSSES,
    REGRESSION_LOSSES,
    Logistic,
    Loss,
    Quantile,
    Quantiles,
    SeveralTargets,
    Softmax,
    SquaredError,
)
from screening_plugins.losses._custom import CustomLoss

Objective = Callable[[np.ndarray, np.ndarray], Sequence[np.ndarray]]


_WITH_PARAMETER = ("tweedie", "pseudo_huber")


def regression_loss(loss: Any, parameter: Any = None, quantile: Any = None) -> Loss:
    """The loss of one target."""
    if not callable(loss) and loss not in REGRESSION_LOSSES:
        raise ValueError(f"loss must be a function or one of {REGRESSION_LOSSES}, not {loss!r}.")
    if parameter is not None and loss not in _WITH_PARAMETER:
        raise ValueError(f"loss_parameter applies only to the losses {_WITH_PARAMETER}, not to {loss!r}.")
    if (quantile is None) == (loss == "quantile"):
        raise ValueError(
            f"loss='quantile' and a level in quantile need each other, but got {loss=} and {quantile=}."
        )
    if callable(loss):
        return CustomLoss(function=loss, link=SquaredError())
    if loss == "quantile":
        if np.ndim(quantile) == 0:
            return Quantile(parameter=share(quantile, "quantile"))
        return Quantiles.of([share(level, "quantile") for level in quantile])
    default = LOSSES[loss]().for_trees()
    return default if parameter is None else replace(default, parameter=float(parameter))


def classification_loss(loss: Any, n_classes: int) -> Loss:
    link = Logistic() if n_classes == 2 else Softmax(n_outputs=n_classes)
    if callable(loss):
        return CustomLoss(function=loss, link=link, n_outputs=link.n_outputs)
    if loss != "log_loss":
        raise ValueError(f"loss must be a function or 'log_loss', not {loss!r}.")
    return link


def for_targets(loss: Loss, y: np.ndarray, weights: np.ndarray | None, *, scale: bool = True) -> Loss:
    """The loss for each column of y. With `scale`, a parameter in y's unit is chosen from y."""
    if y.ndim == 1 and (not scale or type(loss).scaled_to is Loss.scaled_to):  # spares a copy from the GPU
        return loss
    y, weights = on_host(y, "y"), None if weights is None else on_host(weights, "sample_weight")
    if y.ndim == 1:
        return loss.scaled_to(y, weights)
    if loss.levels:
        raise ValueError("Several targets take one quantile, not a list. Fit a model for each target.")
    if weights is not None:
        y, weights = y[weights > 0], weights[weights > 0]
    return SeveralTargets.of([for_targets(loss, column, weights, scale=scale) for column in y.T], y, weights)
