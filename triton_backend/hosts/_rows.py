"""`TrainingRows` on a card. Gradients, sums and margins stay there, and XGBoost reads the gradients in place.

XGBoost gives out its running scores only in main memory, so one float32 for each margin makes a round trip.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import triton

from screening_plugins.callbacks._forest import Forest
from screening_plugins.callbacks._rows import BuiltInObjective, TrainingRows
from screening_plugins.common._sampling import cutoff, round_key
from screening_plugins.losses import Softmax
from screening_plugins.trees._tree import LEAF
from triton_backend.hosts import _kernels
from triton_backend.losses._formulas import formula_of
from triton_backend.runtime._card import find_device, working_on
from triton_backend.runtime._launch import Launch

MOST_CELLS, MOST_COPIES = 2**19, 256  # of the leaves' sums


def rows_on(device: str, objective: BuiltInObjective) -> Callable[..., TrainingRows]:
    """Rows in main memory, if the kernels cannot serve this card or this loss."""
    try:
        card = find_device(device)
    except RuntimeError:
        return TrainingRows
    return TrainingRows if objective.losses[0].scale_factor else partial(CardRows, card)


class CardRows(TrainingRows):
    _objective: BuiltInObjective

    def __init__(self, device: torch.device, *arguments: Any) -> None:
        self._device = device
        with working_on(device):
            super().__init__(*arguments)

    def _upload(self, values: np.ndarray | None) -> torch.Tensor:
        return torch.tensor(np.empty(0, np.float32) if values is None else values, device=self._device)

    def _run(self, kernel: Any, n_columns: int, *arguments: Any) -> None:
        if self._n_rows:
            with working_on(self._device):
                Launch(kernel, (self._n_blocks, n_columns, 1), arguments).run()

    def _allocate(self, margins: np.ndarray, trains: np.ndarray) -> None:
        self._n_outputs, self._n_rows = margins.shape
        self._n_blocks = triton.cdiv(self._n_rows, _kernels.BLOCK)
        self.margins, mask = self._upload(margins).double().contiguous(), self._upload(trains)
        self._positions = torch.where(mask, self._first + mask.cumsum(0) - 1, -1)
        self._in_bag = mask.to(torch.int8)
        self._derivatives = self.margins.new_zeros(2, *margins.shape, dtype=torch.float32)
        self._peaks = self._positions.new_zeros(self._n_outputs, 2)
        self._loss_parts = self.margins.new_zeros(self._n_outputs, self._n_blocks)
        self._staging = torch.empty(margins.size, pin_memory=self._device.type == "cuda")

    def _bind(self, y: Any, weights: Any) -> None:
        loss, held_out_weights = self._objective.loss, None
        if self._held_out is not None:
            rows, held_out_weights = self._held_out.rows, np.zeros(y.shape, np.float32)
            held_out_weights[:, rows] = self._objective.full_weights[:, rows]
        constants = np.array([loss.parameter, loss.hessian_scale, loss.bounded], float)
        self._inputs = tuple(map(self._upload, (y, weights, held_out_weights, constants)))

    def copy_margins(self) -> torch.Tensor:
        return self.margins.clone()

    def _squares_and_hessian(self) -> tuple[float, float]:
        gradients, hessians = self._derivatives.double()
        return float(gradients.square().sum()), float(hessians.sum())

    def copy_in(self, values: np.ndarray) -> torch.Tensor:
        """Scores go through page-locked memory, which the card reads several times faster."""
        if values.dtype != np.float32:
            return self._upload(values)
        staged = self._staging.view(values.shape).copy_(torch.from_numpy(values))
        return staged.to(self._device, copy=True)

    def draw_bag(self, seed: int, round_index: int, rate: float, scale: float = 1) -> torch.Tensor:
        self._update_derivatives()
        bagged = torch.empty_like(self._derivatives)
        arrays = self._derivatives, self._positions, self._in_bag, bagged
        numbers = self._n_rows, round_key(seed, round_index), cutoff(rate), float(scale)
        self._run(_kernels.host_bag_kernel, self._n_outputs, *arrays, *numbers)
        if bagged.is_cuda:  # XGBoost works in a stream of its own
            torch.cuda.current_stream(self._device).synchronize()
        return bagged

    def find_leaves(self, forest: Forest, before: Any, after: Any, scale: float = 1) -> torch.Tensor | None:
        if forest.n_trees != forest.n_outputs or (tables := _search_tables(forest, scale)) is None:
            return None
        leaves = self.margins.new_empty(self.margins.shape, dtype=torch.int32)
        in_doubt, n_halvings = leaves.new_zeros(1), tables.shape[2].bit_length() - 1
        arrays = before, after, self._upload(tables), leaves, in_doubt
        self._run(_kernels.host_leaves_kernel, forest.n_trees, *arrays, self._n_rows, n_halvings)
        return None if in_doubt.item() else leaves

    def leaf_sums(self, forest: Forest, leaves: Any) -> np.ndarray:
        n_nodes, units = forest.starts[-1], 2 ** (62 - max(self._n_rows.bit_length(), 10))
        n_copies = min(2 ** (MOST_CELLS // (8 * n_nodes) | 1).bit_length() // 2, MOST_COPIES)
        cells = self._peaks.new_zeros(n_nodes, 2, 4, n_copies)
        self._starts = self._upload(np.array(forest.starts, np.int64))
        arrays = self._derivatives, self._in_bag, leaves, self._starts, self._peaks, cells
        sizes = self._n_rows, self._n_outputs, n_copies, units
        self._run(_kernels.host_sums_kernel, forest.n_trees, *arrays, *sizes)

        totals = torch.cat([cells.sum(3).ravel(), self._peaks.ravel()]).cpu().numpy()
        peaks = totals[8 * n_nodes :].astype(np.int32).view(np.float32).astype(float).reshape(-1, 2)
        gradient, hessian = peaks.repeat(np.diff(forest.starts[:: forest.n_trees // forest.n_outputs]), 0).T
        unit = np.stack([np.full(n_nodes, units), gradient, hessian, gradient**2], axis=1) / units
        with np.errstate(invalid="ignore"):
            others, bag = totals[: 8 * n_nodes].reshape(n_nodes, 2, 4).transpose(1, 0, 2) * unit
        return self.cluster.total(np.hstack([bag, others[:, 1:3]]))

    def add(self, forest: Forest, leaves: Any, step: np.ndarray) -> None:
        """It follows `leaf_sums` of the same forest."""
        arrays = leaves, self._starts, self._upload(step), self.margins
        n_parallel = forest.n_trees // forest.n_outputs
        self._run(_kernels.host_steps_kernel, self._n_outputs, *arrays, self._n_rows, n_parallel)
        self._are_derivatives_current = False

    def held_out_loss(self) -> float:
        assert self._held_out is not None
        self._update_derivatives()
        return self._held_out.mean(float(self._loss_parts.sum()))

    def _update_derivatives(self) -> None:
        if not self._are_derivatives_current:
            arrays = self.margins, *self._inputs, self._derivatives, self._peaks.zero_(), self._loss_parts
            constants = formula_of(self._objective.loss), isinstance(self._objective.loss, Softmax)
            self._run(_kernels.host_gradients_kernel, self._n_outputs, *arrays, self._n_rows, *constants)
            self._are_derivatives_current = True


def _search_tables(forest: Forest, scale: float) -> np.ndarray | None:
    """What `host_leaves_kernel` reads, with the limits of native/hosts/leaves.c; or None if two steps tie."""
    n_leaves = (max(np.diff(forest.starts)) + 1) // 2
    tables = np.full((forest.n_trees, 4, max(triton.next_power_of_2(int(n_leaves)), 2)), np.inf)
    for (bounds, steps, nodes, limits), (start, stop) in zip(tables, pairwise(forest.starts), strict=True):
        leaves = np.flatnonzero(forest.children[0, start:stop] == LEAF)
        leaves = leaves[np.argsort(forest.step[start + leaves])]
        values = forest.step[start + leaves] * scale
        if not np.isfinite(values).all() or (tolerance := np.diff(values).min(initial=np.inf) / 4) == 0:
            return None
        bounds[: len(leaves) - 1] = values[:-1] / 2 + values[1:] / 2
        steps[: len(leaves)], nodes[: len(leaves)] = values, leaves
        limits[:2] = tolerance, max(2 * tolerance / 2.0**-23 - abs(values).max(), tolerance)
    return tables
