"""The tilted risk `tau * log(mean(exp(loss / tau)))`, through the row-wise `tau * exp(loss / tau)`.

The risk is an increasing function of that sum, so both have the same minimiser.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.losses import LOSSES, Derivatives, Loss

# Hosts hold gradients, and squares of their sums, in float32; exp(30) leaves room for both.
MAX_TILT = 30.0
_TILTABLE = ("logistic", "softmax", "squared_error")


def tilt(
    values: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, temperature: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's `tau * exp(loss / tau)` and its two derivatives, from the loss's own.

    Past `MAX_TILT` the exponential continues along its tangent, which keeps it convex and finite.
    """
    exponents = values / temperature
    excess = np.maximum(exponents - MAX_TILT, 0)
    factors = np.exp(np.minimum(exponents, MAX_TILT))
    bend = np.where(excess > 0, 0, gradients**2 / temperature)
    return temperature * factors * (1 + excess), factors * gradients, factors * (hessians + bend)


def log_odds_factor(temperature: float | None) -> float:
    """What turns a classifier's tilted margins into log-odds.

    Where a class has probability p, the tilted log loss is least at a probability proportional to
    p ** (1 / (1 + 1 / tau)).
    """
    return 1.0 if temperature is None else 1 + 1 / temperature


@dataclass(frozen=True)
class TiltedRisk:
    """What the hosts' objectives share. Margins have one row a sample, as in the hosts."""

    loss: str = "logistic"
    _: KW_ONLY
    temperature: float = 1.0

    def __post_init__(self) -> None:
        if self.loss not in _TILTABLE:
            raise ValueError(f"loss must be one of {', '.join(_TILTABLE)}, not {self.loss!r}.")
        if not 0 < self.temperature < np.inf:
            raise ValueError(f"temperature must be positive and finite, not {self.temperature}.")

    def probabilities(self, margins: ArrayLike) -> np.ndarray:
        """Calibrated probabilities from a host's raw margins, which are not log-odds.

        Parameters
        ----------
        margins : array of shape (n_rows,) or (n_rows, n_classes)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        if self.loss == "squared_error":
            raise ValueError("The squared error has no probabilities: its margins are the predictions.")
        loss, by_output = self._read(margins)
        return class_probabilities(loss, by_output * log_odds_factor(self.temperature))

    def _derivatives(self, margins: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> Derivatives:
        """Weighted gradients and diagonal hessians, shaped like the margins."""
        loss, by_output = self._read(margins)
        targets = np.asarray(y, np.float64)
        loss.check_targets(targets)
        plain = loss.derivatives(by_output, targets)
        _, gradients, hessians = tilt(loss.values(by_output, targets), *plain, self.temperature)
        # Hosts spell "no weights" as None or as an empty array.
        factors = np.asarray(weights) if weights is not None and np.size(weights) else 1.0
        shape = np.shape(margins)
        return (gradients * factors).T.reshape(shape), (hessians * factors).T.reshape(shape)

    def _read(self, margins: ArrayLike) -> tuple[Loss, np.ndarray]:
        by_output = np.atleast_2d(np.asarray(margins, np.float64).T)
        if (len(by_output) > 1) != (self.loss == "softmax"):
            raise ValueError(
                f"The host gives {len(by_output)} margin(s) a row, which does not suit loss={self.loss!r}. "
                "Use 'softmax' with the host's number of classes set, or another loss with one output."
            )
        return LOSSES[self.loss](n_outputs=len(by_output)), by_output


class TiltedFunction(TiltedRisk):
    """The risk as the function that XGBoost and LightGBM both call."""

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> Derivatives:
        """`train` passes (margins, data), and the scikit-learn classes (y, margins, weights)."""
        if hasattr(second, "get_label"):
            return self._derivatives(first, second.get_label(), second.get_weight())
        return self._derivatives(second, first, sample_weight)


def class_probabilities(loss: Loss, log_odds: np.ndarray) -> np.ndarray:
    """One row a sample and one column a class, from margins shaped (n_outputs, n_rows)."""
    if not loss.couples_outputs:
        log_odds = np.vstack([-log_odds, log_odds])
    return loss.inverse_link(log_odds).T
