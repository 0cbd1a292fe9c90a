"""The settings of one query, and the certificate and pool that answer it."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Rational, Real
from typing import Any

import numpy as np

from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._limits import MAX_DEGREE, default_budget
from screening_plugins.conjunctions._search._bounds import Outcome
from screening_plugins.conjunctions._search._encoding import Encoding
from screening_plugins.native._search import Query, Ranked

_MAX_BUDGET = 2**62


def read_degree(degree: Any, n_gates: int) -> int:
    if isinstance(degree, bool) or not isinstance(degree, Integral) or int(degree) < 0:
        raise ValueError(f"degree must be an integer, 0 or more, not {degree!r}.")
    if min(int(degree), n_gates) > MAX_DEGREE:
        raise ValueError(f"degree is {degree}; the limit is {MAX_DEGREE}.")
    return min(int(degree), n_gates)


@dataclass(frozen=True)
class Request:
    lam: float = 1.0
    budget: float | None = None
    pool_size: int = 1  # the most candidates that are returned, from the winner down
    gradient_error: Any = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.lam, Real) and 0 < self.lam < math.inf):
            raise ValueError(f"lam must be positive and finite, not {self.lam!r}.")
        if self.budget is not None and not (isinstance(self.budget, Real) and self.budget >= 0):
            raise ValueError(f"budget must be None or a number, 0 or more, not {self.budget!r}.")
        error: Any = self.gradient_error
        if not (isinstance(error, Real) and 0 <= float(error) < math.inf):
            raise ValueError(f"gradient_error must be finite and 0 or more, not {error!r}.")

    def work_allowed(self, n_rows: int, n_outputs: int) -> int:
        return (
            default_budget(n_rows, n_outputs) if self.budget is None else int(min(self.budget, _MAX_BUDGET))
        )

    def encoding(self, n_rows: int, peaks: np.ndarray, has_hessians: bool) -> Encoding:
        return Encoding.choose(n_rows, peaks, float(self.lam) if has_hessians else None)

    def answer(
        self, query: Query, encoding: Encoding, outcome: Outcome, degree: int, method: str, data_hash: str
    ) -> tuple[Certificate, list[tuple[int, ...]]]:
        # Only positive scores are ranked. With none, the first conjunction of all wins the tie.
        ranked = query.ranked() or [Ranked((), 0, *query.totals[0].tolist())]
        conjunction, output, gradient, hessian = ranked[0]
        signed = encoding.signed_score(gradient, hessian, len(conjunction), query.totals[output])
        upper_bound = max(abs(signed), outcome.open_bound or Fraction(0))
        given, unit = self.gradient_error, encoding.unit
        error = Fraction(str(given) if isinstance(given, Rational) else float(given))
        certificate = Certificate(
            conjunction=conjunction,
            score=abs(signed) * unit,
            upper_bound=upper_bound * unit,
            allowance=encoding.allowance(upper_bound, query.totals, error) * unit,
            optimal=outcome.open_bound is None,
            output=output,
            sign=-1 if signed < 0 else 1,
            degree=degree,
            lam=encoding.lam,
            gradient_error=error,
            gradient_shift=encoding.gradient_shift,
            hessian_shift=encoding.hessian_shift,
            data_hash=data_hash,
            method=method,
            work=outcome.work,
        )
        return certificate, [candidate.conjunction for candidate in ranked]
