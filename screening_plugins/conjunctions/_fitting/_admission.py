"""Which candidates stand out from the noise, given the rules so far."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np

from screening_plugins.conjunctions._fitting._gates import GateSet
from screening_plugins.conjunctions._fitting._noise import Noise, covariances, variance_sums
from screening_plugins.conjunctions._fitting._refit import eliminate
from screening_plugins.conjunctions._fitting._risk import Point, Risk
from screening_plugins.conjunctions._fitting._sums import Block
from screening_plugins.conjunctions._rule import Term, shortenings

_NEGLIGIBLE = 1e-9
# A runner-up is admitted only with this share of its pass's largest gain; a fresh search will beat the rest.
_RUNNER_UP_SHARE = 0.25
# What a condition costs when candidates are ranked, in units of the noise's score.
_CONDITION_PRICE = 6.0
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
    risk: Risk,
    point: Point,
    noise: Noise,
    bars: Mapping[Term, float],
    *,
    condition_bar: float,
    excluded: Collection[Term],
    limit: int,
    l2: float,
) -> list[Term]:
    """Up to `limit` of the candidates in `bars` whose evidence is over their bar, or parts of them.

    Each adds most to the rules before it. A condition stays only if its evidence, beside the rule without it,
    is over `condition_bar`.
    """
    chosen = _Contest(risk, point, noise, list(bars), l2).run(bars, condition_bar, excluded, limit)
    if all(len(term) == 1 for term in chosen):
        return chosen
    # The parts of every candidate would make the Gram matrices far larger.
    finalists = [part for term in chosen for part in (term, *shortenings(term))]
    own_bars = {term: bars.get(term, 0.0) for term in chosen}
    return _Contest(risk, point, noise, finalists, l2).run(own_bars, condition_bar, excluded, limit)


class _Contest:
    """The candidates' sums, less what the rules held or admitted so far explain."""

    def __init__(self, risk: Risk, point: Point, noise: Noise, candidates: list[Term], l2: float) -> None:
        self.terms, self.noise, self.l2 = point.model.with_terms(candidates).terms, noise, l2
        self.positions = {term: position for position, term in enumerate(self.terms)}
        self.gradient, self.gram = risk.gradient(point, self.terms), risk.curvature(point, self.terms)
        self.signs, self.covariance = risk.signs(self.terms), covariances(risk, point, noise, self.terms)
        self.inflation = _local_inflation(risk, point, noise, self.terms)
        self.least_pivots = _NEGLIGIBLE * np.einsum("kii->ki", self.gram)
        self.least_variance = point.scale**2 * noise.least_variance
        for held in range(len(point.model.terms)):
            self._hold(held)

    def run(
        self, bars: Mapping[Term, float], condition_bar: float, excluded: Collection[Term], limit: int
    ) -> list[Term]:
        needed = np.array([math.inf if term in excluded else bars.get(term, math.inf) for term in self.terms])
        prices = _CONDITION_PRICE * self.noise.score * np.array(list(map(len, self.terms)))
        admitted: list[Term] = []
        floor = 0.0
        while len(admitted) < limit:
            remaining, variances = np.einsum("kii->ki", self.gram), np.einsum("kii->ki", self.covariance)
            is_open = (remaining > self.least_pivots) & (self.signs * self.gradient <= 0)
            squares = np.where(is_open, self.gradient**2, 0)
            evidence = (squares / (np.abs(variances) * self.inflation + self.least_variance)).max(axis=0)
            gains = (squares / (np.abs(remaining) + self.l2)).sum(axis=0)
            merits = np.where((evidence > needed) & (gains > floor), gains - prices, -math.inf)
            if merits.max() == -math.inf:
                break
            # Among equal merits the first wins.
            best = int(np.argmax(merits >= merits.max() - 1e-9 * gains.max()))
            needed[best] = math.inf
            best = self._shortened(best, condition_bar, gains)
            if self.terms[best] not in excluded:
                floor = max(floor, _RUNNER_UP_SHARE * gains[best])
                admitted.append(self.terms[best])
                self._hold(best)
        return admitted

    def _hold(self, position: int) -> None:
        ratios = eliminate(self.gradient, self.gram, position, self.least_pivots)
        self.covariance -= ratios[:, :, None] * self.covariance[:, None, position]
        self.covariance -= self.covariance[:, :, position, None] * ratios[:, None]

    def _shortened(self, position: int, bar: float, gains: np.ndarray) -> int:
        """The candidate, less the conditions that do not earn their place."""
        term = self.terms[position]
        parents = [self.positions.get(part) for part in combinations(term, len(term) - 1) if part]
        idle = [p for p in parents if p is not None and gains[p] > 0 and self._beyond(position, p) < bar]
        return self._shortened(max(idle, key=gains.__getitem__), bar, gains) if idle else position

    def _beyond(self, child: int, parent: int) -> float:
        """The evidence for one term if another were held too."""
        pivots, pair = self.gram[:, parent, parent], [child, parent]
        ratios = self.gram[:, child, parent] / np.where(pivots > self.least_pivots[:, parent], pivots, np.inf)
        contrast = np.column_stack([np.ones_like(ratios), -ratios])
        variances = np.einsum("ki,kij,kj->k", contrast, self.covariance[:, pair][:, :, pair], contrast)
        squares = (contrast * self.gradient[:, pair]).sum(axis=1) ** 2
        return float((squares / (np.abs(variances) * self.inflation[:, child] + self.least_variance)).max())


def _local_inflation(risk: Risk, point: Point, noise: Noise, terms: Sequence[Term]) -> np.ndarray:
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
