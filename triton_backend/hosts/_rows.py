"""`TrainingRows` on a GPU. Gradients, sums and margins stay there, where XGBoost reads the gradients."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
import triton

from screening_plugins._sampling import cutoff, round_key
from screening_plugins.hosts._forest import RoundTrees
from screening_plugins.hosts._rows import BuiltInObjective, TrainingRows
from screening_plugins.trees._tree import LEAF
from triton_backend.hosts import _kernels
from triton_backend.hosts._mailbox import Mailbox
from triton_backend.losses._formulas import formula_of
from triton_backend.runtime._gpu import working_on
from triton_backend.runtime._launch import Launch, run_each
from triton_backend.runtime._transfer import to_device

MOST_CELLS = 2**19  # of the leaves' sums


class GpuRows(TrainingRows):
    _objective: BuiltInObjective

    def __init__(self, device: torch.device, *arguments: Any) -> None:
        self._device = device
        with working_on(device):
            super().__init__(*arguments)

    def _upload(self, values: np.ndarray | None) -> torch.Tensor:
        return torch.tensor(np.empty(0, np.float32) if values is None else values, device=self._device)

    def _over_rows(self, kernel: Any, n_columns: int, *arguments: Any) -> Launch:
        return Launch(kernel, (self._n_blocks, n_columns, 1), arguments)

    def _run(self, *launches: Launch, wait: bool = False) -> None:
        with working_on(self._device):
            run_each([launch for launch in launches if all(launch.grid)])
            if wait and self._device.type == "cuda":
                torch.cuda.current_stream(self._device.index).synchronize()

    def _allocate(self, margins: np.ndarray, trains: np.ndarray) -> None:
        self._n_outputs, self._n_rows = margins.shape
        self._n_blocks = triton.cdiv(self._n_rows, _kernels.BLOCK)
        self.margins, mask = self._upload(margins).double().contiguous(), self._upload(trains)
        self._positions = torch.where(mask, self._first + mask.cumsum(0) - 1, -1)
        self._in_bag = mask.to(torch.int8)
        self._derivatives = self.margins.new_zeros(2, *margins.shape, dtype=torch.float32)
        self._peaks = self._positions.new_zeros(self._n_outputs, 2)
        self._bagged, self._cells = torch.empty_like(self._derivatives), self._positions.new_zeros(0)
        self._steps, self._totals, losses = (Mailbox(torch.float64, self._device) for _ in range(3))
        self._loss_parts = losses.reserve(max(self._n_outputs * self._n_blocks, 1))

    def _bind(self, y: Any, weights: Any) -> None:
        loss, held_out_weights = self._objective.loss, None
        if self._held_out is not None:
            rows, held_out_weights = self._held_out.rows, np.zeros(y.shape, np.float32)
            held_out_weights[:, rows] = self._objective.full_weights[:, rows]
        constants = np.array([loss.parameter, loss.hessian_scale, loss.bounded], float)
        self._inputs = tuple(map(self._upload, (y, weights, held_out_weights, constants)))

    def _squares_and_hessian(self) -> tuple[float, float]:
        gradients, hessians = self._derivatives.double()
        return float(gradients.square().sum()), float(hessians.sum())

    def copy_in(self, values: np.ndarray) -> torch.Tensor:
        return to_device(values, self._device)

    def draw_bag(self, seed: int, round_index: int, rate: float, scale: float = 1) -> torch.Tensor:
        arrays = self._derivatives, self._positions, self._in_bag, self._bagged
        numbers = self._n_rows, round_key(seed, round_index), cutoff(rate), float(scale)
        bag = self._over_rows(_kernels.host_bag_kernel, self._n_outputs, *arrays, *numbers)
        self._run(*self._derivative_passes(), bag, wait=True)  # XGBoost works in a stream of its own
        return self._bagged

    def find_leaves(
        self, forest: RoundTrees, before: Any, after: Any, scale: float = 1
    ) -> torch.Tensor | None:
        if forest.n_trees != forest.n_outputs or (tables := _search_tables(forest, scale)) is None:
            return None
        leaves = self.margins.new_empty(self.margins.shape, dtype=torch.int32)
        in_doubt, n_halvings = leaves.new_zeros(1), tables.shape[2].bit_length() - 1
        arrays = before, after, self._upload(tables), leaves, in_doubt
        self._run(
            self._over_rows(_kernels.host_leaves_kernel, forest.n_trees, *arrays, self._n_rows, n_halvings)
        )
        return None if in_doubt.item() else leaves

    def leaf_sums(self, forest: RoundTrees, leaves: Any) -> np.ndarray:
        sizes = [stop - start for start, stop in pairwise(forest.starts)]
        n_nodes, units = len(sizes) * max(sizes), 2 ** (62 - max(self._n_rows.bit_length(), 10))
        n_copies = min(2 ** (MOST_CELLS // (8 * n_nodes) | 1).bit_length() // 2, _kernels.MOST_COPIES)
        if len(self._cells) < 8 * n_nodes * n_copies:
            self._cells = self._cells.new_zeros(max(16 * n_nodes, MOST_CELLS))
        totals, values = self._totals.reserve(6 * n_nodes)
        arrays = self._derivatives, self._in_bag, leaves, self._peaks, self._cells
        numbers = self._n_rows, self._n_outputs, max(sizes), n_copies, units
        arguments = self._cells, self._peaks, totals, self._n_outputs, n_copies, units
        self._run(
            self._over_rows(_kernels.host_sums_kernel, len(sizes), *arrays, *numbers),
            Launch(_kernels.host_totals_kernel, (max(sizes), len(sizes), 1), arguments),
            wait=True,
        )
        by_tree = zip(values.reshape(len(sizes), -1, 6), sizes, strict=True)
        return self.cluster.total(np.concatenate([sums[:size] for sums, size in by_tree]))

    def add(self, forest: RoundTrees, leaves: Any, step: np.ndarray) -> None:
        arrays = leaves, self._steps.send(forest.starts[:-1], step), self.margins
        sizes, self._are_derivatives_current = (self._n_rows, forest.n_trees // forest.n_outputs), False
        steps = self._over_rows(_kernels.host_steps_kernel, self._n_outputs, *arrays, *sizes)
        self._run(steps)

    def held_out_loss(self) -> float:
        assert self._held_out is not None
        self._update_derivatives()
        return self._held_out.mean(float(self._loss_parts[1].sum()))

    def _update_derivatives(self) -> None:
        self._run(*self._derivative_passes(), wait=True)

    def _derivative_passes(self) -> list[Launch]:
        """None if the derivatives are current. They write to main memory, so the caller must wait."""
        if self._are_derivatives_current:
            return []
        self._are_derivatives_current, loss = True, self._objective.loss
        arrays = self.margins, *self._inputs, self._derivatives, self._peaks.zero_(), self._loss_parts[0]
        arguments = *arrays, self._n_rows, formula_of(loss), loss.couples_outputs
        return [self._over_rows(_kernels.host_gradients_kernel, self._n_outputs, *arguments)]


def _search_tables(forest: RoundTrees, scale: float) -> np.ndarray | None:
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
