"""Numeric columns looked up from a category's level, by which trees tell any number of levels apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.common._files import checked_array, checked_value
from screening_plugins.tables import Schema, Table


class LevelScores(NamedTuple):
    """A number for each level of a categorical column. A threshold on it is a set of levels."""

    column: int
    values: np.ndarray  # float64, by code: one for each of the schema's categories. NaN counts as missing.
    default: float  # for missing and unseen levels

    def look_up(self, codes: np.ndarray) -> np.ndarray:
        scores, known = np.full(len(codes), self.default, np.float64), codes >= 0
        scores[known] = self.values[codes[known]]
        return scores

    def name(self, schema: Schema) -> str:
        return schema.names[self.column]

    def to_json(self) -> dict[str, Any]:
        return {"column": self.column, "values": self.values, "default": float(self.default)}

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> LevelScores:
        column = checked_value(content["column"], "the column of level scores", int)
        if not schema.is_categorical(column):
            raise ValueError(f"it has level scores for column {column}, which is not categorical")
        shape = (len(schema.categories[column]),)
        values = checked_array(content["values"], "level scores", np.float64, shape, finite=False)
        return cls(column, values, checked_value(content["default"], "the default level score", float))


def with_level_scores(table: Table, scores: Sequence[LevelScores]) -> Table:
    """The host table, followed by one numeric column for each of `scores`."""
    names = [one.name(table.schema) for one in scores]
    return table.with_columns(names, [one.look_up(table.column(one.column)) for one in scores])
