"""The wrapper for a set of rows: their bins, their loss, and margins that follow a forest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import Record, pointer, struct
from screening_plugins.native._core import Queries, loss_struct


class Binned(NamedTuple):
    """A dense table has only the first field."""

    dense: np.ndarray  # uint8 (n_dense_features, n_rows)
    places: np.ndarray | None = None  # int32: each feature's row of `dense`, or -1 if it is in `codes`
    zero_bins: np.ndarray | None = None  # uint8: each feature's bin of 0
    codes: Any = None  # CSC of uint8 (n_rows, n_features): each bin XOR its feature's bin of 0

    def take(self, rows: np.ndarray) -> "Binned":
        """The rows ascend, and so each column's entries still do."""
        codes = None if self.codes is None else self.codes[rows]
        return self._replace(dense=self.dense.take(rows, axis=1), codes=codes)


class Objective:
    """One loss over all outputs, or one for each. y has a column for each part, or is shared."""

    def __init__(
        self, parts: Sequence[Record], shares: Sequence[float], y: np.ndarray, weights: np.ndarray | None
    ) -> None:
        if y.shape[1:] not in ((), (len(parts),)):
            raise ValueError(f"y has {y.shape[1]} columns, but the loss is for {len(parts)}.")
        self.total_weight = len(y) if weights is None else weights.sum()
        structs = [loss_struct(part) for part in parts]
        self.fields = (
            *(len(parts), ffi.new("sp_loss[]", [one[0] for one in structs]), ffi.new("double[]", shares)),
            *(pointer(np.ascontiguousarray(y.T)), 0 if y.ndim == 1 else len(y), pointer(weights)),
        )


def _binned_fields(binned: Binned) -> tuple[Any, ...]:
    arrays: list[np.ndarray | None] = [binned.dense]
    if (codes := binned.codes) is not None:
        starts, rows = codes.indptr.astype(np.int64), codes.indices.astype(np.int32, copy=False)
        arrays += binned.places, binned.zero_bins, starts, rows, codes.data
    return tuple(map(pointer, arrays))


class Rows:
    """With neither an objective nor queries, the loss is left to Python."""

    def __init__(
        self,
        binned: Binned,
        margins: np.ndarray,
        *,
        objective: Objective | None = None,
        queries: Queries | None = None,
    ) -> None:
        self.margins, self.objective, self.queries = margins, objective, queries
        n_outputs, n_rows = margins.shape
        # Kept, since a struct does not keep alive what it points at.
        self._fields = (
            *(n_rows, n_outputs, _binned_fields(binned)),
            *(objective.fields if objective else (), pointer(margins)),
        )
        self.struct = ffi.new("sp_rows *", self._fields)

    def add(self, trees: Record, rounds: slice, pool: Any) -> np.ndarray:
        """Add these rounds to the margins, and return the objective's weighted sum after each."""
        n_blocks = -(-self.margins.shape[1] // lib.SP_EVALUATION_ROWS)
        sums = np.empty((n_blocks, rounds.stop - rounds.start))
        forest = struct("sp_trees", trees)
        lib.sp_evaluate(pool, self.struct, forest, rounds.start, rounds.stop, pointer(sums))
        return sums.cumsum(axis=0)[-1]  # unlike sum, this adds in one order for any number of rounds
