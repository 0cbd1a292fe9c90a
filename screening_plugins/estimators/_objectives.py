"""From an estimator's `loss` argument, a name or the user's function, to a `Loss`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from screening_plugins.losses import LOSSES, Logistic, Loss, Softmax, SquaredError
from screening_plugins.losses._custom import CustomLoss

REGRESSION_LOSSES = ("squared_error", "poisson", "gamma", "tweedie", "pseudo_huber")
_WITH_PARAMETER = ("tweedie", "pseudo_huber")


def regression_loss(loss: Any, parameter: float | None) -> Loss:
    if parameter is not None and loss not in _WITH_PARAMETER:
        raise ValueError(f"loss_parameter applies only to the losses {_WITH_PARAMETER}, not to {loss!r}.")
    if callable(loss):
        return CustomLoss(function=loss, link=SquaredError())
    if loss not in REGRESSION_LOSSES:
        raise ValueError(f"loss must be a function or one of {REGRESSION_LOSSES}, not {loss!r}.")
    # Far from its target, pseudo-Huber's own hessian is near 0, and Newton's step would be huge.
    default = LOSSES[loss](bounded=loss == "pseudo_huber")
    return default if parameter is None else replace(default, parameter=float(parameter))


def classification_loss(loss: Any, n_classes: int) -> Loss:
    link = Logistic() if n_classes == 2 else Softmax(n_outputs=n_classes)
    if callable(loss):
        return CustomLoss(function=loss, link=link, n_outputs=link.n_outputs)
    if loss != "log_loss":
        raise ValueError(f"loss must be a function or 'log_loss', not {loss!r}.")
    return link


def link_of(loss: Loss) -> Loss:
    return loss.link if isinstance(loss, CustomLoss) else loss
