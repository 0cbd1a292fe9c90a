"""From an estimator's `loss` argument, a name or the user's function, to a `Loss`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq

from screening_plugins.losses import LOSSES, Derivatives, Logistic, Loss, Softmax, SquaredError
from screening_plugins.losses._custom import call_objective

REGRESSION_LOSSES = ("squared_error", "poisson", "gamma", "tweedie", "pseudo_huber")
_WITH_PARAMETER = ("tweedie", "pseudo_huber")
_QUADRATURE = list(zip(*np.polynomial.legendre.leggauss(8), strict=True))


@dataclass(frozen=True, kw_only=True)
class CustomLoss(Loss):
    """The user's objective. Margins become predictions as under `link`, which is all that a fit keeps."""

    name = "custom"
    function: Callable[..., Sequence[Any]]
    link: Loss
    origin: tuple[float, ...] = (0.0,)  # margins whose loss counts as 0, if the function gives no losses

    def scaled_to(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        return replace(self, origin=tuple(self.base_score(y, weights)))

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        gradients, hessians, *_ = call_objective(self.function, margins, y)
        return gradients, hessians

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        if losses := call_objective(self.function, margins, y)[2:]:
            return losses[0]
        # The gradient's integral along the line from the origin, by Gauss-Legendre quadrature.
        step = margins - np.array(self.origin)[:, None]
        slopes = (
            weight * self.derivatives(margins - step * (1 - node) / 2, y)[0] for node, weight in _QUADRATURE
        )
        return np.sum(sum(slopes) * step, axis=0) / 2

    def base_score(
        self, y: np.ndarray, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        """Where the mean gradient crosses zero. Newton's method would diverge on a robust loss."""
        if self.n_outputs > 1:
            return self.link.base_score(y, weights, offsets)
        start = np.zeros((1, len(y))) if offsets is None else offsets

        def slope(constant: float) -> float:
            return float(np.average(self.derivatives(start + constant, y)[0][0], weights=weights))

        first = slope(0.0)
        for bound in -np.sign(first) * 2.0 ** np.arange(64):
            if slope(bound) * first < 0:
                return np.array([brentq(slope, 0.0, bound, disp=False)])
        return np.zeros(1)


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
