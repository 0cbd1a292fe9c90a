"""The wrapper for the C predictor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import pointer

if TYPE_CHECKING:
    from screening_plugins.trees._forest import Trees

NO_POOL = ffi.NULL  # the calling thread does all the work


def _threshold_sets() -> np.ndarray:
    """Row 2 * split_bin + missing_left holds the bins that such a split sends left."""
    split_bin, missing_left = np.divmod(np.arange(lib.SP_THRESHOLD_SETS), 2)
    goes_left = np.arange(256) <= split_bin[:, None]
    goes_left[:, 0] = missing_left
    return np.packbits(goes_left, axis=1, bitorder="little")


_THRESHOLD_SETS = _threshold_sets()


class Predictor:
    """Trees laid out once for prediction. Many threads may use one at the same time."""

    def __init__(self, trees: Trees, n_outputs: int) -> None:
        n_trees, n_nodes = len(trees), len(trees.left)
        sets = np.concatenate([_THRESHOLD_SETS, trees.category_sets])
        # Kept, since a struct does not keep alive what it points at.
        self._fields = (
            *(n_trees, n_outputs, pointer(trees.offsets), pointer(trees.value), pointer(sets)),
            ffi.new("sp_tree_shape[]", n_trees),
            ffi.new("sp_test_node[]", n_nodes),
            ffi.new("sp_test_node[]", (n_nodes - n_trees) // 2),
            ffi.new("double[]", (n_nodes + n_trees) // 2 + lib.SP_SPARE_LEAVES),
        )
        self._plan = ffi.new("sp_plan *", self._fields)
        arrays = [pointer(getattr(trees, name)) for name, _ in ffi.typeof("sp_trees").fields]
        lib.sp_plan_trees(ffi.new("sp_trees *", arrays), self._plan)

    def add(self, trees: slice, binned: np.ndarray, margins: np.ndarray, pool: Any = NO_POOL) -> None:
        """`margins` is (n_outputs, n_rows), or some consecutive rows of such an array.

        `binned` is (n_features, n_rows or more). It is fastest with room for whole blocks of 512 rows.
        """
        source = pointer(binned), binned.shape[1], margins.shape[1]
        target = ffi.cast("double *", margins.ctypes.data), margins.strides[0] // margins.itemsize
        lib.sp_add_trees(pool, self._plan, trees.start, trees.stop, *source, *target)
