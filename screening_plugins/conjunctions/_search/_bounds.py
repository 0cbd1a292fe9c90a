"""Upper bounds on every conjunction inside a set of rows, from sums that add over blocks of rows."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from screening_plugins.conjunctions._search._encoding import SUM_BITS, Encoding
from screening_plugins.native._search import Query

# Rows fall into buckets by their centred ratio gradient / hessian, half an octave wide.
_OCTAVES = 2.0 ** np.arange(-12, 8.5, 0.5)
_STEEPEST = 2.0 ** (SUM_BITS + 2)
# Far more than the floating point below can lose, and nothing beside sums of up to 2^52.
_CENTRING_SLACK, _RELATIVE_SLACK = 4096, 1e-9


class Outcome(NamedTuple):
    """An engine's last word: the most that anything it left out can score, or None if nothing can win."""

    open_bound: Fraction | None
    work: int


def exact_score(query: Query, encoding: Encoding, place: int) -> Fraction:
    """The score of the candidate at a place in the ranking, or 0 while that place is empty."""
    ranked = query.ranked()
    if place >= len(ranked):
        return Fraction(0)
    conjunction, output, gradient, hessian = ranked[place]
    return abs(encoding.signed_score(gradient, hessian, len(conjunction), query.totals[output]))


def conclude(query: Query, encoding: Encoding, bound: Fraction, work: int) -> Outcome:
    """The outcome when `bound` covers everything that was left out."""
    return Outcome(bound if bound and bound >= exact_score(query, encoding, 0) else None, work)


class Buckets:
    """Splits rows so that their sums by bucket bound the score of any subset of them."""

    def __init__(self, encoding: Encoding, totals: np.ndarray) -> None:
        self._penalty, self._totals = encoding.penalty, totals
        self.count = 2 * len(_OCTAVES) + 2 if self._penalty else 1

    def _slopes(self, output: int) -> tuple[float, np.ndarray]:
        gradient, hessian = self._totals[output].tolist()
        steps = _OCTAVES * 2.0**SUM_BITS / hessian
        return gradient / hessian, np.concatenate([-steps[::-1], [0], steps]).clip(
            -_STEEPEST / 2, _STEEPEST / 2
        )

    def sum_by_code(
        self, output: int, pairs: np.ndarray, codes: np.ndarray, n_codes: np.ndarray
    ) -> np.ndarray:
        """One output's sums shaped (codes of all columns, buckets, 2), held exactly in doubles."""
        weights = pairs.T.astype(np.float64, order="C")
        buckets = np.zeros(len(pairs), np.intp)
        if self._penalty:
            mean, slopes = self._slopes(output)
            buckets = np.searchsorted(slopes, weights[0] / weights[1] - mean)
        sums = []
        for column, length in zip(codes, n_codes, strict=True):
            cells = column * np.intp(self.count) + buckets
            sums.append(np.stack([np.bincount(cells, side, length * self.count) for side in weights], axis=1))
        return np.concatenate(sums).reshape(-1, self.count, 2)

    def reach(self, output: int, sums: np.ndarray) -> np.ndarray:
        """For each set, the most that a subset of it can reach; `sums` is (sets, buckets, 2)."""
        if self._penalty:
            return self._reach_newton(output, sums)
        total, positive = sums[:, 0].T
        return np.asarray(np.maximum(positive, positive - total))

    def bound(self, reach: float, degree: int) -> Fraction:
        """The bound that a reach puts on conjunctions of at least `degree` gates."""
        return Fraction(reach) if self._penalty else Fraction(reach) / (1 + degree)

    def may_reach(self, reaches: np.ndarray, degree: int, floor: Fraction) -> np.ndarray:
        """False only where the bound is zero or below `floor`."""
        return reaches > float(floor / self.bound(1, degree)) * (1 - _RELATIVE_SLACK)

    def _reach_newton(self, output: int, sums: np.ndarray) -> np.ndarray:
        """The score is quasi-convex in a subset's sums, so it peaks at a corner of a polygon around them.

        Taking rows by ascending ratio traces the lower edge of all subsets' sums. Inside a bucket that path
        stays above its two extreme slopes, which meet in a corner. Complements give the upper edge.
        """
        mean, slopes = self._slopes(output)
        low, high = np.append(-_STEEPEST, slopes), np.append(slopes, _STEEPEST)
        before = sums.cumsum(axis=1) - sums
        both = np.stack([sums, before, sums.sum(axis=1, keepdims=True) - before])
        rise, centred_before, centred_after = both[..., 0] - mean * both[..., 1]
        width, hessian_before, hessian_after = both[..., 1]
        run = ((high * width - rise) / (high - low)).clip(0, width)
        centred = np.stack([centred_before + low * run, centred_after - low * run])
        hessian = np.stack([hessian_before + run, hessian_after - run])
        total = float(self._totals[output, 1])
        scores = (np.abs(centred) + _CENTRING_SLACK) ** 2 / (
            hessian * (total - hessian) / total + self._penalty
        )
        return np.asarray(scores.max(axis=(0, 2)) * (1 + _RELATIVE_SLACK))


def bound_all_rows(query: Query, encoding: Encoding, degree: int) -> Fraction:
    """A bound on every conjunction of at least `degree` gates, whatever the gates are."""
    buckets = Buckets(encoding, query.totals)
    one_code = np.zeros((1, encoding.n_rows), np.uint8), np.ones(1, np.intp)
    reach = max(
        buckets.reach(output, buckets.sum_by_code(output, pairs, *one_code))[0]
        for output, pairs in enumerate(query.residuals)
    )
    return buckets.bound(reach, degree)
