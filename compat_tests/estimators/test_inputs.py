"""Tables that broke similar tools, through a whole fit."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import BRIEF, QUICK, mixed, plain
from screening_plugins import ScreeningBooster, ScreeningClassifier, ScreeningRegressor, load

MODELS = [
    lambda: ScreeningRegressor(**BRIEF),
    lambda: ScreeningClassifier(**BRIEF),
    lambda: ScreeningBooster(objective="binary"),
]


def refit(X, y):
    return ScreeningRegressor(**QUICK).fit(X, y).predict(X)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "int64[pyarrow]"])
def test_nullable_columns_give_the_model_of_floats(dtype):
    y = [1, 2, 7, 1] * 20
    expected = refit(np.array([[1], [0], [np.nan], [1]] * 20), y)
    assert len(set(expected)) == 3
    assert_array_equal(refit(pd.DataFrame({"x": pd.array([1, 0, None, 1] * 20, dtype)}), y), expected)


def test_every_container_gives_one_model():
    X, y = mixed()
    X = X.drop(columns="shop")
    text = X.assign(city=X["city"].astype("str").where(X["city"].notna()))
    spellings = [
        text,
        X.astype({"city": object}),
        pl.from_pandas(X),
        pa.table(X),
        pa.table(pl.from_pandas(X)),
        pa.table(pl.from_pandas(text)),
        pa.concat_tables([pa.table(part.astype({"city": "category"})) for part in (text[:3], text[3:])]),
        X.to_numpy(),
        X.to_numpy().tolist(),
    ]
    spellings.append(pl.from_pandas(text).cast({"city": pl.Enum(list("zcabdefgh"))}))
    expected = refit(X, y)
    for spelling in spellings:
        assert_array_equal(refit(spelling, y), expected)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_sparse_input_gives_the_dense_model(layout):
    X, y = plain()
    X[np.abs(X) < 1] = 0
    assert_array_equal(refit(scipy.sparse.coo_array(X).asformat(layout), y), refit(X, y))


def test_rows_predict_alike_alone_and_under_other_codes():
    X, y = mixed()
    model = ScreeningRegressor(**QUICK).fit(X, y)
    for row, expected in enumerate(model.predict(X)[:20]):
        alone = X.iloc[[row]].astype({"city": object, "shop": int})
        assert model.predict(alone) == expected
        assert model.predict(alone.astype({"city": "category", "shop": "category"})) == expected


def test_an_unseen_category_is_treated_as_missing():
    X, y = mixed()
    model = ScreeningRegressor(**QUICK).fit(X, y)
    assert_array_equal(model.predict(X.assign(city="new")), model.predict(X.assign(city=None)))


@pytest.mark.parametrize(("before", "after"), [(int, str), (str, int)])
def test_categories_that_changed_type_are_not_taken_for_unseen_ones(before, after):
    X, y = mixed()
    model = ScreeningRegressor(**QUICK).fit(X.assign(shop=X["shop"].cat.rename_categories(before)), y)
    with pytest.raises(ValueError, match=r"'shop' held .* the same type"):
        model.predict(X.assign(shop=X["shop"].cat.rename_categories(after)))


@pytest.mark.filterwarnings("error")
def test_numbers_read_as_text_are_pointed_out_unless_they_are_meant_as_categories():
    X, y = plain()
    X = pd.DataFrame({"charge": [" ", *map(str, X[1:, 0])], "doors": ["2", "4"] * 250})
    with pytest.warns(UserWarning, match="'charge' holds text"):
        refit(X, y)
    refit(X.astype("category"), y)
    ScreeningRegressor(categorical_features=["charge"], **QUICK).fit(X, y)


@pytest.mark.parametrize("X", ["table.csv", {"x": [1, 2]}, np.zeros(2, [("x", float)])])
def test_what_is_not_a_table_is_named(X):
    with pytest.raises(TypeError, match=r"not (str|dict|a structured array)"):
        refit(X, [0, 1])


@pytest.mark.parametrize("make", MODELS)
def test_changed_columns_are_named(make):
    X, y = mixed(100)
    model = make().fit(X, y > 1)
    for changed, name in (
        (X.iloc[:, ::-1], "shop"),
        (X.drop(columns="up"), "up"),
        (X.assign(extra=1), "extra"),
    ):
        with pytest.raises(ValueError, match=f"- {name}"):
            model.predict(changed)


def test_datetimes_are_numbers():
    X = pd.DataFrame({"when": pd.date_range("2018-01-01", periods=100, unit="ns")})
    model = ScreeningClassifier(**QUICK).fit(X, X["when"] > "2018-02-10")
    assert_array_equal(model.predict(X.astype("datetime64[s]")), X["when"] > "2018-02-10")


@pytest.mark.parametrize("pair", [(20180131, 20180132), (0.1, np.nextafter(0.1, 1)), (-np.inf, np.inf)])
def test_neighbouring_values_are_told_apart(pair, tmp_path):
    X, y = np.array(pair * 50)[:, None], np.array([0, 1] * 50)
    model = ScreeningClassifier(**QUICK).fit(X, y)
    model.save(tmp_path / "model.json")
    threshold = model.node_diagnostics()["threshold"][0]
    probes = np.array([*pair, np.nextafter(threshold, -np.inf), threshold, np.nextafter(threshold, np.inf)])
    for fitted in (model, load(tmp_path / "model.json")):
        assert_array_equal(fitted.predict(probes[:, None]), [0, 1, 0, 0, 1])


@pytest.mark.parametrize("make", MODELS)
def test_rows_of_weight_zero_are_as_if_dropped(make):
    X, y = mixed(200)
    y = (y > 1).astype(int)
    wild = X[:10].assign(up=np.float32(50_000), city="wild")
    padded = (
        pd.concat([X[:70], wild, X[70:]]),
        np.insert(y, 70, [2] * 10),
        np.insert(np.ones(200), 70, [0] * 10),
    )
    margins = [model._margins(padded[0]) for model in (make().fit(*padded), make().fit(X, y))]
    assert_allclose(*margins, atol=1e-12)


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(
    ("n_rows", "y", "weights", "cause"),
    [
        (2, [0, np.nan], None, "NaN"),
        (2, [0, np.inf], None, "infinity"),
        (2, [0, 1], [1, -1], "negative"),
        (2, np.ma.masked_array([0, 1], [False, True]), None, "masked"),
        (0, [], None, "no rows"),
    ],
)
def test_unusable_targets_name_the_cause(make, n_rows, y, weights, cause):
    with pytest.raises(ValueError, match=cause):
        make().fit(np.ones((n_rows, 1)), y, weights)


@pytest.mark.parametrize("make", MODELS[1:])
def test_one_class_is_refused(make):
    with pytest.raises(ValueError, match="one class"):
        make().fit(np.eye(3), [1, 1, 1])


@pytest.mark.parametrize("classes", [["no", "yes"], [-1, 1], [False, True]])
def test_labels_come_back_as_given(classes):
    X, _ = plain()
    y = np.array(classes)[(X[:, 0] > 0).astype(int)]
    model = ScreeningClassifier(**QUICK).fit(X, y)
    assert model.predict(X).dtype == y.dtype
    assert model.score(X, y) > 0.98


@pytest.mark.parametrize(
    "convert", [np.asarray, np.asfortranarray, pd.DataFrame, lambda X: X.astype(np.int16)]
)
def test_a_fit_does_not_copy_its_input(convert):
    X = convert(np.random.default_rng(0).integers(0, 9, (40_000, 100)).astype(np.float32))
    tracemalloc.start()
    ScreeningRegressor(n_estimators=1, max_depth=1, params="off").fit(X, np.arange(40_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * (2 * 100 + 64)


def test_a_few_rows_with_many_levels_predict_as_in_a_batch():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(400, size=2000), rng.normal(size=2000), rng.integers(3, size=2000)])
    model = ScreeningRegressor(categorical_features=[0, 2], **QUICK).fit(X, np.sin(X).sum(axis=1))
    assert model._fitted.columns
    X[0, 0], X[1, 0], X[2, 0], X[3, 2], X[4] = np.nan, 777, 0.5, -1, 0
    expected = model.predict(X)
    assert_array_equal([model.predict(row[None])[0] for row in X[:40]], expected[:40])
    for n_rows in 0, 6, 20:
        assert_array_equal(model.predict(X[:n_rows]), expected[:n_rows])
