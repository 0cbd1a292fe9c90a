"""Units: the rows that must stay on one side of a split. They are groups, periods of time, or repeats."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from screening_plugins.data import _columns, _dates
from screening_plugins.data._duplicates import CopySearch, agreed_labels
from screening_plugins.data._sketch import refine, sketch_table
from screening_plugins.data._table import Table
from screening_plugins.data._targets import on_host


class Units(NamedTuple):
    """Each array has a whole number, from 0, for each row. With none of them, every row is its own unit."""

    groups: np.ndarray | None = None
    periods: np.ndarray | None = None  # in order of time
    repeats: np.ndarray | None = None  # shared by rows that are copies

    @classmethod
    def read(cls, n_rows: int, groups: Any = None, time: Any = None) -> Units:
        """The user's `groups=` and `time=`, checked."""
        return cls(
            None if groups is None else _group_codes(groups, n_rows),
            None if time is None else _period_codes(time, n_rows),
        )

    def take(self, rows: np.ndarray) -> Units:
        return Units(*(None if codes is None else codes[rows] for codes in self))

    def with_repeats(self, table: Table, y: np.ndarray) -> Units:
        """Rows of different groups or periods are never copies, so `groups=np.arange(n)` finds none."""
        search = CopySearch(partial(sketch_table, table), y, self.groups, self.periods)
        return self._replace(repeats=search.find())

    @property
    def codes(self) -> np.ndarray | None:
        """Each row's unit."""
        return next((codes for codes in self if codes is not None), None)

    @property
    def size(self) -> float:
        """The rows in a row's unit, on average over the rows."""
        sizes = np.ones(1) if self.codes is None else np.bincount(self.codes)
        return float(sizes @ sizes / sizes.sum())


def merge_copies(
    repeats: np.ndarray, y: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The first of each set of copies that agree in target and offset too, and the set's total weight."""
    copies = refine(
        repeats,
        [*agreed_labels(repeats, np.reshape(y, (len(y), -1)).T), *(() if offsets is None else offsets)],
    )
    first = np.sort(np.unique(copies, return_index=True)[1])
    return first, np.bincount(copies, weights).astype(np.float64)[copies[first]]


def _group_codes(groups: Any, n_rows: int) -> np.ndarray:
    values = _values(groups, n_rows, "groups")
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    # Not through floats, which would merge long identifiers.
    numbers: dict[Any, int] = {}
    try:
        return np.array([numbers.setdefault(value, len(numbers)) for value in values.tolist()])
    except TypeError as error:
        raise TypeError(f"groups must hold one identifier for each row: {error}.") from None


def _period_codes(time: Any, n_rows: int) -> np.ndarray:
    values = _values(time, n_rows, "time")
    series = nw.from_native(time, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.dtype == nw.Enum:
        values = _columns.as_levels(_columns.from_series(series, "time")).codes
    elif getattr(time, "ordered", False):  # a bare pandas Categorical
        values = time.codes
    try:
        distinct, codes = np.unique(values, return_inverse=True)
        if isinstance(distinct[0], str):
            return np.unique(_moments(distinct.tolist()), return_inverse=True)[1][codes]
    except TypeError as error:
        raise TypeError(f"time must hold values that can be put in order: {error}.") from None
    return codes


def _moments(texts: list[str]) -> np.ndarray:
    """Numbers in the order of time, for distinct texts that are sorted."""
    if all(text.isdecimal() and len(text) == len(texts[0]) for text in texts):  # such as years, or 20240331
        return np.arange(len(texts))
    # Beside longer dates, a year is its first day.
    texts = [f"{text}-01" if len(text) == 4 and text.isdecimal() else text for text in texts]
    seconds = (_dates.detect(texts) or _dates.DateStyle("datetime")).seconds(texts)
    if np.isnan(seconds).any():
        raise ValueError(
            f"time holds text such as {texts[np.isnan(seconds).argmax()]!r}, whose order is not certain. "
            "Give datetimes, numbers, or ISO dates such as '2024-03-31'."
        )
    return seconds


def _values(given: Any, n_rows: int, name: str) -> np.ndarray:
    if isinstance(given, str):
        raise TypeError(f"{name} must hold a value for each row, not a column's name. Pass X[{given!r}].")
    series = nw.from_native(given, series_only=True, pass_through=True)
    # In a list, NumPy would turn a NaN among text into "nan", and long integers among floats into floats.
    values = np.fromiter(given, object) if isinstance(given, list | tuple) else on_host(given, name)
    if values.shape == (n_rows, 1):
        values = values.ravel()
    if values.shape != (n_rows,):
        raise ValueError(
            f"{name} must have a value for each of the {n_rows} rows, but has shape {values.shape}."
        )
    missing = series.is_null().to_numpy() if isinstance(series, nw.Series) else np.zeros(n_rows, bool)
    if values.dtype == object:
        absent = _columns.missing_types()
        missing = missing | [type(value) in absent or value != value for value in values.tolist()]
    elif values.dtype.kind in "fMm":
        missing = missing | np.isnan(values)
    if missing.any():
        raise ValueError(
            f"{name} has missing values, first in row {missing.argmax()}. Fill them in, or drop those rows."
        )
    return values
