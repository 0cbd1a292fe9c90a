"""A derived column: a small tree of arithmetic and calendar operations on the user's columns."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, NamedTuple, NoReturn

import numpy as np

from screening_plugins._files import checked_value
from screening_plugins.data import Schema, Table
from screening_plugins.features._sql import SqlWriter

LARGEST = float(np.finfo(np.float32).max)  # every host takes it, and none an infinity
HOUR, DAY = 3600, 86_400


def _month_and_day(seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Months since 1970, and days since the first of the month. Years begin in March, to end on leap days."""
    days = np.floor(seconds / DAY) + 719_468  # since 1 March of the year 0
    centuries = np.floor((4 * days + 3) / 146_097)
    days = days - np.floor(146_097 * centuries / 4)
    years = np.floor((4 * days + 3) / 1461)
    days = days - np.floor(1461 * years / 4)
    months = np.floor((5 * days + 2) / 153)
    return 12 * (100 * centuries + years - 1970) + months + 2, days - np.floor((153 * months + 2) / 5)


class Operation(NamedTuple):
    compute: Callable[..., Any]  # of arrays, or of the tensors of an ONNX `Graph`
    trends: tuple[int, ...]  # for each operand, 1 if it only rises with it, -1 if it only falls, or else 0
    sql: str = ""  # of the operands; a calendar's differs by dialect


# Times are seconds since 1970, in UTC. A missing operand gives a missing result, except in "fill".
CALENDAR = {
    "minute": Operation(lambda time: np.floor(time / 60) % 60, (0,)),
    "hour": Operation(lambda time: np.floor(time / HOUR) % 24, (0,)),
    "weekday": Operation(lambda time: (np.floor(time / DAY) + 3) % 7, (0,)),  # Monday is 0
    "day": Operation(lambda time: _month_and_day(time)[1] + 1, (0,)),
    "month": Operation(lambda time: _month_and_day(time)[0] % 12 + 1, (0,)),
    "year": Operation(lambda time: _month_and_day(time)[0] // 12 + 1970, (1,)),
}
OPERATIONS = CALENDAR | {
    "+": Operation(np.add, (1, 1), "({0} + {1})"),
    "-": Operation(np.subtract, (1, -1), "({0} - {1})"),
    "*": Operation(np.multiply, (0, 0), "({0} * {1})"),
    "/": Operation(
        lambda left, right: left / np.where(right == 0, np.nan, right), (0, 0), "({0} / NULLIF({1}, 0))"
    ),
    "days": Operation(lambda seconds: seconds / DAY, (1,), "({0} / 86400e0)"),
    "fill": Operation(
        lambda values, default: np.where(np.isnan(values), default, values), (1, 1), "COALESCE({0}, {1})"
    ),
}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2}


@dataclass(frozen=True)
class Expression:
    """A "column" or a "constant", whose `value` is its index or number; or one of OPERATIONS.

    It is computed in float64. Each step is clipped to ±LARGEST, and division by zero gives a missing value.
    """

    kind: ClassVar[str] = "expression"
    is_encoded: ClassVar[bool] = True

    operator: str
    operands: tuple[Expression, ...] = ()
    value: Any = None

    @classmethod
    def column(cls, index: int) -> Expression:
        return cls("column", value=int(index))

    @classmethod
    def constant(cls, number: float) -> Expression:
        return cls("constant", value=float(number))

    @classmethod
    def weighted_sum(cls, terms: list[tuple[float, Expression]]) -> Expression:
        """Spelt as people do: with no factor of 1, and with a minus in place of a negative factor."""

        def scaled(factor: float, term: Expression) -> Expression:
            return term if factor == 1 else cls.constant(factor).apply("*", term)

        def add(total: Expression, pair: tuple[float, Expression]) -> Expression:
            return total.apply("-" if pair[0] < 0 else "+", scaled(abs(pair[0]), pair[1]))

        return reduce(add, terms[1:], scaled(*terms[0]))

    def apply(self, operator: str, *others: Expression) -> Expression:
        return Expression(operator, (self, *others))

    @property
    def sources(self) -> list[int]:
        if self.operator == "column":
            return [self.value]
        return sorted({source for operand in self.operands for source in operand.sources})

    @property
    def n_columns(self) -> int:
        """How often it names a column."""
        return (self.operator == "column") + sum(operand.n_columns for operand in self.operands)

    @property
    def trends(self) -> set[tuple[int, int]]:
        if not self.operands:
            return {(source, 1) for source in self.sources}
        own = OPERATIONS[self.operator].trends
        if self.operator == "*" and self.operands[0].operator == "constant":
            own = 0, int(math.copysign(1, self.operands[0].value))
        return {
            (source, trend * sign)
            for operand, direction in zip(self.operands, own, strict=True)
            for source, trend in operand.trends
            for sign in ((direction,) if direction else (1, -1))
        }

    def name(self, schema: Schema) -> str:
        if self.operator == "constant":
            return repr(self.value).removesuffix(".0")
        if self.operator == "column":
            label = schema.labels[self.value] if schema.labels else self.value
            name = f"x{label}" if label == self.value else str(label)  # default labels are positions
            return name if name.isidentifier() else f"`{name}`"
        texts = [operand.name(schema) for operand in self.operands]
        if self.operator not in _PRECEDENCE:
            return f"{self.operator}({', '.join(texts)})"
        for side, operand in enumerate(self.operands):
            if _PRECEDENCE.get(operand.operator, math.inf) < _PRECEDENCE[self.operator] + side:
                texts[side] = f"({texts[side]})"
        return f" {self.operator} ".join(texts)

    def values(self, table: Table) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = self.formula(lambda column: np.asarray(table.column(column), np.float64))
        return values if values.ndim else np.full(table.n_rows, values)

    def formula(self, column: Callable[[int], Any]) -> Any:
        if self.operator == "constant":
            return np.float64(self.value)
        if self.operator == "column":
            values = column(self.value)
        else:
            values = OPERATIONS[self.operator].compute(*(one.formula(column) for one in self.operands))
        return np.clip(values, -LARGEST, LARGEST)

    def sql(self, writer: SqlWriter) -> str:
        """The same values, except that they are not clipped."""
        if self.operator == "constant":
            return f"({writer.literal(self.value)})"
        if self.operator == "column":
            return writer.number(self.value, may_be_boolean=True)
        if self.operator in CALENDAR:
            return writer.calendar(self.operands[0].value, self.operator)
        return OPERATIONS[self.operator].sql.format(*(operand.sql(writer) for operand in self.operands))

    def conditions(self, schema: Schema, goes_right: Callable[..., Any]) -> NoReturn:
        raise ValueError(
            f"This model splits on the derived column {self.name(schema)!r}, which a host cannot compute. "
            "Export it with encoded=True, for the rows of export_input(X), or use to_onnx."
        )

    def recoded(self, old: Schema, new: Schema) -> Expression:
        return self

    def to_json(self) -> dict[str, Any]:
        if not self.operands:
            return {"operator": self.operator, "value": self.value}
        return {"operator": self.operator, "operands": [operand.to_json() for operand in self.operands]}

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> Expression:
        operator = content["operator"]
        if operator == "constant":
            return cls.constant(checked_value(content["value"], "a constant", float))
        if operator == "column":
            index = checked_value(content["value"], "an expression's column", int)
            if not 0 <= index < schema.n_columns or schema.is_categorical(index):
                raise ValueError(f"an expression reads column {index}, which is not a numeric column")
            return cls.column(index)
        if operator not in OPERATIONS or len(content["operands"]) != len(OPERATIONS[operator].trends):
            raise ValueError(f"there is no operation {operator!r} of {len(content['operands'])} operands")
        operands = tuple(cls.from_json(operand, schema) for operand in content["operands"])
        if operator in CALENDAR and operands[0].operator != "column":
            raise ValueError(f"an expression takes the {operator} of what is not a column")
        return cls(operator, operands)
