"""The training rows, for the rules that need more than a host records in its trees."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.core import _rules
from screening_plugins.core._losses import Loss
from screening_plugins.core._sampling import cutoff, round_key
from screening_plugins.native import _hosts

# From margins to (gradients, hessians), all in the hosts' shape: (n_rows,) or (n_rows, n_outputs).
CustomObjective = Callable[[np.ndarray], tuple[ArrayLike, ArrayLike]]


class BuiltInObjective(NamedTuple):
    """A host's objective in our terms. The arrays have a row for each target."""

    loss: Loss
    y: np.ndarray
    weights: np.ndarray | None  # class weights included


class Cluster:
    """The workers that share a fit. This one is a lone machine."""

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all workers, the same on each."""
        return values

    def count_before(self, count: int) -> int:
        """The total of `count` over the workers of lower rank."""
        return 0


class TrainingRows:
    """The screened margins, and each round's gradients and bag."""

    def __init__(
        self,
        margins: np.ndarray,
        objective: BuiltInObjective | CustomObjective,
        sample_weights: np.ndarray | None,
        n_threads: int,
        cluster: Cluster,
    ) -> None:
        self.margins, self.n_threads, self.cluster = margins, n_threads, cluster
        self._objective = objective
        n_rows = margins.shape[1]
        y = weights = positions = None
        if isinstance(objective, BuiltInObjective):
            y = np.ascontiguousarray(objective.y, np.float32)
            if objective.weights is not None:
                weights = np.ascontiguousarray(np.broadcast_to(objective.weights, y.shape), np.float32)
            self._objective = BuiltInObjective(objective.loss, y, weights)
        counted = np.ones(n_rows, bool) if sample_weights is None else sample_weights > 0
        first = cluster.count_before(int(counted.sum()))
        if not counted.all():
            positions = np.where(counted, first + np.cumsum(counted) - 1, -1)
        gradients, hessians = np.zeros((2, *margins.shape), np.float32)
        self._arrays = _hosts.RowArrays(margins, y, weights, positions, first, gradients, hessians, counted)

    def compute_gradients(self) -> None:
        if isinstance(self._objective, BuiltInObjective):
            _hosts.fill_gradients(self._arrays, self._objective.loss, self.n_threads)
            return
        derivatives = self._objective(host_shaped(self.margins))
        for target, values in zip((self._arrays.gradients, self._arrays.hessians), derivatives, strict=True):
            if np.size(values) != target.size:
                raise ValueError(
                    f"The objective returned shape {np.shape(values)} for margins of shape {target.T.shape}."
                )
            target[:] = np.reshape(values, target.T.shape).T

    def gradient_size(self) -> float:
        """The square root of the gain that a split of pure noise would show."""
        gradients, hessians = self._arrays.gradients.ravel(), self._arrays.hessians
        local = [np.einsum("i,i", gradients, gradients, dtype=float), hessians.sum(dtype=float)]
        squares, hessian = self.cluster.total(np.array(local))
        return math.sqrt(squares / hessian) if hessian > 0 else 0.0

    def draw_bag(self, seed: int, round_index: int, rate: float, scale: float = 1) -> np.ndarray:
        """Return the gradients, times `scale`, and the hessians to grow on: zero outside the bag."""
        return _hosts.draw_bag(
            self._arrays, round_key(seed, round_index), cutoff(rate), scale, self.n_threads
        )

    def leaf_sums(self, output: int, leaves: np.ndarray, n_nodes: int) -> np.ndarray:
        """This worker's part of a proposal's sums, at the leaves."""
        held, bag = _hosts.leaf_sums(self._arrays, output, leaves, n_nodes, self.n_threads).transpose(1, 0, 2)
        sums = np.empty((n_nodes, _rules.N_SUMS))
        sums[:, [_rules.COUNT, _rules.GRADIENT, _rules.HESSIAN, _rules.SQUARES]] = bag
        sums[:, [_rules.HELD_GRADIENT, _rules.HELD_HESSIAN]] = held[:, 1:3]
        return sums


def host_shaped(margins: np.ndarray) -> np.ndarray:
    """A view of (n_outputs, n_rows) margins as the hosts give them to users."""
    return margins[0] if len(margins) == 1 else margins.T
