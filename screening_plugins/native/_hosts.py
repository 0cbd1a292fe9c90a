"""Wrappers for the callbacks' share of a round. hosts/api.h describes each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import Record, pointer, struct
from screening_plugins.native._core import loss_struct


class Struct:
    """A C struct, which keeps alive the arrays that it points into."""

    def __init__(self, name: str, *fields: int | np.ndarray | None) -> None:
        self._fields = [field if isinstance(field, int) else pointer(field) for field in fields]
        self.address: Any = ffi.new(f"sp_host_{name} *", self._fields)


def _count_nodes(forest: Struct) -> int:
    return forest.address.starts[forest.address.n_trees]


def loss_array(losses: Sequence[Record]) -> Any:
    structs = list(map(loss_struct, losses))
    return ffi.new("sp_loss[]", [one[0] for one in structs])


def loss_sums(losses: Any, margins: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each target. The arrays are float64, and `y` and `weights` have a row for each of `losses`."""
    n_rows, sums = y.shape[1], np.empty(len(y))
    for target, own in enumerate(margins.reshape(len(y), losses[0].n_outputs, n_rows)):
        arrays = pointer(y[target]), pointer(weights[target])
        sums[target] = lib.sp_loss_sum(losses + target, n_rows, pointer(own), n_rows, *arrays)
    return sums


def set_scales(losses: Any, mean_losses: np.ndarray) -> None:
    for target, mean_loss in enumerate(mean_losses):
        losses[target].scale = lib.sp_loss_scale(losses + target, mean_loss)


def fill_gradients(rows: Struct, losses: Any, n_threads: int) -> None:
    scratch = np.empty((n_threads, 2, losses[0].n_outputs, lib.SP_HOST_BLOCK))
    lib.sp_host_gradients(n_threads, rows.address, losses, pointer(scratch))


def draw_bag(
    rows: Struct, seed: int, round_index: int, rate: float, scale: float, n_threads: int
) -> np.ndarray:
    derivatives = np.empty((2, rows.address.n_outputs, rows.address.n_rows), np.float32)
    lib.sp_host_draw_bag(
        n_threads, rows.address, seed % 2**32, round_index, rate, scale, pointer(derivatives)
    )
    return derivatives


def find_leaves(
    forest: Struct, before: np.ndarray, after: np.ndarray, scale: float, n_threads: int
) -> np.ndarray | None:
    """The scores are (n_outputs, n_rows), alike in type and layout: float32 or float64, in either order."""
    output_stride, row_stride = (stride // before.itemsize for stride in before.strides)
    layout = before.shape[1], row_stride, output_stride, before.dtype == np.float64
    scores = Struct("scores", *layout, before.ravel("K"), after.ravel("K"))
    leaves, scratch = np.empty(before.shape, np.int32), np.empty((_count_nodes(forest), 3))
    arguments = forest.address, scores.address, scale, pointer(scratch), pointer(leaves)
    return leaves if lib.sp_host_find_leaves(n_threads, *arguments) else None


def leaf_sums(rows: Struct, forest: Struct, leaves: np.ndarray, n_threads: int) -> np.ndarray:
    sums = np.empty((_count_nodes(forest), lib.SP_N_SUMS))
    scratch = np.zeros((lib.sp_host_count_chunks(leaves.shape[1]), len(sums), 2, lib.SP_HOST_SUMS))
    lib.sp_host_leaf_sums(n_threads, rows.address, forest.address, *map(pointer, (leaves, scratch, sums)))
    return sums


def screen(
    rule: Record,
    forest: Struct,
    sums: np.ndarray,
    learning_rate: float,
    penalties: np.ndarray | None = None,
    directions: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    keep, step = np.empty(len(sums), bool), np.empty(len(sums))
    scratch = np.empty((len(sums), lib.SP_SCRATCH_PER_NODE + 2))
    buffers = map(pointer, (penalties, directions, scratch, keep, step))
    lib.sp_host_screen(struct("sp_rule", rule), forest.address, pointer(sums), learning_rate, *buffers)
    return keep, step


def add_steps(
    forest: Struct, step: np.ndarray, leaves: np.ndarray, margins: np.ndarray, n_threads: int
) -> None:
    lib.sp_host_add_steps(
        n_threads, forest.address, pointer(step), leaves.shape[1], pointer(leaves), pointer(margins)
    )
