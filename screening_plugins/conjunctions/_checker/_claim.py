"""What would break a certificate's claim. Sums are integers, held exactly in doubles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from screening_plugins.conjunctions._certificate import Certificate

Spelling = tuple[int, ...]


@dataclass
class Claim:
    """What a certificate says about one output, in integer units. Only the Newton score has a penalty."""

    found: Certificate
    output: int
    gradients: np.ndarray
    hessians: np.ndarray
    penalty: int | None
    bound: Fraction

    def __post_init__(self) -> None:
        self.order = np.argsort(self.gradients / self.hessians)
        self.total_gradient, self.total_hessian = int(self.gradients.sum()), int(self.hessians.sum())

    def score(self, gradient: float, hessian: float, degree: int) -> Fraction:
        """Exact, and signed."""
        if self.penalty is None:
            return Fraction(int(gradient), 1 + degree)
        share = Fraction(int(hessian), self.total_hessian)
        centred = int(gradient) - share * self.total_gradient
        return centred * abs(centred) / (int(hessian) * (1 - share) + self.penalty)

    def score_rows(self, rows: np.ndarray) -> Fraction:
        return self.score(self.gradients[rows].sum(), self.hessians[rows].sum(), len(self.found.conjunction))

    def is_broken_by(self, gates: Sequence[int], gradient: float, hessian: float) -> bool:
        rival, winner = sorted(set(gates)), list(self.found.conjunction)
        score = abs(self.score(gradient, hessian, len(rival)))
        comes_first = (len(rival), rival, self.output) < (len(winner), winner, self.found.output)
        return score > self.bound or (score == self.bound and self.found.optimal and comes_first)

    def suspects(self, gradients: np.ndarray, hessians: np.ndarray, degree: int) -> np.ndarray:
        """Flat indices of the sums that could break the claim, with `degree` gates or more."""
        gradients, hessians = gradients.ravel(), hessians.ravel()
        if self.penalty is None:
            tie = min(self.bound * (1 + degree), Fraction(2**53))
            ties_count = self.found.optimal and 0 < degree <= len(self.found.conjunction)
            return np.flatnonzero(
                np.abs(gradients) >= (math.ceil(tie) if ties_count else math.floor(tie) + 1)
            )
        # In place, since this is where checking spends its time. Centring a sum, and sorting rows by a
        # rounded ratio, together err by less than 5.
        level = float(min(self.bound, Fraction(2**128))) * (1 - 1e-13)
        centred, needed = hessians * (self.total_gradient / self.total_hessian), self.total_hessian - hessians
        centred -= gradients
        np.abs(centred, out=centred)
        centred += 5
        centred *= centred
        needed *= hessians
        needed *= level / self.total_hessian
        needed += level * self.penalty
        near = np.flatnonzero(centred >= needed)
        # A score of exactly 0 breaks nothing. The products wrap, but near 0 they differ by less than 2^64.
        left = gradients[near].astype(np.int64) * self.total_hessian
        return near[(centred[near] > 100) | (left != hessians[near].astype(np.int64) * self.total_gradient)]

    def reaches(self, rows: np.ndarray, starts: np.ndarray, degree: int) -> np.ndarray:
        """Which of some lists of rows, each in `order`, hold a subset that could break the claim.

        Either score is quasi-convex in the sums, so the best subset is a head or a tail of such a list.
        """
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        heads, tails = [], []
        for values in (self.gradients, self.hessians):
            # Running sums may wrap around, but their differences within a list do not.
            running = np.append(0, values[rows].astype(np.int64).cumsum())
            heads.append((running[1:] - running[starts[:-1]][owners]).astype(np.float64))
            tails.append((running[starts[1:]][owners] - running[:-1]).astype(np.float64))
        alive = np.zeros(len(starts) - 1, dtype=bool)
        for gradients, hessians in (heads, tails):
            alive[owners[self.suspects(gradients, hessians, degree)]] = True
        return alive

    def is_broken_in(
        self, axes: Sequence[Sequence[Spelling]], sums: Sequence[np.ndarray], degree: int
    ) -> bool:
        """`sums` has an axis for each list of spellings, and an entry is the conjunction of one from each."""
        gradients, hessians = sums[0], sums[-1]
        suspects = np.unravel_index(self.suspects(gradients, hessians, degree), gradients.shape)
        for place in zip(*suspects, strict=True):
            gates = [gate for axis, index in zip(axes, place, strict=True) for gate in axis[index]]
            if self.is_broken_by(gates, gradients[place], hessians[place]):
                return True
        return False

    @property
    def weights(self) -> list[np.ndarray]:
        """The values that a score needs summed."""
        return [self.gradients] if self.penalty is None else [self.gradients, self.hessians]
