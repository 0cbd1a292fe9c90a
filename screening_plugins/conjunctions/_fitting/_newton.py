"""Selection without a test of significance: each pass searches, admits a few rules, and refits them all."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np
from tqdm import tqdm

from screening_plugins.conjunctions._fitting._admission import best_extensions
from screening_plugins.conjunctions._fitting._noise import measure_noise
from screening_plugins.conjunctions._fitting._refit import (
    FINE,
    ROUGH,
    eliminate,
    fit_constant,
    refit,
    without_term,
)
from screening_plugins.conjunctions._fitting._ridge import Ridge
from screening_plugins.conjunctions._fitting._risk import Oracle, Pass, Point, Risk, Solution
from screening_plugins.conjunctions._fitting._sums import Model
from screening_plugins.conjunctions._rule import Term, shortenings

_POOL_SIZE, _MULTICLASS_POOL_SIZE = 100, 40
# A runner-up is admitted only with this share of its pass's largest gain; a fresh search will beat the rest.
_RUNNER_UP_SHARE = 0.1
# Once the rules are all chosen, those worth less than this share of the last winner's score are replaced.
_OUTDONE_SHARE, _MAX_PRUNINGS = 0.25, 2
_NEGLIGIBLE, _HELD_BACK = 1e-10, 1e-3
# By chance alone, the best of m candidates scores a multiple of log(m) times the noise.
_SELECTION_BIAS = 0.8


def fit_newton(
    risk: Risk,
    oracle: Oracle,
    max_rules: int,
    rules_per_pass: int,
    l2: float | None,
    is_free: Callable[[Term], bool] = lambda term: False,
    deadline: float = math.inf,
) -> Solution:
    """Select up to `max_rules` rules, and up to as many again that `is_free`. One pass always runs."""

    def room(model: Model) -> int:
        return max_rules - len(model.terms[1:]) + min(sum(map(is_free, model.terms[1:])), max_rules)

    ridge = Ridge(risk.row_weight if l2 is None else l2)
    point = fit_constant(risk, ridge)
    pool_size = _POOL_SIZE if risk.objective.loss.n_outputs == 1 else _MULTICLASS_POOL_SIZE
    pool_size = 1 if rules_per_pass == 1 else pool_size
    bias = _SELECTION_BIAS * math.log(
        sum(math.comb(len(oracle.gates.conditions), n) for n in range(oracle.degree + 1))
    )
    passes: list[Pass] = []
    tried: set[Term] = set()
    score, peak, prunings = 0.0, 0.0, 0
    with tqdm(total=max_rules, unit="rule", disable=None, leave=False, delay=1) as progress:
        while True:
            model = point.model
            if passes and time.monotonic() >= deadline:
                return Solution(point.model, passes)
            if limit := min(rules_per_pass, room(model)):
                certificate, pool = oracle.newton(point, ridge.usual, pool_size)
                passes.append(Pass(model, certificate, risk.objective.part))
                if risk.monotone:  # the search knows no constraints
                    bases = [term for term in model.terms if len(term) < oracle.degree]
                    pool += best_extensions(risk, point, oracle.gates, bases, ridge.usual, _POOL_SIZE)
                    pool = [term for term in pool if term not in tried]
                score = point.scale * float(certificate.score)
                peak = max(peak, score)
                model = model.with_terms(_admit_shortest(risk, point, pool, limit, ridge.usual, peak))
                tried.update(model.terms)
            if passes and model.terms == point.model.terms and prunings < _MAX_PRUNINGS:
                n_newest = len(model.terms) - len(passes[-1].model.terms)
                model, prunings = _prune(risk, point, ridge, _OUTDONE_SHARE * score, n_newest), prunings + 1
            if model.terms == point.model.terms:
                return Solution(refit(risk, point, ridge, FINE).model, passes)
            point = refit(risk, risk.at(model), ridge, ROUGH)
            if l2 is None:
                ridge = ridge.estimated(risk, point, measure_noise(risk, point).score, bias)
                point = refit(risk, point, ridge, ROUGH)
            progress.update(max_rules - room(model) - progress.n)


def _prune(risk: Risk, point: Point, ridge: Ridge, least_worth: float, n_newest: int) -> Model:
    """Drop older rules that later ones made idle: those a refit would miss by under `least_worth`."""
    model, inverses = point.model, ridge.inverse_hessians(risk, point)
    while (n_older := len(model.terms) - n_newest) > 1:
        worths = (model.coefficients**2 / np.einsum("kii->ki", inverses))[:, 1:n_older].sum(axis=0)
        if not worths.min() < least_worth:
            break
        model, inverses = without_term(model, inverses, 1 + int(worths.argmin()))
    return model


def _admit_shortest(
    risk: Risk, point: Point, pool: list[Term], limit: int, l2: float, peak: float
) -> list[Term]:
    """A runner-up may have an idle condition, so the chosen compete again with their own parts."""
    admitted = _admit(risk, point, pool, limit, l2, peak)
    if admitted in ([], pool[:1]):
        return admitted
    parts = dict.fromkeys(part for term in admitted for part in [*shortenings(term), term])
    return _admit(risk, point, [pool[0], *sorted(parts, key=len)], limit, l2, peak)


def _admit(risk: Risk, point: Point, pool: list[Term], limit: int, l2: float, peak: float) -> list[Term]:
    """The winner, then the candidates that add most to the rules before them, in the quadratic model.

    A candidate is credited only with what those rules cannot express. `peak` is the fit's largest score.
    """
    terms, n_held = point.model.with_terms(pool).terms, len(point.model.terms)
    if len(terms) == n_held:
        return []
    gradient, gram = risk.gradient(point, terms), risk.curvature(point, terms)
    signs = risk.signs(terms)
    winner, least_pivots = terms.index(pool[0]), _NEGLIGIBLE * np.einsum("kii->ki", gram)
    # Even a winner that the rules can express is wanted, if the ridge keeps them from expressing it. Without
    # it, parity lacks a corner, which trees would have to build from the other three.
    is_wanted = not (risk.monotone or _is_copy(gram.sum(axis=0), winner, n_held)) and (
        (gradient[:, winner] ** 2 / (gram[:, winner, winner] + l2)).max() > _HELD_BACK * peak
    )
    for held in range(n_held):
        eliminate(gradient, gram, held, least_pivots)
    admitted: list[Term] = []
    floor = _NEGLIGIBLE * peak
    while len(admitted) < limit:
        remaining = np.einsum("kii->ki", gram)
        is_open = (remaining > least_pivots) & (signs * gradient <= 0)
        gains = np.where(is_open, gradient**2 / (np.abs(remaining) + l2), 0).sum(axis=0)
        if not admitted and (is_wanted or gains[winner] > floor):
            chosen = winner
        elif gains.max() > floor:
            # Among equal gains the first wins, which the pool's order makes the shortest.
            chosen = int(np.argmax(gains >= gains.max() * (1 - 1e-9)))
        else:
            break
        floor = max(floor, _RUNNER_UP_SHARE * gains.max())
        admitted.append(terms[chosen])
        eliminate(gradient, gram, chosen, least_pivots)
    return admitted


def _is_copy(gram: np.ndarray, term: int, n_held: int) -> bool:
    """Whether a term holds on the very rows of one of the first `n_held`, or on all the others."""
    disagreement = gram[term, term] + np.diag(gram)[:n_held] - 2 * gram[term, :n_held]
    return bool(np.minimum(disagreement, gram[0, 0] - disagreement).min() <= _NEGLIGIBLE * gram[0, 0])
