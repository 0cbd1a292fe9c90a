"""What a search claims, and its saved form."""

import re
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Any

from screening_plugins._files import PathLike, write_document
from screening_plugins.conjunctions._limits import MAX_DEGREE, MAX_GATES
from screening_plugins.data._records import record_from_json, record_to_json

METHODS = ("exhaustive", "scan", "prefix", "histogram")
# Beyond what any float64 calls for.
MAX_SHIFT = 1200


@dataclass(frozen=True, repr=False)
class Certificate:
    """The best conjunction that a search found, and a bound on every other. `verify` checks the claim.

    Scores are exact for the residuals as rounded to integers, and are given in the residuals' units.

    Attributes
    ----------
    conjunction : tuple of int
        Gate indices in ascending order. The empty conjunction holds on every row.
    score : Fraction
        The conjunction's score.
    upper_bound : Fraction
        No conjunction of at most `degree` gates scores more.
    allowance : Fraction
        Covers rounding and `gradient_error`. On the unrounded residuals, any score differs by at most half
        of this, so the best conjunction leads this one by at most ``gap + allowance``.
    optimal : bool
        The search finished: the gap is zero, and no tied conjunction has a lower degree or earlier gates.
    output : int
        The column of the residuals on which the conjunction scores.
    sign : int
        1 or -1: the sign of its sum of residuals, centred for the Newton score.
    degree : int
        The most gates that a conjunction was allowed.
    lam : float or None
        The penalty of the Newton score, or None for the correlation score.
    gradient_error : Fraction
        As given to the search.
    gradient_shift, hessian_shift : int
        The powers of two that scaled residuals and hessians before rounding.
    data_hash : str
        Identifies the gates, residuals and hessians.
    method : str
        The engine that ran. Like `work`, it takes no part in comparing certificates.
    work : int
        The units of budget spent.
    """

    conjunction: tuple[int, ...]
    score: Fraction
    upper_bound: Fraction
    allowance: Fraction
    optimal: bool
    output: int
    sign: int
    degree: int
    lam: float | None
    gradient_error: Fraction
    gradient_shift: int
    hessian_shift: int
    data_hash: str
    method: str = field(compare=False)
    work: int = field(compare=False)

    @property
    def gap(self) -> Fraction:
        """``upper_bound - score``, which is positive only if the budget ran out."""
        return self.upper_bound - self.score

    def save(self, path: PathLike) -> None:
        """Write the certificate as JSON, for `screening_plugins.load`."""
        write_document(path, "Certificate", self._to_json())

    def __repr__(self) -> str:
        # Decimal, since a score can be beyond the range of a float.
        score, bound = (Decimal(x.numerator) / x.denominator for x in (self.score, self.upper_bound))
        return (
            f"Certificate(conjunction={self.conjunction}, score={score:.6g}, upper_bound={bound:.6g}, "
            f"optimal={self.optimal})"
        )

    def _to_json(self) -> dict[str, Any]:
        return record_to_json(self)

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> "Certificate":
        return record_from_json(cls, content, "a certificate")._check_ranges()

    def _check_ranges(self) -> "Certificate":
        gates = list(self.conjunction)
        is_valid = {
            "conjunction": gates == sorted(set(gates)) and all(0 <= gate < MAX_GATES for gate in gates),
            "degree": len(gates) <= self.degree <= MAX_DEGREE,
            "output": 0 <= self.output < 2**31,
            "sign": self.sign in (-1, 1),
            "lam": self.lam is None or 0 < self.lam < float("inf"),
            "a shift": max(abs(self.gradient_shift), abs(self.hessian_shift)) < MAX_SHIFT,
            "data_hash": re.fullmatch("[0-9a-f]{64}", self.data_hash),
            "method": self.method in METHODS,
            "work": 0 <= self.work < 2**63,
        }
        if flawed := [name for name, holds in is_valid.items() if not holds]:
            raise ValueError(f"{flawed[0]} is out of range")
        return self
