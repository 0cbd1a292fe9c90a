"""The wrapper for a set of rows: their bins, their loss, and margins that follow a forest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import pointer
from screening_plugins.native._core import Queries, loss_struct

if TYPE_CHECKING:
    from screening_plugins.boosting.engines._c_bins import Binned
    from screening_plugins.losses import Loss
    from screening_plugins.trees._forest import Trees


class Objective:
    """One loss over all outputs, or one for each. y has a column for each part, or is shared."""

    def __init__(
        self, parts: Sequence[Loss], shares: Sequence[float], y: np.ndarray, weights: np.ndarray | None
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

    def add(self, trees: Trees, rounds: slice, pool: Any) -> np.ndarray:
        """Add these rounds to the margins, and return the objective's weighted sum after each."""
        n_blocks = -(-self.margins.shape[1] // lib.SP_EVALUATION_ROWS)
        sums = np.empty((n_blocks, rounds.stop - rounds.start))
        arrays = [pointer(getattr(trees, name)) for name, _ in ffi.typeof("sp_trees").fields]
        forest = ffi.new("sp_trees *", arrays)
        lib.sp_evaluate(pool, self.struct, forest, rounds.start, rounds.stop, pointer(sums))
        return sums.cumsum(axis=0)[-1]  # unlike sum, this adds in one order for any number of rounds
