"""One column of any library to NumPy: numbers, times, or codes with the values they stand for."""

from __future__ import annotations

import datetime
import decimal
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_series, is_pyarrow_chunked_array

from screening_plugins.data import _dates
from screening_plugins.data._schema import Category, Schema

_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
_DATETIMES = (datetime.date, np.datetime64)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_FEW_LEVELS = 256  # so few are read faster than the unused ones are found
EXACT_FLOATS = 2**53  # from here on, a float may be a rounded integer
_EPOCH = datetime.date(1970, 1, 1)


class Levels(NamedTuple):
    """A column as positions in a list of its values; -1 is missing."""

    codes: np.ndarray
    values: list[Category]
    rendered: bool = False  # some values are the text of other objects, such as intervals
    declared: bool = False  # the values are those that the column's type lists, in its order


RawColumn = np.ndarray | Levels


def from_series(series: Any, name: str, categorical: bool = False, *, all_levels: bool = True) -> RawColumn:
    """Read a column of a pandas, polars or Arrow frame; floats without nulls are not copied.

    `categorical` is as in `from_array`. Without `all_levels`, a short column may leave out the categories
    that only its type lists.
    """
    native = nw.to_native(series, pass_through=True)
    if is_pandas_series(native) and isinstance(native.dtype, np.dtype):
        return from_array(native.to_numpy(), name, categorical)
    if is_pandas_series(native) and native.dtype.name == "category":
        codes, listed = native.array.codes, native.array.categories
        if not all_levels and len(listed) > len(codes) + _FEW_LEVELS:
            used = np.unique(codes[codes >= 0])
            return _levels(np.where(codes < 0, -1, np.searchsorted(used, codes)), listed.take(used).tolist())
        return _levels(codes, listed.tolist())._replace(declared=True)
    if is_pandas_series(native) and native.dtype.name.startswith("period"):
        return native.array.to_timestamp().to_numpy()
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _series_levels(series)
    if dtype.is_nested():
        raise TypeError(f"Column {name!r} holds nested values ({dtype}). Flatten it or drop it.")
    floats = series
    if dtype == nw.Decimal:  # A direct cast divides by a power of ten, and can miss the nearest float.
        floats = series.cast(nw.String).cast(nw.Float64)
    elif dtype in (nw.Int128, nw.UInt128) or (dtype == nw.Boolean and series.null_count()):
        floats = series.cast(nw.Float64)
    values = floats.to_numpy()
    if categorical and not dtype.is_float() and may_be_rounded(values):
        values = np.array(series.to_list(), object)
    return from_array(values, name, categorical)


def may_be_rounded(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((np.abs(values) >= np.float64(EXACT_FLOATS)).any())


def _series_levels(series: nw.Series[Any]) -> Levels:
    native = series.to_native()
    if is_pandas_series(native):
        codes, distinct = native.factorize()
        return _levels(codes, distinct.tolist())
    if is_pyarrow_chunked_array(native):  # narwhals cannot recode string views, which polars hands to Arrow
        encoded = native.dictionary_encode().combine_chunks()
        indices, distinct = encoded.indices.cast("int32").fill_null(-1), encoded.dictionary.to_pylist()
        values = [value for value in distinct if value is not None]
        return _levels(_positions([*distinct, None], values)[indices.to_numpy()], values)
    dtype = series.dtype
    listed = dtype.categories if isinstance(dtype, nw.Enum) else series.unique().to_list()
    values = [value for value in listed if value is not None]
    if not values:
        return Levels(np.full(len(series), -1, np.int8), [])
    positions = series.replace_strict(values, list(range(len(values))), default=-1, return_dtype=nw.Int32)
    return _levels(positions.to_numpy(), values)._replace(declared=dtype == nw.Enum)


def from_array(values: np.ndarray, name: str, categorical: bool = False) -> RawColumn:
    """Text makes a column categorical. If it is known to be `categorical`, long integers stay exact."""
    if values.dtype.kind in "biufMm":
        return values
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, but column {name!r} is complex.")
    items = values.tolist()
    types = set(map(type, items)) - missing_types()
    if all(issubclass(kind, _NUMBERS) and kind is not np.timedelta64 for kind in types):
        floats = np.array([np.nan if type(item) not in types else item for item in items], np.float64)
        if categorical and may_be_rounded(floats):
            pairs = zip(items, floats.tolist(), strict=True)
            items = [int(item) if number.is_integer() else number for item, number in pairs]
            distinct = [item for item in dict.fromkeys(items) if item == item]
            return _levels(_positions(items, distinct), distinct)
        # With no value at all the column may well be text, and a categorical one accepts anything later.
        return as_levels(floats) if len(floats) and np.isnan(floats).all() else floats
    for family, dtype in ((_DATETIMES, "datetime64[us]"), (_DURATIONS, "timedelta64[us]")):
        if all(issubclass(kind, family) for kind in types):
            return np.array([_naive(item) if type(item) in types else None for item in items], dtype)
    pandas = get_pandas()
    if pandas is not None and types == {pandas.Period}:
        return np.array(
            [item.start_time if type(item) in types else None for item in items], "datetime64[us]"
        )
    if types == {datetime.time}:
        moments = [
            datetime.datetime.combine(_EPOCH, item, None) if type(item) in types else None for item in items
        ]
        return np.array(moments, "datetime64[us]") - np.datetime64(_EPOCH)
    for kind in types:
        if not issubclass(kind, (str, bytes, *_NUMBERS)) and not (pandas and kind is pandas.Interval):
            raise TypeError(
                f"Each value of the argument must be a string or a number, but column {name!r} holds a "
                f"{kind.__name__}."
            )
    # NaN is the one value that differs from itself.
    distinct = [item for item in dict.fromkeys(items) if type(item) in types and item == item]
    return _levels(_positions(items, distinct), distinct)


def missing_types() -> set[type]:
    pandas = get_pandas()
    return {type(None)} if pandas is None else {type(None), type(pandas.NA), type(pandas.NaT)}


def _naive(moment: Any) -> Any:
    if getattr(moment, "tzinfo", None) is None:
        return moment
    return moment.astimezone(datetime.UTC).replace(tzinfo=None)


def _levels(codes: np.ndarray, distinct: list[Any]) -> Levels:
    if set(map(type, distinct)) <= {str, int}:
        return Levels(_narrow(codes, len(distinct)), distinct)
    rendered = not all(isinstance(value, (str, *_NUMBERS)) for value in distinct)
    return Levels(_narrow(codes, len(distinct)), [_as_category(value) for value in distinct], rendered)


def _as_category(value: Any) -> Category:
    """A value that JSON keeps. Intervals, dates and the like are known by their text."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if type(value) in (str, int, float, bool) else str(value)


def _narrow(codes: np.ndarray, n_values: int) -> np.ndarray:
    return codes.astype(np.min_scalar_type(-n_values - 1), copy=False)


def _positions(items: Sequence[Any], values: Sequence[Any]) -> np.ndarray:
    position = {value: index for index, value in enumerate(values)}
    return _narrow(np.array([position.get(item, -1) for item in items], np.int32), len(values))


def time_kind(raw: RawColumn) -> str | None:
    """Whether the column is a "datetime", a "duration" or neither."""
    return None if isinstance(raw, Levels) else {"M": "datetime", "m": "duration"}.get(raw.dtype.kind)


def as_levels(raw: RawColumn) -> Levels:
    """Treat each distinct number or time as a category."""
    if isinstance(raw, Levels):
        return raw
    if time_kind(raw):
        raw = _seconds(raw)
    distinct, codes = np.unique(raw, return_inverse=True)
    values = distinct[~np.isnan(distinct)].tolist()
    codes[codes >= len(values)] = -1
    return _levels(codes, values)


def seen_categories(levels: Levels, counted: np.ndarray | None) -> tuple[Category, ...]:
    """The values in the counted rows, in an order that no library's codes can affect."""
    present = np.zeros(len(levels.values) + 1, bool)
    present[levels.codes if counted is None else levels.codes[counted]] = True
    return sorted_categories({levels.values[code] for code in np.flatnonzero(present[:-1])})


def sorted_categories(values: set[Category]) -> tuple[Category, ...]:
    return tuple(sorted(values, key=lambda value: (isinstance(value, str), value)))


def encode(raw: RawColumn, schema: Schema, column: int) -> np.ndarray:
    """Codes into the column's categories, matched on values. An unseen value is missing."""
    levels, categories, name = as_levels(raw), schema.categories[column], schema.names[column]
    holds_numbers = not isinstance(raw, Levels) and levels.values
    if holds_numbers and categories and all(isinstance(value, str) for value in categories):
        raise ValueError(
            f"Column {name!r} held text categories at fit time, such as {categories[0]!r}, but now holds "
            "numbers. Pass the values, not their codes."
        )
    # The appended entry is the one that code -1 selects.
    codes = schema.codes(column)
    positions = _narrow(np.array([*(codes.get(value, -1) for value in levels.values), -1]), len(codes))
    are_rounded = not isinstance(raw, Levels) and may_be_rounded(raw)
    if are_rounded or any(_is_long(levels.values[index]) for index in np.flatnonzero(positions[:-1] < 0)):
        _match_rounded(levels.values, categories, positions, are_rounded, name)
    if levels.values and (positions < 0).all():
        _check_not_retyped(levels.values, categories, name)
    if levels.declared and (positions[:-1] < 0).any():
        _check_not_respelled(levels.values, positions, codes, name)
    return positions[levels.codes]


def _is_long(value: Category) -> bool:
    return isinstance(value, int) and abs(value) >= EXACT_FLOATS


def _match_rounded(
    values: list[Category],
    categories: tuple[Category, ...],
    positions: np.ndarray,
    are_rounded: bool,
    name: str,
) -> None:
    """Set the positions of long integers if either side has been through floats, as pandas' nulls cause."""
    given, known = ({i: one for i, one in enumerate(side) if _is_long(one)} for side in (values, categories))
    if are_rounded or all(float(one) == one for one in known.values()):
        codes = {float(one): code for code, one in known.items()}
        if len(codes) < len(known):
            raise ValueError(
                f"Column {name!r} holds long identifiers that have been rounded to floats, and no longer "
                "tell its categories apart. Read it as integers with nulls, such as pandas' Int64."
            )
        positions[list(given)] = [codes.get(float(one), -1) for one in given.values()]


def _check_not_retyped(values: list[Category], categories: tuple[Category, ...], name: str) -> None:
    """A trip through a file can turn 7 into "7", which would make every category an unseen one."""
    if len({type(value) for value in (*values, *categories[:1], *categories[-1:])}) == 1:
        return  # sorted categories begin with the numbers and end with the text
    by_text = {str(category): category for category in categories}
    for value in values:
        if str(value) in by_text:
            raise ValueError(
                f"Column {name!r} held categories such as {by_text[str(value)]!r} at fit time, but now holds "
                f"{value!r}. Give them the same type."
            )


def _check_not_respelled(
    values: list[Category], positions: np.ndarray, codes: dict[Any, int], name: str
) -> None:
    """Two files that are cleaned apart can each settle on another letter case for the same words.

    The known spelling is then absent from the column's type, as it never is from a slice of one frame.
    """
    unseen = [str(values[at]) for at in np.flatnonzero(positions[:-1] < 0)[:_FEW_LEVELS]]
    cases = (str.lower, str.upper, str.title, str.capitalize)
    words = (text for text in unseen if len(text) > 2 and not any(map(str.isdigit, text)))
    twins = {text: case(text) for text in words for case in cases if case(text) in codes}
    twins = {text: known for text, known in twins.items() if codes[known] not in positions}
    if 2 * len(twins) >= len(unseen):
        text, known = twins.popitem()
        raise ValueError(
            f"Column {name!r} held {known!r} at fit time, but now holds {text!r}. Spell them alike. "
            "With load_table, pass like=load_sample(first_file, target)."
        )


def as_numbers(raw: RawColumn, schema: Schema, column: int) -> np.ndarray:
    """The values of a column that was numeric, a datetime or a duration at fit time."""
    expected_time, name = schema.times.get(column), schema.names[column]
    if isinstance(raw, Levels):
        text = [value for value in raw.values if isinstance(value, str)]
        if text and expected_time:
            style = _dates.DateStyle(expected_time, schema.day_first.get(column))
            return np.append(_dates.seconds(raw.values, style, name), np.nan)[raw.codes]
        if text:
            raise ValueError(
                f"Column {name!r} was numeric at fit time, but now holds text, such as {text[0]!r}."
            )
        raw = np.array([*raw.values, np.nan], np.float64)[raw.codes]
    time = time_kind(raw)
    values = _seconds(raw) if time else raw
    # A column with no value has whatever type its library guessed.
    if time != expected_time and not np.isnan(values).all():
        raise ValueError(
            f"Column {name!r} was {expected_time or 'numeric'} at fit time, but is now {time or 'numeric'}."
        )
    return values


def _seconds(times: np.ndarray) -> np.ndarray:
    """Seconds (since 1970, for datetimes), rounded alike whatever unit the column came in."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    return whole.astype(np.int64) + (times - whole) / np.timedelta64(1, "s")
