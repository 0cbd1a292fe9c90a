"""`explain` gives the margin's Shapley values in the user's columns, and shap can plot them."""

import pickle
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from compat_tests.estimators._tables import QUICK, plain
from compat_tests.exports._models import FITS, LATER, fitted
from screening_plugins import ScreeningRegressor, _explaining, _exporting

shap = pytest.importorskip("shap")
TOLERANCE = 2e-5 if _explaining._has_fast_xgboost() else 1e-11


@pytest.mark.parametrize("kind", FITS)
def test_values_add_up_to_the_margin(kind):
    model = fitted(kind)
    found, margins = model.explain(LATER), model._margins(LATER).T.squeeze()
    assert isinstance(found, shap.Explanation)
    assert found.shape == (*LATER.shape, *margins.shape[1:])
    assert found.feature_names == list(LATER)
    expected = model.predict(LATER) if kind == "quantiles" else margins
    assert_allclose(found.values.sum(axis=1) + found.base_values, expected, atol=TOLERANCE)


def test_values_are_shapleys_where_columns_are_independent():
    """On a full grid, TreeSHAP's walk by covers is the plain mean over the unknown columns."""
    X = (
        pd.MultiIndex.from_product([[0.0, 1, 2], [0.0, 1], list("abcd"), range(5)])
        .to_frame(False)
        .iloc[:, :3]
    )
    X.columns = ["a", "b", "c"]
    model = ScreeningRegressor(**QUICK).fit(X, X["a"] * X["b"] + X["b"] * X["c"].isin(["a", "d"]) - X["a"])
    margins, expected = pd.Series(model.predict(X)), pd.DataFrame(0.0, X.index, X.columns)
    for order in permutations(X):
        before = margins.mean()
        for size, name in enumerate(order, 1):
            after = margins.groupby([X[known] for known in order[:size]]).transform("mean")
            expected[name], before = expected[name] + (after - before) / 6, after
    assert_allclose(model.explain(X).values, expected, atol=TOLERANCE)


def test_a_columns_encodings_are_one_player_unless_their_sets_are_too_large(monkeypatch):
    model = fitted("regression")
    assert model._fitted.columns
    with pytest.warns(UserWarning, match="user"):
        booster = model.to_lightgbm()
    exact = booster.predict(LATER.astype({"user": "category"}), pred_contrib=True)[:, :-1]
    assert_allclose(model.explain(LATER).values, exact, atol=TOLERANCE)
    monkeypatch.setattr(_exporting, "_MOST_MEMBERS", 0)
    apart = model.to_lightgbm(encoded=True).predict(model.export_input(LATER), pred_contrib=True)
    summed = np.c_[apart[:, :4], apart[:, 4:-1].sum(axis=1)]
    assert_allclose(pickle.loads(pickle.dumps(model)).explain(LATER).values, summed, atol=TOLERANCE)


@pytest.mark.parametrize("uses_xgboost", [False, True])
def test_either_host_explains_what_its_export_would_refuse(uses_xgboost, monkeypatch):
    pytest.importorskip("xgboost")
    monkeypatch.setattr(_explaining, "_has_fast_xgboost", lambda: uses_xgboost)
    monkeypatch.setattr(_explaining, "_NODES_A_BATCH", 1000)
    level = np.arange(200) % 8
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(level % 2, "s")
    X = pd.DataFrame({"day": day, "tiny": 1e-37 * (level // 2 % 2), "band": pd.cut(level // 4, 2)})
    model = ScreeningRegressor(**QUICK).fit(X, 1e9 + level)
    found = model.explain(X)
    assert np.all(np.abs(found.values) > 0.1)
    assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X), rtol=0, atol=1e-5)


def test_a_refit_is_explained_anew_and_sparse_rows_as_dense_ones():
    X, y = plain()
    X = np.where(X > 0, X, 0)
    model = ScreeningRegressor(**QUICK).fit(X, y)
    first = model.explain(X[:5]).values
    rows = scipy.sparse.csr_array(X)
    assert_allclose(model.fit(rows, -y).explain(rows[:5]).values, -first, atol=1e-5)


@pytest.mark.parametrize("kind", ["regression", "three classes"])
def test_shap_plots_it(kind):
    pytest.importorskip("matplotlib").use("agg")
    pyplot, found = pytest.importorskip("matplotlib.pyplot"), fitted(kind).explain(LATER[:30])
    found = found if kind == "regression" else found[:, :, "top"]
    shap.plots.waterfall(found[0], show=False)
    texts = [label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()]
    assert f"{LATER['user'][0]} = user" in texts
    for plot, part in [("beeswarm", found), ("bar", found), ("bar", found[0]), ("heatmap", found)]:
        pyplot.close("all")
        getattr(shap.plots, plot)(part, show=False)
    for column in "up", "city":
        shap.plots.scatter(found[:, column], color=found, show=False)
    pyplot.close("all")
