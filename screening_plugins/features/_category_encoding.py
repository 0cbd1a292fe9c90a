"""Numeric columns looked up from a category's level, by which trees tell any number of levels apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from screening_plugins._files import checked_array, checked_value
from screening_plugins.data import Schema, Table
from screening_plugins.trees._ensemble import HostCondition, SharedCodes


@dataclass(frozen=True, eq=False)
class CategoryEncoding:
    """A number for each level of a categorical column. A threshold on it is a set of levels."""

    kind: ClassVar[str] = "category encoding"
    is_encoded: ClassVar[bool] = True
    trends: ClassVar[tuple[()]] = ()

    column: int
    by_code: np.ndarray  # float64: one for each of the schema's categories. NaN counts as missing.
    default: float  # for missing and unseen levels

    @property
    def sources(self) -> tuple[int]:
        return (self.column,)

    def name(self, schema: Schema) -> str:
        return schema.names[self.column]

    def values(self, table: Table) -> np.ndarray:
        codes = table.column(self.column)
        values = self.by_code.take(codes)
        values[codes < 0] = self.default
        return values

    def conditions(
        self, schema: Schema, goes_right: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[HostCondition]:
        return (levels_apart(self.column, goes_right(np.append(self.by_code, self.default))),)

    def recoded(self, old: Schema, new: Schema) -> CategoryEncoding:
        by_code = np.full(len(new.categories[self.column]), self.default)
        by_code[new_codes(self.column, old, new)] = self.by_code
        return replace(self, by_code=by_code)

    def to_json(self) -> dict[str, Any]:
        return {"column": self.column, "values": self.by_code, "default": float(self.default)}

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> CategoryEncoding:
        column = checked_value(content["column"], "an encoding's column", int)
        if not schema.is_categorical(column):
            raise ValueError(f"it encodes the levels of column {column}, which is not categorical")
        shape = (len(schema.categories[column]),)
        values = checked_array(content["values"], "an encoding", np.float64, shape, finite=False)
        return cls(column, values, checked_value(content["default"], "an encoding's default", float))


def with_encodings(table: Table, columns: Sequence[Any]) -> Table | None:
    """`with_columns` for a matrix of a few rows, where NumPy's calls would take longer than the trees.

    It is only fit to predict from, and None unless all the columns are encodings.
    """
    if table.matrix is None or {*map(type, columns)} != {CategoryEncoding}:
        return None
    rows = table.matrix.tolist()
    for row in rows:
        row += [one.default if (code := row[one.column]) < 0 else one.by_code[int(code)] for one in columns]
    matrix = np.array(rows).reshape(len(rows), table.n_columns + len(columns))
    return Table(Schema(matrix.shape[1]), len(rows), matrix.T, matrix)


def levels_apart(column: int, holds: np.ndarray) -> HostCondition:
    """`holds` has an answer for each level, and then one for missing values."""
    codes = np.flatnonzero(holds != holds[-1]).astype(np.intc)
    return HostCondition(column, bool(holds[-1]), math.inf, True, SharedCodes("i", codes.tobytes()))


def new_codes(column: int, old: Schema, new: Schema) -> np.ndarray:
    """The code under `new` of each of a column's levels under `old`."""
    position = {level: code for code, level in enumerate(new.categories[column])}
    return np.array([position[level] for level in old.categories[column]], np.intp)
