"""Expressions against pandas, Python's own arithmetic, and real databases."""

import numpy as np
import pandas as pd
import pytest

from compat_tests.conjunctions._databases import database
from screening_plugins.data import read_table
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._expression import CALENDAR, LARGEST, OPERATIONS, Expression
from screening_plugins.features._sql import SqlWriter

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.integers(-2, 3, (200, 3)) * [1, 0.7, 1.3], columns=["a", "b", "c"])
X["at"] = pd.Timestamp("1960-01-01") + pd.to_timedelta(RANDOM.integers(3e9, size=200), "s")
X = X.mask(RANDOM.random(X.shape) < 0.1).assign(city="Oslo")
TABLE = read_table(X)
A, B, C, AT = map(Expression.column, range(4))
EVERY_OPERATION = [
    AT.apply(name) if name in CALENDAR else Expression(name, (A, B)[: len(operation.trends)])
    for name, operation in OPERATIONS.items()
] + [Expression.weighted_sum([(-2.5, A), (-1, B), (1e-7, C)])]


@pytest.mark.parametrize("part", CALENDAR)
def test_calendar_parts_are_pandas_own(part):
    expected = getattr(X["at"].dt, part.replace("weekday", "day_of_week"))
    np.testing.assert_array_equal(AT.apply(part).values(TABLE), expected)


@pytest.mark.parametrize("outer", "+-*/")
@pytest.mark.parametrize("inner", "+-*/")
def test_the_text_means_what_is_computed(inner, outer):
    rows = X[["a", "b", "c"]].abs() + np.array([1, 2, 3])
    for expression in (A.apply(inner, B).apply(outer, C), A.apply(outer, B.apply(inner, C))):
        np.testing.assert_allclose(
            expression.values(read_table(rows)), rows.eval(expression.name(TABLE.schema))
        )


def test_no_value_is_infinite():
    table = read_table(np.array([[1, 0], [0, 0], [np.inf, 2], [-1e300, 1e-300], [np.nan, 1]]))
    np.testing.assert_array_equal(
        A.apply("/", B).values(table), [np.nan, np.nan, LARGEST / 2, -LARGEST, np.nan]
    )


@pytest.mark.parametrize(
    "dialect",
    ["duckdb", "sqlite", *(pytest.param(one, marks=pytest.mark.servers) for one in ("postgres", "mysql"))],
)
def test_sql_gives_the_same_values(dialect):
    with database(dialect) as db:
        found = db.load(X).select([one.sql(SqlWriter(TABLE.schema, dialect)) for one in EVERY_OPERATION])
    np.testing.assert_allclose(
        found.astype(float).T, [one.values(TABLE) for one in EVERY_OPERATION], rtol=1e-14
    )


def test_only_what_cannot_break_a_monotone_constraint_is_allowed():
    both_rise = Constraints((1, 1, 0, 0, 0))
    assert both_rise.allow(Expression.weighted_sum([(1, A), (3, B), (-2, C)]))
    assert both_rise.with_columns([C.apply("-", A)], 5).monotone[-1] == -1
    for expression in (A.apply("-", B), A.apply("*", C), C.apply("/", A), A.apply("weekday")):
        assert not both_rise.allow(expression)


def test_saved_expressions_come_back():
    assert [Expression.from_json(one.to_json(), TABLE.schema) for one in EVERY_OPERATION] == EVERY_OPERATION


@pytest.mark.parametrize(
    "damaged",
    [
        Expression.column(5),
        Expression.column(4),
        Expression.column(-1),
        A.apply("+"),
        A.apply("eval"),
        Expression.constant(1).apply("hour"),
    ],
)
def test_a_damaged_expression_is_refused(damaged):
    with pytest.raises(ValueError, match=r"reads column|no operation|not a column"):
        Expression.from_json(damaged.to_json(), TABLE.schema)
