"""What every loss provides. Margins are float64 of shape (n_outputs, n_rows), offsets included."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, cast

import numpy as np

Derivatives = tuple[np.ndarray, np.ndarray]
MIN_CURVATURE = 1e-16  # keeps p * (1 - p) positive once p has rounded to 0 or 1
MIN_SHARE = 1e-15  # stands in for the share of a class, or a mean count, that is zero
SCALE_BITS, MIN_SCALE = 8, 2.0**-300


class HostNames(NamedTuple):
    """The objective of an export to each host, with the name of its parameter if it has one.

    Where a host lacks the loss, another of the same link stands in, since only the link shapes predictions.
    """

    xgboost: tuple[str, str, str]  # in its files every objective has a parameter, within a group
    lightgbm: tuple[str, str | None]
    catboost: tuple[str, str | None]


NO_XGBOOST_PARAMETER = "reg_loss_param", "scale_pos_weight"  # it is 1, as is an unused `parameter`


@dataclass(frozen=True, kw_only=True)
class Loss(ABC):
    """A loss that is a weighted sum over rows.

    `hessian_scale` is the damping that hosts apply: 2 (XGBoost) or K / (K - 1) (LightGBM) for softmax,
    and exp(max_delta_step) for Poisson. `bounded` selects `bounded_hessians`.
    """

    name: ClassVar[str]
    hosts: ClassVar[HostNames]
    code: ClassVar[int | None] = None  # selects the C and GPU copies; None evaluates the loss in NumPy
    # The most that one tree may move a margin. Newton's step has no bound where the hessian nears zero.
    max_step: ClassVar[float] = np.inf
    is_log_loss: ClassVar[bool] = False  # its values are in nats, and a certain class has none
    is_sum_over_rows: ClassVar[bool] = True  # so a row's copies are the same as one heavier row
    has_log_link: ClassVar[bool] = False
    has_unit_hessians: ClassVar[bool] = False
    starts_from_mean: ClassVar[bool] = False  # its best constant depends on y's mean alone
    couples_outputs: ClassVar[bool] = False  # only the differences between its margins matter
    is_stacked: ClassVar[bool] = False  # each of its `parts` predicts a column
    shares = cast(tuple[float, ...], (1.0,))  # what each of its `parts` counts for
    n_outputs: int = 1
    parameter: float = 1.0
    hessian_scale: float = 1.0
    bounded: bool = False
    most_scale: float = np.inf  # a bound on `residual_scale`

    @property
    def parts(self) -> tuple["Loss", ...]:
        """One for each output, or one for all. They are of one class."""
        return (self,)

    @property
    def n_targets(self) -> int:
        return 1

    @property
    def n_classes(self) -> int:
        return 0

    @property
    def levels(self) -> tuple[float, ...]:
        """If the outputs are quantiles of one target, which are sorted in each prediction."""
        return ()

    @property
    def variance_power(self) -> float:
        """The variance that it expects of y grows as this power of the prediction."""
        return 0.0

    @property
    def predicts_margins(self) -> bool:
        return not (self.has_log_link or self.is_log_loss)

    @property
    def built_in(self) -> "Loss":
        """What a fitted model keeps of it, which is never the user's code."""
        return self

    @property
    def is_custom(self) -> bool:
        """Whether it runs the user's code."""
        return any(part.built_in is not part for part in self.parts)

    @property
    def meaning(self) -> tuple[object, ...]:
        """Equal for two losses if their margins predict the same thing."""
        return self.name, self.parameter

    @abstractmethod
    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's unweighted loss, up to terms that do not depend on the margins."""

    @abstractmethod
    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        """The first and second derivatives of `values`, shaped like the margins."""

    def deviances(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        """`values` as people report them, with 0 for an exact prediction."""
        return self.values(margins, y)

    def bounded_hessians(self, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
        """What XGBoost uses from 3.5 in place of the second derivatives, so that no leaf's step is wild."""
        return hessians

    @property
    def scale_factor(self) -> float:
        """Not 0 if the derivatives follow `residual_scale`."""
        return 0.0

    def residual_scale(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """The size of a typical residual. It is cut to a few bits, which hides the order of the sum."""
        scale = min(self.mean(margins, y, weights) * self.scale_factor, self.most_scale)
        fraction, exponent = math.frexp(max(scale, MIN_SCALE))
        return math.ldexp(math.floor(fraction * 2**SCALE_BITS), exponent - SCALE_BITS)

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return margins

    def margins_of(self, predictions: np.ndarray) -> np.ndarray:
        """The link function."""
        return predictions

    def check_targets(self, y: np.ndarray) -> None:  # noqa: B027 (most losses take any finite target)
        """Raise ValueError for targets outside the loss's domain."""

    def check_training_targets(self, y: np.ndarray) -> None:
        """Raise ValueError also for targets that can be scored, but not fitted."""
        self.check_targets(y)

    def for_trees(self) -> "Loss":
        """With hessians that are safe for a leaf's Newton step, and values to stop on."""
        return self

    def scaled_to(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """This loss with the `parameter` that suits these targets, for when the user gives none."""
        return self

    def hessian_unit(self, y: np.ndarray) -> float:
        """Below 1 if the targets are in so small a unit that penalties must shrink with their hessians."""
        return 1.0

    def spread(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """How far the targets lie from these margins, in the unit of `values`."""
        gradients, hessians = self.derivatives(margins, y)
        slope, curvature = (np.average(part[0], weights=weights) for part in (gradients**2, hessians))
        return float(slope / curvature)

    def left_to_gain(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        """About how far the mean loss lies above that of exact predictions, which need not be 0."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return float(np.fmin(abs(self.mean(margins, y, weights)), abs(self.spread(margins, y, weights))))

    def is_close(self, margins: np.ndarray, others: np.ndarray, y: np.ndarray) -> bool:
        """False if two models of about the same mean loss differ in a way that the mean hides."""
        return True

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
