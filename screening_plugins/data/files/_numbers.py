"""Reads a column of text as numbers, however its locale writes them."""

import re
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ._locale import Locale, Notation

OTHER_MARK = {".": ",", ",": "."}
CURRENCY = "[$€£¥₹]"


def _pattern(decimal: str) -> str:
    between = f"[{OTHER_MARK[decimal]} '\u2019]"
    lakhs = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+{lakhs})"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return f"[-+\u2212]?(?:{digits}(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?|INF)"


NUMBER = {mark: _pattern(mark) for mark in OTHER_MARK}


def undecorated(values: pd.Series, known_sign: str = "") -> tuple[pd.Series, str]:
    """Without the percent or currency sign that all the values share, which is returned. (12) is -12."""
    if not len(values) or not values.str.contains("[-)%]$|" + CURRENCY).any():
        return values, ""
    found = re.search(f"%|{CURRENCY}", values.iloc[0])
    sign = found[0] if found and values.str.contains(found[0], regex=False).all() else known_sign.strip("%")
    if sign:
        values = values.str.replace(f" ?{re.escape(sign)} ?", "", regex=True)
    return values.str.replace(r"^\(([0-9.,' ]+)\)$|^([0-9.,' ]+)-$", r"-\1\2", regex=True), sign


def _decimal_marks(values: pd.Series) -> list[str]:
    """The decimal marks under which every value is a number."""
    cells = pa.array(values)  # pandas would parse these long patterns anew for each column of a wide table.
    found = {mark: pc.match_substring_regex(cells, f"^(?:{pattern})$") for mark, pattern in NUMBER.items()}
    return [mark for mark, matches in found.items() if pc.all(matches, min_count=0).as_py()]


def infer_decimal(columns: Iterable[pd.Series]) -> str | None:
    """The file's decimal mark, if its columns show it: 1,234 could be either, but 12,5 cannot."""
    possible = (_decimal_marks(undecorated(values)[0]) for values in columns)
    certain = {marks[0] for marks in possible if len(marks) == 1}
    return certain.pop() if len(certain) == 1 else None


def _settle_mark(values: pd.Series, separator: str, notes: list[str]) -> str:
    """The decimal mark of a column whose every mark stands before three digits, as in 1.250."""
    has_mark = values.str.contains("[.,]")
    marked, bare = values[has_mark], values[~has_mark]
    if marked.empty:
        return "."
    mark = "," if "," in marked.iloc[0] else "."
    # Decimals are written as 1.250 and 900.000, or as 1.25 and 900, but not as 1.250 and 900.
    thousands = len(bare) > 0 and marked.str.endswith("0").any() and not bare.str.contains("[0-9]{4}").any()
    if thousands and (separator == ";") == (mark == "."):
        notes.append(
            f"In column {values.name!r}, read the {mark!r} of {marked.iloc[0]} as a mark of thousands."
        )
        return OTHER_MARK[mark]
    if not thousands and mark == "." and separator != ";":
        return "."
    raise ValueError(
        f"In column {values.name!r}, row {marked.index[0]}, the {mark!r} of {marked.iloc[0]!r} may mark "
        "decimals or thousands. Name the decimal mark: --decimal ',' or --decimal '.'."
    )


def read_numbers(
    values: pd.Series, locale: Locale, notes: list[str], known_sign: str = ""
) -> tuple[pd.Series, Notation] | None:
    values, sign = undecorated(values, known_sign)
    if not (marks := _decimal_marks(values)):
        return None
    mark = marks[0] if len(marks) == 1 else locale.decimal or _settle_mark(values, locale.separator, notes)
    plain = values.str.replace(f"[{OTHER_MARK[mark]} '\u2019+]", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace("\u2212", "-")
    numbers = plain.astype("Int64" if plain.str.fullmatch("-?[0-9]{1,18}").all() else float)
    return numbers, Notation(mark if values.str.contains("[.,]").any() else "", sign)
