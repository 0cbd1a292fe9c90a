"""The losses. Margins are float64 of shape (n_outputs, n_rows), offsets included.

A new loss is one subclass here. With `code = None` it is evaluated in NumPy; the built-in ones also have
copies in native/core/losses.c and in the GPU backend, which `code` selects.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

Derivatives = tuple[np.ndarray, np.ndarray]
MIN_CURVATURE = 1e-16  # keeps p * (1 - p) positive once p has rounded to 0 or 1
MAX_EXPONENT = 700.0  # exp of this is still finite
MIN_SHARE = 1e-15  # stands in for the share of a class, or a mean count, that is zero


def _exp(exponent: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(exponent, -MAX_EXPONENT, MAX_EXPONENT))


@dataclass(frozen=True, kw_only=True)
class Loss(ABC):
    """A loss that is a weighted sum over rows.

    `hessian_scale` is the damping that hosts apply: 2 (XGBoost) or K / (K - 1) (LightGBM) for softmax,
    and exp(max_delta_step) for Poisson. `bounded` selects `bounded_hessians`; only the callbacks set it.
    """

    name: ClassVar[str]
    code: ClassVar[int | None] = None
    n_outputs: int = 1
    parameter: float = 1.0
    hessian_scale: float = 1.0
    bounded: bool = False

    @abstractmethod
    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's unweighted loss, up to terms that do not depend on the margins."""

    @abstractmethod
    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        """The first and second derivatives of `values`, shaped like the margins."""

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        """What XGBoost uses from 3.5 in place of the second derivatives, so that no leaf's step is wild."""
        return hessians

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def check_targets(self, y: np.ndarray) -> None:  # noqa: B027 (most losses take any finite target)
        """Raise ValueError for targets outside the loss's domain."""

    def check_training_targets(self, y: np.ndarray) -> None:
        """Raise ValueError also for targets that can be scored, but not fitted."""
        self.check_targets(y)

    def hessian_unit(self, y: np.ndarray) -> float:
        """Below 1 if the targets are in so small a unit that penalties must shrink with their hessians."""
        return 1.0

    def gradients(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Derivatives:
        gradients, hessians = self.derivatives(margins, y)
        if self.bounded:
            hessians = self.bounded_hessians(gradients, hessians)
        hessians = hessians * self.hessian_scale
        return (gradients, hessians) if weights is None else (gradients * weights, hessians * weights)

    def mean(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
        return float(np.average(self.values(margins, y), weights=weights))

    def base_score(
        self, y: np.ndarray, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        """The constant margin to start from, one per output. `offsets` is shaped like the margins."""
        if offsets is None:
            return self._constant(y, weights)
        score = self._constant(y, weights) - np.average(offsets, axis=1, weights=weights)
        for _ in range(50):
            gradients, hessians = self.derivatives(offsets + score[:, None], y)
            slope, curvature = (np.average(part, axis=1, weights=weights) for part in (gradients, hessians))
            # Half steps, because softmax's classes all move at once.
            step = np.clip(slope / np.maximum(curvature, MIN_CURVATURE), -1, 1) / min(self.n_outputs, 2)
            score -= step
            if np.abs(step).max() < 1e-9:
                break
        return score

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.array([np.average(y, weights=weights)], np.float64)


class SquaredError(Loss):
    name, code = "squared_error", 0

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (margins[0] - y) ** 2 / 2

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        return margins - y, np.ones_like(margins)


class Logistic(Loss):
    """Targets lie in [0, 1]. `parameter` is the sigmoid's slope."""

    name, code = "logistic", 1

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        logits = self.parameter * margins[0]
        return y * np.logaddexp(0, -logits) + (1 - y) * np.logaddexp(0, logits)

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        p = self.inverse_link(margins)
        return self.parameter * (p - y), self.parameter**2 * np.maximum(p * (1 - p), MIN_CURVATURE)

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return special.expit(self.parameter * margins)

    def check_targets(self, y: np.ndarray) -> None:
        if y.min() < 0 or y.max() > 1:
            raise ValueError(f"The logistic loss needs y in [0, 1], but y spans {y.min()} to {y.max()}.")

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        share = np.clip(super()._constant(y, weights), MIN_SHARE, 1 - MIN_SHARE)
        return special.logit(share) / self.parameter


class Softmax(Loss):
    """Targets are class numbers below `n_outputs`."""

    name, code = "softmax", 2

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return special.logsumexp(margins, axis=0) - margins[y.astype(np.intp), np.arange(len(y))]

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        p = self.inverse_link(margins)
        return p - (np.arange(self.n_outputs)[:, None] == y), np.maximum(p * (1 - p), MIN_CURVATURE)

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return np.maximum(np.abs(gradients), MIN_CURVATURE)

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return special.softmax(margins, axis=0)

    def check_targets(self, y: np.ndarray) -> None:
        if not np.isin(y, np.arange(self.n_outputs)).all():
            raise ValueError(f"The softmax loss needs whole class numbers from 0 to {self.n_outputs - 1}.")

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        totals = np.bincount(y.astype(np.intp), weights, self.n_outputs)
        logs = np.log(np.maximum(totals / totals.sum(), MIN_SHARE))
        return logs - logs.mean()


class _LogLink(Loss):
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


class Poisson(_LogLink):
    name, code = "poisson", 3

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _exp(margins[0]) - y * margins[0]

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        rate = _exp(margins)
        return rate - y, rate

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return hessians - gradients / 3

    def hessian_unit(self, y: np.ndarray) -> float:
        return min(float(y.max()), 1.0)  # counts reach 1, however rare they are


class Gamma(_LogLink):
    name, code = "gamma", 4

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
class Tweedie(_LogLink):
    """`parameter` is the variance power."""

    name, code = "tweedie", 5
    parameter: float = 1.5

    def __post_init__(self) -> None:
        if not 1 <= self.parameter < 2:
            raise ValueError(f"The Tweedie variance power must lie in [1, 2), got {self.parameter}.")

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


@dataclass(frozen=True, kw_only=True)
class PseudoHuber(Loss):
    """`parameter` is the size of residual at which the loss turns from quadratic to linear."""

    name, code = "pseudo_huber", 6

    def __post_init__(self) -> None:
        if not 0 < self.parameter < np.inf:
            raise ValueError(f"The pseudo-Huber slope must be positive and finite, got {self.parameter}.")

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.parameter**2 * (np.hypot(1, (margins[0] - y) / self.parameter) - 1)

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        residuals = margins - y
        stretch = np.hypot(1, residuals / self.parameter)
        return residuals / stretch, 1 / stretch**3

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        return np.cbrt(hessians)

    def _constant(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        # The median, since the outliers that this loss is chosen for would drag the mean.
        return np.quantile(y, [0.5], weights=weights, method="inverted_cdf").astype(np.float64)


LOSSES: dict[str, type[Loss]] = {
    "squared_error": SquaredError,
    "logistic": Logistic,
    "softmax": Softmax,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "pseudo_huber": PseudoHuber,
}
