"""The specification of the split search.

Derivatives are whole multiples of a power of two, so every sum here is an exact integer in disguise. Gains
are float64, and other backends must repeat their operations in this order, without fused multiply-adds.
Among equal gains the lowest feature wins, then missing-right over missing-left, then the lowest position.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from screening_plugins._sampling import draw
from screening_plugins.boosting.engines._protocol import PARENT_MARGIN, TreeSettings
from screening_plugins.screening._rules import COUNT, GRADIENT, HESSIAN

MISSING_RIGHT, MISSING_LEFT = range(2)


class NodeSplit(NamedTuple):
    feature: int
    split_bin: int  # 0 for a categorical split
    goes_left: np.ndarray  # a Boolean for each of the 256 bins


@dataclass(frozen=True)
class Gains:
    settings: TreeSettings
    min_hessian: float  # at least one unit, so that no denominator is zero
    dispersion: float  # sum(g^2) / sum(h) over the bag: the gain that noise gives one split

    def can_be_leaf(self, sums: np.ndarray) -> np.ndarray:
        return (sums[..., COUNT] >= self.settings.min_samples_leaf) & (sums[..., HESSIAN] >= self.min_hessian)

    def gains(self, left: np.ndarray, node: np.ndarray, n_levels: int = 0, monotone: int = 0) -> np.ndarray:
        """G_L^2 / (H_L + l2) + G_R^2 / (H_R + l2) - G^2 / (H + l2).

        It is -inf where a side is too small, or the sides' Newton values run against `monotone`.
        """
        right, l2 = node - left, self.settings.l2
        left_square, right_square, square = (side[..., GRADIENT] ** 2 for side in (left, right, node))
        left_weight, right_weight, weight = (side[..., HESSIAN] + l2 for side in (left, right, node))
        penalty = self.settings.category_penalty * self.dispersion * max(n_levels - 2, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            score = (left_square * right_weight + right_square * left_weight) / (left_weight * right_weight)
            gain = score - (square / weight * PARENT_MARGIN + penalty)
        rise = left[..., GRADIENT] * right_weight - right[..., GRADIENT] * left_weight
        allowed = self.can_be_leaf(left) & self.can_be_leaf(right) & (monotone * rise >= 0)
        return np.where(allowed, gain, -np.inf)


class Candidates:
    """One feature's possible splits, indexed by (direction of missing values, position)."""

    n_levels = 0  # how many levels were sorted by their gradients, which the gain pays for

    def __init__(self, feature: int, histogram: np.ndarray) -> None:
        """`histogram` has a row of (count, gradient, hessian) for each bin."""
        self.feature, self.histogram = feature, histogram
        self.allowed = np.ones((2, len(histogram)), bool)
        self.allowed[MISSING_LEFT] = histogram[0, COUNT] > 0
        self.allowed[:, 0] = False

    def left_sums(self, histogram: np.ndarray) -> np.ndarray:
        """Positions 1 to p go left, and position 0, the missing values, goes either way."""
        running = np.cumsum(histogram, axis=0)
        return np.stack([running - histogram[0], running])

    def split(self, direction: int, position: int) -> NodeSplit:
        raise NotImplementedError

    def _missing_goes_left(self, direction: int, position: int) -> bool:
        """If no row is missing here, missing values will follow the larger side."""
        counts = self.histogram[:, COUNT]
        return direction == MISSING_LEFT if counts[0] else 2 * counts[: position + 1].sum() > counts.sum()


class Thresholds(Candidates):
    def __init__(self, feature: int, histogram: np.ndarray, n_thresholds: int, node_key: int) -> None:
        """The last position, which parts the missing values from the rest, is tried whatever the draw."""
        super().__init__(feature, histogram)
        last = len(histogram) - 1
        stride = max(last // n_thresholds, 1) if n_thresholds else 1
        self.allowed[:, :last] &= (np.arange(last) + int(draw(node_key, feature)) % stride) % stride == 0
        filled = np.flatnonzero(histogram[1:, COUNT]) + 1
        self.highest = int(filled.max(initial=0))

    def split(self, direction: int, position: int) -> NodeSplit:
        split_bin = len(self.histogram) - 1 if position >= self.highest else position
        goes_left = np.arange(256) <= split_bin
        goes_left[0] = self._missing_goes_left(direction, position)
        return NodeSplit(self.feature, split_bin, goes_left)


class OneAgainstRest(Candidates):
    """The bin at a position goes left alone. Being missing is a level like any other."""

    def __init__(self, feature: int, histogram: np.ndarray) -> None:
        super().__init__(feature, histogram)
        self.allowed[MISSING_RIGHT], self.allowed[MISSING_LEFT] = True, False

    def left_sums(self, histogram: np.ndarray) -> np.ndarray:
        return np.stack([histogram, histogram])

    def split(self, direction: int, position: int) -> NodeSplit:
        return NodeSplit(self.feature, 0, np.arange(256) == position)


class SortedLevels(Candidates):
    """Levels in order of their smoothed mean gradient. Rare and absent ones are pooled with the missing."""

    def __init__(self, feature: int, histogram: np.ndarray, settings: TreeSettings) -> None:
        node, smoothing = histogram.sum(axis=0), settings.category_smoothing
        levels = np.flatnonzero(histogram[1:, COUNT] >= settings.min_category_rows) + 1
        levels = levels[histogram[levels, HESSIAN] > 0]
        pull = smoothing * (node[GRADIENT] / node[HESSIAN])
        means = (histogram[levels, GRADIENT] + pull) / (histogram[levels, HESSIAN] + smoothing)
        self.levels, self.n_levels = levels[np.argsort(means, kind="stable")], len(levels)
        pool = node - histogram[levels].sum(axis=0)
        super().__init__(feature, np.vstack([pool, histogram[self.levels]]))

    def split(self, direction: int, position: int) -> NodeSplit:
        goes_left = np.full(256, self._missing_goes_left(direction, position))
        goes_left[self.levels] = np.arange(self.n_levels) < position
        return NodeSplit(self.feature, 0, goes_left)


def list_candidates(
    settings: TreeSettings, feature: int, categorical: bool, histogram: np.ndarray, node_key: int
) -> Candidates:
    """An oblivious level passes the sum of its nodes' histograms."""
    if not categorical:
        return Thresholds(feature, histogram, settings.n_thresholds, node_key)
    if settings.oblivious or len(histogram) - 1 <= settings.max_onehot:
        return OneAgainstRest(feature, histogram)
    return SortedLevels(feature, histogram, settings)
