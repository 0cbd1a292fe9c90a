"""How much a sum of residuals varies by chance.

A row's variance is taken as a third of its squared residual plus two thirds of the variance expected of it.
With that mix, a sum of independent residuals has no heavier tails than a normal one, whatever their own
distribution (Delyon's inequality). So outliers, rare classes and heavy weights need no special case.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins.conjunctions._fitting._risk import Point, Risk
from screening_plugins.conjunctions._fitting._sums import Block, Probe, exact_step, on_grid
from screening_plugins.conjunctions._rule import Term

# Once a fit is exact, what the ridge leaves is no signal. Noise is at least this share of the largest effect.
_LEAST_NOISE = 1e-3
_ROWS_AT_ONCE = 4096


class ResidualNoise(NamedTuple):
    """The noise at a point.

    A row's expected variance is its output's `dispersion` times its unweighted hessian. Its own weight is
    left out, as weights that balance classes give the label away. Rows of one unit have the `correlation`.
    """

    dispersion: np.ndarray  # (n_outputs, 1)
    correlation: float
    cluster_size: float
    step: float  # of the grid of variances
    score: float  # the Newton score of a rule chosen blindly, on average

    @property
    def least_variance(self) -> float:
        """Far less than a row's, to keep scores finite."""
        return max(self.step * 2**20, 1e-300)


def measure_noise(risk: Risk, point: Point) -> ResidualNoise:
    *largest, has_units = np.max(risk.blocks.gather(_survey, point.probe), axis=0).tolist()
    steps = [exact_step(risk.n_rows * value) for value in largest]
    squares, hessians, weighted = risk.blocks.sum(_sum_moments, point.probe, steps)
    dispersion = np.divide(squares, hessians, out=np.zeros_like(squares), where=hessians > 0)
    least = _LEAST_NOISE * np.abs(point.model.coefficients[:, 1:]).max(initial=0)
    if risk.objective.loss.is_log_loss and risk.objective.temperature is None:
        least = 1.0  # a class's variance is its hessian
    dispersion = np.maximum(dispersion, (least * risk.row_weight) ** 2)[:, None]
    correlation = max(risk.blocks.gather(_correlation, point.probe, dispersion)) if has_units else 0.0
    step = exact_step(risk.n_rows * risk.cluster_size * max(largest[0], dispersion.max() * largest[1]))
    score = risk.cluster_size * float(dispersion[:, 0] @ hessians) / (weighted.sum() or 1)
    return ResidualNoise(dispersion, correlation, risk.cluster_size, step, point.scale * score)


def covariances(risk: Risk, point: Point, noise: ResidualNoise, terms: Sequence[Term]) -> np.ndarray:
    """Of the terms' sums of gradients, within each output: (n_outputs, n_terms, n_terms)."""
    return point.scale**2 * risk.blocks.sum(_covariances, point.probe, noise, terms)


def variance_sums(risk: Risk, point: Point, noise: ResidualNoise, terms: Sequence[Term]) -> np.ndarray:
    """Over each term's rows, the sums of the variances and of the expected ones: (2, n_outputs, n_terms)."""
    return risk.blocks.sum(_variance_sums, point.probe, noise, terms).reshape(2, -1, len(terms))


def standardising_residuals(
    block: Block, probe: Probe, noise: ResidualNoise
) -> tuple[np.ndarray, np.ndarray]:
    """Gradients, and variances to stand in for hessians: the Newton score is then the standardised one.

    Each variance is raised as if a conjunction held on all of its row's unit, which is the worst case.
    """
    variances, units = _variances(block, probe, noise)[0], block.rows.units
    if units is not None:
        variances = variances * (1 + noise.correlation * (np.bincount(units)[units] - 1))
    return block.summands(probe)[1], variances


def _moments(block: Block, probe: Probe) -> tuple[np.ndarray, np.ndarray]:
    """Each row's squared weighted gradient, and its unweighted hessian."""
    counted = block.rows.weights_in(probe.objective.part) > 0
    return block.summands(probe)[1] ** 2, block.tilted(probe)[2] * counted


def _survey(block: Block, probe: Probe) -> list[float]:
    return [*(values.max() for values in _moments(block, probe)), block.rows.units is not None]


def _sum_moments(block: Block, probe: Probe, steps: list[float]) -> np.ndarray:
    rounded = map(on_grid, _moments(block, probe), steps)
    return np.array([*rounded, block.summands(probe)[2]]).sum(axis=2)


def _correlation(block: Block, probe: Probe, dispersion: np.ndarray) -> float:
    """Between the residuals of two rows of one unit."""
    units = block.rows.units
    assert units is not None

    def sum_over_pairs(values: np.ndarray) -> float:
        return math.fsum(
            math.fsum(np.bincount(units, row) ** 2 - np.bincount(units, row**2)) for row in values
        )

    squares, hessians = _moments(block, probe)
    most = sum_over_pairs(np.sqrt((squares + 2 * dispersion * hessians) / 3))
    return min(max(sum_over_pairs(block.summands(probe)[1]) / most, 0.0), 1.0) if most > 0 else 0.0


def _variances(block: Block, probe: Probe, noise: ResidualNoise) -> np.ndarray:
    """Each row's variance and expected variance: (2, n_outputs, n_rows)."""

    def compute() -> np.ndarray:
        squares, hessians = _moments(block, probe)
        expected = noise.dispersion * hessians
        return on_grid(noise.cluster_size * np.array([(squares + 2 * expected) / 3, expected]), noise.step)

    return block.remembered("variances", probe.key, compute)


def _variance_sums(block: Block, probe: Probe, noise: ResidualNoise, terms: Sequence[Term]) -> np.ndarray:
    return block.sum_over(terms, np.vstack(list(_variances(block, probe, noise))))


def _covariances(block: Block, probe: Probe, noise: ResidualNoise, terms: Sequence[Term]) -> np.ndarray:
    variances, units = _variances(block, probe, noise)[0], block.rows.units
    independent = block.gram(terms, variances)
    if units is None or not noise.correlation:
        return independent
    # Rows are visited unit by unit. The last unit of a batch may go on in the next.
    bits, order = block.packed(terms), np.argsort(units, kind="stable")
    shared, carried, last_unit = np.zeros_like(independent), np.zeros(independent.shape[:2]), -1
    for start in range(0, len(order), _ROWS_AT_ONCE):
        rows = order[start : start + _ROWS_AT_ONCE]
        holds = bits[:, rows // 8] >> (7 - rows % 8).astype(np.uint8) & 1
        firsts = np.flatnonzero(np.diff(units[rows], prepend=-1))
        for output, spreads in enumerate(np.sqrt(variances[:, rows])):
            sums = np.column_stack([carried[output], np.add.reduceat(holds * spreads, firsts, axis=1)])
            if units[rows[0]] == last_unit:
                sums[:, :2] = np.column_stack([0 * sums[:, 0], sums[:, :2].sum(axis=1)])
            shared[output] += sums[:, :-1] @ sums[:, :-1].T
            carried[output] = sums[:, -1]
        last_unit = units[rows[-1]]
    shared += carried[:, :, None] * carried[:, None]
    return (1 - noise.correlation) * independent + noise.correlation * shared
