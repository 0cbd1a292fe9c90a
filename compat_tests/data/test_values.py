"""A value is read the same whatever library holds it, and whatever stands beside it."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from screening_plugins.data import read_like, read_table

NEIGHBOURS = [2**60 + 1, 2**60 + 2, 2**60 + 3]
FAR_APART = [2**60 + 1, 2**61 + 1, 2**62 + 1]


def decimals(values):
    return pa.array([value and Decimal(value) for value in values], pa.decimal128(20, 0))


@pytest.mark.parametrize(
    "frame",
    [
        lambda ids: pd.DataFrame({"id": pd.array(ids, "Int64")}),
        lambda ids: pd.DataFrame({"id": pd.array(ids, "uint64[pyarrow]")}),
        lambda ids: pd.DataFrame({"id": pd.Series(ids, dtype=object)}),
        lambda ids: pl.DataFrame({"id": ids}),
        lambda ids: pl.DataFrame({"id": pl.Series(ids, dtype=pl.Int128)}),
        lambda ids: pa.table({"id": ids}),
        lambda ids: pa.table({"id": decimals(ids)}),
        lambda ids: pl.DataFrame({"id": decimals(ids)}),
        lambda ids: [[value or np.nan, 0.5] for value in ids],
    ],
)
def test_long_identifiers_stay_apart_beside_a_null(frame):
    for fitted in NEIGHBOURS, [*NEIGHBOURS, None]:
        schema = read_table(frame(fitted), categorical=[0]).schema
        assert schema.categories[0] == tuple(NEIGHBOURS)
        found = read_like(frame([*NEIGHBOURS, None, 2**60 + 4] * 10), schema).column(0)
        assert found.tolist() == [0, 1, 2, -1, -1] * 10
    assert not read_table(frame([*NEIGHBOURS, None])).schema.categories


def test_identifiers_that_a_null_has_turned_into_floats_match_or_are_refused():
    exact, rounded = pd.DataFrame({"id": FAR_APART}), pd.DataFrame({"id": [*FAR_APART, None]})
    for fitted, given in (exact, rounded), (rounded, exact):
        assert read_like(given, read_table(fitted, categorical=[0]).schema).column(0)[:3].tolist() == [
            0,
            1,
            2,
        ]
    schema = read_table(pd.DataFrame({"id": NEIGHBOURS}), categorical=[0]).schema
    with pytest.raises(ValueError, match=r"'id'.*rounded"):
        read_like(pd.DataFrame({"id": [*NEIGHBOURS, None]}), schema)


@pytest.mark.parametrize("form", [lambda table: table, pl.from_arrow, pa.Table.to_pandas, "arrow types"])
def test_a_decimal_is_its_nearest_float(form):
    prices = [*(Decimal(cents).scaleb(-2) for cents in range(-500, 500)), None]
    table = pa.table({"price": pa.array(prices, pa.decimal128(10, 2))})
    X = form(table) if callable(form) else table.to_pandas(types_mapper=pd.ArrowDtype)
    assert_array_equal(read_table(X).column(0), [*map(float, prices[:-1]), np.nan])


@pytest.mark.parametrize("values", [[True, False], [1, 2], [2**60 + 1, 2**60 + 2]])
def test_a_missing_category_is_missing_in_a_row_alone(values):
    X = pd.DataFrame({"level": pd.Categorical.from_codes([0, 1, -1], values), "other": [*values, values[0]]})
    table = read_table(X)
    alone = [read_like(X.iloc[[row]], table.schema).column(0)[0] for row in range(3)]
    assert alone == table.column(0).tolist() and alone[2] == -1
