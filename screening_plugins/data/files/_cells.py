"""Decides whether a column of text holds numbers, flags, dates or categories."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ._dates import read_dates
from ._locale import Locale, Notation
from ._names import listed, name_key, unknown_column
from ._numbers import NUMBER, read_numbers

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
# These mean "missing" among numbers, but are real categories too.
MISSING_NUMBER = MISSING | {"none", "nat", "<na>", "-", "--", "\u2013", "\u2014", "."}
SPREADSHEET_ERROR = r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|#{3,})|Err:5[0-9]{2}"
PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:(?:\.|,(?![0-9]{3}$))[0-9]+)?")  # 9,999 may be thousands
FEW_VALUES = 20
# A number with a currency, a unit or an accountant's sign around it.
DECORATED_NUMBER = r"(?:[A-Z]{3} |[^A-Za-z0-9]{0,3})[0-9][0-9.,' ]*[^0-9]{0,8}"
# Levels that belong among numbered ones: codes such as V57, and open ends such as >20 or 65+.
LEVEL = r"[A-Z]{1,2}[0-9][0-9.]*|[<>]=? ?[0-9]+|[0-9]+\+"


def present(text: pd.Series, markers: set[str] = MISSING_NUMBER) -> pd.Series:
    text = text.dropna()
    return text[~text.str.lower().isin(markers)]


def _meanings(marker: str) -> list[tuple[str, str]]:
    """Each way to read it as COLUMN=VALUE, since either part may hold an equals sign."""
    return [(name_key(marker[:at]), marker[at + 1 :]) for at, sign in enumerate(marker) if sign == "="]


def read_markers(given: str | Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
    """The user's markers of gaps, such as -999, <=0 or age=-1."""
    markers, keys = (given,) if isinstance(given, str) else tuple(given), set(map(name_key, names))
    for marker in markers:
        if re.match(r"\W*\w.*=", marker) and keys.isdisjoint(dict(_meanings(marker))):
            raise unknown_column(marker.partition("=")[0], names)
    return markers


def _markers_of(name: str, markers: Sequence[str]) -> list[str]:
    own = (value for marker in markers for key, value in _meanings(marker) if key == name_key(name))
    return [marker.casefold() for marker in (*markers, *own)]


def missing_numbers(name: str, markers: Sequence[str]) -> list[float]:
    numerals = filter(PLAIN_NUMBER.fullmatch, _markers_of(name, markers))
    return [float(text.replace(",", ".")) for text in numerals]


def without_missing(column: pd.Series, markers: Sequence[str]) -> pd.Series:
    """The user's own markers become gaps. A formula that failed is no value, and may be no gap either."""
    if column.dtype.kind != "O":
        numbers = missing_numbers(column.name, markers)
        return column.mask(column.isin(numbers)) if numbers and column.dtype.kind in "iuf" else column
    if texts := _markers_of(column.name, markers):
        column = column.mask(column.str.casefold().isin(texts))
    if len(failed := column[column.str.fullmatch(SPREADSHEET_ERROR, na=False)]):
        raise ValueError(
            f"In column {column.name!r}, row {failed.index[0]} holds {failed.iloc[0]!r}, a spreadsheet's "
            f"error. Mend the formula, or pass --missing {failed.iloc[0]!r}."
        )
    return column


def _are_levels(text: pd.Series, values: pd.Series, words: pd.Series) -> bool:
    """Whether the values recur, and those that are no numbers are too common and too regular to be slips."""
    return bool(
        5 * len(values) <= len(text) and words.str.fullmatch(LEVEL).all() and text.isin(words).mean() >= 0.01
    )


def _check_not_numbers(text: pd.Series, values: pd.Series, decimal: str | None, notes: list[str]) -> None:
    """A column of numbers with a few flaws must never pass for categories unremarked."""
    numeric = values.str.fullmatch(NUMBER[decimal or "."])
    share = (numeric | values.str.fullmatch(DECORATED_NUMBER)).mean()
    if share < 0.9 and numeric.mean() < 0.5:
        return
    row = values.index[~numeric][0]
    cause = f"Column {values.name!r} looks numeric, but row {row} holds {values[row]!r}"
    if share >= 0.9 and len(values) > FEW_VALUES and not _are_levels(text, values, values[~numeric]):
        raise ValueError(
            f"{cause}. Write plain numbers there, or name the value in --missing, or the column in "
            "--categorical or --drop."
        )
    notes.append(f"{cause}, so it was read as categories.")


def read_flags(values: pd.Series) -> tuple[pd.Series, Notation] | None:
    lowered = values.str.lower()
    are_flags = lowered.isin(["true", "false"]).all()
    return ((lowered == "true").astype("boolean"), Notation()) if are_flags else None


def spelling_key(text: str) -> str:
    """Without letter case, full-width letters, repeated spaces or a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold().removesuffix(".")


def unify_spellings(text: pd.Series, notes: list[str]) -> pd.Series:
    """Give Yes, yes and YES their commonest spelling. Short codes, such as AA and Aa, may differ by case."""
    spellings = pd.Series(text.value_counts().index, dtype=text.dtype)
    folded = spellings.map(spelling_key)
    is_word = spellings.str.fullmatch(r"[^0-9]{3,}") | (folded.nunique() == 2)
    commonest = spellings.groupby(folded).transform("first")
    changed = commonest.set_axis(spellings)[(is_word & (commonest != spellings)).to_numpy(bool)]
    if changed.empty:
        return text
    notes.append(
        f"In column {text.name!r}, read {listed(changed.index, 3)} as {listed(changed, 3)}; "
        "--categorical keeps letter cases apart."
    )
    return text.map(changed).fillna(text).astype(text.dtype)


def spread(parsed: pd.Series, values: pd.Series, text: pd.Series) -> pd.Series:
    """What was read from the distinct `values`, for every row of `text`."""
    return parsed.set_axis(values).reindex(text).set_axis(text.index).rename(text.name)


def _padded(values: pd.Series) -> pd.Series:
    """The codes with leading zeros. A single one among many numbers of all lengths is only a slip."""
    padded = values[values.str.match("0.")] if values.str.isdigit().all() else values[:0]
    is_slip = len(padded) == 1 and len(values) > FEW_VALUES and values.str.len().nunique() > 1
    return padded[:0] if is_slip else padded


def read_cells(
    text: pd.Series, values: pd.Series, locale: Locale, notes: list[str], may_be_codes: bool = True
) -> tuple[pd.Series, Notation]:
    """The column as flags, numbers or dates if all its distinct `values` are, and otherwise as text."""
    if values.empty:
        return text, Notation()
    if may_be_codes and len(padded := _padded(values)):
        notes.append(f"Kept column {text.name!r} as text, for the leading zero of {padded.iloc[0]!r}.")
        return text, Notation()
    found = (
        read_flags(values) or read_numbers(values, locale, notes) or read_dates(values, locale.date_format)
    )
    if found:
        return spread(found[0], values, text), found[1]
    _check_not_numbers(text, values, locale.decimal, notes)
    return unify_spellings(text, notes), Notation()


def as_feature(column: pd.Series) -> pd.Series:
    """Categories or floats. Times are counted in days, and dates from 1970."""
    if column.dtype.kind == "O":
        return column.astype(object).where(column.notna(), None).astype("category")
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    if column.dtype.kind == "m":
        column = column / np.timedelta64(1, "D")
    return column.astype(float).replace([np.inf, -np.inf], np.nan)
