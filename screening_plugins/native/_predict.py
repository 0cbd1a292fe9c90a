"""The wrapper for the C predictor."""

from typing import Any

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import Record, pointer, struct

NO_POOL = ffi.NULL  # the calling thread does all the work
FEW_ROWS, BLOCK_ROWS = lib.SP_FEW_ROWS, lib.SP_BLOCK_ROWS


class Predictor:
    """Some rounds of trees, laid out once for prediction. Many threads may use one at the same time."""

    def __init__(self, trees: Record, n_outputs: int, rounds: slice = slice(None)) -> None:
        first, last, _ = rounds.indices(len(trees) // n_outputs)
        plan = lib.sp_plan_create(struct("sp_trees", trees), n_outputs, first, last)
        self._plan = ffi.gc(_unless_failed(plan), lib.sp_plan_destroy)

    def add(self, binned: np.ndarray, margins: np.ndarray, pool: Any = NO_POOL) -> None:
        """`margins` is (n_outputs, n_rows), or some consecutive rows of such an array.

        `binned` is (n_features, n_rows or more). Past FEW_ROWS, it is fastest with room for whole blocks.
        """
        source = pointer(binned), binned.shape[1], margins.shape[1]
        target = ffi.cast("double *", margins.ctypes.data), margins.strides[0] // margins.itemsize
        _unless_failed(lib.sp_add_trees(pool, self._plan, *source, *target))


class FewRowsPredictor:
    """The same trees, laid out side by side."""

    def __init__(self, predictor: Predictor, n_features: int) -> None:
        self._plan = predictor._plan  # the lanes point into it
        lanes = lib.sp_lanes_create(self._plan, n_features)
        self._lanes = ffi.gc(_unless_failed(lanes), lib.sp_lanes_destroy)

    def add(self, binned: Any, margins: np.ndarray) -> None:
        """`binned` comes from `Binner.few_rows`."""
        _unless_failed(lib.sp_add_by_lanes(self._lanes, binned, margins.shape[1], pointer(margins)))


def _unless_failed(result: Any) -> Any:
    if not result:
        raise MemoryError("There is not enough memory to predict with this model.")
    return result
