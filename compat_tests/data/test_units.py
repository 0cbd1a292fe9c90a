import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from screening_plugins.data import read_table
from screening_plugins.data._units import Units, merge_copies

ORDER = np.array([2, 0, 1, 0, 2])
DAYS = pd.to_datetime(["2023-12-31", "2024-02-01", "2024-10-01"])[ORDER]
BIG = 2**60 + ORDER


def find_repeats(table, y):
    return Units().with_repeats(table, y).repeats


def same_partition(one, other):
    return np.array_equal(np.equal.outer(one, one), np.equal.outer(other, other))


@pytest.mark.parametrize(
    "groups",
    [
        *(ORDER, ORDER / 2, BIG, BIG.tolist(), pd.Series(BIG, dtype="Int64"), pl.Series(BIG), ORDER[:, None]),
        *(list("cabac"), pd.Categorical(list("cabac")), pl.Series(list("cabac")), pa.array(list("cabac"))),
        *(DAYS, ["x", 1, 2.5, 1, "x"], [(1, 1), (0, 0), (0, 1), (0, 0), (1, 1)]),
        pd.Series(ORDER, index=[9, 7, 5, 3, 1]),
    ],
)
def test_groups_of_any_type(groups):
    assert same_partition(Units.read(5, groups).groups, ORDER)


@pytest.mark.parametrize(
    "time",
    [
        *(
            ORDER,
            BIG,
            DAYS,
            pd.Series(DAYS).dt.tz_localize("Asia/Tokyo"),
            DAYS.to_period("M"),
            DAYS - DAYS[1],
        ),
        *(
            DAYS.strftime("%Y-%m-%d"),
            DAYS.strftime("%Y-%m").tolist(),
            DAYS.date,
            pl.Series(DAYS.date.tolist()),
        ),
        pd.Series(pd.Categorical.from_codes(ORDER, ["Jan", "Feb", "Mar"], ordered=True)),
        pd.Categorical.from_codes(ORDER, ["Jan", "Feb", "Mar"], ordered=True),
    ],
)
def test_time_of_any_type_is_put_in_order(time):
    np.testing.assert_array_equal(Units.read(5, time=time).periods, ORDER)


@pytest.mark.parametrize("name", ["groups", "time"])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2], "each of the 3 rows"),
        (np.zeros((3, 2)), "each of the 3 rows"),
        ([1, np.nan, 2], "missing values, first in row 1"),
        (["2024", None, "2025"], "missing"),
        (["2024", float("nan"), "2025"], "missing"),
        (pd.Series([1, None, 2], dtype="Int64"), "missing"),
        (pl.Series([1, None, 2]), "missing"),
        (pd.to_datetime(["2024", None, "2025"]), "missing"),
        ("customer", "column's name"),
    ],
)
def test_bad_values_are_named(name, values, message):
    with pytest.raises((TypeError, ValueError), match=f"{name} .*{message}"):
        Units.read(3, **{name: values})


@pytest.mark.parametrize("time", [["03/04/2024", "04/03/2024"], ["9", "10"], [1, datetime.date(2024, 1, 1)]])
def test_time_whose_order_is_uncertain_is_refused(time):
    with pytest.raises((TypeError, ValueError), match=r"time .*order"):
        Units.read(2, time=time)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize("n_distinct", [50, 30_000])
def test_copies_are_found_in_any_order(form, n_distinct):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 2, (n_distinct, 5)), rng.normal(size=n_distinct), np.zeros(n_distinct)]
    X[::3, 0] = np.nan
    origin = rng.integers(0, n_distinct, n_distinct)
    X, y = X[origin], rng.integers(0, 2, n_distinct)[origin]
    X[::2, -1] = -0.0
    codes = find_repeats(read_table(form(X)), y)
    assert len(set(zip(codes, origin, strict=True))) == len(set(origin)) == len(set(codes))


@pytest.mark.parametrize("noise", [0.0, 0.3])
@pytest.mark.parametrize("n_columns", [3, 10])
def test_rows_that_coincide_by_chance_are_no_copies(n_columns, noise):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (3000, n_columns))
    assert find_repeats(read_table(X), X[:, 0] ^ (rng.random(3000) < noise)) is None


def test_equal_rows_with_labels_of_their_own_are_no_copies():
    rng = np.random.default_rng(0)
    assert find_repeats(read_table(np.tile(rng.normal(size=(200, 3)), (4, 1))), rng.normal(size=800)) is None


def test_a_group_for_each_row_says_that_all_are_independent():
    X = np.tile(np.random.default_rng(0).normal(size=(100, 2)), (2, 1))
    assert Units().with_repeats(read_table(X), X[:, 0]).repeats is not None
    assert Units.read(200, np.arange(200)).with_repeats(read_table(X), X[:, 0]).repeats is None


def test_only_copies_with_one_label_and_offset_are_merged():
    repeats, y, offsets = (
        np.array([1, 0, 1, 1, 0]),
        np.array([5.0, 5, 5, 6, 5]),
        np.array([[0.0, 0, 0, 0, 1]]),
    )
    rows, weights = merge_copies(repeats, y, np.array([1.0, 2, 4, 8, 16]), offsets)
    assert (rows.tolist(), weights.tolist()) == ([0, 1, 3, 4], [5, 2, 8, 16])
