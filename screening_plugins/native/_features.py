"""Wrappers for the search over pairs of columns."""

from typing import Any

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import pointer, thread_pool

SUM, PRODUCT, RATIO = lib.SP_SUM, lib.SP_PRODUCT, lib.SP_RATIO
N_CELLS, MOST_OUTPUTS = lib.SP_CELLS, lib.SP_MOST_LANES // 2
FORMULA = np.dtype([("left", "i4"), ("right", "i4"), ("operation", "i4"), ("factor", "f8")], align=True)
_CELLS_PER_THREAD = 2**18


class FormulaRows:
    """`operands` is float64 (n_operands, n_rows). The others are whole numbers, (n_outputs, n_rows)."""

    def __init__(self, operands: np.ndarray, gradients: np.ndarray, variances: np.ndarray) -> None:
        n_outputs, self._n_rows = gradients.shape
        n_lanes = 2 if n_outputs == 1 else -(-2 * n_outputs // lib.SP_LANE_STEP) * lib.SP_LANE_STEP
        lanes = np.zeros((self._n_rows, n_lanes), np.int32)
        lanes[:, : 2 * n_outputs : 2], lanes[:, 1 : 2 * n_outputs : 2] = gradients.T, variances.T
        self._pointers = pointer(operands), pointer(lanes)  # which keep the arrays alive
        self._struct = ffi.new("sp_formula_rows *", (self._n_rows, n_lanes, *self._pointers))

    def scores(self, formulas: np.ndarray, n_threads: int) -> np.ndarray:
        scores = np.empty(len(formulas))
        with thread_pool(min(n_threads, 1 + len(scores) * self._n_rows // _CELLS_PER_THREAD)) as pool:
            lib.sp_score_formulas(pool, self._struct, _structs(formulas), len(scores), pointer(scores))
        return scores

    def cells(self, formula: np.void) -> np.ndarray:
        cells = np.empty(self._n_rows, np.uint8)
        lib.sp_formula_cells(self._struct, _structs(np.array([formula])), pointer(cells))
        return cells


def _structs(formulas: np.ndarray) -> Any:
    return ffi.from_buffer("sp_formula[]", np.ascontiguousarray(formulas, FORMULA))
