"""Decides whether a column of text holds numbers, flags, dates or categories."""

import pandas as pd

from ._dates import read_dates
from ._errors import InputError, listed
from ._numbers import NUMBER, Locale, read_numbers

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
# These mean "missing" among numbers, but are real categories too.
MISSING_NUMBER = MISSING | {"none", "nat", "<na>", "-", "--", "\u2013", "\u2014", "."}
FEW_VALUES = 20
# A number with a currency, a unit or an accountant's sign around it.
DECORATED_NUMBER = r"(?:[A-Z]{3} |[^A-Za-z0-9]{0,3})[0-9][0-9.,' ]*[^0-9]{0,8}"
# Levels that belong among numbered ones: codes such as V57, and open ends such as >20 or 65+.
LEVEL = r"[A-Z]{1,2}[0-9][0-9.]*|[<>]=? ?[0-9]+|[0-9]+\+"


def present(text: pd.Series, markers: set[str] = MISSING_NUMBER) -> pd.Series:
    text = text.dropna()
    return text[~text.str.lower().isin(markers)]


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
        raise InputError(
            f"{cause}. Write plain numbers there, or name the column in --categorical or --drop."
        )
    notes.append(f"{cause}, so it was read as categories.")


def _read_flags(values: pd.Series) -> pd.Series | None:
    lowered = values.str.lower()
    return (lowered == "true").astype("Int64") if lowered.isin(["true", "false"]).all() else None


def unify_spellings(text: pd.Series, notes: list[str]) -> pd.Series:
    """Give Yes, yes and YES their commonest spelling. Short codes, such as AA and Aa, may differ by case."""
    spellings = pd.Series(text.value_counts().index, dtype=text.dtype)
    folded = spellings.str.casefold()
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


def read_cells(text: pd.Series, values: pd.Series, locale: Locale, notes: list[str]) -> pd.Series:
    """The column as flags, numbers or dates if all its distinct `values` are, and otherwise as text."""
    if values.empty:
        return text
    parsed = _read_flags(values)
    if parsed is None:
        parsed = read_numbers(values, locale, notes)
    if parsed is None:
        parsed = read_dates(values, locale.date_format)
    if parsed is not None:
        return parsed.set_axis(values).reindex(text).set_axis(text.index)
    _check_not_numbers(text, values, locale.decimal, notes)
    return unify_spellings(text, notes)
