"""Every library's spelling of a table is read as the same columns."""

import datetime
import decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from screening_plugins.data import Schema, read_like, read_table

FLAGS = [1, 0, None, 1]
BOOLEANS = [True, False, None, True]
WORDS = ["b", "a", None, "b"]


def one_column(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


@pytest.mark.parametrize(
    "X",
    [
        *(one_column(FLAGS, dtype) for dtype in ["Int64", "UInt8", "Float32", "int64[pyarrow]", object]),
        *(one_column(BOOLEANS, dtype) for dtype in ["boolean", "bool[pyarrow]", object]),
        one_column([1, 0, np.nan, 1], pd.SparseDtype(float)),
        one_column([decimal.Decimal(1), 0, pd.NA, 1.0], object),
        *(library({"x": values}) for library in (pl.DataFrame, pa.table) for values in (FLAGS, BOOLEANS)),
        *(pl.DataFrame({"x": FLAGS}).cast(kind) for kind in (pl.Decimal(5, 2), pl.Int128)),
        [[flag] for flag in FLAGS],
        np.ma.masked_equal([[1], [0], [7], [1]], 7),
        scipy.sparse.coo_array(np.array([[1], [0], [np.nan], [1]])),
    ],
)
def test_nullable_numbers_are_floats_with_nan(X):
    table = read_table(X)
    assert not table.schema.categories
    assert_array_equal(table.column(0), [1, 0, np.nan, 1])


@pytest.mark.parametrize(
    "X",
    [
        *(one_column(WORDS, dtype) for dtype in [object, "str", "string", "string[pyarrow]", "category"]),
        one_column(WORDS, pd.CategoricalDtype(["z", "b", "a"])),
        one_column(WORDS, pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
        one_column(["b", "a", np.nan, "b"], object),
        *(
            pl.DataFrame({"x": WORDS}).cast(kind)
            for kind in [pl.String, pl.Categorical, pl.Enum(list("zba"))]
        ),
        pa.table({"x": WORDS}),
        pa.table({"x": pa.array(WORDS).dictionary_encode()}),
        pa.table(
            {"x": pa.chunked_array([pa.array(part).dictionary_encode() for part in (WORDS[:1], WORDS[1:])])}
        ),
        [[word] for word in WORDS],
        [["b"], ["a"], [np.nan], ["b"]],
    ],
)
def test_text_is_coded_by_sorted_value(X):
    table = read_table(X)
    assert table.schema.categories == {0: ("a", "b")}
    assert_array_equal(table.column(0), [1, 0, -1, 1])


def test_lists_and_object_arrays_keep_numbers_beside_text():
    rows = [[1.5, "a"], [2, "b"]]
    for X in (rows, np.array(rows, dtype=object)):
        table = read_table(X)
        assert table.schema.categories == {1: ("a", "b")}
        assert_array_equal(table.column(0), [1.5, 2])


def test_categories_match_on_values_and_unseen_is_missing():
    schema = read_table(one_column(list("abc"), "category")).schema
    later = one_column(["c", "new", "a"], pd.CategoricalDtype(["new", "c", "a"]))
    assert_array_equal(read_like(later, schema).column(0), [2, -1, 0])
    for empty in (one_column([np.nan]), pl.DataFrame({"x": [None]}), pa.table({"x": [None]})):
        assert_array_equal(read_like(empty, schema).column(0), [-1])
    with pytest.raises(ValueError, match=r"'x'.*not their codes"):
        read_like(one_column([0, 1]), schema)


def test_an_object_column_that_was_empty_accepts_text_later():
    schema = read_table(one_column([None, np.nan], object)).schema
    assert_array_equal(read_like(one_column(["rare"]), schema).column(0), [-1])


def test_declared_integer_categories_match_floats():
    schema = read_table(np.array([[30, 1], [10, 2]]), categorical=[0]).schema
    assert_array_equal(read_like([[10.0, 0], [np.nan, 0], [30.0, 0]], schema).column(0), [0, -1, 1])
    with pytest.raises(ValueError, match="'town'"):
        read_table(one_column([1]), categorical=["town"])


def test_categories_of_zero_weight_rows_do_not_count():
    table = read_table(one_column(list("abc")), weights=np.array([1.0, 0, 1]))
    assert table.schema.categories == {0: ("a", "c")}


@pytest.mark.parametrize("n_levels", [127, 128, 129, 40_000])
def test_narrow_codes_hold_every_level(n_levels):
    table = read_table(one_column([f"n{level:05}" for level in range(n_levels)]))
    assert_array_equal(table.column(0), np.arange(n_levels))


def test_times_are_the_same_seconds_in_every_unit_and_zone():
    moments = [datetime.datetime(2018, 1, 31, 1, 2, 3, 456000), None, datetime.datetime(1960, 1, 1)]
    expected = [1517360523.456, np.nan, -315619200]
    zoned = pd.Series(moments).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").to_frame("x")
    frames = [one_column(moments, dtype) for dtype in ("datetime64[ns]", "datetime64[ms]", object)]
    for X in [*frames, zoned, zoned.astype(object), pl.DataFrame({"x": moments}), pa.table({"x": moments})]:
        table = read_table(X)
        assert_array_equal(table.column(0), expected)
    with pytest.raises(ValueError, match="'x' was datetime"):
        read_like(one_column([1.0]), table.schema)
    assert_array_equal(read_table(pl.DataFrame({"x": [datetime.date(1970, 1, 2)]})).column(0), [86400])
    assert_array_equal(read_table(one_column([datetime.timedelta(minutes=1)])).column(0), [60])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_are_not_copied(dtype):
    matrix = np.random.default_rng(0).random((50, 3)).astype(dtype)
    assert read_table(matrix).matrix is matrix
    values = matrix[:, 0].copy()
    for X in (pd.DataFrame({"x": values}, copy=False), pl.DataFrame({"x": values}), pa.table({"x": values})):
        assert np.shares_memory(read_table(X).column(0), values)
    sparse = scipy.sparse.csr_matrix(matrix)
    assert np.shares_memory(read_table(sparse).sparse.data, sparse.data)


def test_duplicate_sparse_entries_add_up_without_changing_the_input():
    X = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert_array_equal(read_table(X).column(1), [5])
    assert_array_equal(X.data, [1, 2, 4])


def test_a_device_matrix_is_downloaded_only_a_column_at_a_time():
    downloads = []

    class DeviceMatrix:
        shape, is_cuda = (5, 2), True

        def __getitem__(self, key):
            downloads.append(key)
            return SimpleNamespace(get=lambda: np.arange(10.0).reshape(5, 2)[key])

    X = DeviceMatrix()
    table = read_table(X)
    assert table.device is X
    assert downloads == []
    assert_array_equal(table.column(1), [1, 3, 5, 7, 9])
    assert downloads == [(slice(None), 1)]


@pytest.mark.parametrize(
    ("columns", "message"),
    [("bac", "b is where a was"), ("ab", "now missing:\n- c"), ("abcd", "unseen at fit time:\n- d")],
)
def test_changed_columns_are_named(columns, message):
    schema = read_table(pd.DataFrame({name: [1.0] for name in "abc"})).schema
    with pytest.raises(ValueError, match=message):
        read_like(pl.DataFrame({name: [1.0] for name in columns}), schema)


def test_reordered_integer_labels_are_refused():
    X = pd.DataFrame(np.eye(2))
    with pytest.raises(ValueError, match="same order"):
        read_like(X[[1, 0]], read_table(X).schema)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (np.ones((0, 3)), ValueError, "no rows"),
        (pl.DataFrame({"x": [[1]]}), TypeError, "'x' holds nested"),
        (one_column([{}]), TypeError, "'x' holds a dict"),
        (pl.LazyFrame({"x": [1]}), TypeError, "lazy"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "'a'"),
    ],
)
def test_unusable_input_is_refused_by_cause(X, error, message):
    with pytest.raises(error, match=message):
        read_table(X)


def test_schema_survives_json():
    X = pd.DataFrame({"band": pd.cut([1, 5], 2), "mixed": ["a", 2], "when": pd.to_datetime([0, 1])})
    schema = read_table(X).schema
    assert Schema.from_json(schema.to_json()) == schema


@pytest.mark.parametrize("library", [lambda X: X, pl.from_pandas, pa.table])
def test_a_few_rows_are_read_as_they_are_among_many(library):
    X = pd.DataFrame(
        {
            "real": np.float32([0.1, np.nan, -np.inf, 3]),
            "count": [2**60 + 1, 0, -5, 7],
            "flag": [True, False, True, True],
            "nullable": pd.array(FLAGS, "Int64"),
            "word": ["b", "a", None, "new"],
            "shop": pd.Categorical(["7", None, "9", "8"]),
            "code": [2**60 + 1, 2**60, 3, 3],
            "when": pd.to_datetime([1, 2, None, 10**18]),
        }
    )
    schema = read_table(X[:3], categorical=["code"]).schema
    many = read_like(library(pd.concat([X] * 50, ignore_index=True)), schema)
    for row in range(4):
        one = read_like(library(X[row : row + 1].reset_index(drop=True)), schema)
        for column in range(X.shape[1]):
            assert_array_equal(one.column(column), many.column(column)[row])
    with pytest.raises(ValueError, match=r"'real'.*text"):
        read_like(library(X.assign(real="1.5")), schema)


@pytest.mark.parametrize("rows", [[0], [1], [1, 2, 2, 700, 999]])
@pytest.mark.parametrize(
    "columns", [["user", "x"], ["id", "x"], ["id", "n"], ["shop", "x"], ["x", "n"], ["x", "flag"]]
)
def test_a_short_pandas_frame_is_read_as_part_of_a_long_one(columns, rows):
    n = np.arange(3000)
    users = pd.Categorical(np.where(n == 1, None, n.astype(str)))
    X = pd.DataFrame({"user": users, "id": pd.Categorical(2**60 + n), "x": np.float32(n / 7), "n": n})
    X = X.assign(flag=n % 2 == 0, shop=pd.Categorical(n % 7))[columns]
    schema = read_table(X[:800]).schema
    short, long = read_like(X.iloc[rows], schema), read_like(X, schema)
    for column in range(2):
        assert_array_equal(short.column(column), long.column(column)[rows])


RECORDS = [
    {"size": 1.5, "kind": "a", "day": datetime.datetime(2024, 3, 1), "id": 2**60 + 1},
    {"id": 2**60, "day": None, "kind": None, "size": None},
    {"kind": "new", "size": decimal.Decimal(3), "id": 7, "day": datetime.datetime(2020, 1, 1)},
]


def test_dicts_are_read_as_the_rows_of_a_frame():
    frame = pd.DataFrame(RECORDS)
    schema = read_table(frame[:2], categorical=["id"]).schema
    expected = read_like(pd.concat([frame] * 20), schema)
    for X, rows in (RECORDS, slice(3)), *zip(RECORDS, ([0], [1], [2]), strict=True):
        for index in range(4):
            assert_array_equal(read_like(X, schema).column(index), expected.column(index)[rows])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"a": 1}, "missing:\n- b"),
        ({"a": 1, "b": 2, 3: 4}, "unseen.*\n- 3"),
        ({"a": [1], "b": [2]}, "one row"),
    ],
)
def test_a_dict_that_is_no_row_is_refused(record, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        read_like(record, Schema(2, ("a", "b")))
