"""Corrective and pairwise Frank-Wolfe, over the models with `sum((1 + degree) * |coefficient|) <= radius`.

That set is the hull of signed atoms, each of one term and one output. The solvers work on `shares`: the
coefficients as signed fractions of the radius, whose sizes sum to at most 1. The zero atom holds the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize
from tqdm import tqdm

from screening_plugins.conjunctions._fitting._risk import Oracle, Pass, Point, Risk
from screening_plugins.conjunctions._fitting._sums import Model
from screening_plugins.conjunctions._rule import Term

_RADII = 4.0 * 2.0 ** np.arange(10)
_SUFFICIENT_DECREASE = 1e-4
_DAMPING = 1e-6
_MAX_HALVINGS = 20
# With the rules capped, the true gap cannot close; progress ends when a step gains this share of `tol`.
_STALL = 1e-3


@dataclass(frozen=True)
class FrankWolfeSettings:
    """`radius` is in units of the margins and `tol` in those of the loss. `centre` is a free constant."""

    corrective: bool
    radius: float
    tol: float
    max_passes: int
    max_rules: int
    centre: float = 0.0


class FrankWolfeResult(NamedTuple):
    """The last search, which saw the final model and bounds its distance to the optimum by `gap`."""

    last: Pass
    gap: float
    n_passes: int


def fit_frank_wolfe(
    risk: Risk, oracle: Oracle, settings: FrankWolfeSettings, start: Model | None = None
) -> FrankWolfeResult:
    descent = _Descent(risk, settings, start)
    with tqdm(total=settings.max_passes, unit="pass", disable=None, leave=False, delay=1) as progress:
        stalled = False
        while True:
            point = descent.point
            found, winner = oracle.linear(point)
            # The upper bound, not the incumbent, so that the gap is valid when a budget cut the search short.
            steepest = point.scale * float(found.upper_bound + found.allowance / 2) / risk.weight
            gap = max(float(np.vdot(descent.slopes(point), descent.shares)) + settings.radius * steepest, 0)
            if gap <= settings.tol or descent.n_passes >= settings.max_passes or stalled:
                return FrankWolfeResult(Pass(point.model, found), gap, descent.n_passes)
            is_capped = descent.step(winner)
            stalled = point.loss - descent.point.loss <= (_STALL * settings.tol if is_capped else 0)
            progress.update(descent.n_passes - progress.n)


def choose_radius(
    risk: Risk, oracle: Oracle, settings: FrankWolfeSettings, unit: float, calibration: float
) -> tuple[float, Model | None]:
    """The best radius for a held-out fifth of the rows, along a warm-started path, and the model there."""
    kept, held_out = risk.changed(part="pilot"), risk.changed(part="held out", temperature=None)
    if not kept.weight or not held_out.weight:
        # So few rows can only be judged on themselves.
        kept, held_out = risk, risk.changed(temperature=None)
    best_loss, best_radius, best_model, model = np.inf, 0.0, None, None
    for radius in (unit * _RADII).tolist():
        outcome = fit_frank_wolfe(kept, oracle, replace(settings, radius=radius), model)
        model = outcome.last.model
        loss = held_out.at(Model(model.terms, calibration * model.coefficients)).loss
        if loss < best_loss * (1 - 1e-3):
            best_loss, best_radius, best_model = loss, radius, model
        elif radius > 2 * best_radius:
            break
    return best_radius, best_model


class _Descent:
    """The current point, and the steps that lower it. No step raises the loss or leaves the hull."""

    def __init__(self, risk: Risk, settings: FrankWolfeSettings, start: Model | None) -> None:
        self.risk, self.settings = risk, settings
        start = start or Model(((),), risk.zero_model().coefficients + settings.centre)
        self.point, self.n_passes, self.n_steps = risk.at(start), 1, 0

    @property
    def _reach(self) -> np.ndarray:
        """The coefficient of each term's atom."""
        return self.settings.radius / np.array([1 + len(term) for term in self.point.model.terms])

    @property
    def shares(self) -> np.ndarray:
        coefficients = self.point.model.coefficients.copy()
        coefficients[:, 0] -= self.settings.centre
        return coefficients / self._reach

    def slopes(self, point: Point) -> np.ndarray:
        return point.gradient * self._reach / self.risk.weight

    def step(self, winner: Term) -> bool:
        """Move towards the best atom. Returns whether the cap on rules kept the winner out."""
        model = self.point.model.without_zeros()
        is_capped = winner not in model.terms and len(model.terms) > self.settings.max_rules
        if not is_capped:
            model = model.with_terms([winner])
        if model.terms != self.point.model.terms:
            probe = replace(self.point.probe, model=model)
            self.point = self.point._replace(
                probe=probe, gradient=self.risk.gradient(self.point, model.terms)
            )
        slopes = self.slopes(self.point)
        output, position = np.unravel_index(np.abs(slopes).argmax(), slopes.shape)
        vertex = np.zeros_like(slopes)
        vertex[output, position] = -np.sign(slopes[output, position])
        if self.settings.corrective:
            self._corrective(vertex)
        else:
            self._pairwise(vertex)
        self.n_steps += 1
        return is_capped

    def _corrective(self, vertex: np.ndarray) -> None:
        """Refit the admitted atoms jointly, then keep the scheduled step instead if it is lower."""
        shares, slopes = self.shares, self.slopes(self.point)
        scheduled = shares + 2 / (self.n_steps + 2) * (vertex - shares)
        # By convexity the scheduled step cannot end below this, so a refit that does saves its pass.
        least_scheduled = self.point.loss + np.vdot(slopes, scheduled - shares)
        outputs, positions = np.nonzero((shares != 0) | (vertex != 0))
        hessians = self._hessians(np.arange(shares.shape[1]))
        hessian = hessians[outputs[:, None], positions[:, None], positions] * (outputs[:, None] == outputs)
        target = np.zeros_like(shares)
        if hessian.any():
            admitted = (outputs, positions)
            target[admitted] = _newton_target(hessian, slopes[admitted], shares[admitted])
            self._backtrack(shares, target - shares)
        if least_scheduled < self.point.loss:
            self._move_if_below(scheduled, self.point.loss)

    def _pairwise(self, vertex: np.ndarray) -> None:
        """Move mass from the worst atom in use to the vertex, at most all that it has."""
        shares, slopes = self.shares, self.slopes(self.point)
        harm = np.where(shares != 0, np.sign(shares) * slopes, -np.inf)
        worst = np.unravel_index(harm.argmax(), harm.shape)
        direction, mass = vertex.copy(), 1 - np.abs(shares).sum()  # from the zero atom
        if harm[worst] > 0 or mass < 1e-12:
            direction[worst] -= np.sign(shares[worst])
            mass = abs(shares[worst])
        moving = np.flatnonzero(direction.any(axis=0))
        if len(moving):
            bend = np.einsum("ki,kij,kj", direction[:, moving], self._hessians(moving), direction[:, moving])
            descent = -np.vdot(slopes, direction)
            self._backtrack(shares, direction * (mass if descent >= mass * bend else descent / bend))

    def _hessians(self, positions: np.ndarray) -> np.ndarray:
        terms, reach = [self.point.model.terms[position] for position in positions], self._reach[positions]
        return self.risk.curvature(self.point, terms) * np.outer(reach, reach) / self.risk.weight

    def _backtrack(self, shares: np.ndarray, direction: np.ndarray) -> None:
        """Both ends of the step lie in the hull, so every shorter step does."""
        change = np.vdot(self.slopes(self.point), direction)
        for length in 0.5 ** np.arange(_MAX_HALVINGS if change < 0 else 0):
            ceiling = self.point.loss + _SUFFICIENT_DECREASE * length * change
            if self._move_if_below(shares + length * direction, ceiling):
                return

    def _move_if_below(self, shares: np.ndarray, ceiling: float) -> bool:
        if self.n_passes >= self.settings.max_passes:
            return False
        self.n_passes += 1
        coefficients = shares * self._reach
        coefficients[:, 0] += self.settings.centre
        trial = self.risk.try_at(Model(self.point.model.terms, coefficients))
        if trial is None or trial.loss >= ceiling:
            return False
        self.point = trial
        return True


def _newton_target(hessian: np.ndarray, slopes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The minimiser of the damped quadratic model over the unit L1 ball."""
    size = len(shares)
    root = linalg.cholesky(hessian / hessian.max() + _DAMPING * np.eye(size))
    free = shares - linalg.cho_solve((root, False), slopes / hessian.max())
    if np.abs(free).sum() <= 1:
        return free
    # The nearest point of a hull is a non-negative least-squares problem: with a row of ones that asks the
    # weights of the vertices to sum to 1, they come out right up to a common factor.
    offsets = np.hstack([root, -root]) - (root @ free)[:, None]
    system = np.vstack([offsets / np.abs(offsets).max(), np.ones(2 * size)])
    weights, _ = optimize.nnls(system, np.append(np.zeros(size), 1), maxiter=100 * size)
    return (weights[:size] - weights[size:]) / weights.sum()
