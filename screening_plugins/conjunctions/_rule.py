"""Conditions on one column, and the rules made of them."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from screening_plugins.common._files import checked_value
from screening_plugins.tables import Schema, Table
from screening_plugins.tables._schema import Category

MISSING, PRESENT = "is missing", "is present"


@dataclass(frozen=True)
class Condition:
    """A test of one column, such as `age > 30`. `str(condition)` is readable.

    Attributes
    ----------
    column : int
        The column's position in X.
    name : str
        The column's name.
    operator : {"<=", ">", "==", "!=", "is missing", "is present"}
        A missing number fails both `<=` and `>`. A missing or unseen category differs from every category.
    value : float, category or None
        The threshold (in seconds, for times) or the category.
    """

    column: int
    name: str
    operator: str
    value: Category | None = None
    _style: str = field(default="plain", repr=False)  # or "flag", "datetime", "duration"

    def __str__(self) -> str:
        name = self.name if self.name.isidentifier() else f"`{self.name}`"
        if self.value is None:
            return f"{name} {self.operator}"
        if self.operator in ("==", "!="):
            return f"{name} {self.operator} {self.value!r}"
        if self._style == "flag":
            return name if self.operator == ">" else f"not {name}"
        return f"{name} {self.operator} {_threshold_text(float(self.value), self._style)}"

    def _holds(self, values: np.ndarray, schema: Schema) -> np.ndarray:
        """Test values as `Table.column` gives them."""
        if self.value is None:
            missing = values < 0 if schema.is_categorical(self.column) else np.isnan(values)
            return missing if self.operator == MISSING else ~missing
        if self.operator in ("==", "!="):
            code = schema.categories[self.column].index(self.value)
            return values == code if self.operator == "==" else values != code
        # A Python float would be rounded to the column's float32.
        threshold = np.float64(self.value)
        return values <= threshold if self.operator == "<=" else values > threshold

    def _to_json(self) -> list[Any]:
        return [self.column, self.operator, self.value, self._style == "flag"]

    @classmethod
    def _from_json(cls, content: list[Any], schema: Schema) -> Condition:
        column, operator, value, is_flag = content
        if not 0 <= checked_value(column, "a gate's column", int) < schema.n_columns:
            raise ValueError(f"a gate tests column {column}, but there are only {schema.n_columns}")
        if operator in (MISSING, PRESENT):
            valid = value is None
        elif schema.is_categorical(column):
            valid = operator in ("==", "!=") and value in schema.categories[column]
        else:
            valid = operator in ("<=", ">") and type(value) is float and value < np.inf
        if not valid:
            raise ValueError(f"the gate {operator!r} {value!r} does not suit column {column}")
        return make_condition(schema, column, operator, value, checked_value(is_flag, "a gate's flag", bool))


def make_condition(
    schema: Schema, column: int, operator: str, value: Category | None = None, is_flag: bool = False
) -> Condition:
    """`is_flag` says that the column holds only 0 and 1."""
    style = schema.times.get(column, "flag" if is_flag else "plain")
    name = schema.names[column] if schema.named else f"x{column}"
    return Condition(column, name, operator, value, style)


def _threshold_text(threshold: float, style: str) -> str:
    # Only the years 1 to 9999 can be printed as dates.
    if style == "datetime" and -6e10 < threshold < 2.5e11:
        return repr(str(datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=threshold)))
    return repr(threshold).removesuffix(".0") + (" s" if style in ("datetime", "duration") else "")


@dataclass(frozen=True, repr=False)
class Rule:
    """Conditions that must all hold. `str(rule)` gives them; `repr(rule)` adds the figures.

    Attributes
    ----------
    conditions : tuple of Condition
    coefficient : float, or tuple of float with more than two classes
        What the rule adds to the prediction, or to the log-odds.
    support : float
        The share of the training weight on which the rule holds.
    certified : bool
        Whether a certificate proves that it was the best conjunction of its pass on the training rows.
    """

    conditions: tuple[Condition, ...]
    coefficient: float | tuple[float, ...]
    support: float
    certified: bool

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))

    def __repr__(self) -> str:
        figures = f"coefficient={coefficient_text(self.coefficient)}, support={self.support:.1%}"
        return f"Rule({self}, {figures}, certified={self.certified})"


def coefficient_text(coefficient: Any) -> str:
    return " ".join(f"{value:+.4g}" for value in np.atleast_1d(coefficient))


def rule_column(conditions: Sequence[Condition], table: Table) -> np.ndarray:
    """Whether all the conditions hold, for each row."""
    holds = np.ones(table.n_rows, bool)
    for condition in conditions:
        holds &= condition._holds(table.column(condition.column), table.schema)
    return holds
