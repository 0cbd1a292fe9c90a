"""The objective over all the blocks: the only thing that the solvers see of the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._checker._verify import check
from screening_plugins.conjunctions._fitting._blocks import Blocks
from screening_plugins.conjunctions._fitting._sums import Block, Model, Objective, Probe, Term, exact_step


class Point(NamedTuple):
    """The objective at one model.

    `loss` is a mean over the weight, and `gradient` is that of the total weight times it. `scale` turns the
    blocks' derivatives into those. `dispersion` is about the most that one row can add to a Newton score.
    """

    probe: Probe
    loss: float
    gradient: np.ndarray
    scale: float
    dispersion: float

    @property
    def model(self) -> Model:
        return self.probe.model


class Pass(NamedTuple):
    """One search: the model whose residuals it saw, and what it proved."""

    model: Model
    certificate: Certificate


class Solution(NamedTuple):
    model: Model
    passes: list[Pass]


class Risk:
    def __init__(self, blocks: Blocks, n_rows: int, objective: Objective) -> None:
        self.blocks, self.n_rows = blocks, n_rows
        self._largest_weight = max(blocks.gather(Block.largest_weight))
        self._aim(objective)

    def _aim(self, objective: Objective) -> None:
        self.objective = objective
        self.weight = float(self.weight_sums([()])[0])

    def changed(self, **changes: Any) -> Risk:
        """The same rows under an objective with other fields."""
        other = copy(self)
        other._aim(self.objective._replace(**changes))
        return other

    @property
    def row_weight(self) -> float:
        """The weight that counts as one row: 1, unless the weights are shares that average less."""
        return min(self.weight / self.n_rows, 1.0)

    def zero_model(self) -> Model:
        return Model(((),), np.zeros((self.objective.loss.n_outputs, 1)))

    def weight_sums(self, terms: Sequence[Term]) -> np.ndarray:
        step = exact_step(self.n_rows * self._largest_weight)
        return self.blocks.sum(Block.weight_sums, terms, self.objective.part, step)

    def try_at(self, model: Model) -> Point | None:
        """One pass over the rows. None if the objective is not finite there."""
        probe = Probe(self.objective, model)
        *bounds, largest_loss = np.max(self.blocks.gather(Block.extremes, probe), axis=0).tolist()
        largest_sums = [self.n_rows * self._largest_weight * bound for bound in bounds]
        if not all(map(math.isfinite, largest_sums)):
            return None
        probe = replace(probe, shift=largest_loss, steps=tuple(map(exact_step, largest_sums)))
        sums = self.blocks.sum(Block.total, probe)
        loss, scale, temperature = float(sums[0]) / self.weight, 1.0, self.objective.temperature
        if temperature is not None:
            loss, scale = largest_loss + temperature * math.log(loss / temperature), temperature / loss
        dispersion = min(self._largest_weight, 1) * bounds[1] * (bounds[1] / bounds[2]) if bounds[2] else 0.0
        return Point(probe, loss, scale * sums[1:].reshape(model.coefficients.shape), scale, dispersion)

    def at(self, model: Model) -> Point:
        point = self.try_at(model)
        if point is None:
            raise ValueError(
                f"The {self.objective.loss.name} objective or its derivatives are NaN or overflow. Check the "
                "objective, and the sizes of y, the weights and the margins."
            )
        return point

    def gradient(self, point: Point, terms: Sequence[Term]) -> np.ndarray:
        """For any terms, shaped (n_outputs, n_terms)."""
        return point.scale * self.blocks.sum(Block.gradient, point.probe, terms)

    def curvature(self, point: Point, terms: Sequence[Term]) -> np.ndarray:
        """The hessian within each output, shaped (n_outputs, n_terms, n_terms)."""
        return point.scale * self.blocks.sum(Block.curvature, point.probe, terms)

    def noise(self, point: Point) -> float:
        """The Newton score that a rule chosen blindly gets by chance: squared gradients over hessians."""
        step = exact_step(self.n_rows * max(self.blocks.gather(Block.largest_square, point.probe)))
        squares, hessians = self.blocks.sum(Block.noise_sums, point.probe, step).sum(axis=1).tolist()
        return point.scale * self.row_weight * squares / hessians if hessians else 0.0

    def confirms(self, claim: Pass) -> bool:
        """Whether the independent checker accepts a certificate, for residuals computed afresh."""
        point = self.try_at(claim.model)
        if point is None:
            return False
        (block,) = self.blocks.fetch()
        residuals = block.residuals(point.probe, claim.certificate.lam is not None)
        return check(claim.certificate, block.gates, *residuals)


class Oracle:
    """Finds the conjunction that best fits a point's residuals."""

    def __init__(
        self, blocks: Blocks, n_gates: int, degree: int, budget: float | None, n_jobs: int | None
    ) -> None:
        self.n_candidates = sum(math.comb(n_gates, size) for size in range(degree + 1))
        self._blocks, self._budget = blocks, budget
        self._search: Callable[..., Any] = blocks.map(attrgetter("gates")).open_search(degree, n_jobs)

    def newton(self, point: Point, l2: float, pool_size: int) -> tuple[Certificate, list[Term]]:
        """By the centred Newton score. Also gives other good conjunctions, best first."""
        residuals = self._blocks.map(Block.residuals, point.probe, True)
        found, pool = self._search(residuals, lam=l2 / point.scale, budget=self._budget, pool_size=pool_size)
        return found, [candidate.conjunction for candidate in pool]

    def linear(self, point: Point) -> Certificate:
        """By |sum of gradients| / (1 + degree), in units that `point.scale` converts."""
        return self._search(self._blocks.map(Block.residuals, point.probe, False), budget=self._budget)[0]
