"""A checked table: the user's own memory wherever that is possible."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from screening_plugins.data._schema import Schema


def exact_float_type(dtype: np.dtype) -> np.dtype:
    """float32 if it holds every value of `dtype`, otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def to_numpy(values: Any) -> np.ndarray:
    """A NumPy, torch or CuPy array, on the host."""
    if isinstance(values, np.ndarray):
        return values
    return values.detach().cpu().numpy() if hasattr(values, "detach") else values.get()


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of numeric and categorical columns. One of `stored`, `sparse` and `device` holds them.

    Attributes
    ----------
    stored : sequence of ndarray or None
        One array a column, in its own dtype. Read it through `column`.
    matrix : ndarray or None
        The same values as one float32 or float64 matrix of any strides, when they were given so.
    sparse : CSR or CSC array, or None
        Canonical, float32 or float64. An absent entry is 0; a stored NaN is missing.
    device : torch or CuPy matrix, or None
        A categorical column holds the categories themselves, not their codes. Numeric columns that were
        added to such a table are in `stored`.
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
        if self.device is not None:
            return self._download(index)
        assert self.stored is not None
        values = self.stored[index]
        dtype = np.int32 if self.schema.is_categorical(index) else exact_float_type(values.dtype)
        return values.astype(dtype, copy=not values.flags.aligned)

    def _download(self, index: int) -> np.ndarray:
        n_given = self.device.shape[1]
        values = to_numpy(self.device[:, index] if index < n_given else [*self.stored][index - n_given])  # type: ignore[misc]
        if not self.schema.is_categorical(index):
            return values.astype(exact_float_type(values.dtype), copy=False)
        categories = np.array([*self.schema.categories[index], np.nan], np.float64)
        codes = np.searchsorted(categories[:-1], values).astype(np.int32)
        return np.where(categories[codes] == values, codes, np.int32(-1))

    def take(self, rows: np.ndarray | slice) -> Table:
        """Some of the rows, by slice, indices or mask. A slice of dense rows copies nothing."""
        if self.matrix is not None:
            matrix = self.matrix[rows]
            return Table(self.schema, len(matrix), stored=matrix.T, matrix=matrix)
        if self.device is not None:
            device, added = (
                self.device[rows],
                None if self.stored is None else [one[rows] for one in self.stored],
            )
            return Table(self.schema, device.shape[0], stored=added, device=device)
        if self.stored is not None:
            stored = [values[rows] for values in self.stored]
            return Table(self.schema, len(stored[0]), stored=stored)
        sparse = self.sparse[rows]
        sparse.sort_indices()
        return Table(self.schema, sparse.shape[0], sparse=sparse)

    def with_columns(self, names: Sequence[str], columns: Sequence[np.ndarray]) -> Table:
        """This table followed by more numeric columns."""
        if not names:
            return self
        labels = (*self.schema.names, *names)
        schema = replace(self.schema, n_columns=len(labels), labels=labels)
        if self.sparse is None:
            stored = [*(() if self.stored is None else self.stored), *columns]
            return Table(schema, self.n_rows, stored=stored, device=self.device)
        added = [scipy.sparse.csc_array(values[:, None], dtype=self.csc.dtype) for values in columns]
        return Table(schema, self.n_rows, sparse=scipy.sparse.hstack([self.csc, *added], format="csc"))
