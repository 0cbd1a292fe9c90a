"""Which candidates stand out from the noise, given the rules so far."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from screening_plugins.conjunctions._fitting._gates import GateSet
from screening_plugins.conjunctions._fitting._noise import ResidualNoise, covariances, variance_sums
from screening_plugins.conjunctions._fitting._refit import eliminate
from screening_plugins.conjunctions._fitting._risk import Point, Risk
from screening_plugins.conjunctions._fitting._sums import Block
from screening_plugins.conjunctions._rule import Term, shortenings

_NEGLIGIBLE = 1e-9
_EXTENSION_CELLS = 2**22


def best_extensions(
    risk: Risk, point: Point, gates: GateSet, bases: Sequence[Term], l2: float, count: int
) -> list[Term]:
    """The best terms that are one of `bases` and one more gate: for each base, the best gate of a column.

    The search scores a conjunction against the constant alone, and so underrates one that mostly overlaps a
    rule. Here it is scored against its base, and a single gate against all the rules.
    """
    terms, n_gates = point.model.with_terms(bases).terms, len(gates.conditions)
    terms = terms[: max(_EXTENSION_CELLS // (n_gates * len(point.gradient)), 1)]
    gradients, hessians = point.scale * risk.blocks.sum(Block.extension_sums, point.probe, terms)
    gram, own_gradients = risk.curvature(point, terms), risk.gradient(point, terms)
    own_hessians = np.einsum("kii->ki", gram)[..., None]
    shares = np.divide(hessians, own_hessians, out=np.zeros_like(hessians), where=own_hessians > 0)
    centred, spreads = gradients - shares * own_gradients[..., None], hessians * (1 - shares)
    held = slice(len(point.model.terms))
    fits = np.linalg.pinv(gram[:, held, held], hermitian=True) @ hessians[:, held]
    centred[:, 0] = gradients[:, 0] - np.einsum("kt,ktg->kg", own_gradients[:, held], fits)
    spreads[:, 0] = np.abs(hessians[:, 0] - (hessians[:, held] * fits).sum(axis=1))
    scores = (centred**2 / (spreads + l2)).sum(axis=0) * np.array([[term in bases] for term in terms])
    if risk.monotone:
        own, added = risk.signs(terms)[:, None], risk.signs(list(zip(gates.conditions)))
        scores *= (own * centred[0] <= 0) & (added * centred[0] <= 0)

    chosen: dict[tuple[int, int], Term] = {}
    for place in np.argsort(-scores, axis=None, kind="stable")[: 50 * count].tolist():
        base, gate = divmod(place, n_gates)
        if len(chosen) == count or not scores[base, gate] > 0:
            break
        condition = gates.conditions[gate]
        if (base, condition.column) not in chosen:
            chosen[base, condition.column] = gates.spell([*terms[base], condition])
    return list(chosen.values())


def admit(
    risk: Risk, point: Point, noise: ResidualNoise, bars: Mapping[Term, float], limit: int, l2: float
) -> list[Term]:
    """Up to `limit` candidates whose evidence is over their bar. Each adds most to the rules before it."""
    terms = point.model.with_terms(list(bars)).terms
    gradient, gram = risk.gradient(point, terms), risk.curvature(point, terms)
    covariance = covariances(risk, point, noise, terms)
    inflation = _local_inflation(risk, point, noise, terms)
    needed, signs = np.array([bars.get(term, math.inf) for term in terms]), risk.signs(terms)
    least_pivots = _NEGLIGIBLE * np.einsum("kii->ki", gram)
    least_variance = point.scale**2 * noise.least_variance

    def hold(position: int) -> None:
        """Take from every candidate's sums what this term explains."""
        ratios = eliminate(gradient, gram, position, least_pivots)
        covariance[:] -= ratios[:, :, None] * covariance[:, None, position]
        covariance[:] -= covariance[:, :, position, None] * ratios[:, None]

    for position in range(len(point.model.terms)):
        hold(position)
    admitted: list[Term] = []
    while len(admitted) < limit:
        remaining, variances = np.einsum("kii->ki", gram), np.einsum("kii->ki", covariance)
        squares = np.where((remaining > least_pivots) & (signs * gradient <= 0), gradient**2, 0)
        evidence = (squares / (np.abs(variances) * inflation + least_variance)).max(axis=0)
        gains = (squares / (np.abs(remaining) + l2)).sum(axis=0) * (evidence > needed)
        if not gains.any():
            break
        best = int(np.argmax(gains >= gains.max() * (1 - _NEGLIGIBLE)))  # among equal gains, the first
        admitted.append(terms[best])
        hold(best)
    return admitted


def _local_inflation(risk: Risk, point: Point, noise: ResidualNoise, terms: Sequence[Term]) -> np.ndarray:
    """What multiplies each term's variance, to expect of its rows the noise of its noisiest part's rows.

    Otherwise chance would give rules wherever the target is noisier than elsewhere.
    """
    parts = list(dict.fromkeys(part for term in terms for part in (term, *shortenings(term))))
    positions = {part: position for position, part in enumerate(parts)}
    variances, expected = variance_sums(risk, point, noise, parts) + noise.least_variance
    # By the mix of a row's variance, this is two thirds of the excess of squared residuals.
    excess = 2 * np.maximum(variances / expected - 1, 0)
    inflation = np.ones((len(excess), len(terms)))
    for column, term in enumerate(terms):
        most = excess[:, [positions[part] for part in shortenings(term)]].max(axis=1, initial=0)
        inflation[:, column] += most * expected[:, positions[term]] / variances[:, positions[term]]
    return inflation
