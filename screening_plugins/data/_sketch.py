"""A row of any width as a few numbers, which are equal for equal rows and close for close ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from screening_plugins._sampling import draw
from screening_plugins.data._table import Table
from screening_plugins.data._targets import on_host

WIDTH = 32
BLOCK_CELLS = 2**22  # of a dense table, that are copied at once
_LARGEST = np.float64(1e290)  # so that sums cannot overflow
_NOT_FINITE = -0.318_309_886  # any number that a table is unlikely to hold


def sketch_cells(cells: Any) -> np.ndarray:
    """Of shape (at most `WIDTH`, n_rows). Column j of a dense or CSR matrix is added to line j % WIDTH."""
    n_rows, n_columns = cells.shape
    width = min(n_columns, WIDTH)
    if scipy.sparse.issparse(cells):
        rows = np.repeat(np.arange(n_rows), np.diff(cells.indptr))
        places = (cells.indices % width).astype(np.intp) * n_rows + rows
        terms = _finite(cells.data) * _factors(cells.indices)
        return np.bincount(places, terms, width * n_rows).astype(np.float64).reshape(width, n_rows)
    sums, factors = np.zeros((width, n_rows)), _factors(np.arange(n_columns))
    for first in range(0, n_columns, width):
        block = slice(first, first + width)
        sums[: n_columns - first] += _finite(cells[:, block].T) * factors[block, None]
    return sums


def sketch_table(table: Table, rows: np.ndarray) -> np.ndarray:
    if table.sparse is not None:
        return sketch_cells(table.sparse[rows].tocsr())
    blocks = np.array_split(rows, 1 + len(rows) * table.n_columns // BLOCK_CELLS)
    return np.hstack([sketch_cells(_cells(table.take(block))) for block in blocks])


def _cells(table: Table) -> np.ndarray:
    if table.device is not None:
        return on_host(table.device, "X")
    return np.array(table.stored, np.float64).T if table.matrix is None else table.matrix


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < _LARGEST, values, _NOT_FINITE)


def _factors(columns: np.ndarray) -> np.ndarray:
    return 1 + draw(0, columns) / 2**32


def fingerprint(sketch: np.ndarray) -> np.ndarray:
    """Two uint32 for each row, which equal rows share."""
    return _hash(np.zeros(sketch.shape[1], int), sketch).view(np.uint32).reshape(-1, 2).T


def refine(codes: np.ndarray, columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Numbers from 0 that rows share only if they share their code and their value in each column."""
    return np.unique(_hash(codes, columns), return_inverse=True)[1]


def _hash(codes: np.ndarray, columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """A uint64 for each row, by the steps of SplitMix64. -0.0 is 0.0."""
    bits = codes.astype(np.uint64)
    for column in columns:
        bits = bits * np.uint64(0x9E3779B97F4A7C15) + (np.asarray(column, np.float64) + 0.0).view(np.uint64)
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> 31
    return bits
