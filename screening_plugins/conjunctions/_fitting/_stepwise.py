"""Selection that stops by itself: a rule enters, and stays, only if it stands out from the noise.

A pilot first selects on four fifths of the rows, so that the rest can give its rules honest figures.
Selection then goes on with all the rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from tqdm import tqdm

from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._checker._verify import check
from screening_plugins.conjunctions._fitting._admission import admit, best_extensions
from screening_plugins.conjunctions._fitting._noise import covariances, measure_noise, standardising_residuals
from screening_plugins.conjunctions._fitting._polishing import Polisher
from screening_plugins.conjunctions._fitting._refit import FINE, ROUGH, fit_constant, refit, without_term
from screening_plugins.conjunctions._fitting._ridge import Ridge
from screening_plugins.conjunctions._fitting._risk import Oracle, Pass, Risk, Solution
from screening_plugins.conjunctions._fitting._sums import Block, Model
from screening_plugins.conjunctions._rule import Term
from screening_plugins.conjunctions._stop import Stop, chance_bar, degree_bars

_POOL_SIZE = 30
_STAYING_SHARE = 0.7  # of the bar for one condition: what a rule or a condition needs to stay
_CHANGE_PRICE = 4.0  # the gain, in units of the noise's score, for which a rule is changed
_SELECTION_BIAS = 4.0  # the part of a rule's score that is put down to having been selected
_NEAR_COPY = 0.9  # the correlation between two rules' columns
_MAX_CHANGES = 6
_PASSES_WHEN_FULL = 2


def fit_stepwise(
    risk: Risk, oracle: Oracle, max_rules: int, rules_per_pass: int, l2: float | None, alpha: float
) -> Solution:
    selection = _Stepwise(risk, oracle, max_rules, rules_per_pass, l2, alpha)
    with selection.progress:
        pilot = risk.changed(part="pilot")
        if 0 < pilot.weight < risk.weight:
            selection.grow(pilot)
            selection.pilot_terms = frozenset(selection.point.model.terms)
        stop = selection.grow(risk)
        while stop is None:
            stop = selection.close()
    return Solution(selection.point.model, selection.passes, selection.pilot_terms, stop)


def stands_out(risk: Risk, oracle: Oracle, alpha: float) -> bool:
    """Whether any conjunction is found whose score against a constant model is over its degree's bar."""
    point = fit_constant(risk, Ridge(risk.row_weight))
    noise = measure_noise(risk, point)
    residuals = risk.blocks.map(standardising_residuals, point.probe, noise)
    bars = degree_bars(alpha, len(oracle.gates.conditions), len(point.gradient), oracle.degree)
    return any(
        oracle.search(residuals, degree, lam=noise.least_variance)[0].score > bar
        for degree, bar in enumerate(bars, 1)
    )


def confirms_stop(risk: Risk, model: Model, stop: Stop, n_gates: int, degree: int) -> bool:
    """Whether the bars are right, and the independent checker accepts the bounds for fresh residuals."""
    bars = degree_bars(stop.alpha, n_gates, len(model.coefficients), min(degree, n_gates))
    point = risk.try_at(model)
    if point is None or len(bars) != len(stop.bars) or not np.allclose(bars, stop.bars):
        return False
    (block,), noise = risk.blocks.fetch(), measure_noise(risk, point)
    residuals = standardising_residuals(block, point.probe, noise)
    return (stop.reason != "noise" or stop.certified) and all(
        (found.degree, found.lam) == (size, noise.least_variance) and check(found, block.gates, *residuals)
        for size, found in enumerate(stop.certificates, 1)
    )


class _Stepwise:
    def __init__(
        self, risk: Risk, oracle: Oracle, max_rules: int, rules_per_pass: int, l2: float | None, alpha: float
    ) -> None:
        self.risk, self.oracle, self.polisher = risk, oracle, Polisher(oracle.gates)
        self.max_rules, self.rules_per_pass, self.l2, self.alpha = max_rules, rules_per_pass, l2, alpha
        self.n_gates, self.n_outputs = len(oracle.gates.conditions), risk.objective.loss.n_outputs
        self.bars = degree_bars(alpha, self.n_gates, self.n_outputs, oracle.degree)
        self.ridge = Ridge(risk.row_weight if l2 is None else l2)
        self.point = fit_constant(risk, self.ridge)
        self.passes: list[Pass] = []
        self.pilot_terms: frozenset[Term] = frozenset()
        self.tried: set[Term] = set()  # no term is admitted twice, so selection cannot go in circles
        self.n_full_passes = 0
        self.progress = tqdm(total=max_rules, unit="rule", disable=None, leave=False, delay=1)

    @property
    def is_full(self) -> bool:
        return len(self.point.model.terms) > self.max_rules

    def grow(self, risk: Risk) -> Stop | None:
        """Select on the rows of `risk` until a pass admits nothing. None if there is room for more."""
        self.risk, self.tried = risk, set()
        self._settle(self.point.model)
        self._search_on()
        self._tidy(self.point.model.terms[1:])
        return self._finish()

    def _search_on(self) -> None:
        while self.max_rules and self.bars and self._may_go_on() and self._admit(self._search()):
            self.progress.update(len(self.point.model.terms) - 1 - self.progress.n)

    def _finish(self) -> Stop | None:
        self.point = refit(self.risk, self.point, self.ridge, FINE)
        return Stop("max_rules", self.alpha, self.bars) if self.is_full else None

    def _may_go_on(self) -> bool:
        """With no room left, a few more passes may still find rules to replace weaker ones."""
        self.n_full_passes += self.is_full
        has_room = not self.is_full or self.n_full_passes <= _PASSES_WHEN_FULL
        return has_room and len(self.tried) < 4 * self.max_rules + 4 * self.rules_per_pass

    def close(self) -> Stop | None:
        """Bound the standardised score at each degree. None if that turned up another rule."""
        self.noise = measure_noise(self.risk, self.point)
        residuals = self.risk.blocks.map(standardising_residuals, self.point.probe, self.noise)
        certificates, lam = list[Certificate](), self.noise.least_variance
        for degree, bar in enumerate(self.bars, 1):
            found, pool = self.oracle.search(residuals, degree, lam=lam, pool_size=_POOL_SIZE)
            certificates.append(found)
            if found.score > bar and self._may_go_on() and self._admit([*map(self.oracle.gates.spell, pool)]):
                self._search_on()
                return self._finish()
            if found.upper_bound + found.allowance > bar:
                reason = "rejected" if found.optimal or found.score > bar else "budget"
                return Stop(reason, self.alpha, self.bars, tuple(certificates))
        return Stop("noise", self.alpha, self.bars, tuple(certificates))

    def _bases(self) -> list[Term]:
        """The terms that one more condition would make a relative of a rule."""
        terms = self.point.model.terms
        parents = (part for term in terms[1:] for part in combinations(term, len(term) - 1))
        return [term for term in dict.fromkeys([*terms, *parents]) if len(term) < len(self.bars)]

    def _search(self) -> list[Term]:
        found, pool = self.oracle.newton(self.point, self.ridge.usual, _POOL_SIZE)
        self.passes.append(Pass(self.point.model, found, self.risk.objective.part))
        gates, l2 = self.oracle.gates, self.ridge.usual
        return pool + best_extensions(self.risk, self.point, gates, self._bases(), l2, _POOL_SIZE)

    def _admit(self, candidates: list[Term]) -> bool:
        bases = set(self._bases())
        # There are far fewer relatives of the rules than conjunctions, so chance lifts them less.
        relatives_bar = chance_bar(math.log(self.alpha / 2 / (len(bases) * self.n_gates * self.n_outputs)))
        bars = {term: self.bars[len(term) - 1] for term in candidates if term and term not in self.tried}
        for term in bars:
            if not bases.isdisjoint(combinations(term, len(term) - 1)):
                bars[term] = min(bars[term], relatives_bar)
        admitted = admit(self.risk, self.point, self.noise, bars, self.rules_per_pass, self.ridge.usual)
        if admitted:
            self.tried.update(admitted)
            admitted = list(map(self.oracle.gates.smaller_side, admitted))
            self.tried.update(admitted)
            self._settle(self.point.model.with_terms(admitted))
            self._tidy(admitted)
        return bool(admitted)

    def _settle(self, model: Model) -> None:
        is_known = model is self.point.model and self.point.probe.objective is self.risk.objective
        self.point = refit(self.risk, self.point if is_known else self.risk.at(model), self.ridge, ROUGH)
        self.noise = measure_noise(self.risk, self.point)

    def _tidy(self, terms: Sequence[Term]) -> None:
        """Polish some of the rules, and drop any that have lost their place, and estimate the ridge again."""
        if not terms:
            return
        before = self.point
        inverses = self.ridge.inverse_hessians(self.risk, before)
        spreads = self._spreads(inverses, covariances(self.risk, before, self.noise, before.model.terms))
        units = spreads.sum(axis=0) / np.einsum("kii->i", inverses)
        for position in [position for position, term in enumerate(before.model.terms) if term in terms]:
            self._polish(position, max(units[position], self.noise.score))
        if self.point is not before:
            self._settle(self.point.model)
        pruned = self._pruned()
        if self.l2 is None:
            self.ridge = self.ridge.estimated(self.risk, self.point, self.noise.score, _SELECTION_BIAS)
        self._settle(pruned)

    def _polish(self, position: int, unit: float) -> None:
        for _ in range(_MAX_CHANGES):
            terms, coefficients = list(self.point.model.terms), self.point.model.coefficients
            # A rule of the pilot loses its held-out figures by a change.
            price = self.bars[0] if terms[position] in self.pilot_terms else _CHANGE_PRICE
            staying = _STAYING_SHARE * self.bars[0] + _CHANGE_PRICE
            gain, term = self.polisher.best_change(self.risk, self.point, position, unit, staying)
            if gain <= price or term in terms:
                return
            if (opposite := self.oracle.gates.smaller_side(term)) not in (term, *terms):
                term, coefficients = opposite, coefficients.copy()
                coefficients[:, 0] += coefficients[:, position]
                coefficients[:, position] *= -1
            terms[position] = term
            self.point = self.risk.at(Model(tuple(terms), coefficients))

    @staticmethod
    def _spreads(inverses: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The coefficients' variances, by the sandwich formula."""
        return np.abs(((inverses @ covariance) * inverses).sum(axis=2))

    def _pruned(self) -> Model:
        """Less the weaker of near copies, the rules that no longer stand out, and those past `max_rules`."""
        model, inverses = self.point.model, self.ridge.inverse_hessians(self.risk, self.point)
        covariance = covariances(self.risk, self.point, self.noise, model.terms)
        common = self.risk.blocks.sum(Block.overlaps, model.terms)
        centred = common - np.outer(common[0], common[0]) / common[0, 0]
        are_copies = centred**2 > _NEAR_COPY**2 * np.outer(np.diag(centred), np.diag(centred))
        np.fill_diagonal(are_copies, False)
        while len(model.terms) > 1:
            squares = model.coefficients[:, 1:] ** 2
            worths = (squares / np.einsum("kii->ki", inverses)[:, 1:]).sum(axis=0)
            evidence = (squares / (self._spreads(inverses, covariance)[:, 1:] + 1e-300)).max(axis=0)
            is_idle = are_copies[1:, 1:].any(axis=1) | (evidence < _STAYING_SHARE * self.bars[0])
            if not is_idle.any() and len(worths) <= self.max_rules:
                break
            weakest = 1 + int(np.where(is_idle | ~is_idle.any(), worths, np.inf).argmin())
            model, inverses = without_term(model, inverses, weakest)
            covariance, are_copies = (
                np.delete(np.delete(m, weakest, -1), weakest, -2) for m in (covariance, are_copies)
            )
        return model
