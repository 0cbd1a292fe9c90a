"""What the transformers share: new columns after those of any kind of table."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from screening_plugins.data import Schema, Table, read_like
from screening_plugins.data._dask import is_dask, map_rows


class ColumnAdder(TransformerMixin):
    _prefix: ClassVar[str]  # of the new columns' names
    passthrough: bool

    @property
    def _schema(self) -> Schema:
        raise NotImplementedError

    @property
    def _n_added(self) -> int:
        raise NotImplementedError

    def _added_columns(self, table: Table) -> list[np.ndarray]:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"] if self.passthrough else []
        return tags

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        return read_like(X, self._schema, type(self).__name__)

    def transform(self, X: Any) -> Any:
        """X's own columns (if `passthrough`), then the new ones.

        Parameters
        ----------
        X : frame, array, sparse matrix, or Dask frame or array

        Returns
        -------
        frame, array or sparse matrix
            Of the same kind as X. A frame's columns keep their types. Its new ones are uint8 for a
            conjunction, and otherwise float64.
        """
        if is_dask(X):
            return map_rows(self.transform, X)
        table = self._table(X)
        columns = self._added_columns(table)
        if scipy.sparse.issparse(X):
            return self._extend_sparse(X, columns)
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame) and (self.passthrough or columns):
            return self._extend_frame(frame, columns)
        added = np.column_stack([np.empty((table.n_rows, 0), np.uint8), *columns])
        if not self.passthrough:
            return added
        own = np.asarray(X)
        own = own if own.dtype.kind in "biuf" else np.array(X, object)
        return np.hstack([own, added.astype(_common_type(own.dtype, columns))])

    def _extend_sparse(self, X: Any, columns: list[np.ndarray]) -> Any:
        layout = scipy.sparse.csc_matrix if scipy.sparse.isspmatrix(X) else scipy.sparse.csc_array
        dtype = _common_type(X.dtype, columns)
        own = layout(X if self.passthrough else (X.shape[0], 0), dtype=dtype)
        added = [layout(column[:, None], dtype=dtype) for column in columns]
        return scipy.sparse.hstack([own, *added], format="csc" if X.format == "csc" else "csr")

    def _extend_frame(self, frame: nw.DataFrame[Any], columns: list[np.ndarray]) -> Any:
        if not self._schema.named:
            # Estimators refuse a mix of text and other labels.
            frame = frame.rename(dict(zip(frame.columns, self._schema.names, strict=True)))
        names = self._added_names()
        added = nw.from_dict(dict(zip(names, columns, strict=True)), backend=frame.implementation)
        frame = frame.with_columns(added.iter_columns())
        frame = frame if self.passthrough else frame.select(names)
        # scikit-learn would convert another library's frame through an array of objects.
        converters = {"pandas": frame.to_pandas, "polars": frame.to_polars}
        return converters.get(_get_output_config("transform", self)["dense"], frame.to_native)()

    def _added_names(self, own: Iterable[str] | None = None) -> list[str]:
        """Names that every host accepts, and that no input column has."""
        # LightGBM writes the spaces in a name as underscores.
        taken = {str(name).replace(" ", "_") for name in (self._schema.names if own is None else own)}
        prefix = self._prefix
        while taken.intersection(names := [f"{prefix}{index}" for index in range(self._n_added)]):
            prefix += "_"
        return names

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output columns. The new ones are numbered, as hosts refuse many characters.

        Parameters
        ----------
        input_features : array of str, optional

        Returns
        -------
        ndarray of str
        """
        check_is_fitted(self)
        own = _check_feature_names_in(self, input_features)
        return np.array([*(own if self.passthrough else ()), *self._added_names(own)], object)


def _common_type(own: np.dtype, columns: list[np.ndarray]) -> np.dtype:
    """The matrix's own, if it can hold the new columns."""
    fits = own in (np.float32, np.float64, object) or all(column.dtype == np.uint8 for column in columns)
    return own if fits else np.dtype(np.float64)
