"""Fits the coefficients of given rules."""

from __future__ import annotations

import numpy as np

from screening_plugins.conjunctions._fitting._ridge import Ridge
from screening_plugins.conjunctions._fitting._risk import Point, Risk
from screening_plugins.conjunctions._fitting._sums import Model

# Newton decrements, in units of one row's dispersion, at which a refit stops: between passes, and at the end.
ROUGH, FINE = 1e-2, 1e-6
_MAX_STEPS, _MAX_HALVINGS = 100, 100


def fit_constant(risk: Risk, ridge: Ridge) -> Point:
    point = risk.at(risk.zero_model())
    if not risk.curvature(point, point.model.terms).any():
        raise ValueError(
            "The objective's hessians are all zero. Return positive ones, such as 1 in every row."
        )
    return refit(risk, point, ridge, FINE)


def without_term(model: Model, inverses: np.ndarray, position: int) -> tuple[Model, np.ndarray]:
    """Drop a term and move its effect to the others, as a refit would. Also gives new `inverses`."""
    coefficients, inverses = model.coefficients.copy(), inverses.copy()
    eliminate(coefficients, inverses, position, np.zeros_like(coefficients))
    if len(coefficients) > 1:
        coefficients -= coefficients.mean(axis=0)  # `refit` keeps the classes' sum as it finds it
    others = [index for index in range(len(model.terms)) if index != position]
    return Model(model.terms, coefficients).keeping(others), inverses[:, others][:, :, others]


def eliminate(gradient: np.ndarray, gram: np.ndarray, pivot: int, least_pivots: np.ndarray) -> np.ndarray:
    """One step of Gaussian elimination, in place: take from every term what the pivot's term explains.

    Returns the multiples of the pivot's term that were taken.
    """
    pivots = gram[:, pivot, pivot]
    ratios = gram[:, pivot] / np.where(pivots > least_pivots[:, pivot], pivots, np.inf)[:, None]
    gradient -= ratios * gradient[:, pivot, None]
    gram -= ratios[:, :, None] * gram[:, None, pivot]
    return ratios


def refit(risk: Risk, point: Point, ridge: Ridge, tolerance: float) -> Point:
    """Minimise the objective plus the ridge. A rule whose coefficient breaks a constraint is dropped."""
    while True:
        point = _minimise(risk, point, ridge, tolerance)
        margins = risk.signs(point.model.terms) * point.model.coefficients[0]
        if (margins >= 0).all():
            return point
        worst = int(margins.argmin())  # NaN comes first
        point = risk.at(without_term(point.model, ridge.inverse_hessians(risk, point), worst)[0])


def _minimise(risk: Risk, point: Point, ridge: Ridge, tolerance: float) -> Point:
    """By Newton steps, if there is one output.

    With several, the hessian leaves out the terms between outputs and is costly, so it is kept for a few
    steps, and L-BFGS supplies what it lacks.
    """
    n_outputs, penalties = len(point.gradient), ridge.penalties(point)
    history: list[tuple[np.ndarray, np.ndarray]] = []
    slope = point.gradient + penalties * point.model.coefficients
    for step in range(_MAX_STEPS):
        if n_outputs == 1 or step % 8 == 0:
            inverses = ridge.inverse_hessians(risk, point)
        direction = -_solve(inverses, history, slope)
        if risk.objective.loss.couples_outputs:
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
