"""Wrappers for the callbacks' passes over the rows. hosts/api.h describes each."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import pointer, thread_pool
from screening_plugins.native._core import loss_struct

if TYPE_CHECKING:
    from screening_plugins.core._losses import Loss

# A chunk takes longer than starting a thread. Chunks do not depend on the thread count, so sums do not.
CHUNK_ROWS, MAX_CHUNKS = 2**17, 64


class RowArrays(NamedTuple):
    margins: np.ndarray
    y: np.ndarray | None
    weights: np.ndarray | None
    positions: np.ndarray | None
    first_position: int
    gradients: np.ndarray
    hessians: np.ndarray
    in_bag: np.ndarray


def _struct(rows: RowArrays) -> Any:
    fields = (field if isinstance(field, int) else pointer(field) for field in rows)
    return ffi.new("sp_host_rows *", (*rows.margins.shape[::-1], *fields))


def _count_chunks(n_rows: int) -> int:
    return min(max(n_rows // CHUNK_ROWS, 1), MAX_CHUNKS)


def _run(function: Callable[..., None], n_rows: int, n_threads: int, *arguments: object) -> None:
    n_chunks = _count_chunks(n_rows)
    with thread_pool(min(n_threads, n_chunks)) as pool:
        function(pool, n_chunks, *arguments)


def fill_gradients(rows: RowArrays, loss: Loss, n_threads: int) -> None:
    scratch = np.empty((n_threads, 2, loss.n_outputs, lib.SP_HOST_BLOCK))
    _run(
        lib.sp_host_gradients, len(rows.in_bag), n_threads, _struct(rows), loss_struct(loss), pointer(scratch)
    )


def draw_bag(rows: RowArrays, key: int, cutoff: int, scale: float, n_threads: int) -> np.ndarray:
    derivatives = np.empty((2, *rows.margins.shape), np.float32)
    arguments = _struct(rows), key, cutoff, scale, *map(pointer, derivatives)
    _run(lib.sp_host_draw_bag, len(rows.in_bag), n_threads, *arguments)
    return derivatives


def nearest_leaves(changes: np.ndarray, steps: np.ndarray, nodes: np.ndarray, n_threads: int) -> np.ndarray:
    """For each change, the node of the nearest step. Steps are sorted."""
    bounds = np.append(steps[:-1] / 2 + steps[1:] / 2, np.inf)
    n_rows, leaves = len(changes), np.empty(len(changes), np.int32)
    table = len(nodes), pointer(bounds), pointer(nodes)
    _run(lib.sp_host_find_leaves, n_rows, n_threads, n_rows, pointer(changes), *table, pointer(leaves))
    return leaves


def leaf_sums(rows: RowArrays, output: int, leaves: np.ndarray, n_nodes: int, n_threads: int) -> np.ndarray:
    """Count, g, h and g^2 for each node, out of the bag and in it: shaped (n_nodes, 2, 4)."""
    sums = np.zeros((_count_chunks(len(leaves)), n_nodes, 2, lib.SP_HOST_SUMS))
    arguments = _struct(rows), output, pointer(leaves), n_nodes, pointer(sums)
    _run(lib.sp_host_leaf_sums, len(leaves), n_threads, *arguments)
    return sums.sum(axis=0)


def add_outputs(margins: np.ndarray, leaves: np.ndarray, outputs: np.ndarray, n_threads: int) -> None:
    """`margins += outputs[leaves]`."""
    _run(
        lib.sp_host_add_outputs,
        len(leaves),
        n_threads,
        len(leaves),
        *map(pointer, (leaves, outputs, margins)),
    )
