"""Wrappers for the C binner and trainer."""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import Record, pointer, struct
from screening_plugins.native._rows import Rows

_BATCH_SECONDS, _BATCH_ROUNDS, _BATCH_NODES = 0.2, 1024, 2**15
_VALUE_TYPES = {
    np.dtype(np.float32): lib.SP_BIN_FLOAT32,
    np.dtype(np.float64): lib.SP_BIN_FLOAT64,
    np.dtype(np.int32): lib.SP_BIN_INT32,
}
_NODE = np.dtype(
    [(name, np.float64) for name in ("value", "gain", "rho", "hessian")]
    + [(name, np.int32) for name in ("left", "feature", "count")]
    + [("split_bin", np.uint8), ("missing_left", np.bool_), ("categorical", np.bool_), ("set", np.uint8, 32)],
    align=True,
)
_FIGURES = np.dtype([(name, np.float64) for name, _ in ffi.typeof("sp_round_figures").fields])
_COMBINATIONS = {
    lib.SP_ADD_INTEGERS: (np.int64, np.add),
    lib.SP_ADD_DOUBLES: (np.float64, np.add),
    lib.SP_LARGEST_INTEGERS: (np.int64, np.maximum),
}


class Peers(NamedTuple):
    """The trainers that share a job's rows on a cluster, as one of them knows them."""

    n_rows: int  # of them all
    row_numbers: np.ndarray  # uint32: the place of each of its own rows among those
    combine: Callable[[np.ndarray, np.ufunc], None]  # reduces the values over all peers, in place


def _peers_fields(peers: Peers, errors: list[BaseException]) -> tuple[Any, ...]:
    def combine(values: Any, n_values: int, how: int) -> bool:
        dtype, operation = _COMBINATIONS[how]
        peers.combine(np.frombuffer(ffi.buffer(values, 8 * n_values), dtype), operation)
        return True

    callback = ffi.callback(
        "int(void *, int64_t, int)", combine, onerror=lambda _, error, __: errors.append(error)
    )
    return peers.n_rows, pointer(peers.row_numbers), callback


def _bins_struct(bins: Record) -> Any:
    return struct("sp_bins", bins, n_features=len(bins))


def _constraints(job: Record) -> tuple[Any, Any, int]:
    directions, groups = job.settings.directions(job.bins), job.settings.groups(len(job.bins))
    if groups is None:
        return pointer(directions), ffi.NULL, 0
    bits = np.packbits(np.pad(groups.T, ((0, 0), (0, -len(groups) % 64))), axis=1)
    words = np.ascontiguousarray(bits).view(np.uint64)
    return pointer(directions), pointer(words), words.shape[1]


def _first(view: np.ndarray, c_type: str) -> Any:
    """Point at the first element of a view whose strides are passed beside it."""
    return ffi.cast(c_type, view.__array_interface__["data"][0])


class Binner:
    """Writes into `binned`, which is (n_features, n_rows), or some consecutive rows of such an array."""

    def __init__(self, bins: Record, pool: Any) -> None:
        self._bins, self._struct, self._pool = bins, _bins_struct(bins), pool

    def dense(self, values: np.ndarray, first_feature: int, binned: np.ndarray) -> None:
        """`values` is (n_rows, some features), with any strides."""
        n_rows, n_features = values.shape
        layout = _VALUE_TYPES[values.dtype], first_feature, n_features, n_rows, *values.strides
        source = ffi.new("sp_strided *", (_first(values, "char *"), *layout))
        lib.sp_bin_dense(self._pool, self._struct, source, _first(binned, "uint8_t *"), binned.strides[0])

    def few_rows(self, values: np.ndarray) -> Any:
        """The bins of a C-contiguous matrix, feature by feature, with less ado than `dense`."""
        (n_rows, n_features), binned = values.shape, ffi.new("uint8_t[]", values.size)
        layout = _VALUE_TYPES[values.dtype], 0, n_features, n_rows, *values.strides
        source = ffi.new("sp_strided *", (ffi.from_buffer(values), *layout))
        lib.sp_bin_dense(self._pool, self._struct, source, binned, n_rows)
        return binned

    def entries(self, rows: np.ndarray, features: np.ndarray, values: np.ndarray, binned: np.ndarray) -> None:
        arrays = rows.astype(np.int64), features.astype(np.int64), values.astype(np.float64)
        target = _first(binned, "uint8_t *"), binned.strides[0]
        lib.sp_bin_entries(self._struct, len(values), *map(pointer, arrays), *target)


class Trainer:
    """The arrays that C works on, and the structs that point at them. It needs `pool` to run."""

    def __init__(
        self, job: Record, settings: Mapping[str, float], max_nodes: int, rows: Rows, pool: Any
    ) -> None:
        self.derivatives = np.empty((2, *rows.margins.shape))
        self._n_outputs, n_rows = rows.margins.shape
        # Kept, since a struct does not keep alive what it points at.
        self._errors: list[BaseException] = []
        self._peers = job.peers and _peers_fields(job.peers, self._errors)
        self._fields = (
            {name: settings[name] for name, _ in ffi.typeof("sp_tree_settings").fields},
            *(_constraints(job), _bins_struct(job.bins), struct("sp_rule", job.rule)),
            *(rows.struct, rows.queries.struct if rows.queries else ffi.NULL),
            *(n_rows, self._n_outputs, max_nodes),
            *map(pointer, self.derivatives),
            ffi.new("sp_peers *", self._peers) if job.peers else ffi.NULL,
        )
        self._job = ffi.new("sp_training_job *", self._fields)
        self._round_nodes = self._n_outputs * max_nodes
        self._handle = ffi.gc(lib.sp_trainer_create(self._job, pool), lib.sp_trainer_destroy)
        if self._handle == ffi.NULL:
            raise MemoryError("There is not enough memory to train on this table at this depth.")

    def cancel(self) -> None:
        """From any thread."""
        lib.sp_trainer_cancel(self._handle)

    def run(self, n_rounds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return some rounds' node records, tree offsets and figures."""
        n_rounds = min(n_rounds, _BATCH_ROUNDS)
        nodes = np.empty(min(_BATCH_NODES + self._round_nodes, n_rounds * self._round_nodes), _NODE)
        offsets, figures = np.empty(n_rounds * self._n_outputs + 1, np.int64), np.empty(n_rounds, _FIGURES)
        room = (
            ffi.from_buffer("sp_tree_node[]", nodes),
            pointer(offsets),
            ffi.from_buffer("sp_round_figures[]", figures),
        )
        batch = ffi.new("sp_tree_batch *", (n_rounds, 0, len(nodes), *room))
        status = lib.sp_trainer_run(self._handle, batch, _BATCH_SECONDS)
        if status == lib.SP_TRAINER_NO_MEMORY:
            raise MemoryError("There is not enough memory for the histograms. Use fewer bins or columns.")
        if status == lib.SP_TRAINER_DIVERGED:
            raise FloatingPointError
        if status == lib.SP_TRAINER_CANCELLED:
            raise self._errors.pop() if self._errors else CancelledError
        offsets = offsets[: batch.n_rounds * self._n_outputs + 1]
        return nodes[: offsets[-1]], offsets, figures[: batch.n_rounds]
