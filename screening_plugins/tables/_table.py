"""A checked table: the user's own memory wherever that is possible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from screening_plugins.tables._schema import Schema


def exact_float_type(dtype: np.dtype) -> np.dtype:
    """float32 if it holds every value of `dtype`, otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of numeric and categorical columns. Exactly one of `stored`, `sparse` and `device` is set.

    Attributes
    ----------
    stored : sequence of ndarray or None
        One array a column, in its own dtype. Read it through `column`.
    matrix : ndarray or None
        The same values as one float32 or float64 matrix of any strides, when they were given so.
    sparse : CSR or CSC array, or None
        Canonical, float32 or float64. An absent entry is 0; a stored NaN is missing.
    device : torch or CuPy matrix, or None
        A categorical column holds the categories themselves, not their codes.
    """

    schema: Schema
    n_rows: int
    stored: Sequence[np.ndarray] | np.ndarray | None = None
    matrix: np.ndarray | None = None
    sparse: Any = None
    device: Any = None

    @property
    def n_columns(self) -> int:
        return self.schema.n_columns

    @cached_property
    def csc(self) -> Any:
        return self.sparse.tocsc()

    @cached_property
    def csr(self) -> Any:
        return self.sparse.tocsr()

    def column(self, index: int) -> np.ndarray:
        """One column: floats with NaN for missing, or int32 category codes with -1 for missing or unseen.

        Floats are a view, possibly strided. Other types are converted on each call, so that a table of
        small integers never exists as floats all at once.
        """
        if self.sparse is not None:
            entries = slice(self.csc.indptr[index], self.csc.indptr[index + 1])
            values = np.zeros(self.n_rows, self.csc.dtype)
            values[self.csc.indices[entries]] = self.csc.data[entries]
            return values
        if self.stored is None:
            raise ValueError(
                "X is in GPU memory, but this step runs on the CPU. Copy X to the host, or train with "
                "device='cuda' and without conjunctions."
            )
        values = self.stored[index]
        dtype = np.int32 if self.schema.is_categorical(index) else exact_float_type(values.dtype)
        return np.require(values, dtype, "A")

    def take(self, rows: np.ndarray | slice) -> Table:
        """Some of the rows, by slice, indices or mask. A slice of dense rows copies nothing."""
        if self.matrix is not None:
            matrix = self.matrix[rows]
            return Table(self.schema, len(matrix), stored=matrix.T, matrix=matrix)
        if self.stored is not None:
            stored = [values[rows] for values in self.stored]
            return Table(self.schema, len(stored[0]), stored=stored)
        if self.sparse is not None:
            sparse = self.sparse[rows]
            sparse.sort_indices()
            return Table(self.schema, sparse.shape[0], sparse=sparse)
        device = self.device[rows]
        return Table(self.schema, device.shape[0], device=device)

    def with_columns(self, names: Sequence[str], columns: Sequence[np.ndarray]) -> Table:
        """This host table followed by more numeric columns."""
        if not names:
            return self
        labels = (*self.schema.names, *names)
        schema = replace(self.schema, n_columns=len(labels), labels=labels)
        if self.stored is not None:
            return Table(schema, self.n_rows, stored=[*self.stored, *columns])
        added = [scipy.sparse.csc_array(values[:, None], dtype=self.csc.dtype) for values in columns]
        return Table(schema, self.n_rows, sparse=scipy.sparse.hstack([self.csc, *added], format="csc"))
