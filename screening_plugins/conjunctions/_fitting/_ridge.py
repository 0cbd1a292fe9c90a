"""The ridge on the rules' coefficients: given by the user, or estimated for each rule as the fit goes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from screening_plugins.conjunctions._fitting._risk import Point, Risk
from screening_plugins.conjunctions._rule import Term

# How much the average rule counts in each rule's estimate, beside the rule itself.
_POOLING = 0.3
_LEAST = 0.01


@dataclass(frozen=True)
class Ridge:
    """`usual` is the penalty of the search, and of every rule that has none of its `own`."""

    usual: float
    own: Mapping[Term, float] = field(default_factory=dict)

    def penalties(self, point: Point) -> np.ndarray:
        """One for each term; the constant is free."""
        return np.array([0.0, *(self.own.get(term, self.usual) for term in point.model.terms[1:])])

    def inverse_hessians(self, risk: Risk, point: Point) -> np.ndarray:
        hessians = risk.curvature(point, point.model.terms) + np.diag(self.penalties(point))
        return np.linalg.pinv(hessians, hermitian=True)

    def estimated(self, risk: Risk, point: Point, noise: float, bias: float) -> Ridge:
        """MacKay's update: the noise, times a coefficient's degrees of freedom, over its square.

        Rules that stand out from the noise are then hardly shrunk, and the others nearly to nothing: a rule
        whose Newton score is s times `noise` keeps about 1 - bias / s of its effect.
        """
        squares = (point.model.coefficients[:, 1:] ** 2).sum(axis=0)
        if not squares.any():
            return self
        variances = np.einsum("kii->ki", self.inverse_hessians(risk, point))
        freedoms = (1 - self.penalties(point) * variances)[:, 1:].sum(axis=0)
        # The first entry, of the average rule alone, is what a new rule gets.
        freedoms, squares = (np.append(0, each) + _POOLING * each.mean() for each in (freedoms, squares))
        penalties = bias * noise * freedoms / squares
        usual, *own = penalties.clip(_LEAST * risk.row_weight, risk.weight / _LEAST).tolist()
        return Ridge(usual, dict(zip(point.model.terms[1:], own, strict=True)))
