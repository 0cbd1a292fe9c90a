"""A table's columns, and values, as SQL that reads a database's rows as `predict` reads a frame's."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from screening_plugins.data import Schema


class _Spelling(NamedTuple):
    """What sqlglot does not translate, or not exactly. `{0}` is a column."""

    number: str  # null for NaN, which some databases put above every number
    text: str  # compared byte by byte, whatever the column's collation
    datetime: str  # seconds since 1970
    duration: str | None
    calendar: str  # `{1}` is those seconds, and `{2}` or `{3}` the field
    infinity: str = "CAST('Infinity' AS FLOAT8)"
    greatest: str = "GREATEST"


_SPELLINGS = {
    "duckdb": _Spelling(
        "NULLIF(CAST({0} AS DOUBLE), 'NaN')",
        'CAST({0} AS TEXT) COLLATE "C"',
        "EPOCH({0})",
        "EPOCH({0})",
        "EXTRACT({2} FROM EPOCH_MS(CAST(FLOOR({1}) AS BIGINT) * 1000))",
    ),
    "postgres": _Spelling(
        "NULLIF(CAST({0} AS FLOAT8), 'NaN')",
        'CAST({0} AS TEXT) COLLATE "C"',
        "DATE_PART('epoch', {0})",
        "DATE_PART('epoch', {0})",
        "EXTRACT({2} FROM TO_TIMESTAMP({1}) AT TIME ZONE 'UTC')",
    ),
    "sqlite": _Spelling(
        "CAST(NULLIF({0}, '') AS REAL)",
        "CAST({0} AS TEXT) COLLATE BINARY",
        "(STRFTIME('%s', {0}) - STRFTIME('%S', {0}) + STRFTIME('%f', {0}))",
        None,
        "STRFTIME('%{3}', {0})",
        "9e999",
        "MAX",
    ),
    "mysql": _Spelling(
        "CAST({0} AS DOUBLE)",
        "CAST(CAST({0} AS CHAR) AS BINARY)",
        "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 1e6)",
        None,
        "EXTRACT({2} FROM {0})",
        repr(sys.float_info.max),  # it stores no infinities
    ),
}
_ALIASES = {"postgresql": "postgres", "mariadb": "mysql"}
_FIELDS = {"year": "Y", "month": "m", "day": "d", "hour": "H", "minute": "M"}


class SqlWriter:
    """Gives text in one dialect, for the caller to join with what all share: arithmetic, CASE and NULLIF."""

    def __init__(self, schema: Schema, dialect: str, derived: Sequence[str] = ()) -> None:
        """`derived` is the SQL of the numeric columns that follow the schema's."""
        from sqlglot import exp  # slow to load

        self.schema, self.dialect, self._exp = schema, _ALIASES.get(dialect, dialect), exp
        if self.dialect not in _SPELLINGS:
            raise ValueError(f"dialect must be one of {sorted([*_SPELLINGS, *_ALIASES])}, not {dialect!r}.")
        self._spelling, self._derived = _SPELLINGS[self.dialect], derived
        self._labels = [str(label) for label in schema.labels or schema.names]
        self._counts = Counter(label.lower() for label in self._labels)

    def name(self, column: int) -> str:
        label = self._labels[column]
        if not label or (self._counts[label.lower()] > 1 and self.dialect != "postgres"):
            raise ValueError(
                f"SQL cannot name the column {label!r}, which is empty or differs from another only by case. "
                "Rename it and fit again."
            )
        # SQLite would take an unknown name in double quotes for text. It also knows MySQL's quotes.
        dialect = "mysql" if self.dialect == "sqlite" else self.dialect
        return self._exp.to_identifier(_checked(label), quoted=True).sql(dialect)

    def number(self, column: int, may_be_boolean: bool = False) -> str:
        """A double, in seconds for a time, and null where missing."""
        if column >= self.schema.n_columns:
            return self._derived[column - self.schema.n_columns]
        name, time = self.name(column), self.schema.times.get(column)
        if may_be_boolean and not time and self.dialect == "postgres":  # which casts no Boolean to a double
            name = f"REPLACE(REPLACE(CAST({name} AS TEXT), 'true', '1'), 'false', '0')"
        template = getattr(self._spelling, time or "number")
        if template is None:
            raise ValueError(
                f"Column {self._labels[column]!r} holds durations, for which {self.dialect} has no type. "
                "Convert it to seconds and fit again."
            )
        return template.format(name)

    def calendar(self, column: int, field: str) -> str:
        """A datetime's "year", "month", "day", "hour", "minute" or "weekday" (Monday is 0), in UTC."""
        seconds = self.number(column)
        if field == "weekday":
            days = f"(FLOOR({seconds} / 86400) + 3)"
            return f"({days} - 7 * FLOOR({days} / 7))"
        return self.double(self._spelling.calendar.format(self.name(column), seconds, field, _FIELDS[field]))

    def is_in(self, column: int, levels: Sequence[Any]) -> str:
        """Whether a categorical column holds one of some categories. Null where it is null."""
        name = self.name(column)
        if any(isinstance(level, str) for level in self.schema.categories[column]):
            name, levels = self._spelling.text.format(name), list(map(str, levels))
        return f"{name} IN ({', '.join(map(self.literal, levels))})"

    def literal(self, value: Any) -> str:
        if isinstance(value, str):
            return self._exp.Literal.string(_checked(value)).sql(self.dialect)
        if not isinstance(value, float):
            return str(value).upper()
        if math.isinf(value):
            return f"({'-' * (value < 0)}{self._spelling.infinity})"
        text = repr(float(value))
        return text if "e" in text else f"{text.removesuffix('.0')}e0"  # a plain decimal is not a double

    def double(self, expression: str) -> str:
        return f"CAST({expression} AS {self._exp.DataType.build('double').sql(self.dialect)})"

    def greatest(self, expressions: Sequence[str]) -> str:
        """Of two or more, none of which is null."""
        return f"{self._spelling.greatest}({', '.join(expressions)})"


def _checked(text: str) -> str:
    if "\0" in text:
        raise ValueError(f"SQL cannot hold {text!r}, which has a null character.")
    return text
