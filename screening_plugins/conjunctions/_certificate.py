"""What a search claims, and its saved form."""

import re
from dataclasses import dataclass, field, fields
from decimal import Decimal
from fractions import Fraction
from typing import Any

from screening_plugins._files import PathLike, checked_array, checked_value, write_document
from screening_plugins.conjunctions._limits import MAX_DEGREE, MAX_GATES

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
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        texts = {name: str(value) for name, value in values.items() if isinstance(value, Fraction)}
        return values | texts | {"conjunction": list(self.conjunction)}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> "Certificate":
        gates = checked_array(content["conjunction"], "conjunction", "int64", low=0, high=MAX_GATES - 1)
        loaded = cls(
            conjunction=tuple(gates.tolist()),
            score=_read_fraction(content, "score"),
            upper_bound=_read_fraction(content, "upper_bound"),
            allowance=_read_fraction(content, "allowance"),
            optimal=checked_value(content["optimal"], "optimal", bool),
            output=_read_integer(content, "output", range(2**31)),
            sign=_read_integer(content, "sign", range(-1, 2, 2)),
            degree=_read_integer(content, "degree", range(MAX_DEGREE + 1)),
            lam=checked_value(content["lam"], "lam", float, type(None)),
            gradient_error=_read_fraction(content, "gradient_error"),
            gradient_shift=_read_integer(content, "gradient_shift", range(-MAX_SHIFT, MAX_SHIFT)),
            hessian_shift=_read_integer(content, "hessian_shift", range(-MAX_SHIFT, MAX_SHIFT)),
            data_hash=_read_text(content, "data_hash", "[0-9a-f]{64}"),
            method=_read_text(content, "method", "|".join(METHODS)),
            work=_read_integer(content, "work", range(2**63)),
        )
        if len(gates) > loaded.degree or (gates[1:] <= gates[:-1]).any():
            raise ValueError("conjunction must list at most `degree` gates, in ascending order")
        if loaded.lam is not None and not 0 < loaded.lam < float("inf"):
            raise ValueError("lam must be positive and finite")
        return loaded


def _read_integer(content: dict[str, Any], name: str, allowed: range) -> int:
    value: int = checked_value(content[name], name, int)
    if value not in allowed:
        raise ValueError(f"{name} is out of range")
    return value


def _read_text(content: dict[str, Any], name: str, pattern: str) -> str:
    text: str = checked_value(content[name], name, str)
    if not re.fullmatch(pattern, text):
        raise ValueError(f"{name} is malformed")
    return text


def _read_fraction(content: dict[str, Any], name: str) -> Fraction:
    # Fraction alone would take "1e999999999", and spend minutes on it.
    return Fraction(_read_text(content, name, "[0-9]{1,4000}(/[1-9][0-9]{0,3999})?"))
