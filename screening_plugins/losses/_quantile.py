"""The pinball loss, and the absolute error, which is twice that of the median."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from screening_plugins.losses._loss import NO_XGBOOST_PARAMETER, Derivatives, HostNames, Loss

# In units of the residual scale: the width of the smoothed kink, and the residual that halves the hessian.
SMOOTHING, SOFTENING = 0.75, 0.3
BULK = 0.9  # the share of the targets whose spread bounds the residual scale


@dataclass(frozen=True, kw_only=True)
class Quantile(Loss):
    """`parameter` is the level.

    The loss has no curvature, so `gradients` gives stand-ins that follow the residuals' current scale. The
    gradient is that of the loss with its kink smoothed, in the unit of y. The hessian falls as
    1 / |residual|, as in iteratively reweighted least squares, so a leaf of large residuals steps far.

    The smoothed gradient is 0 at a residual of 0, so many equal targets do not push a prediction past them.
    Its two slopes are those that leave the level unbiased under an even density.
    """

    name, code, has_curvature = "quantile", 7, False
    hosts = HostNames(
        xgboost=("reg:quantileerror", "quantile_loss_param", "quantile_alpha"),
        lightgbm=("quantile", "alpha"),
        catboost=("Quantile", "alpha"),
    )
    parameter: float = 0.5
    far_hessian: float = 1.0  # below 1 if far targets have hessians that the usual penalties would swamp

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
        odds = (1 - level) / level
        ramp = residuals / (SMOOTHING * scale) * np.where(residuals > 0, odds, 1 / odds)
        gradients = scale / (2 * math.sqrt(level * (1 - level))) * np.clip(ramp, -level, 1 - level)
        hessians = 1 / (1 + np.abs(residuals) / (SOFTENING * scale))
        return (gradients, hessians) if weights is None else (gradients * weights, hessians * weights)

    def scaled_to(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """A few wild targets dominate the mean loss. A scale that followed them would hide the kink."""
        distance = np.abs(y - np.quantile(y, 0.5, weights=weights, method="inverted_cdf"))
        differs = (distance > 0) * (1.0 if weights is None else weights)
        if not differs.any():
            return self
        bulk = float(np.quantile(distance, BULK, weights=differs, method="inverted_cdf"))
        far_hessian = min(bulk / float(np.average(distance, weights=weights)) / 2, 1.0)
        return replace(self, most_scale=bulk / NormalDist().inv_cdf((1 + BULK) / 2), far_hessian=far_hessian)

    def hessian_unit(self, y: np.ndarray) -> float:
        return self.far_hessian

    def spread(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        return self.mean(margins, y, weights)

    def left_to_gain(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """Wild targets are out of any model's reach."""
        return self.residual_scale(margins, y, weights) / self.scale_factor

    def base_score(
        self, y: np.ndarray, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        rest = y if offsets is None else y - offsets[0]
        return np.quantile(rest, [self.parameter], weights=weights, method="inverted_cdf").astype(np.float64)


class AbsoluteError(Quantile):
    name, code = "absolute_error", 8
    hosts = HostNames(
        xgboost=("reg:absoluteerror", *NO_XGBOOST_PARAMETER),
        lightgbm=("regression_l1", None),
        catboost=("MAE", None),
    )

    @property
    def scale_factor(self) -> float:
        return super().scale_factor / 2

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(margins[0] - y)
