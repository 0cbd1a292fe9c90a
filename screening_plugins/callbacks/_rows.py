"""The training rows, for the rules that need more than a host records in its trees."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.callbacks._forest import Forest
from screening_plugins.losses import Loss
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
        self._loss = objective.loss if isinstance(objective, BuiltInObjective) else objective
        n_outputs, n_rows = margins.shape
        y = weights = positions = None
        if isinstance(objective, BuiltInObjective):
            y = np.ascontiguousarray(objective.y, np.float32)
            if objective.weights is not None:
                weights = np.ascontiguousarray(np.broadcast_to(objective.weights, y.shape), np.float32)
        counted = np.ones(n_rows, bool) if sample_weights is None else sample_weights > 0
        first = cluster.count_before(int(counted.sum()))
        if not counted.all():
            positions = np.where(counted, first + np.cumsum(counted) - 1, -1)
        self._derivatives = np.zeros((2, n_outputs, n_rows), np.float32)
        self._struct = _hosts.Struct(
            "rows", n_rows, n_outputs, margins, y, weights, positions, first, *self._derivatives, counted
        )

    def compute_gradients(self) -> None:
        if isinstance(self._loss, Loss):
            _hosts.fill_gradients(self._struct, self._loss, self.n_threads)
            return
        for target, values in zip(self._derivatives, self._loss(host_shaped(self.margins)), strict=True):
            if np.size(values) != target.size:
                raise ValueError(
                    f"The objective returned shape {np.shape(values)} for margins of shape {target.T.shape}."
                )
            target[:] = np.reshape(values, target.T.shape).T

    def gradient_size(self) -> float:
        """The square root of the gain that a split of pure noise would show."""
        gradients, hessians = self._derivatives.reshape(2, -1)
        local = [np.einsum("i,i", gradients, gradients, dtype=float), hessians.sum(dtype=float)]
        squares, hessian = self.cluster.total(np.array(local))
        return math.sqrt(squares / hessian) if hessian > 0 else 0.0

    def draw_bag(self, seed: int, round_index: int, rate: float, scale: float = 1) -> np.ndarray:
        """Return the gradients, times `scale`, and the hessians to grow on: zero outside the bag."""
        return _hosts.draw_bag(self._struct, seed, round_index, rate, scale, self.n_threads)

    def leaf_sums(self, forest: Forest, leaves: np.ndarray) -> np.ndarray:
        """The proposals' sums at their leaves, over all workers: one exchange, however many the trees."""
        return self.cluster.total(_hosts.leaf_sums(self._struct, forest.struct, leaves, self.n_threads))


def host_shaped(margins: np.ndarray) -> np.ndarray:
    """A view of (n_outputs, n_rows) margins as the hosts give them to users."""
    return margins[0] if len(margins) == 1 else margins.T
