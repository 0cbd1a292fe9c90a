"""Losses for counts and amounts, whose margin is the logarithm of the prediction."""

from dataclasses import dataclass

import numpy as np

from screening_plugins.losses._loss import MIN_SHARE, NO_XGBOOST_PARAMETER, Derivatives, HostNames, Loss

MAX_EXPONENT = 700.0  # exp of this is still finite


def _exp(exponent: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(exponent, -MAX_EXPONENT, MAX_EXPONENT))


class LogLink(Loss):
    max_step, has_log_link, starts_from_mean = 1.0, True, True

    def deviances(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.values(margins, y) - self.values(np.log(np.maximum(y, MIN_SHARE))[None], y)

    def margins_of(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(predictions.clip(np.finfo(float).tiny))

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return _exp(margins)

    def check_targets(self, y: np.ndarray) -> None:
        if y.min() < 0:
            raise ValueError(f"The {self.name} loss needs y >= 0, but the least y is {y.min()}.")

    def check_training_targets(self, y: np.ndarray) -> None:
        self.check_targets(y)
        if y.max() == 0:
            raise ValueError(f"The {self.name} loss cannot be fitted to a y that is all zero.")

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.log(super()._constant(y, weights))


class Poisson(LogLink):
    name, code, variance_power = "poisson", 3, 1.0
    hosts = HostNames(
        xgboost=("count:poisson", "poisson_regression_param", "max_delta_step"),
        lightgbm=("poisson", None),
        catboost=("Poisson", None),
    )

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _exp(margins[0]) - y * margins[0]

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        rate = _exp(margins)
        return rate - y, rate

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return hessians - gradients / 3

    def hessian_unit(self, y: np.ndarray) -> float:
        return min(float(y.max()), 1.0)  # counts reach 1, however rare they are


class Gamma(LogLink):
    name, code, variance_power = "gamma", 4, 2.0
    hosts = HostNames(
        xgboost=("reg:gamma", *NO_XGBOOST_PARAMETER), lightgbm=("gamma", None), catboost=("Poisson", None)
    )

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y * _exp(-margins[0]) + margins[0]

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        ratio = y * _exp(-margins)
        return 1 - ratio, ratio

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return hessians + gradients / 3

    def check_targets(self, y: np.ndarray) -> None:
        if y.min() <= 0:
            raise ValueError(f"The gamma loss needs y > 0, but the least y is {y.min()}.")


@dataclass(frozen=True, kw_only=True)
class Tweedie(LogLink):
    """`parameter` is the variance power."""

    name, code = "tweedie", 5
    hosts = HostNames(
        xgboost=("reg:tweedie", "tweedie_regression_param", "tweedie_variance_power"),
        lightgbm=("tweedie", "tweedie_variance_power"),
        catboost=("Tweedie", "variance_power"),
    )
    parameter: float = 1.5

    def __post_init__(self) -> None:
        if not 1 <= self.parameter < 2:
            raise ValueError(f"The Tweedie variance power must lie in [1, 2), got {self.parameter}.")

    @property
    def variance_power(self) -> float:
        return self.parameter

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        low, high = 1 - self.parameter, 2 - self.parameter
        observed = margins[0] if low == 0 else _exp(low * margins[0]) / low
        return _exp(high * margins[0]) / high - y * observed

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        low, high = 1 - self.parameter, 2 - self.parameter
        observed, expected = y * _exp(low * margins), _exp(high * margins)
        return expected - observed, high * expected - low * observed

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return hessians + (2 * self.parameter - 3) * gradients / 3

    def hessian_unit(self, y: np.ndarray) -> float:
        return min(float(y.max()), 1.0) ** (2 - self.parameter)
