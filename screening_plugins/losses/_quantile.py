"""The pinball loss, and the absolute error, which is twice that of the median."""

from dataclasses import dataclass

import numpy as np

from screening_plugins.losses._loss import Derivatives, Loss


@dataclass(frozen=True, kw_only=True)
class Quantile(Loss):
    """`parameter` is the level."""

    name = "quantile"
    parameter: float = 0.5

    def __post_init__(self) -> None:
        if not 0 < self.parameter < 1:
            raise ValueError(f"A quantile level must lie strictly between 0 and 1, got {self.parameter}.")

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        residuals = margins[0] - y
        return residuals * ((residuals > 0) - self.parameter)

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        residuals = margins - y
        return 3 * np.abs(residuals).mean() * ((residuals > 0) - self.parameter), np.ones_like(margins)

    def spread(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        return self.mean(margins, y, weights)

    def base_score(
        self, y: np.ndarray, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        rest = y if offsets is None else y - offsets[0]
        return np.quantile(rest, [self.parameter], weights=weights, method="inverted_cdf").astype(np.float64)


class AbsoluteError(Quantile):
    name = "absolute_error"

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(margins[0] - y)
