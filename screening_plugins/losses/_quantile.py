"""The pinball loss, and the absolute error, which is twice that of the median."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from screening_plugins.losses._loss import NO_XGBOOST_PARAMETER, Derivatives, HostNames, Loss

# In units of the residual scale: the width of the smoothed kink, the residual from which the hessian falls as
# its inverse, and the one below which it stops rising, or rows at their target would pin down their leaf.
SMOOTHING, SOFTENING, RESOLUTION = 2.0, 0.8, 0.05
LEAN = 1e-3  # the kink lies this far from the target, away from the median
CURVATURE = 0.225  # the hessian at a residual of SOFTENING
MOST_CROSSING = 0.025  # the share of the rows that a close model may put on their quantile's other side
BULK = 0.9  # the share of the targets whose spread bounds the residual scale


def _capped_root(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.sqrt(np.minimum(values, 1)))


@dataclass(frozen=True, kw_only=True)
class Quantile(Loss):
    """`parameter` is the level.

    The loss has no curvature, so `gradients` gives stand-ins that follow the residuals' current scale. The
    gradient is that of the loss with its kink smoothed, in the unit of y. Within the kink it rises as the
    residual's fourth root, which has no scale of its own, so rows with far smaller errors than the others
    still pull. The kink's two widths leave the level unbiased under an even density. The hessian is about the
    gradient over the residual, as in iteratively reweighted least squares, so each leaf steps in proportion
    to its own residuals.

    A quantile that falls on many equal targets settles just outside them, by `LEAN`, and so covers them.
    """

    name, code = "quantile", 7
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
        level, scale = self.parameter, self.residual_scale(margins, y, weights)
        moved = (margins - y) / scale + LEAN * np.sign(0.5 - level)
        slopes, distances = (moved > 0) - level, (np.abs(moved) + RESOLUTION) / SOFTENING
        rises = _capped_root(np.abs(moved) / (SMOOTHING * (1 - np.abs(slopes))))
        gradients = scale / (2 * math.sqrt(level * (1 - level))) * slopes * rises
        hessians = CURVATURE * _capped_root(distances) / distances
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

    def is_close(self, margins: np.ndarray, others: np.ndarray, y: np.ndarray) -> bool:
        """Rows on a small scale add little to the loss, but their quantiles must cover them too."""
        return bool(np.mean((margins > y) != (others > y)) <= MOST_CROSSING)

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
