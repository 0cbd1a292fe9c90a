"""The one input path: any frame or matrix to a checked table."""

from __future__ import annotations

import numbers
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from narwhals.dependencies import is_pandas_dataframe

from screening_plugins.data import _columns, _dates
from screening_plugins.data._schema import MAX_ROWS, Label, Schema, describe_difference
from screening_plugins.data._table import Table, exact_float_type

_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
# A frame's library takes microseconds to hand out a column, which counts if the rows are few.
_FEW_ROWS, _ROWS_WORTH_A_COPY = 32, 2048
_FEW_VALUES = 32  # so few can serve as categories, if it is unclear what else they are
_PLAIN_NUMBERS = {float, int, bool, *(np.dtype(code).type for code in "?bBhHiIlLqQfd")}
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_PLAIN_VALUES = {str, type(None), *_PLAIN_NUMBERS}


@dataclass
class _Source:
    """Input whose shape is checked. Either `numbers` or `read_column` is set."""

    shape: tuple[int, int]
    labels: tuple[Label, ...] | None = None
    numbers: Any = None
    read_column: Callable[[int, str, bool], _columns.RawColumn] | None = None
    read_rows: Callable[[], Sequence[Sequence[Any]] | None] = lambda: None  # if that is quick

    def column(self, index: int, name: str, categorical: bool) -> _columns.RawColumn:
        if self.read_column is not None:
            return self.read_column(index, name, categorical)
        if not isinstance(self.numbers, np.ndarray):
            raise ValueError(
                "A sparse matrix cannot have categorical or time columns, nor can a GPU matrix have text or "
                "times. Pass a frame or NumPy array."
            )
        return self.numbers[:, index]


def is_on_device(values: Any) -> bool:
    """Whether this is a torch or CuPy array in GPU memory."""
    return getattr(values, "is_cuda", False) is True or hasattr(values, "__cuda_array_interface__")


def count_rows(X: Any) -> int:
    """The number of rows, so that weights can be checked before the table is read."""
    return X.n_rows if isinstance(X, Table) else _open(X).shape[0]


def read_table(X: Any, *, weights: np.ndarray | None = None, categorical: Any = None) -> Table:
    """Read a training table and learn its schema.

    Parameters
    ----------
    X : frame, array, list of rows, sparse matrix, GPU matrix or a table that is already read
    weights : ndarray, optional
        Checked row weights. A category seen only at weight zero does not count.
    categorical : sequence of names, indices or Booleans, optional
        Columns to treat as categories, besides those of text or of a categorical type.
    """
    if isinstance(X, Table):
        return X
    source = _open(X)
    schema = Schema(source.shape[1], source.labels)
    declared = declared_columns(categorical, schema)
    if source.numbers is not None and not declared:
        return _numeric_table(source, schema)
    counted = None if weights is None else weights > 0
    stored = []
    for index, name in enumerate(schema.names):
        raw = source.column(index, name, index in declared)
        is_text = isinstance(raw, _columns.Levels) and not raw.declared and index not in declared
        if is_text and (style := _date_style(_columns.as_levels(raw), name)):
            schema.times[index], day_first, _ = style
            schema.rendered.add(index)
            if day_first is not None:
                schema.day_first[index] = day_first
        elif index in declared or isinstance(raw, _columns.Levels):
            raw = _columns.as_levels(raw)
            if is_text:
                _warn_about_numbers_as_text(raw, name)
            schema.categories[index] = _columns.seen_categories(raw, counted)
            if raw.rendered:
                schema.rendered.add(index)
            if raw.declared:
                schema.declared[index] = tuple(dict.fromkeys(raw.values))
        elif time := _columns.time_kind(raw):
            schema.times[index] = time
        stored.append(_conform(raw, schema, index))
    return Table(schema, source.shape[0], stored=stored)


def read_like(X: Any, schema: Schema, owner: str = "the model") -> Table:
    """Read a table as the training table was read. `owner` is named in errors."""
    if isinstance(X, Table) and X.schema == schema:
        return X
    if type(X) is np.ndarray and X.dtype in _FLOATS and not (schema.categories or schema.times):
        n_rows, n_columns = _checked_shape(X.shape, 0)
        schema.check_columns(None, n_columns, owner)
        return Table(schema, n_rows, X.T, X if X.flags.aligned else None)
    is_few = type(X) is np.ndarray and X.dtype in _FLOATS and X.ndim == 2 and len(X) <= _FEW_ROWS
    if is_few and any(map(any, cells := X.tolist())):  # a row of zeros is read below
        schema.check_columns(None, X.shape[1], owner)
        matrix = _conform_rows(cells, _Source(X.shape, numbers=X), schema)
        return Table(schema, len(matrix), matrix.T, matrix)
    source = _open_records(X, schema) or _open(X, to_fit=False)
    schema.check_columns(source.labels, source.shape[1], owner)
    # The GPU backend matches categories itself, as long as they are numbers.
    has_text = any(isinstance(value, str) for values in schema.categories.values() for value in values[-1:])
    needs_codes = has_text if is_on_device(source.numbers) else schema.categories
    if not needs_codes and not schema.times:
        is_short = is_pandas_dataframe(X) and len(X) <= _ROWS_WORTH_A_COPY
        if is_short and (matrix := X.to_numpy()).dtype.kind in "biuf":
            source.numbers = matrix
        if source.numbers is not None:
            return _numeric_table(source, schema)
    if isinstance(source.numbers, np.ndarray) and source.shape[0] == 1 and not source.numbers.any():
        # Libraries such as MAPIE test a model on one row of zeros. A zero there is no code, text or time.
        zeros = [
            schema.codes(j).get(0, -1) if schema.is_categorical(j) else 0 for j in range(schema.n_columns)
        ]
        return Table(schema, 1, stored=np.array(zeros)[:, None])
    if rows := source.read_rows():
        matrix = _conform_rows(rows, source, schema)
        return Table(schema, len(matrix), matrix.T, matrix)
    stored = [_conform_column(source, schema, index) for index in range(schema.n_columns)]
    return Table(schema, source.shape[0], stored=stored)


def record_features(estimator: Any, schema: Schema) -> None:
    """Set `n_features_in_` and `feature_names_in_` as scikit-learn does."""
    estimator.n_features_in_ = schema.n_columns
    if schema.named:
        estimator.feature_names_in_ = np.array(schema.names, dtype=object)
    else:
        vars(estimator).pop("feature_names_in_", None)


def _date_style(levels: _columns.Levels, name: str) -> _dates.DateStyle | None:
    style = _dates.detect(levels.values)
    if style is None or (len(levels.values) <= _FEW_VALUES and (style.unclear or style.kind == "duration")):
        return None
    if style.unclear:
        raise ValueError(
            f"Column {name!r} holds dates as text, such as {style.unclear!r}, which do not show whether the "
            "day or the month comes first. Convert it to datetimes, or list it among the categorical "
            "features."
        )
    return style


def _warn_about_numbers_as_text(levels: _columns.Levels, name: str) -> None:
    """One blank cell is enough to make a library read a column of amounts as text."""
    values = levels.values[:: len(levels.values) // 1000 + 1]
    n_numbers = sum(bool(_NUMBER.fullmatch(str(value))) for value in values)
    if n_numbers > max(_FEW_VALUES, 0.9 * len(values)):
        warnings.warn(
            f"Column {name!r} holds text, so its {len(levels.values):,} values are taken as unordered "
            "categories, though they look like numbers. Convert it to numbers, or list it among the "
            "categorical features.",
            stacklevel=4,
        )


def _conform(raw: _columns.RawColumn, schema: Schema, index: int) -> np.ndarray:
    if schema.is_categorical(index):
        return _columns.encode(raw, schema, index)
    return _columns.as_numbers(raw, schema, index)


def _conform_column(source: _Source, schema: Schema, index: int) -> np.ndarray:
    return _conform(source.column(index, schema.names[index], schema.is_categorical(index)), schema, index)


def _conform_rows(rows: Sequence[Sequence[Any]], source: _Source, schema: Schema) -> np.ndarray:
    """Plain numbers and known categories need no checks. A column with any other cell is read whole."""
    cells, odd = list(map(list, rows)), set(schema.times)
    for row in cells:
        for index in schema.categories:
            if type(cell := row[index]) in _PLAIN_VALUES:
                row[index] = -1 if cell is None or cell != cell else schema.codes(index).get(cell)
        if not _PLAIN_NUMBERS.issuperset(map(type, row)):
            odd.update(index for index, cell in enumerate(row) if type(cell) not in _PLAIN_NUMBERS)
    for index in sorted(odd):
        for row, value in zip(cells, _conform_column(source, schema, index), strict=True):
            row[index] = value
    return np.array(cells, np.float64)


def _numeric_table(source: _Source, schema: Schema) -> Table:
    values, n_rows = source.numbers, source.shape[0]
    if isinstance(values, np.ndarray):
        usable = values.dtype == exact_float_type(values.dtype) and values.flags.aligned
        return Table(schema, n_rows, stored=values.T, matrix=values if usable else None)
    if scipy.sparse.issparse(values):
        return Table(schema, n_rows, sparse=_canonical(values))
    return Table(schema, n_rows, device=values)


def _canonical(matrix: Any) -> Any:
    if matrix.dtype.kind == "c":
        raise ValueError("Complex data not supported, but X is complex.")
    layout = scipy.sparse.csr_array if matrix.format == "csr" else scipy.sparse.csc_array
    matrix = layout(matrix, dtype=exact_float_type(matrix.dtype))
    # SciPy does not check indices on construction, and C will trust them.
    matrix.check_format(full_check=True)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _open_records(X: Any, schema: Schema) -> _Source | None:
    """A dict from column names to values is one row, and a list of such dicts is several."""
    records = [X] if isinstance(X, dict) and not scipy.sparse.issparse(X) else X  # DOK is a dict
    if not (isinstance(records, list) and records and all(isinstance(one, dict) for one in records)):
        return None
    labels = schema.labels or schema.names
    for record in records:
        if record.keys() != schema.label_set:
            raise ValueError(describe_difference(labels, list(record)))
    rows = [[record[label] for label in labels] for record in records]

    def read_column(index: int, name: str, categorical: bool) -> _columns.RawColumn:
        if any(np.ndim(row[index]) for row in rows):
            raise TypeError(f"A dict is one row, but its {name!r} holds several values. Pass a data frame.")
        return _columns.from_array(np.array([row[index] for row in rows], object), name, categorical)

    return _Source((len(rows), len(labels)), schema.labels, None, read_column, lambda: rows)


def _open(X: Any, *, to_fit: bool = True) -> _Source:
    min_rows = int(to_fit)
    if is_pandas_dataframe(X):  # narwhals would take longer to wrap the columns than the trees take for a row
        series: list[Any] = []

        def read_column(index: int, name: str, categorical: bool) -> _columns.RawColumn:
            if not series:
                series.extend(column for _, column in X.items())
            return _columns.from_series(series[index], name, categorical, all_levels=to_fit)

        shape, labels = _checked_shape(X.shape, min_rows), _plain_labels(X.columns.tolist())
        return _Source(shape, labels, None, read_column, lambda: _one_row(X))
    if scipy.sparse.issparse(X) or is_on_device(X):
        return _Source(_checked_shape(X.shape, min_rows), numbers=X)
    frame = X if isinstance(X, np.ndarray) else nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a lazy frame ({type(X).__name__}). Collect it into memory first.")
    if isinstance(frame, nw.DataFrame):
        shape, names = _checked_shape(frame.shape, min_rows), frame.columns
        return _Source(
            shape,
            _plain_labels(names),
            read_column=lambda index, *how: _columns.from_series(frame.get_column(names[index]), *how),
            read_rows=lambda: frame.rows() if shape[0] <= _FEW_ROWS else None,
        )
    array = _as_array(X)
    shape = _checked_shape(array.shape, min_rows)
    read_rows = array.tolist if len(array) <= _FEW_ROWS and array.dtype.kind in "biufO" else lambda: None
    if array.dtype.kind in "biuf":
        return _Source(shape, numbers=array, read_rows=read_rows)
    return _Source(
        shape, None, None, lambda index, *how: _columns.from_array(array[:, index], *how), read_rows
    )


def _one_row(frame: Any) -> list[Sequence[Any]] | None:
    """`iloc` is quicker, but casts to the columns' common type: a missing category may become True."""
    if len(frame) != 1:
        return None
    with suppress(ValueError):  # pandas 2 tries to cast a missing category to an integer
        if (row := frame.iloc[0]).dtype == object:
            return [row.tolist()]
    return frame.to_numpy(object).tolist()


def _as_array(X: Any) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind in "biuf" else None, X.data)  # type: ignore[arg-type]
    array = np.asarray(X)
    if array.dtype.names or (array.ndim == 0 and array.dtype.kind in "OU"):
        kind = "a structured array" if array.dtype.names else type(X).__name__
        raise TypeError(f"X must be a data frame, a matrix or a list of rows, not {kind}.")
    if isinstance(X, list | tuple) and (array.dtype.kind in "US" or _columns.may_be_rounded(array)):
        # NumPy has turned numbers beside text into text, or integers beside floats into floats.
        return np.array(X, dtype=object)
    return array


def _checked_shape(shape: tuple[int, ...], min_rows: int) -> tuple[int, int]:
    shape = tuple(shape)
    if len(shape) != 2:
        raise ValueError(
            f"X must be a table of rows and columns, but has shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if shape[0] < min_rows:
        raise ValueError(f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MAX_ROWS:
        raise ValueError(f"X has {shape[0]:,} rows, and the limit is {MAX_ROWS:,}.")
    if shape[1] == 0:
        raise ValueError(f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    return shape[0], shape[1]


def _plain_labels(labels: list[Any]) -> tuple[Label, ...]:
    are_numbers = all(isinstance(label, numbers.Integral) for label in labels)
    plain: tuple[Label, ...] = tuple(map(int, labels)) if are_numbers else tuple(map(str, labels))
    if len(set(plain)) != len(plain):
        raise ValueError(f"The column names of X must differ as text, but are {labels}.")
    return plain


def declared_columns(categorical: Iterable[Any] | None, schema: Schema) -> set[int]:
    if categorical is None:
        return set()
    entries: list[Any] = (
        list(categorical) if np.iterable(categorical) and not isinstance(categorical, str) else [categorical]
    )
    if len(entries) == schema.n_columns and all(isinstance(entry, bool | np.bool_) for entry in entries):
        return {index for index, entry in enumerate(entries) if entry}
    columns = set()
    for entry in entries:
        is_index = isinstance(entry, int | np.integer) and not isinstance(entry, bool)
        if is_index and 0 <= entry < schema.n_columns:
            columns.add(int(entry))
        elif entry in schema.names:
            columns.add(schema.names.index(entry))
        else:
            raise ValueError(f"The categorical feature {entry!r} is not a column name or index of X.")
    return columns
