"""Residuals as integers, the exact scores of their sums, and what the rounding can cost."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

# Absolute values add up to at most 2^52: every sum is exact as a double, and fits int64 times any degree.
SUM_BITS = 52
_TWO = Fraction(2)


def find_peaks(gradients: np.ndarray, hessians: np.ndarray | None) -> np.ndarray:
    """The largest absolute gradient and hessian, which with the row count decide the scales."""
    peak = max(gradients.max(initial=0), -gradients.min(initial=0))
    return np.array([peak, 0 if hessians is None else hessians.max(initial=0)])


def sum_pairs(pairs: np.ndarray) -> np.ndarray:
    """The totals, (n_outputs, 2), of encoded residuals. A side at a time is several times faster."""
    return np.stack([pairs[..., 0].sum(axis=1), pairs[..., 1].sum(axis=1)], axis=1)


@dataclass(frozen=True)
class Encoding:
    """Gradients are multiplied by 2^gradient_shift and rounded, hessians and `lam` by 2^hessian_shift.

    `lam` is None for the correlation score, |sum| / (1 + degree).
    """

    n_rows: int
    gradient_shift: int
    hessian_shift: int
    lam: float | None

    @classmethod
    def choose(cls, n_rows: int, peaks: np.ndarray, lam: float | None) -> "Encoding":
        row_bits = SUM_BITS - (n_rows - 1).bit_length()
        gradient_shift, hessian_shift = (row_bits - math.frexp(peak)[1] for peak in peaks)
        if lam is None:
            return cls(n_rows, gradient_shift, 0, None)
        return cls(n_rows, gradient_shift, min(hessian_shift, SUM_BITS - math.frexp(lam)[1]), lam)

    @property
    def penalty(self) -> int:
        return 0 if self.lam is None else max(math.ceil(math.ldexp(self.lam, self.hessian_shift)), 1)

    @property
    def unit(self) -> Fraction:
        """What an integer score of 1 is worth in the residuals' units."""
        shift = -self.gradient_shift if self.lam is None else self.hessian_shift - 2 * self.gradient_shift
        return _TWO**shift

    def encode(self, gradients: np.ndarray, hessians: np.ndarray | None) -> np.ndarray:
        """Pairs shaped (n_outputs, n_rows, 2). With no hessian, the second is max(gradient, 0)."""
        pairs = np.empty((*gradients.shape, 2), np.int64)
        pairs[..., 0] = rounded = np.rint(np.ldexp(gradients, self.gradient_shift))
        if hessians is None:
            pairs[..., 1] = np.maximum(rounded, 0)
        else:
            # At least 1, so that every row has a ratio gradient / hessian.
            pairs[..., 1] = np.maximum(np.rint(np.ldexp(hessians, self.hessian_shift)), 1)
        return pairs

    def signed_score(self, gradient: int, hessian: int, degree: int, total: np.ndarray) -> Fraction:
        """The exact score of integer sums, with the sign of the (centred) gradient sum."""
        if self.lam is None:
            return Fraction(gradient, 1 + degree)
        total_gradient, total_hessian = total.tolist()
        centred = gradient * total_hessian - hessian * total_gradient
        spread = hessian * (total_hessian - hessian) + self.penalty * total_hessian
        return Fraction(centred * abs(centred), total_hessian * spread)

    def allowance(self, upper_bound: Fraction, totals: np.ndarray, gradient_error: Fraction) -> Fraction:
        """Twice the most that any integer score up to `upper_bound` can differ from the unrounded score."""
        error = Fraction(self.n_rows, 2) + gradient_error * _TWO**self.gradient_shift
        if self.lam is None:
            return 2 * error
        # Each hessian is off by at most 1, which moves the mean that is subtracted, and the denominator.
        error += self.n_rows * max(Fraction(abs(gradient), hessian) for gradient, hessian in totals.tolist())
        stretch = 1 + (self.n_rows + 1) / (Fraction(self.lam) * _TWO**self.hessian_shift)
        steepest = math.isqrt(math.ceil(upper_bound / self.penalty)) + 1
        return 2 * ((upper_bound + 2 * error * steepest + error**2 / self.penalty) * stretch - upper_bound)
