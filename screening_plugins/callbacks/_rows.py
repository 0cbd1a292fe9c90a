"""The training rows: all of a round's work whose cost grows with their number, but for the host's own."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.callbacks._cluster import Cluster
from screening_plugins.callbacks._forest import Decision, Forest
from screening_plugins.losses import Loss
from screening_plugins.native import _hosts

MOST_NEWTON_STEPS = 10


class BuiltInObjective(NamedTuple):
    """A host's objective in our terms. The arrays have a row for each target."""

    loss: Loss
    y: np.ndarray
    weights: np.ndarray | None  # class weights included


class CustomObjective(NamedTuple):
    """From margins to (gradients, hessians), all in the hosts' shape: (n_rows,) or (n_rows, n_outputs)."""

    function: Callable[[np.ndarray], tuple[ArrayLike, ArrayLike]]

    def derivatives(self, margins: np.ndarray) -> np.ndarray:
        """Of shape (2, n_outputs, n_rows), from margins of shape (n_outputs, n_rows)."""
        result = np.empty((2, *margins.shape))
        for target, values in zip(result, self.function(host_shaped(margins)), strict=True):
            if np.size(values) != target.size:
                raise ValueError(
                    f"The objective returned shape {np.shape(values)} for margins of shape {target.T.shape}."
                )
            target[:] = np.reshape(values, target.T.shape).T
        return result

    def intercept(self, margins: np.ndarray, cluster: Cluster) -> np.ndarray:
        """A constant for each output, by Newton's steps for as long as each halves the slope.

        The hosts start a custom objective near zero. The rounds that it takes to reach a distant mean would
        dwarf all later gains.
        """
        shift, margins = np.zeros(len(margins)), margins.astype(float)
        slope, curvature = cluster.total(self.derivatives(margins).sum(axis=2))
        for _ in range(MOST_NEWTON_STEPS):
            trial = shift - np.divide(slope, curvature, np.zeros_like(shift), where=curvature > 0)
            with np.errstate(all="ignore"):
                sums = cluster.total(self.derivatives(margins + trial[:, None]).sum(axis=2))
            if not np.abs(sums[0]).sum() < np.abs(slope).sum() / 2:
                break
            shift, (slope, curvature) = trial, sums
        return shift


Objective = BuiltInObjective | CustomObjective


class HeldOut:
    """The mean loss of some of the rows, over all workers.

    A custom objective gives only its gradients. They are integrated along the margins' path, by the trapezoid
    rule, so its loss is the change since the start.
    """

    def __init__(
        self, objective: Objective, rows: np.ndarray, weights: np.ndarray | None, cluster: Cluster
    ) -> None:
        self.rows, self._objective, self._cluster = rows, objective, cluster
        if isinstance(objective, BuiltInObjective):
            self._y = objective.y[:, rows].astype(float)
            given = np.ones(1) if objective.weights is None else objective.weights
            self._weights = np.broadcast_to(given, objective.y.shape)[:, rows].astype(float)
            weight = self._weights.sum()
        else:
            weight = len(rows) if weights is None else weights[rows].sum(dtype=float)
        self._weight = float(cluster.total(np.array([weight], float))[0])
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._change = 0.0

    def loss(self, margins: np.ndarray, gradients: np.ndarray | None = None) -> float:
        """The arrays hold only these rows. A custom objective needs `gradients`, and a call each round."""
        if isinstance(self._objective, BuiltInObjective):
            loss = self._objective.loss
            parts = zip(
                margins.reshape(len(self._y), loss.n_outputs, -1), self._y, self._weights, strict=True
            )
            total = sum(loss.values(part, y) @ weights for part, y, weights in parts if len(y))
        else:
            assert gradients is not None
            if self._last is not None:
                self._change += np.vdot(margins - self._last[0], gradients + self._last[1]) / 2
            self._last, total = (margins, gradients), self._change
        return float(self._cluster.total(np.array([total], float))[0]) / self._weight


class TrainingRows:
    """The screened margins, and each round's gradients and bag. `owners` is as in `Sample`."""

    def __init__(
        self,
        margins: np.ndarray,
        objective: Objective,
        sample_weights: np.ndarray | None,
        n_threads: int,
        cluster: Cluster,
        owners: np.ndarray | None = None,
        held_out: np.ndarray | None = None,
    ) -> None:
        self.margins, self.n_threads, self.cluster = margins.astype(float, order="C"), n_threads, cluster
        self._owners, n_rows = owners, margins.shape[1]
        self._held_out = None if held_out is None else HeldOut(objective, held_out, sample_weights, cluster)
        self._held_out_gradients: np.ndarray | None = None
        self._in_bag = np.ones(n_rows, bool) if sample_weights is None else sample_weights > 0
        if owners is not None:
            self._in_bag &= owners == np.arange(n_rows)
        self._first = cluster.place(int(self._in_bag.sum()))[0].start
        self._positions = None
        if not self._in_bag.all():
            self._positions = np.where(self._in_bag, self._first + np.cumsum(self._in_bag) - 1, -1)
        self._derivatives = np.zeros((2, *margins.shape), np.float32)
        self.set_objective(objective)

    def set_objective(self, objective: Objective) -> None:
        self._objective, self._are_derivatives_current = objective, False
        y = weights = None
        if isinstance(objective, BuiltInObjective):
            y = np.ascontiguousarray(objective.y, np.float32)
            if objective.weights is not None or self._owners is not None:
                given = np.broadcast_to(1.0 if objective.weights is None else objective.weights, y.shape)
                weights = np.ascontiguousarray(self._at_owners(given), np.float32)
        arrays = self.margins, y, weights, self._positions, self._first, *self._derivatives, self._in_bag
        self._struct = _hosts.Struct("rows", *self.margins.shape[::-1], *arrays)

    @property
    def safe_step(self) -> float:
        return self._objective.loss.max_step if isinstance(self._objective, BuiltInObjective) else math.inf

    def copy_margins(self) -> np.ndarray:
        return self.margins.copy()

    def set_margins(self, margins: np.ndarray) -> None:
        self.margins[:], self._are_derivatives_current = margins, False

    def gradient_size(self) -> float:
        """The square root of the gain that a split of pure noise would show."""
        self._update_derivatives()
        gradients, hessians = self._derivatives.reshape(2, -1)
        local = [np.einsum("i,i", gradients, gradients, dtype=float), hessians.sum(dtype=float)]
        squares, hessian = self.cluster.total(np.array(local))
        return math.sqrt(squares / hessian) if hessian > 0 else 0.0

    def draw_bag(self, seed: int, round_index: int, rate: float, scale: float = 1) -> np.ndarray:
        """Return the gradients, times `scale`, and the hessians to grow on: zero outside the bag."""
        self._update_derivatives()
        return _hosts.draw_bag(self._struct, seed, round_index, rate, scale, self.n_threads)

    def leaf_sums(self, forest: Forest, leaves: np.ndarray) -> np.ndarray:
        """The proposals' sums at their leaves, over all workers: one exchange, however many the trees."""
        return self.cluster.total(_hosts.leaf_sums(self._struct, forest.struct, leaves, self.n_threads))

    def add(self, forest: Forest, leaves: np.ndarray, decision: Decision) -> None:
        forest.add_to(self.margins, leaves, decision, self.n_threads)
        self._are_derivatives_current = False

    def held_out_loss(self) -> float:
        assert self._held_out is not None
        if isinstance(self._objective, CustomObjective):
            self._update_derivatives()
        return self._held_out.loss(self.margins.take(self._held_out.rows, axis=1), self._held_out_gradients)

    def _update_derivatives(self) -> None:
        if self._are_derivatives_current:
            return
        if isinstance(self._objective, BuiltInObjective):
            _hosts.fill_gradients(self._struct, self._objective.loss, self.n_threads)
        else:
            derivatives = self._objective.derivatives(self.margins)
            if self._held_out is not None:
                self._held_out_gradients = derivatives[0][:, self._held_out.rows]
            self._derivatives[:] = [self._at_owners(part) for part in derivatives]
        self._are_derivatives_current = True

    def _at_owners(self, values: np.ndarray) -> np.ndarray:
        """Copies would pass for independent evidence, so the first of them gets the sum of their values."""
        if self._owners is None:
            return values
        return np.array([np.bincount(self._owners + 1, row, len(row) + 1)[1:] for row in values])


def host_shaped(margins: np.ndarray) -> np.ndarray:
    """A view of (n_outputs, n_rows) margins as the hosts give them to users."""
    return margins[0] if len(margins) == 1 else margins.T
