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
from screening_plugins.conjunctions._fitting._gates import GateSet
from screening_plugins.conjunctions._fitting._sums import Block, Model, Probe, RiskObjective, exact_step
from screening_plugins.conjunctions._rule import Term
from screening_plugins.conjunctions._stop import Stop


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
    part: str = "all"


class Solution(NamedTuple):
    """`pilot_terms` were chosen without the held-out rows."""

    model: Model
    passes: list[Pass]
    pilot_terms: frozenset[Term] = frozenset()
    stop: Stop | None = None


class Risk:
    monotone: tuple[int, ...] = ()  # for each column, 1 if the margin may only rise with it, or -1, or 0

    def __init__(
        self, blocks: Blocks, n_rows: int, objective: RiskObjective, cluster_size: float = 1.0
    ) -> None:
        self.blocks, self.n_rows, self.cluster_size = blocks, n_rows, cluster_size
        self.largest_weight = float(max(blocks.gather(lambda block: block.rows.weights.max())))
        self.objective = objective
        self.weight = float(self.weight_sums([()])[0])
        self.row_weight = self.weight / n_rows
        self._curvature: tuple[Any, np.ndarray] | None = None  # the latest, which is often asked for again

    def changed(self, **changes: Any) -> Risk:
        """The same rows under an objective with other fields."""
        other = copy(self)
        other.objective = self.objective._replace(**changes)
        other.weight = float(other.weight_sums([()])[0])
        return other

    def signs(self, terms: Sequence[Term]) -> np.ndarray:
        """The sign that `monotone` demands of each term's coefficient: 0 for any, and NaN if none will do."""
        if not self.monotone:
            return np.zeros(len(terms))
        pulls = (
            {self.monotone[one.column] * trend for one in term for trend in one._trends} for term in terms
        )
        return np.array([math.nan if own >= {1, -1} else sum(own) for own in pulls], float)

    def zero_model(self) -> Model:
        return Model(((),), np.zeros((self.objective.loss.n_outputs, 1)))

    def weight_sums(self, terms: Sequence[Term]) -> np.ndarray:
        step = exact_step(self.n_rows * self.largest_weight)
        return self.blocks.sum(Block.weight_sums, terms, self.objective.part, step)

    def try_at(self, model: Model) -> Point | None:
        """One pass over the rows. None if the objective is not finite there."""
        probe = Probe(self.objective, model)
        *bounds, largest_loss = np.max(self.blocks.gather(Block.extremes, probe), axis=0).tolist()
        largest_sums = [self.n_rows * self.largest_weight * bound for bound in bounds]
        if not all(map(math.isfinite, largest_sums)):
            return None
        probe = replace(probe, shift=largest_loss, steps=tuple(map(exact_step, largest_sums)))
        sums = self.blocks.sum(Block.total, probe)
        loss, scale, temperature = float(sums[0]) / self.weight, 1.0, self.objective.temperature
        if temperature is not None:
            loss, scale = largest_loss + temperature * math.log(loss / temperature), temperature / loss
        dispersion = self.largest_weight * bounds[1] * (bounds[1] / bounds[2]) if bounds[2] else 0.0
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
        key = point.probe.key, tuple(terms)
        if self._curvature is None or self._curvature[0] != key:
            self._curvature = key, self.blocks.sum(Block.curvature, point.probe, terms)
        return point.scale * self._curvature[1]

    def confirms(self, claim: Pass) -> bool:
        """Whether the independent checker accepts a certificate, for residuals computed afresh."""
        point = self.changed(part=claim.part).try_at(claim.model)
        if point is None:
            return False
        (block,) = self.blocks.fetch()
        residuals = block.residuals(point.probe, claim.certificate.lam is not None)
        return check(claim.certificate, block.gates, *residuals)


class Oracle:
    """Finds the conjunction that best fits a point's residuals."""

    def __init__(
        self, blocks: Blocks, gates: GateSet, degree: int, budget: float | None, n_jobs: int | None
    ) -> None:
        self.gates, self.degree = gates, min(degree, len(gates.conditions))
        self._blocks, self._budget, self._n_jobs = blocks, budget, n_jobs
        self._searches: dict[int, Callable[..., Any]] = {}

    def search(self, residuals: Blocks, degree: int, **options: Any) -> tuple[Certificate, list[Term]]:
        """For blocks of (gradients, hessians). Also gives other good conjunctions, best first."""
        if degree not in self._searches:
            self._searches[degree] = self._blocks.map(attrgetter("gates")).open_search(degree, self._n_jobs)
        found, pool = self._searches[degree](residuals, budget=self._budget, **options)
        return found, list(map(self.term, pool))

    def term(self, conjunction: Sequence[int]) -> Term:
        return tuple(self.gates.conditions[gate] for gate in conjunction)

    def newton(self, point: Point, l2: float, pool_size: int) -> tuple[Certificate, list[Term]]:
        """By the centred Newton score."""
        residuals = self._blocks.map(Block.residuals, point.probe, True)
        found, pool = self.search(residuals, self.degree, lam=l2 / point.scale, pool_size=pool_size)
        return found, list(map(self.gates.spell, pool))

    def linear(self, point: Point) -> tuple[Certificate, Term]:
        """By |sum of gradients| / (1 + degree), in units that `point.scale` converts."""
        found, pool = self.search(self._blocks.map(Block.residuals, point.probe, False), self.degree)
        return found, pool[0]
