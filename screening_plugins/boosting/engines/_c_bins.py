"""A table's bins as C reads them. A sparse table stays sparse."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from screening_plugins.data._bins import Bins
from screening_plugins.data._table import Table
from screening_plugins.native._rows import Binned
from screening_plugins.native._trainer import Binner

# Python gets control back after about this much work, and so can take Ctrl-C.
_CELLS_AT_ONCE, _ENTRIES_AT_ONCE = 2**22, 2**18
_DENSE_SHARE = 1 / 16  # a sparse table's column is kept dense if more of its rows are outside the bin of zero


def steps(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(first, min(first + step, length)) for first in range(0, length, step))


def bin_table(bins: Bins, table: Table, pool: Any) -> Binned:
    """The C copy of `apply_bins`."""
    if table.n_columns != len(bins):
        raise ValueError(f"X has {table.n_columns} features, but the model has bins for {len(bins)}.")
    binner = Binner(bins, pool)
    if table.sparse is not None:
        return _bin_sparse(binner, table.csc)
    binned = np.empty((len(bins), table.n_rows), np.uint8)
    if table.matrix is not None:
        for rows in steps(table.n_rows, _CELLS_AT_ONCE // len(bins)):
            binner.dense(table.matrix[rows], 0, binned[:, rows])
    else:
        for feature in range(len(bins)):
            binner.dense(table.column(feature)[:, None], feature, binned)
    return Binned(binned)


def _bin_sparse(binner: Binner, matrix: Any) -> Binned:
    n_rows, n_features = matrix.shape
    zero_bins, codes = np.empty(n_features, np.uint8), np.empty(matrix.nnz, np.uint8)
    binner.dense(np.zeros((1, n_features)), 0, zero_bins[:, None])
    features = np.repeat(np.arange(n_features, dtype=np.int32), np.diff(matrix.indptr))
    for some in steps(matrix.nnz, _ENTRIES_AT_ONCE):
        # Every feature's row of this view is the same memory, so the bins land end to end.
        target = np.broadcast_to(codes[some], (n_features, some.stop - some.start))
        binner.entries(np.arange(target.shape[1]), features[some], matrix.data[some], target)
        codes[some] ^= zero_bins[features[some]]

    is_dense = np.diff(matrix.indptr) > _DENSE_SHARE * n_rows
    dense = np.repeat(zero_bins[is_dense, None], n_rows, axis=1)
    for column, feature in zip(dense, np.flatnonzero(is_dense), strict=True):
        own = slice(matrix.indptr[feature], matrix.indptr[feature + 1])
        column[matrix.indices[own]] ^= codes[own]
        codes[own] = 0
    rest = scipy.sparse.csc_array((codes, matrix.indices, matrix.indptr), matrix.shape, copy=True)
    rest.eliminate_zeros()
    return Binned(dense, np.where(is_dense, np.cumsum(is_dense, dtype=np.int32) - 1, -1), zero_bins, rest)
