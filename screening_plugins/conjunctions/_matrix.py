"""Which gates hold on which rows, in three layouts, and the reading of a search's arguments."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from screening_plugins.conjunctions._limits import MAX_GATES, MAX_INDEX_BYTES
from screening_plugins.data._schema import MAX_ROWS

MAX_CODES = 256
# Sparse gates this full take about as much room as they would dense, at a byte a cell.
CELLS_A_NONZERO = 16


def _check_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    if len(shape) != 2:
        raise ValueError(f"gates must be a matrix of rows by gates, but its shape is {shape}.")
    n_rows, n_gates = shape
    if n_gates > MAX_GATES:
        raise ValueError(f"There are {n_gates:,} gates; the limit is {MAX_GATES:,}.")
    if n_rows > MAX_ROWS:
        raise ValueError(f"There are {n_rows:,} rows; the limit on one machine is {MAX_ROWS:,}.")
    return n_rows, n_gates


def _as_boolean(values: np.ndarray) -> np.ndarray:
    if values.dtype == bool:
        return values
    if values.dtype.kind in "iufO":
        holds = values == 1
        if (holds | (values == 0)).all():
            return holds
    raise ValueError("gates must be Boolean, or hold only 0 and 1.")


class CodedGates:
    """The gates of an ordinary table: a small code for each cell, and each gate a set of one column's codes.

    `codes` is (n_columns, n_rows). `members[j][g, code]` says whether gate g of column j holds at that code.
    Gates are numbered column by column.
    """

    def __init__(self, codes: np.ndarray, members: Sequence[np.ndarray]) -> None:
        self.codes = np.ascontiguousarray(codes.astype(np.uint8, casting="safe", copy=False))
        self.members = [np.asarray(column, dtype=bool) for column in members]
        self.first_gates = np.cumsum([0, *map(len, self.members)])
        self.n_rows, self.n_gates = _check_shape((codes.shape[1], int(self.first_gates[-1])))
        for column, sets in zip(self.codes, self.members, strict=True):
            if not column.max(initial=0) < sets.shape[1] <= MAX_CODES:
                raise ValueError(f"A column needs an entry for each of its codes, and at most {MAX_CODES}.")

    def __sizeof__(self) -> int:
        # Dask leaves in place only what it sees to be large.
        return self.codes.nbytes

    def support(self, conjunction: Sequence[int]) -> np.ndarray:
        holds = np.ones(self.n_rows, dtype=bool)
        for gate in conjunction:
            column = int(np.searchsorted(self.first_gates, gate, side="right")) - 1
            holds &= self.members[column][gate - self.first_gates[column]].take(self.codes[column])
        return holds

    def sum_by_gate(self, rows: slice, values: np.ndarray) -> np.ndarray:
        """Sums shaped (n_gates, n_series) of `values`, which is (n_rows, n_series) for some of the rows."""
        starts = np.cumsum([0, *(sets.shape[1] for sets in self.members)])
        cells = (self.codes[:, rows].T + starts[:-1]).ravel()
        pointers = np.arange(0, len(cells) + 1, len(self.codes))
        by_code = sparse.csc_array((np.ones(len(cells)), cells, pointers), (starts[-1], len(values))) @ values
        return np.vstack(list(map(np.matmul, self.members, np.split(by_code, starts[1:-1]))))

    def by_gate(self) -> np.ndarray:
        """A dense matrix of gates by rows."""
        parts = [sets.take(column, axis=1) for column, sets in zip(self.codes, self.members, strict=True)]
        return np.concatenate([np.empty((0, self.n_rows), dtype=bool), *parts])

    @cached_property
    def by_row(self) -> sparse.csr_array:
        return sparse.csr_array(self.by_gate().T)


class DenseGates:
    def __init__(self, matrix: ArrayLike) -> None:
        matrix = np.asarray(matrix)
        self.n_rows, self.n_gates = _check_shape(matrix.shape)
        self.matrix = _as_boolean(matrix)

    def support(self, conjunction: Sequence[int]) -> np.ndarray:
        return np.asarray(self.matrix[:, list(conjunction)].all(axis=1))

    def by_gate(self) -> np.ndarray:
        # A block that fits the cache is transposed several times faster, and Ctrl-C gets in between blocks.
        transposed, step = np.empty((self.n_gates, self.n_rows), dtype=bool), 2048
        for first in range(0, self.n_rows, step):
            transposed[:, first : first + step] = self.matrix[first : first + step].T
        return transposed

    def count_active(self) -> np.ndarray:
        return np.count_nonzero(self.matrix, axis=1)

    @cached_property
    def by_row(self) -> sparse.csr_array:
        cells = np.flatnonzero(self.matrix)
        starts = np.searchsorted(cells, np.arange(self.n_rows + 1) * self.n_gates)
        cells %= max(self.n_gates, 1)
        return sparse.csr_array((np.ones(len(cells), dtype=bool), cells, starts), self.matrix.shape)


class SparseGates:
    def __init__(self, matrix: Any) -> None:
        self.n_rows, self.n_gates = _check_shape(matrix.shape)
        # The copy leaves the caller's matrix alone; the full check keeps a malformed one away from C.
        self.by_row = sparse.csr_array(matrix, copy=True)
        self.by_row.check_format(full_check=True)
        self.by_row.sum_duplicates()
        self.by_row.data = _as_boolean(self.by_row.data)
        self.by_row.eliminate_zeros()

    @cached_property
    def _by_column(self) -> sparse.csc_array:
        return self.by_row.tocsc()

    def support(self, conjunction: Sequence[int]) -> np.ndarray:
        starts, rows = self._by_column.indptr, self._by_column.indices
        counts = np.zeros(self.n_rows, np.uint8)
        for gate in conjunction:
            counts[rows[starts[gate] : starts[gate + 1]]] += 1
        return counts == len(conjunction)

    def sum_by_gate(self, rows: slice, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.by_row[rows].T @ values)

    def by_gate(self) -> np.ndarray:
        if self.n_rows * self.n_gates > max(MAX_INDEX_BYTES, CELLS_A_NONZERO * self.by_row.nnz):
            raise ValueError(
                f"This method would make {self.n_rows:,} rows by {self.n_gates:,} sparse gates dense, "
                f"past the limit of {MAX_INDEX_BYTES:,} bytes. Use method='auto'."
            )
        return self.by_row.T.toarray(order="C")

    def count_active(self) -> np.ndarray:
        return np.diff(self.by_row.indptr)


Gates = CodedGates | DenseGates | SparseGates


def read_gates(gates: Any) -> Gates:
    if isinstance(gates, Gates):
        return gates
    return SparseGates(gates) if sparse.issparse(gates) else DenseGates(gates)


def read_columns(values: ArrayLike, name: str) -> np.ndarray:
    """A user's (n_rows,) or (n_rows, n_outputs) as (n_outputs, n_rows)."""
    array = np.asarray(values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be shaped (n_rows,) or (n_rows, n_outputs), not {array.shape}.")
    if array.dtype.kind not in "biufO":
        raise ValueError(f"{name} must be real numbers, not {array.dtype}.")
    return np.atleast_2d(array.T)


def read_residuals(
    n_rows: int, gradients: np.ndarray, hessians: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Finite float64 arrays shaped (n_outputs, n_rows). One row of hessians may serve every output."""
    gradients = np.atleast_2d(np.asarray(gradients, dtype=np.float64))
    if gradients.shape[1] != n_rows:
        raise ValueError(f"There are {n_rows:,} rows of gates but {gradients.shape[1]:,} of residuals.")
    if not len(gradients):
        raise ValueError("residuals have no outputs.")
    if not np.isfinite(gradients).all():
        raise ValueError("residuals must be finite, but hold NaN or infinity.")
    if hessians is None:
        return gradients, None
    hessians = np.atleast_2d(np.asarray(hessians, dtype=np.float64))
    if hessians.shape not in (gradients.shape, (1, n_rows)):
        raise ValueError("hessians must have the shape of the residuals, or one value a row.")
    if not (np.isfinite(hessians) & (hessians >= 0)).all():
        raise ValueError("hessians must be finite and not negative.")
    return gradients, np.broadcast_to(hessians, gradients.shape)
