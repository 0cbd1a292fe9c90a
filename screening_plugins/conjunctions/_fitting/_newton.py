"""The Newton solver: each pass searches, admits a few rules, and refits every coefficient with a ridge."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations

import numpy as np
from tqdm import tqdm

from screening_plugins.conjunctions._fitting._ridge import Ridge
from screening_plugins.conjunctions._fitting._risk import Oracle, Pass, Point, Risk, Solution
from screening_plugins.conjunctions._fitting._sums import Model, Term
from screening_plugins.losses import Softmax

_POOL_SIZE, _MULTICLASS_POOL_SIZE = 100, 40
# A runner-up is admitted only with this share of its pass's largest gain; a fresh search will beat the rest.
_RUNNER_UP_SHARE = 0.1
# Once the rules are all chosen, those worth less than this share of the last winner's score are replaced.
_OUTDONE_SHARE, _MAX_PRUNINGS = 0.25, 2
_NEGLIGIBLE, _HELD_BACK = 1e-10, 1e-3
# Newton decrements, in units of one row's dispersion, at which a refit stops: between passes, and at the end.
_ROUGH, _FINE = 1e-2, 1e-6
_MAX_STEPS, _MAX_HALVINGS = 100, 100


def fit_newton(
    risk: Risk,
    oracle: Oracle,
    max_rules: int,
    rules_per_pass: int,
    l2: float | None,
    is_free: Callable[[Term], bool] = lambda term: False,
) -> Solution:
    """Select up to `max_rules` rules, and up to as many again that `is_free`."""

    def room(model: Model) -> int:
        return max_rules - len(model.terms[1:]) + min(sum(map(is_free, model.terms[1:])), max_rules)

    ridge, point = Ridge(risk.row_weight if l2 is None else float(l2)), risk.at(risk.zero_model())
    if not risk.curvature(point, point.model.terms).any():
        raise ValueError(
            "The objective's hessians are all zero. Return positive ones, such as 1 in every row."
        )
    point = _refit(risk, point, ridge, _FINE)
    pool_size = _POOL_SIZE if risk.objective.loss.n_outputs == 1 else _MULTICLASS_POOL_SIZE
    pool_size = 1 if rules_per_pass == 1 else pool_size
    passes: list[Pass] = []
    score, peak, prunings = 0.0, 0.0, 0
    with tqdm(total=max_rules, unit="rule", disable=None, leave=False, delay=1) as progress:
        while True:
            model = point.model
            if limit := min(rules_per_pass, room(model)):
                certificate, pool = oracle.newton(point, ridge.usual, pool_size)
                passes.append(Pass(model, certificate))
                score = point.scale * float(certificate.score)
                peak = max(peak, score)
                model = model.with_terms(_admit_shortest(risk, point, pool, limit, ridge.usual, peak))
            if passes and model.terms == point.model.terms and prunings < _MAX_PRUNINGS:
                n_newest = len(model.terms) - len(passes[-1].model.terms)
                model, prunings = _prune(risk, point, ridge, _OUTDONE_SHARE * score, n_newest), prunings + 1
            if model.terms == point.model.terms:
                return Solution(_refit(risk, point, ridge, _FINE).model, passes)
            point = _refit(risk, risk.at(model), ridge, _ROUGH)
            if l2 is None:
                ridge = ridge.estimated(risk, point, oracle.n_candidates)
                point = _refit(risk, point, ridge, _ROUGH)
            progress.update(max_rules - room(model) - progress.n)


def _prune(risk: Risk, point: Point, ridge: Ridge, least_worth: float, n_newest: int) -> Model:
    """Drop older rules that later ones made idle: those a refit would miss by under `least_worth`."""
    terms, coefficients = list(point.model.terms), point.model.coefficients
    inverses = ridge.inverse_hessians(risk, point)
    while (n_older := len(terms) - n_newest) > 1:
        worths = (coefficients**2 / np.einsum("kii->ki", inverses))[:, 1:n_older].sum(axis=0)
        idle = 1 + int(worths.argmin())
        if not worths.min() < least_worth:
            break
        # Eliminating in the inverse moves the rule's effect to the others, as a refit without it would.
        coefficients = coefficients.copy()
        _eliminate(coefficients, inverses, idle, np.zeros_like(coefficients))
        coefficients = np.delete(coefficients, idle, axis=1)
        inverses = np.delete(np.delete(inverses, idle, axis=1), idle, axis=2)
        del terms[idle]
    return Model(tuple(terms), coefficients)


def _admit_shortest(
    risk: Risk, point: Point, pool: list[Term], limit: int, l2: float, peak: float
) -> list[Term]:
    """A runner-up may have an idle condition, so the chosen compete again with their own parts."""
    admitted = _admit(risk, point, pool, limit, l2, peak)
    if admitted in ([], pool[:1]):
        return admitted
    # Dropping up to two conditions covers degree 3, and stays quadratic at higher degrees.
    parts = {
        part for term in admitted for n in range(3) for part in combinations(term, max(len(term) - n, 1))
    }
    return _admit(risk, point, [pool[0], *sorted(parts, key=lambda part: (len(part), part))], limit, l2, peak)


def _admit(risk: Risk, point: Point, pool: list[Term], limit: int, l2: float, peak: float) -> list[Term]:
    """The winner, then the candidates that add most to the rules before them, in the quadratic model.

    A candidate is credited only with what those rules cannot express. `peak` is the fit's largest score.
    """
    terms, n_held = point.model.with_terms(pool).terms, len(point.model.terms)
    if len(terms) == n_held:
        return []
    gradient, gram = risk.gradient(point, terms), risk.curvature(point, terms)
    winner, least_pivots = terms.index(pool[0]), _NEGLIGIBLE * np.einsum("kii->ki", gram)
    # Even a winner that the rules can express is wanted, if the ridge keeps them from expressing it.
    is_wanted = not _is_copy(gram.sum(axis=0), winner, n_held) and (
        (gradient[:, winner] ** 2 / (gram[:, winner, winner] + l2)).max() > _HELD_BACK * peak
    )
    for held in range(n_held):
        _eliminate(gradient, gram, held, least_pivots)
    admitted: list[Term] = []
    floor = _NEGLIGIBLE * peak
    while len(admitted) < limit:
        remaining = np.einsum("kii->ki", gram)
        gains = np.where(remaining > least_pivots, gradient**2 / (np.abs(remaining) + l2), 0).sum(axis=0)
        if not admitted and (is_wanted or gains[winner] > floor):
            chosen = winner
        elif gains.max() > floor:
            # Among equal gains the first wins, which the pool's order makes the shortest.
            chosen = int(np.argmax(gains >= gains.max() * (1 - 1e-9)))
        else:
            break
        floor = max(floor, _RUNNER_UP_SHARE * gains.max())
        admitted.append(terms[chosen])
        _eliminate(gradient, gram, chosen, least_pivots)
    return admitted


def _is_copy(gram: np.ndarray, term: int, n_held: int) -> bool:
    """Whether a term holds on the very rows of one of the first `n_held`, or on all the others."""
    disagreement = gram[term, term] + np.diag(gram)[:n_held] - 2 * gram[term, :n_held]
    return bool(np.minimum(disagreement, gram[0, 0] - disagreement).min() <= _NEGLIGIBLE * gram[0, 0])


def _eliminate(gradient: np.ndarray, gram: np.ndarray, pivot: int, least_pivots: np.ndarray) -> None:
    """One step of Gaussian elimination, in place: take from every term what the pivot's term explains."""
    pivots = gram[:, pivot, pivot]
    ratios = gram[:, pivot] / np.where(pivots > least_pivots[:, pivot], pivots, np.inf)[:, None]
    gradient -= ratios * gradient[:, pivot, None]
    gram -= ratios[:, :, None] * gram[:, None, pivot]


def _refit(risk: Risk, point: Point, ridge: Ridge, tolerance: float) -> Point:
    """Minimise the objective plus the ridge.

    With one output these are Newton steps. With several, the hessian leaves out the terms between outputs
    and is costly, so it is kept for a few steps, and L-BFGS supplies what it lacks.
    """
    n_outputs, penalties = len(point.gradient), ridge.penalties(point)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    slope = point.gradient + penalties * point.model.coefficients
    for step in range(_MAX_STEPS):
        if n_outputs == 1 or step % 8 == 0:
            inverses = ridge.inverse_hessians(risk, point)
        direction = -_solve(inverses, history, slope)
        if isinstance(risk.objective.loss, Softmax):
            # Adding the same to every class changes only the ridge, which is least when they sum to zero.
            direction -= direction.mean(axis=0)
        following = _line_search(risk, point, direction, slope, penalties)
        if following is None:
            break
        next_slope = following.gradient + penalties * following.model.coefficients
        moved = following.model.coefficients - point.model.coefficients
        if n_outputs > 1 and np.vdot(moved, next_slope - slope) > 0:
            history = [*history[-9:], (moved, next_slope - slope)]
        point, slope = following, next_slope
        if np.vdot(slope, _solve(inverses, history, slope)) <= tolerance * point.dispersion:
            break
    return point


def _solve(
    inverses: np.ndarray, history: list[tuple[np.ndarray, np.ndarray]], slope: np.ndarray
) -> np.ndarray:
    """The inverse hessian times `slope`, after a BFGS update for each (move, change of slope)."""
    if not history:
        return np.einsum("kij,kj->ki", inverses, slope)
    moved, change = history[-1]
    bend = np.vdot(moved, change)
    share = np.vdot(moved, slope) / bend
    rest = _solve(inverses, history[:-1], slope - share * change)
    return rest + (share - np.vdot(change, rest) / bend) * moved


def _line_search(
    risk: Risk, point: Point, direction: np.ndarray, slope: np.ndarray, penalties: np.ndarray
) -> Point | None:
    """Halve the step until it overshoots by little. Custom objectives have no value, so it reads slopes."""
    descent = -np.vdot(slope, direction)
    for halvings in range(_MAX_HALVINGS):
        coefficients = point.model.coefficients + direction / 2**halvings
        if not descent > 0 or np.array_equal(coefficients, point.model.coefficients):
            break
        trial = risk.try_at(Model(point.model.terms, coefficients))
        if trial is not None and np.vdot(trial.gradient + penalties * coefficients, direction) <= descent / 2:
            return trial
    return None
