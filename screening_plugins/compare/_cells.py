"""Decides whether a column of text holds numbers, flags, dates or categories."""

import warnings
from collections.abc import Iterable
from functools import partial

import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ._file import InputError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
# These mean "missing" among numbers, but are real categories too.
MISSING_NUMBER = MISSING | {"none", "-", "."}
FEW_VALUES = 20


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} ][0-9]{{3}})+)"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"[-+\u2212]?(?:{digits}(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?|INF)"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}
# A number with a currency, a unit or an accountant's sign around it.
DECORATED_NUMBER = r"(?:[A-Z]{3} |[^A-Za-z0-9]{0,3})[0-9][0-9.,' ]*[^0-9]{0,8}"


def present(text: pd.Series, markers: set[str] = MISSING_NUMBER) -> pd.Series:
    text = text.dropna()
    return text[~text.str.lower().isin(markers)]


def _decimal_marks(values: pd.Series) -> list[str]:
    """The decimal marks under which every value is a number."""
    return [mark for mark, pattern in NUMBER.items() if values.str.fullmatch(pattern).all()]


def infer_decimal(columns: Iterable[pd.Series]) -> str | None:
    """The file's decimal mark, if its columns show it: 1,234 could be either, but 12,5 cannot."""
    possible = (_decimal_marks(present(column.drop_duplicates())) for column in columns)
    certain = {marks[0] for marks in possible if len(marks) == 1}
    return certain.pop() if len(certain) == 1 else None


def _as_numbers(values: pd.Series, decimal: str | None) -> pd.Series | None:
    marks = _decimal_marks(values)
    if not marks:
        return None
    with_comma = values[values.str.contains(",")]
    if len(marks) == 2 and decimal is None and len(with_comma):
        raise InputError(
            f"In column {values.name!r}, row {with_comma.index[0]}, the comma of {with_comma.iloc[0]!r} "
            "may mark decimals or thousands. Pass --decimal ',' or --decimal '.'."
        )
    mark = decimal if decimal in marks else marks[0]
    plain = values.str.replace("[ ,]" if mark == "." else "[ .]", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace("\u2212", "-")
    return plain.astype("Int64" if plain.str.fullmatch("-?[0-9]{1,18}").all() else float)


def _as_dates(values: pd.Series) -> pd.Series | None:
    with warnings.catch_warnings(action="ignore"):  # pandas warns whenever it overrules `dayfirst`
        formats = {guess_datetime_format(values.iloc[0], dayfirst=first) for first in (False, True)}
    # A leading year is always followed by the month.
    formats = {form for form in formats if form and "%Y" in form and not form.startswith(("%Y-%d", "%Y/%d"))}
    readings = [
        pd.to_datetime(values, format=form, errors="coerce", utc=True) for form in ("ISO8601", *formats)
    ]
    readings = [dates for dates in readings if dates.notna().all()]
    if not all(dates.equals(readings[0]) for dates in readings):
        raise InputError(
            f"In column {values.name!r}, dates such as {values.iloc[0]!r} may start with the day "
            "or the month. Write them as year-month-day, or pass --drop with the column's name."
        )
    return readings[0] if readings else None


def _check_not_numbers(values: pd.Series, decimal: str | None, notes: list[str]) -> None:
    """A column of numbers with a few flaws must never pass for categories unremarked."""
    numeric = values.str.fullmatch(NUMBER[decimal or "."])
    share = (numeric | values.str.fullmatch(DECORATED_NUMBER)).mean()
    if share < 0.9 and numeric.mean() < 0.5:
        return
    row = values.index[~numeric][0]
    cause = f"Column {values.name!r} looks numeric, but row {row} holds {values[row]!r}"
    if share >= 0.9 and len(values) > FEW_VALUES:
        raise InputError(
            f"{cause}. Write plain numbers there, or name the column in --categorical or --drop."
        )
    notes.append(f"{cause}, so it was read as text.")


def _as_flags(values: pd.Series) -> pd.Series | None:
    flags = values.str.lower().map({"true": 1, "false": 0})
    return flags.astype("Int64") if flags.notna().all() else None


def read_cells(text: pd.Series, decimal: str | None, notes: list[str]) -> pd.Series:
    """The column as numbers or dates if all its values are, and otherwise as it is."""
    # Each value counts once, or one common word, such as "unknown", would outvote the numbers.
    values = present(text.drop_duplicates())
    if values.empty:
        return text
    for read in (_as_flags, partial(_as_numbers, decimal=decimal), _as_dates):
        if (parsed := read(values)) is not None:
            return parsed.set_axis(values).reindex(text).set_axis(text.index)
    _check_not_numbers(values, decimal, notes)
    return text
