"""The pinball loss, and the absolute error, which is twice that of the median."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from screening_plugins.losses._loss import Derivatives, Loss

# In units of the residual scale: the width of the smoothed kink, and the residual that halves the hessian.
SMOOTHING, SOFTENING = 0.5, 0.3


@dataclass(frozen=True, kw_only=True)
class Quantile(Loss):
    """`parameter` is the level.

    The loss has no curvature, so `gradients` gives stand-ins that follow the residuals' current scale. The
    gradient is that of the loss with its kink smoothed, in the unit of y. The hessian falls as 1 / |residual|,
    as in iteratively reweighted least squares, so a leaf's step is long where its residuals are large.
    """

    name, code = "quantile", 7
    parameter: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.parameter < 1:
            raise ValueError(f"A quantile level must lie strictly between 0 and 1, got {self.parameter}.")

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        residuals = margins[0] - y
        return residuals * ((residuals > 0) - self.parameter)

    @property
    def scale_factor(self) -> float:
        """Turns the mean loss into the standard deviation, if the residuals are normal."""
        return 1 / NormalDist().pdf(NormalDist().inv_cdf(self.parameter))

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        return self.gradients(margins, y)

    def gradients(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Derivatives:
        level, residuals, scale = self.parameter, margins - y, self.residual_scale(margins, y, weights)
        share_below = np.clip(0.5 + residuals / (SMOOTHING * scale), 0, 1)
        gradients = scale / (2 * math.sqrt(level * (1 - level))) * (share_below - level)
        hessians = 1 / (1 + np.abs(residuals) / (SOFTENING * scale))
        return (gradients, hessians) if weights is None else (gradients * weights, hessians * weights)

    def spread(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        return self.mean(margins, y, weights)

    def base_score(
        self, y: np.ndarray, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        rest = y if offsets is None else y - offsets[0]
        return np.quantile(rest, [self.parameter], weights=weights, method="inverted_cdf").astype(np.float64)


class AbsoluteError(Quantile):
    name, code = "absolute_error", 8

    @property
    def scale_factor(self) -> float:
        return super().scale_factor / 2

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(margins[0] - y)
