"""A user's objective, which takes and gives arrays with one row a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq

from screening_plugins.losses._loss import Derivatives, Loss

_QUADRATURE = list(zip(*np.polynomial.legendre.leggauss(8), strict=True))


@dataclass(frozen=True, kw_only=True)
class CustomLoss(Loss):
    """The user's objective. Margins become predictions as under `link`, which is all that a fit keeps."""

    name = "custom"
    function: Callable[..., Sequence[Any]]
    link: Loss
    origin: tuple[float, ...] = (0.0,)  # margins whose loss counts as 0, if the function gives no losses

    @property
    def built_in(self) -> Loss:
        return self.link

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


def call_objective(function: Callable[..., Any], margins: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Gradients and hessians shaped like the margins, and then each row's loss if the function gives it."""
    by_row = margins[0] if len(margins) == 1 else margins.T
    # Copies, since the fit goes on using these arrays whatever the function does to its arguments.
    result = function(y.copy(), by_row.copy())
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        raise ValueError("The objective must return (gradients, hessians) or (gradients, hessians, losses).")
    parts = [np.asarray(part, np.float64) for part in result]
    for part, expected in zip(parts, (by_row.shape, by_row.shape, y.shape), strict=False):
        if part.shape != expected:
            raise ValueError(
                f"The objective returned an array of shape {part.shape}, not of shape {expected}. Gradients "
                "and hessians are shaped like the margins that it is given, and losses like y."
            )
    return [*(np.ascontiguousarray(part.T).reshape(margins.shape) for part in parts[:2]), *parts[2:]]
