"""Losses whose margin is the prediction."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from screening_plugins.losses._loss import NO_XGBOOST_PARAMETER, Derivatives, HostNames, Loss


class SquaredError(Loss):
    name, code = "squared_error", 0
    has_unit_hessians = starts_from_mean = True
    hosts = HostNames(
        xgboost=("reg:squarederror", *NO_XGBOOST_PARAMETER),
        lightgbm=("regression", None),
        catboost=("RMSE", None),
    )

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (margins[0] - y) ** 2 / 2

    def deviances(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (margins[0] - y) ** 2

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        return margins - y, np.ones_like(margins)


@dataclass(frozen=True, kw_only=True)
class PseudoHuber(Loss):
    """`parameter` is the size of residual at which the loss turns from quadratic to linear."""

    name, code = "pseudo_huber", 6
    hosts = HostNames(
        xgboost=("reg:pseudohubererror", "pseudo_huber_param", "huber_slope"),
        lightgbm=("huber", "alpha"),
        catboost=("Huber", "delta"),
    )

    def __post_init__(self) -> None:
        if not 0 < self.parameter < np.inf:
            raise ValueError(f"The pseudo-Huber slope must be positive and finite, got {self.parameter}.")

    @property
    def meaning(self) -> tuple[object, ...]:
        return (self.name,)  # the parameter follows the spread of each fit's y

    def for_trees(self) -> Loss:
        return replace(self, bounded=True)  # far from its target, its own hessian is near 0

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.parameter**2 * (np.hypot(1, (margins[0] - y) / self.parameter) - 1)

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        residuals = margins - y
        stretch = np.hypot(1, residuals / self.parameter)
        return residuals / stretch, 1 / stretch**3

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return np.cbrt(hessians)

    def scaled_to(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """Half the median distance from the median, among the rows that differ from it."""
        distance = np.abs(y - self._constant(y, weights))
        weights = (distance > 0) * (1.0 if weights is None else weights)
        if not weights.any():
            return self
        return replace(self, parameter=float(self._constant(distance, weights)[0]) / 2)

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        # The median, since the outliers that this loss is chosen for would drag the mean.
        return np.quantile(y, [0.5], weights=weights, method="inverted_cdf").astype(np.float64)
