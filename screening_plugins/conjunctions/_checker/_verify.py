"""Checks a certificate from the data alone. It shares nothing with the search but the input and its hash.

The winner is scored afresh, and then every conjunction that could break the claim is looked at. Floating
point only clears those far from the bound; the rest are judged as fractions.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._checker._claim import Claim
from screening_plugins.conjunctions._checker._rivals import has_rival
from screening_plugins.conjunctions._digest import fingerprint_rows, finish_hash, sum_rows
from screening_plugins.conjunctions._matrix import Gates, read_columns, read_gates, read_residuals

TWO = Fraction(2)
# Doubles hold, and add exactly, integers whose absolute values sum to no more than this.
MAX_SUM = 2**52


def verify(
    found: Certificate, gates: Any, residuals: ArrayLike, *, hessians: ArrayLike | None = None
) -> bool:
    """Check a certificate in exact arithmetic, independently of the search that made it.

    Parameters
    ----------
    found : Certificate
        From `best_conjunction`, or from a saved file.
    gates, residuals, hessians
        As given to the search. Dense and sparse gates are interchangeable.

    Returns
    -------
    bool
        True if the data are the certificate's, its score and allowance are right, and no conjunction exceeds
        its upper bound or, where it claims to be optimal, wins a tie against it.
    """
    if not isinstance(found, Certificate):
        raise TypeError(f"found must be a Certificate, not {type(found).__name__}.")
    gates, gradients = read_gates(gates), read_columns(residuals, "residuals")
    if gradients.shape[1] != gates.n_rows:
        return False
    return check(found, gates, gradients, None if hessians is None else read_columns(hessians, "hessians"))


def check(
    found: Certificate, gates: Gates, gradients: np.ndarray, hessians: np.ndarray | None = None
) -> bool:
    """`verify` for residuals shaped (n_outputs, n_rows)."""
    gradients, hessians = read_residuals(gates.n_rows, gradients, hessians)
    sums = sum_rows(fingerprint_rows(gates), gradients, hessians)
    if found.data_hash != finish_hash(gates.n_rows, gates.n_gates, sums):
        return False
    if (found.lam is None) != (hessians is None) or not _is_coherent(found, gates.n_gates, len(gradients)):
        return False
    with np.errstate(over="ignore"):
        gradients = np.rint(np.ldexp(gradients, found.gradient_shift))
        weights = np.ones_like(gradients)
        if hessians is not None:
            weights = np.rint(np.ldexp(hessians, found.hessian_shift)).clip(min=1)
        largest = max(np.abs(gradients).sum(axis=1).max(), weights.sum(axis=1).max())
    unit, penalty = TWO**-found.gradient_shift, None
    if found.lam is not None:
        unit = unit**2 * TWO**found.hessian_shift
        penalty = math.ceil(Fraction(found.lam) * TWO**found.hessian_shift)
    if largest > MAX_SUM or (penalty or 0) > MAX_SUM:
        return False
    claims = [
        Claim(found, output, gradients[output], weights[output], penalty, found.upper_bound / unit)
        for output in range(len(gradients))
    ]
    return (
        found.sign * found.score == claims[found.output].score_rows(gates.support(found.conjunction)) * unit
        and found.allowance == _allowance(found, claims) * unit
        and not any(has_rival(claim, gates) for claim in claims)
    )


def _is_coherent(found: Certificate, n_gates: int, n_outputs: int) -> bool:
    winner = list(found.conjunction)
    return (
        winner == sorted(set(winner))
        and all(gate in range(n_gates) for gate in winner)
        and len(winner) <= found.degree
        and found.output in range(n_outputs)
        and found.sign in (-1, 1)
        and found.gradient_error >= 0
        and 0 <= found.score <= found.upper_bound
        and not (found.optimal and found.score < found.upper_bound)
        and not (found.optimal and found.score == 0 and (winner or found.output))
    )


def _allowance(found: Certificate, claims: list[Claim]) -> Fraction:
    """In integer units; docs/search.md derives it."""
    n_rows, bound, penalty = len(claims[0].gradients), claims[0].bound, claims[0].penalty
    slip = Fraction(n_rows, 2) + found.gradient_error * TWO**found.gradient_shift
    if found.lam is None or penalty is None:
        return 2 * slip
    slip += n_rows * max(Fraction(abs(claim.total_gradient), claim.total_hessian) for claim in claims)
    slope = 1 + math.isqrt(math.ceil(bound / penalty))
    growth = slip * (2 * slope + slip / penalty)
    return 2 * growth + 2 * (bound + growth) * (n_rows + 1) / Fraction(found.lam) / TWO**found.hessian_shift
