"""The training rows: all of a round's work whose cost grows with their number, but for the host's own."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._forest import RoundTrees
from screening_plugins.losses import Loss
from screening_plugins.native import _hosts

MOST_NEWTON_STEPS = 10


class BuiltInObjective(NamedTuple):
    """A host's objective in our terms. The arrays have a row for each target."""

    loss: Loss
    y: np.ndarray
    weights: np.ndarray | None  # class weights included

    @property
    def losses(self) -> tuple[Loss, ...]:
        """One for each target."""
        return self.loss.parts * (len(self.y) // len(self.loss.parts))

    @property
    def full_weights(self) -> np.ndarray:
        return np.broadcast_to(np.float32(1) if self.weights is None else self.weights, self.y.shape)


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


class HeldOutLoss:
    """The mean loss of some of the rows, over all workers.

    A custom objective gives only its gradients. They are integrated along the margins' path, by the trapezoid
    rule, so its loss is the change since the start.

    Trees pull a quantile towards the median of the rows that they have seen, so it covers too few new ones.
    `offset` calibrates it on these rows, and their loss is taken after that.
    """

    def __init__(
        self, objective: Objective, rows: np.ndarray, weights: np.ndarray | None, cluster: Cluster
    ) -> None:
        self.rows, self._objective, self._cluster = rows, objective, cluster
        if isinstance(objective, BuiltInObjective):
            self._losses = _hosts.loss_array(objective.losses)
            self._y, self._weights = (
                np.array(values[:, rows], float, order="C")
                for values in (objective.y, objective.full_weights)
            )
            weight = self._weights.sum()
        else:
            weight = len(rows) if weights is None else weights[rows].sum(dtype=float)
        self._weight = float(cluster.total(np.array([weight], float))[0])
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._change = 0.0

    def loss(self, margins: np.ndarray, gradients: np.ndarray | None = None) -> float:
        """The arrays hold only these rows. A custom objective needs `gradients`, and a call each round."""
        if isinstance(self._objective, BuiltInObjective):
            if self._losses[0].scale_factor:
                margins = margins + self.offset(margins)[:, None]
            total = _hosts.loss_sums(
                self._losses, np.ascontiguousarray(margins), self._y, self._weights
            ).sum()
        else:
            assert gradients is not None
            if self._last is not None:
                self._change += np.vdot(margins - self._last[0], gradients + self._last[1]) / 2
            self._last, total = (margins, gradients), self._change
        return self.mean(total)

    def offset(self, margins: np.ndarray) -> np.ndarray:
        """The residuals' own quantiles, averaged over the workers, if they lead away from the median."""
        if not isinstance(self._objective, BuiltInObjective) or not self._losses[0].scale_factor:
            return np.zeros(len(margins))
        losses, residuals = self._objective.losses, self._y - margins
        levels, sums = np.array([loss.parameter for loss in losses]), np.zeros(len(losses))
        for output in np.flatnonzero((levels != 0.5) & self._weights.any(axis=1)):
            weights = self._weights[output]
            sums[output] = losses[output].base_score(residuals[output], weights)[0] * weights.sum()
        shifts = self._cluster.total(sums) * len(losses) / self._weight
        return shifts * (shifts * (levels - 0.5) > 0)

    def mean(self, total: float) -> float:
        """From this worker's weighted sum."""
        return float(self._cluster.total(np.array([total], float))[0]) / self._weight


class TrainingRows:
    """The screened margins, and each round's gradients and bag. `owners` is as in `Recipe`."""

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
        self.n_threads, self.cluster, n_rows = n_threads, cluster, margins.shape[1]
        self._held_out = (
            None if held_out is None else HeldOutLoss(objective, held_out, sample_weights, cluster)
        )
        self._held_out_gradients: np.ndarray | None = None
        trains = np.ones(n_rows, bool) if sample_weights is None else sample_weights > 0
        self._owners = owners
        if owners is not None:
            self._is_owner = owners == np.arange(n_rows)
            self._copies = np.flatnonzero(~self._is_owner & (owners >= 0))
            trains &= self._is_owner
        self._first = cluster.place(int(trains.sum()))[0].start
        self._allocate(margins, trains)
        self.set_objective(objective)

    def _allocate(self, margins: np.ndarray, trains: np.ndarray) -> None:
        self.margins: Any = margins.astype(float, order="C")
        self._in_bag: Any = trains
        self._positions: Any = (
            None if trains.all() else np.where(trains, self._first + trains.cumsum() - 1, -1)
        )
        self._derivatives: Any = np.zeros((2, *margins.shape), np.float32)

    def set_objective(self, objective: Objective) -> None:
        self._objective, self._are_derivatives_current = objective, False
        y = weights = None
        if isinstance(objective, BuiltInObjective):
            y = np.ascontiguousarray(objective.y, np.float32)
            if objective.weights is not None or self._owners is not None or objective.losses[0].scale_factor:
                weights = np.ascontiguousarray(self._at_owners(objective.full_weights), np.float32)
        self._bind(y, weights)

    def _bind(self, y: Any, weights: Any) -> None:
        arrays = self.margins, y, weights, self._positions, self._first, *self._derivatives, self._in_bag
        self._struct = _hosts.Struct("rows", *self.margins.shape[::-1], *arrays)
        if isinstance(self._objective, BuiltInObjective):
            self._losses = _hosts.loss_array(self._objective.losses)
            if self._losses[0].scale_factor:
                self._targets = y.astype(float), weights.astype(float)
                self._total_weights = self.cluster.total(self._targets[1].sum(axis=1))

    @property
    def safe_step(self) -> float:
        return self._objective.loss.max_step if isinstance(self._objective, BuiltInObjective) else math.inf

    @property
    def has_unit_hessians(self) -> bool:
        own = self._objective
        return isinstance(own, BuiltInObjective) and own.loss.has_unit_hessians and own.weights is None

    def set_margins(self, margins: Any) -> None:
        self.margins[:], self._are_derivatives_current = margins, False

    def gradient_size(self) -> float:
        """The square root of the gain that a split of pure noise would show."""
        self._update_derivatives()
        squares, hessian = self.cluster.total(np.array(self._squares_and_hessian()))
        return math.sqrt(squares / hessian) if hessian > 0 else 0.0

    def _squares_and_hessian(self) -> tuple[float, float]:
        gradients, hessians = self._derivatives.reshape(2, -1)
        return np.einsum("i,i", gradients, gradients, dtype=float), hessians.sum(dtype=float)

    def copy_in(self, values: np.ndarray) -> Any:
        """A copy of a host's scores or leaves, in the memory that holds the rows."""
        return values.copy()

    def find_leaves(self, forest: RoundTrees, before: Any, after: Any, scale: float = 1) -> Any:
        """`RoundTrees.find_leaves`, for scores from `copy_in`."""
        return forest.find_leaves(before, after, self.n_threads, scale)

    def draw_bag(self, seed: int, round_index: int, rate: float, scale: float = 1) -> Any:
        """Return the gradients, times `scale`, and the hessians to grow on: zero outside the bag."""
        self._update_derivatives()
        return _hosts.draw_bag(self._struct, seed, round_index, rate, scale, self.n_threads)

    def leaf_sums(self, forest: RoundTrees, leaves: np.ndarray) -> np.ndarray:
        """The proposals' sums at their leaves, over all workers: one exchange, however many the trees."""
        return self.cluster.total(_hosts.leaf_sums(self._struct, forest.struct, leaves, self.n_threads))

    def add(self, forest: RoundTrees, leaves: np.ndarray, step: np.ndarray) -> None:
        forest.add_to(self.margins, leaves, step, self.n_threads)
        self._are_derivatives_current = False

    def held_out_loss(self) -> float:
        assert self._held_out is not None
        if isinstance(self._objective, CustomObjective):
            self._update_derivatives()
        return self._held_out.loss(self.margins.take(self._held_out.rows, axis=1), self._held_out_gradients)

    def held_out_margins(self) -> Any:
        assert self._held_out is not None
        return self.margins[:, self._held_out.rows]

    def discount_held_out(self, factors: np.ndarray) -> None:
        """Multiply the held-out rows' weights, under a built-in objective."""
        assert self._held_out is not None and isinstance(self._objective, BuiltInObjective)
        rows, weights = self._held_out.rows, self._objective.full_weights.astype(np.float32)
        weights[:, rows] *= factors
        objective = self._objective._replace(weights=weights)
        self._held_out = HeldOutLoss(objective, rows, None, self.cluster)
        self.set_objective(objective)

    @property
    def held_out(self) -> HeldOutLoss | None:
        return self._held_out

    def _update_derivatives(self) -> None:
        if self._are_derivatives_current:
            return
        if isinstance(self._objective, BuiltInObjective):
            if self._losses[0].scale_factor:
                sums = self.cluster.total(_hosts.loss_sums(self._losses, self.margins, *self._targets))
                _hosts.set_scales(self._losses, sums / self._total_weights)
            _hosts.fill_gradients(self._struct, self._losses, self.n_threads)
        else:
            derivatives = self._objective.derivatives(self.margins)
            if self._held_out is not None:
                self._held_out_gradients = derivatives[0][:, self._held_out.rows]
            self._derivatives[:] = [self._at_owners(part) for part in derivatives]
        self._are_derivatives_current = True

    def _at_owners(self, values: np.ndarray) -> np.ndarray:
        """Copies would pass for independent rows, so the first of them gets the sum of their values."""
        if self._owners is None:
            return values
        merged = np.where(self._is_owner, values, 0)
        for totals, given in zip(merged, values, strict=True):
            np.add.at(totals, self._owners[self._copies], given[self._copies])
        return merged


def host_shaped(margins: np.ndarray) -> np.ndarray:
    """A view of (n_outputs, n_rows) margins as the hosts give them to users."""
    return margins[0] if len(margins) == 1 else margins.T
