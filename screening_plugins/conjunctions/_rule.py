"""Conditions on one column, and the rules made of them."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from screening_plugins._files import checked_value
from screening_plugins.data import Schema, Table
from screening_plugins.data._schema import Category

MISSING, PRESENT = "is missing", "is present"
# In the order in which a column's gates are listed.
_OPERATORS = (">", "<=", "==", "in", "!=", "not in", MISSING, PRESENT)
_OPPOSITES = {">": "<=", "==": "!=", "in": "not in", MISSING: PRESENT}
_OPPOSITES |= {opposite: operator for operator, opposite in _OPPOSITES.items()}
_TRENDS = {">": (1,), "<=": (-1,), "==": (1, -1)}
_COMPARISONS = {"<=": np.less_equal, ">": np.greater, "==": np.equal}


@dataclass(frozen=True)
class Condition:
    """A test of one column, such as `age > 30`. `str(condition)` is readable.

    Attributes
    ----------
    column : int
        The column's position in X.
    name : str
        The column's name.
    operator : {"<=", ">", "==", "!=", "in", "not in", "is missing", "is present"}
    value : float, category, tuple of categories or None
        The number (in seconds, for times), the category, or for "in" and "not in" the categories.
    holds_if_missing : bool
        The answer for a missing value or an unseen category. It is true for "!=", "not in" and "is missing";
        but in a rule model's rule, on a column that had no gap in training, it is the answer of most rows.
    """

    column: int
    name: str
    operator: str
    value: Any = None
    _style: str = field(default="plain", repr=False)  # or "flag", "datetime", "duration"
    _majority: bool | None = field(default=None, repr=False, compare=False)
    _is_derived: bool = field(default=False, repr=False, compare=False)  # so its name is a formula

    def __str__(self) -> str:
        name = self.name if self._is_derived or self.name.isidentifier() else f"`{self.name}`"
        if self.value is None:
            return f"{name} {self.operator}"
        if self.operator not in ("<=", ">"):
            return f"{name} {self.operator} {self.value!r}"
        if self._style == "flag":
            return name if self.operator == ">" else f"not {name}"
        return f"{name} {self.operator} {_threshold_text(float(self.value), self._style)}"

    @property
    def holds_if_missing(self) -> bool:
        return (self._excludes or self.operator == MISSING) if self._majority is None else self._majority

    @property
    def _levels(self) -> tuple[Category, ...]:
        """The categories that a test of a categorical column names."""
        return self.value if isinstance(self.value, tuple) else (self.value,)

    @property
    def _excludes(self) -> bool:
        return self.operator in ("!=", "not in")

    @property
    def _trends(self) -> tuple[int, ...]:
        """For a number: 1 if a higher value can make it hold, and -1 if a lower one can."""
        return _TRENDS.get(self.operator, ())

    def _opposite(self) -> Condition:
        """Among the values that are present."""
        return replace(self, operator=_OPPOSITES[self.operator])

    def _holds(self, values: np.ndarray, schema: Schema) -> np.ndarray:
        """Test values as `Table.column` gives them."""
        is_categorical = schema.is_categorical(self.column)
        if self.value is None:
            holds = np.full(len(values), self.operator == PRESENT)
        elif is_categorical:
            codes = [schema.codes(self.column)[level] for level in self._levels]
            holds = (values == codes[0] if len(codes) == 1 else np.isin(values, codes)) != self._excludes
        else:
            # A Python float would be rounded to the column's float32.
            holds = _COMPARISONS[self.operator](values, np.float64(self.value))
        if self.holds_if_missing != self._excludes or self.value is None:
            holds[values < 0 if is_categorical else np.isnan(values)] = self.holds_if_missing
        return holds

    def _to_json(self) -> list[Any]:
        return [self.column, self.operator, self.value, self._style == "flag"]

    @classmethod
    def _from_json(cls, content: list[Any], schema: Schema) -> Condition:
        column, operator, value, is_flag = content
        if not 0 <= checked_value(column, "a condition's column", int) < schema.n_columns:
            raise ValueError(f"a condition tests column {column}, but there are only {schema.n_columns}")
        if operator in (MISSING, PRESENT):
            valid = value is None
        elif not schema.is_categorical(column):
            kinds = (float, int) if operator == "==" else (float,)
            valid = operator in ("<=", ">", "==") and type(value) in kinds and value < np.inf
        elif operator in ("in", "not in"):
            value = tuple(checked_value(value, "a set of categories", list))
            valid = len(value) > 1 and all(level in schema.categories[column] for level in value)
        else:
            valid = operator in ("==", "!=") and value in schema.categories[column]
        if not valid:
            raise ValueError(f"the condition {operator!r} {value!r} does not suit column {column}")
        return make_condition(schema, column, operator, value, checked_value(is_flag, "a flag", bool))


Term = tuple[Condition, ...]  # a conjunction, in the order of `as_term`; () is the constant


def as_term(conditions: Iterable[Condition]) -> Term:
    """The conditions in the order of the gates, so that a conjunction has one spelling."""

    def position(condition: Condition) -> tuple[Any, ...]:
        levels = [(isinstance(level, str), level) for level in condition._levels]
        return condition.column, _OPERATORS.index(condition.operator), levels

    return tuple(sorted(set(conditions), key=position))


def shortenings(term: Term) -> list[Term]:
    """A term less two of its conditions, or one: all its parts at degree 3, and few enough at any degree."""
    return [part for size in range(max(len(term) - 2, 1), len(term)) for part in combinations(term, size)]


def level_condition(schema: Schema, column: int, codes: Iterable[int], excludes: bool) -> Condition:
    """The test that a categorical column is one of some categories, or with `excludes` none of them."""
    levels = tuple(schema.categories[column][code] for code in sorted(codes))
    if len(levels) == 1:
        return make_condition(schema, column, "!=" if excludes else "==", levels[0])
    return make_condition(schema, column, "not in" if excludes else "in", levels)


def make_condition(
    schema: Schema, column: int, operator: str, value: Any = None, is_flag: bool = False
) -> Condition:
    """`is_flag` says that the column holds only 0 and 1."""
    style = schema.times.get(column, "flag" if is_flag else "plain")
    label = column if schema.labels is None else schema.labels[column]
    name = f"x{column}" if label == column else str(label)  # a frame's default labels are positions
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
        Whether a certificate proves that it was the best conjunction of its pass, on the rows searched.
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
