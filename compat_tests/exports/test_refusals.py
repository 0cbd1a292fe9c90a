"""Given the training table's kind of input, an export is right, or something raises. It is never wrong."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from compat_tests.estimators._tables import QUICK, mixed, plain
from compat_tests.exports._hosts import HOSTS, export, margins, matrix
from screening_plugins import RuleRegressor, ScreeningRegressor, load
from screening_plugins.catboost import make_pool
from screening_plugins.trees import _host_inputs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LEVEL = np.arange(120) % 4
DAYS = pd.to_datetime(["2020-01-01", "2020-03-01", "2021-01-01", "2022-01-01"])[LEVEL]
DECLARED = {"categorical_features": [0]}


def frame(values, **more):
    return pd.DataFrame({"x": values, **more})


def pick(*values):
    return np.array(values)[LEVEL]


def fitted(X, **settings):
    return ScreeningRegressor(**QUICK, tree_type="oblivious", **settings).fit(X, pick(0, 3, 1, 7))


# The table, the estimator's settings, and for XGBoost, LightGBM and CatBoost whether the export is exact on
# that very table, is refused, or the host itself refuses the table.
CASES = {
    "close integers": (frame(pick(20180131, 20180132, 20180133, 7)), {}, "refused exact refused"),
    "close reals": (frame(pick(1, 1 + 1e-12, 1 + 2e-12, 1 + 3e-12)), {}, "refused exact refused"),
    "tiny numbers": (frame(pick(0, 1e-37, 1e-36, 1)), {}, "refused refused refused"),
    "signs": (frame(pick(-1, 1, -1, 1)), {}, "exact exact exact"),
    "rounding noise": (frame(pick(0.3, 0.1 + 0.2, 0.5, 1)), {}, "exact exact exact"),
    "integer matrix": (pick(20180131, 20180132, 20180133, 7)[:, None], {}, "refused refused refused"),
    "datetimes": (frame(DAYS), {}, "host host refused"),
    "datetime matrix": (DAYS.to_numpy()[:, None], {}, "host refused refused"),
    "dates as text": (frame(DAYS.astype(str)), {}, "refused host host"),
    "intervals": (frame(pd.cut(LEVEL, 4)), {}, "refused refused host"),
    "real categories": (frame(pd.Categorical(pick(0.5, 3, 1, 2.5))), {}, "refused exact host"),
    "bytes": (frame(pd.Categorical(pick(b"d", b"b", b"c", b"a"))), {}, "refused refused exact"),
    "text": (frame(pick(*"dbca")), {}, "host host exact"),
    "polars numbers": (pl.DataFrame({"x": pick(30, 2, 1, 4)}), DECLARED, "exact exact exact"),
    "polars negative numbers": (pl.DataFrame({"x": pick(-1, 2, 1, 4)}), DECLARED, "refused refused exact"),
    "Boolean categories": (frame(pd.Categorical(LEVEL % 2 == 0)), {}, "refused exact exact"),
    "numbers as categories": (frame(pick(30, 2, 1, 0)), DECLARED, "exact host exact"),
    "numbers beside text": (
        frame(pick(30, 2, 1, 0), w=pd.Categorical(pick(*"aabb"))),
        DECLARED,
        "host host exact",
    ),
    "negative categories": (frame(pick(-1, 2, 1, 0)), DECLARED, "refused refused exact"),
    "negative categories of a matrix": (pick(-1, 2, 1, 0)[:, None], DECLARED, "refused refused exact"),
    "sparse with NaN": (scipy.sparse.csr_matrix(pick(0, np.nan, 1, 2)[:, None]), {}, "refused exact exact"),
}


def predict(exported, host, X):
    return exported.predict(X, thread_count=1) if host == "catboost" else margins(exported, host, X)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("case", CASES)
def test_an_export_is_exact_or_something_raises(case, host, tmp_path):
    X, settings, outcomes = CASES[case]
    fitted(X, **settings).save(tmp_path / "model.json")
    model, outcome = load(tmp_path / "model.json"), outcomes.split()[HOSTS.index(host)]
    if host == "lightgbm" and "polars" in case:
        pytest.importorskip(host, minversion="4.7")
    if outcome == "exact":
        assert_allclose(predict(export(model, host), host, X), model.predict(X), atol=1e-5)
    elif outcome == "refused":
        with pytest.raises(ValueError, match="cannot be exported exactly"):
            export(model, host)
    else:
        with pytest.warns(UserWarning, match=r"\['x0?'\]"):
            exported = export(model, host)
        if case == "dates as text":
            X = X.astype("category")
        with pytest.raises(Exception, match=r"(?i)type|real|categor|convert|cat_feature"):
            predict(exported, host, X)


@pytest.mark.parametrize("case", CASES)
def test_encoded_input_is_the_way_out(case):
    X, settings, _ = CASES[case]
    model = fitted(X, **settings)
    for host in "lightgbm", "xgboost":
        found = margins(export(model, host, encoded=True), host, model.export_input(X).astype(np.float32))
        assert_allclose(found, model.predict(X), atol=1e-5)


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_encoded_input_covers_missing_and_unseen_categories(host):
    X, y = mixed()
    model = ScreeningRegressor(**QUICK).fit(X, y)
    later = X.assign(city=X["city"].cat.rename_categories({"a": "new"}))
    found = margins(export(model, host, encoded=True), host, model.export_input(later))
    assert_allclose(found, model.predict(later), atol=1e-5)


def test_numbers_are_their_own_codes_in_xgboost_whatever_their_type():
    X = frame(pick(30, 2, 1, 0))
    model, later = fitted(X, **DECLARED), X[X["x"] != 1].astype("category")
    assert_allclose(margins(export(model, "xgboost"), "xgboost", later), model.predict(later), atol=1e-5)


def test_catboost_refuses_times_which_it_would_read_as_nanoseconds():
    with pytest.raises(ValueError, match="misread the times"):
        export(fitted(frame(DAYS)), "catboost")


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_times_converted_as_the_warning_says(host):
    model, seconds = fitted(frame(DAYS)), frame((DAYS - pd.Timestamp(0)).total_seconds())
    assert_allclose(margins(export(model, host), host, seconds), model.predict(frame(DAYS)), atol=1e-5)


@pytest.mark.parametrize("values", [pd.cut(LEVEL, 4), pd.Categorical(pick(0.5, 3, 1, 2.5))])
def test_catboost_reads_any_category_through_make_pool(values):
    model, X = fitted(frame(values)), frame(values)
    assert_allclose(predict(export(model, "catboost"), "catboost", make_pool(X)), model.predict(X))


def test_lightgbm_reads_arrow_numbers_as_the_model_does_or_raises():
    X, later = pa.table({"x": pick(30, 2, 1, 4)}), pa.table({"x": [4, 30, 3, None, 1, 2, -1, 99]})
    model = fitted(X, **DECLARED)
    assert_allclose(export(model, "lightgbm").predict(later), model.predict(later))
    with pytest.raises(ValueError, match=r"\['x'\] for codes"):
        export(fitted(X.to_pandas().astype("category")), "lightgbm").predict(later)


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_a_fraction_is_not_taken_for_the_category_below_it(host):
    X = pick(3.0, 2, 1, 0)[:, None]
    model = fitted(X, **DECLARED)
    exported = export(model, host)
    for rows in X + 0.5, scipy.sparse.csr_matrix(X + 0.5):
        with pytest.raises(ValueError, match=r"\['x0'\] are not whole"):
            margins(exported, host, rows)
    saved = pickle.dumps(exported)
    assert b"screening_plugins" not in saved
    assert_allclose(margins(pickle.loads(saved), host, X), model.predict(X), atol=1e-5)


@pytest.mark.parametrize(("seen", "unseen"), [("bdfh", "c"), ([10, 20, 30, 40], 15)])
def test_a_rule_model_in_xgboost_takes_no_unseen_category_for_its_neighbour(seen, unseen):
    X = frame(pd.Categorical(pick(*seen)))
    model = RuleRegressor().fit(X, pick(0, 3, 1, 7))
    exported, later = export(model, "xgboost"), frame(pd.Categorical([unseen]))
    assert_allclose(exported.inplace_predict(X), model.predict(X), atol=1e-5)
    for rows in later, matrix(later), *([pl.from_pandas(later)] if unseen == "c" else []):
        with pytest.raises(
            ValueError, match=r"unseen categories|not in the training set|not support `polars"
        ):
            (exported.predict if hasattr(rows, "num_row") else exported.inplace_predict)(rows)


def test_an_unseen_accent_does_not_shift_xgboosts_other_categories():
    names = ["bern", "lima", "oslo", "rome"]
    exported = export(fitted(frame(pd.Categorical(pick(*names)))), "xgboost")
    later = frame(pd.Categorical([*names, "bogotá"]))
    for call in exported.inplace_predict, lambda rows: margins(exported, "xgboost", rows):
        with pytest.raises(
            ValueError, match=r"unseen categories|not in the training set|not support `polars"
        ):
            call(later)


@pytest.mark.parametrize(
    ("seen", "unseen"),
    [(["b", "d", "dd", ""], ["a", "c", "da", "ddd"]), ([10, 11, 20, 30], [5, 12, 19, 99])],
)
def test_xgboost_takes_no_unseen_category_for_its_neighbour(seen, unseen):
    model = fitted(frame(pd.Categorical(pick(*seen))))
    exported = export(model, "xgboost")
    for value in [*seen, *unseen]:
        X = frame(pd.Categorical([value]))
        if value in seen or pytest.importorskip("xgboost").__version__ < "3.3":
            assert_allclose(margins(exported, "xgboost", X), model.predict(X), atol=1e-5)
        else:
            with pytest.raises(ValueError, match="not in the training set"):
                margins(exported, "xgboost", X)


def test_outputs_that_float32_would_lose_are_refused():
    X, y = plain()
    with pytest.raises(ValueError, match="large constant"):
        export(ScreeningRegressor(**QUICK).fit(X, y + 1e8), "xgboost")


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_sets_that_would_fill_the_memory_are_refused(host, monkeypatch):
    monkeypatch.setattr(_host_inputs, "MAX_SET_BYTES", 10_000)
    model = fitted(pick(10**6, 10**6 + 7, 10**6 + 8, 10**6 + 9)[:, None], **DECLARED)
    with pytest.raises(ValueError, match="encoded=True"):
        export(model, host)
    assert export(model, host, encoded=True) is not None
