"""How one column of the training table was read, so that the same column of another table is read alike."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from ._cells import MISSING, MISSING_NUMBER, as_feature, present, read_flags, spelling_key, spread
from ._dates import read_dates
from ._grid import TEXT
from ._locale import Locale, Notation
from ._numbers import NUMBER, OTHER_MARK, read_numbers, undecorated

KINDS = {"O": "category", "M": "date", "m": "time", "f": "number"}
YEAR = 365
SERIAL_OF_1970 = 25_569  # Spreadsheets count days from 30 December 1899.
SERIAL = r"(?:0|[0-9]{5})(?:[.,][0-9]+)?"  # a time of day, or a date since 1927
FARTHEST_DATE = 30 * YEAR  # from those of the training table, for a number to pass as a date
FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
KEPT_AS_TEXT = re.compile(r"""^'|^="(.*)"$""")  # in a spreadsheet
NUMERAL = re.compile(r"(-?)0*([0-9]+)(?:[.,](?![0-9]{3}$)([0-9]*?)0*)?")  # 1,000 may be a thousand


def _key(text: str) -> str:
    """What is left of a category after a trip through a spreadsheet, pandas or another typist."""
    folded = KEPT_AS_TEXT.sub(r"\1", spelling_key(text))
    number = NUMERAL.fullmatch(folded)
    return number.expand(r"\1\2.\3").rstrip(".") if number else FLAGS.get(folded, folded)


@dataclass(frozen=True)
class ColumnFormat:
    name: str
    kind: str
    notation: Notation = Notation()  # noqa: RUF009
    span: tuple[float, float] = (0.0, 0.0)  # of the numbers, or of the dates in days since 1970
    is_whole: bool = False
    categories: tuple[str, ...] = ()
    blank: str | None = None  # the category, such as "N/A", that stood in place of empty cells

    def __post_init__(self) -> None:
        if (
            self.kind not in KINDS.values()
            or self.notation.mark not in ("", *OTHER_MARK)
            or len(self.span) != 2
        ):
            raise ValueError("a column has an unknown kind, decimal mark or span")
        if len(set(self.categories)) < len(self.categories) or self.blank not in (None, *self.categories):
            raise ValueError("a column's categories must be distinct, and include its blank")

    @classmethod
    def of(cls, column: pd.Series, notation: Notation) -> Self:
        kind, values = KINDS.get(column.dtype.kind, "number"), as_feature(column)
        if kind == "category":
            categories = tuple(values.cat.categories)
            blanks = [one for one in categories if one.lower() in MISSING_NUMBER and not values.hasnans]
            return cls(column.name, kind, categories=categories, blank=next(iter(blanks), None))
        span = (float(values.min()), float(values.max()))
        return cls(column.name, kind, notation, span, bool((values.dropna() % 1 == 0).all()))

    @cached_property
    def _codes(self) -> tuple[dict[str, int], dict[str, int]]:
        """By exact text, and by the keys that only one category has."""
        keys = list(map(_key, self.categories))
        counts = Counter(keys)
        exact = {text: code for code, text in enumerate(self.categories)}
        return exact, {key: code for code, key in enumerate(keys) if counts[key] == 1}

    def code_of(self, text: str) -> int:
        exact, loose = self._codes
        return exact[text] if text in exact else loose.get(_key(text), -1)

    def differs_from(self, other: Self) -> bool:
        """Whether one value could have been read in two ways."""
        respelled = (text not in self._codes[0] and self.code_of(text) >= 0 for text in other.categories)
        is_rescaled = (self.notation.sign == "%") != (other.notation.sign == "%")
        return self.kind != other.kind or is_rescaled or any(respelled)

    def spellings(self) -> dict[str, str]:
        """The category of an empty cell, and of each category in the usual letter cases."""
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        codes = {case(text): self.code_of(case(text)) for text in self.categories for case in cases}
        return {"": self.blank or ""} | {text: self.categories[at] for text, at in codes.items() if at >= 0}

    def read_categories(self, column: pd.Series, unseen: Counter[str]) -> pd.Series:
        """A value that the training table lacked is missing, and is counted in `unseen`."""
        rows, values = pd.factorize(column.astype(TEXT))
        codes = np.array([*map(self.code_of, values), -1])
        is_blank = np.array([*(value.lower() in MISSING for value in values), True])
        counts = np.bincount(rows[rows >= 0], minlength=len(values))
        unseen.update({values[at]: int(counts[at]) for at in np.flatnonzero((codes < 0) & ~is_blank)})
        if self.blank is not None:
            codes[(codes < 0) & is_blank] = self.code_of(self.blank)
        return pd.Series(pd.Categorical.from_codes(codes[rows], self.categories), column.index)

    def read_values(self, column: pd.Series, locale: Locale, usual: Notation) -> tuple[pd.Series, Notation]:
        """Floats, and how they were written. `usual` settles what the values and `locale` leave open."""
        if column.dtype.kind != "O":
            return self._from_typed(column), Notation()
        if (values := present(column.drop_duplicates())).empty:
            return pd.Series(np.nan, column.index), Notation()
        parsed, notation = (self._numbers if self.kind == "number" else self._times)(values, locale, usual)
        return spread(parsed, values, column), notation

    def _refusal(self, values: pd.Series, advice: str = "Correct it, or name it in --missing.") -> ValueError:
        return ValueError(
            f"Column {self.name!r} held {self.kind}s in training, but row {values.index[0]} holds "
            f"{str(values.iloc[0])!r}. {advice}"
        )

    def _from_typed(self, column: pd.Series) -> pd.Series:
        kind, values = KINDS.get(column.dtype.kind, "number"), as_feature(column)
        if kind == "number" == self.kind:
            return self._rescaled(values, "")
        if kind == "number":  # A frame may have come from `load_table`, which counts from 1970.
            return self._from_serials(values, (SERIAL_OF_1970, 0))
        if (kind, self.kind) == ("date", "number") and all(10**4 <= end < 10**5 for end in self.span):
            return values + SERIAL_OF_1970  # It was the training table whose dates came as serial numbers.
        if kind != self.kind and values.notna().any():
            raise self._refusal(column.dropna(), "Correct its type.")
        return values

    def _whole_mark(self, values: pd.Series) -> str:
        """Where there were only whole numbers, and large ones, the mark of 1.234 sets off thousands."""
        if not self.is_whole or values.str.endswith(".000").all():
            return ""
        if values.str.count("[0-9]").max() > len(f"{2 * max(map(abs, self.span)):.0f}"):
            return ""
        return "." if values.str.contains(",").any() else ","

    def _numbers(self, values: pd.Series, locale: Locale, usual: Notation) -> tuple[pd.Series, Notation]:
        locale = replace(locale, decimal=locale.decimal or usual.mark or self._whole_mark(values))
        sign = self.notation.sign
        flags = read_flags(values) if {*self.span} <= {0, 1} else None
        if not (found := flags or read_numbers(values, locale, [], sign)):
            if dates := read_dates(values, locale.date_format, usual.first):
                return self._from_typed(dates[0]), dates[1]
            plain = undecorated(values, sign)[0]
            flawed = min((values[~plain.str.fullmatch(pattern)] for pattern in NUMBER.values()), key=len)
            raise self._refusal(flawed)
        if sign and found[1].sign not in ("", sign):
            raise self._refusal(values, f"They were in {sign}: convert them.")
        return self._rescaled(as_feature(found[0]), found[1].sign), found[1]

    def _rescaled(self, values: pd.Series, sign: str) -> pd.Series:
        """12% comes back from a spreadsheet as 12 or as 0.12, and the training table's span tells which."""
        if (sign == "%") == (self.notation.sign == "%") or not values.any():
            return values
        (low, high), scaled = self.span, values / 100 if sign == "%" else values * 100
        readings = [values, scaled.round(12)]
        fitting = [one for one in readings if one.dropna().between(2 * low - high, 2 * high - low).all()]
        if fitting[1:]:  # Five different values would hardly all lie in a fiftieth of the span.
            fitting = [
                one for one in fitting if one.nunique() < 5 or one.max() - one.min() > (high - low) / 50
            ]
        if len(fitting) != 1:
            advice = "write them all with" if self.notation.sign else "write them all without"
            raise self._refusal(values.dropna(), f"That may be percent or a fraction: {advice} a % sign.")
        return fitting[0]

    def _times(self, values: pd.Series, locale: Locale, usual: Notation) -> tuple[pd.Series, Notation]:
        found = read_dates(values, locale.date_format, usual.first) if locale.date_format else None
        is_serial = values.str.fullmatch(SERIAL).astype(bool) & (found is None)
        serials, texts = values[is_serial].str.replace(",", ".").astype(float), values[~is_serial]
        days = self._from_serials(serials, (SERIAL_OF_1970,))
        if texts.empty:
            return days, Notation()
        found = found or read_dates(texts, locale.date_format, usual.first)
        if not found or KINDS[found[0].dtype.kind] != self.kind:
            singles = (texts.iloc[[at]] for at in range(len(texts)))
            raise self._refusal(next(filter(self._is_unread, singles), texts))
        return pd.concat([self._in_its_century(found[0], texts), days]).reindex(values.index), found[1]

    def _in_its_century(self, dates: pd.Series, texts: pd.Series) -> pd.Series:
        """A spreadsheet saves 1950 as 50, which alone would be 2050."""
        days = as_feature(dates)
        is_late = (days > self.span[1] + 5 * YEAR) & ~texts.str.contains("[0-9]{4}").astype(bool)
        if self.kind != "date" or not is_late.any():
            return days
        earlier = as_feature(dates - pd.DateOffset(years=100))
        return days.mask(is_late & (self.span[0] - earlier < days - self.span[1]), earlier)

    def _is_unread(self, value: pd.Series) -> bool:
        found = read_dates(value, None, "day")
        return not found or KINDS[found[0].dtype.kind] != self.kind

    def _from_serials(self, numbers: pd.Series, origins: tuple[int, ...]) -> pd.Series:
        if numbers.isna().all():
            return numbers
        origins, margin = (origins, FARTHEST_DATE) if self.kind == "date" else ((0,), 1 + self.span[1])
        low, high = self.span[0] - margin, self.span[1] + margin
        far = {origin: numbers[~(numbers - origin).between(low, high)].dropna() for origin in origins}
        if len(near := [origin for origin in origins if far[origin].empty]) != 1:
            raise self._refusal(numbers.dropna() if near else far[origins[0]], f"Write it as a {self.kind}.")
        return numbers - near[0]
