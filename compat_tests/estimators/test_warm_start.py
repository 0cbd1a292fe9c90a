"""A warm start keeps the earlier trees, and adds as many as help."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from compat_tests.estimators._tables import BRIEF, QUICK, labels, mixed, plain
from screening_plugins import ConjunctionFeatures, ScreeningClassifier, ScreeningRegressor, load

BAGGED = QUICK | {"subsample": 0.7, "colsample_bynode": 0.5, "warm_start": True}


def waves(n_rows, seed, start=0.0):
    rng = np.random.default_rng(seed)
    X = start + rng.uniform(size=(n_rows, 2))
    return X, np.sin(9 * X[:, 0]) + 0.3 * rng.normal(size=n_rows)


def loss_on(model, X, y):
    return np.mean((model.predict(X) - y) ** 2) / 2


def stage(model, X, n_rounds):
    return list(model.staged_predict(X))[n_rounds - 1]


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (ScreeningRegressor(**BAGGED), lambda y: y),
        (ScreeningRegressor(loss="poisson", tree_type="oblivious", **BAGGED), np.abs),
        (ScreeningRegressor(conjunctions=ConjunctionFeatures(2, validate_with=False), **BAGGED), lambda y: y),
        (ScreeningRegressor(loss="quantile", quantile=[0.2, 0.8], **BAGGED), lambda y: y),
        (ScreeningClassifier(**BAGGED), lambda y: labels(y, 3)),
    ],
)
def test_without_screening_it_equals_one_long_fit(model, target, tmp_path):
    X, y = mixed()
    rows = {"X": X, "y": target(y), "eval_set": [(X, target(y))]}
    whole = clone(model).fit(**rows)
    clone(model).set_params(n_estimators=3).fit(**rows).save(tmp_path / "model.json")
    resumed = load(tmp_path / "model.json").set_params(n_estimators=8).fit(**rows)
    assert_allclose(resumed._margins(X), whole._margins(X), atol=1e-12)
    assert_allclose(resumed.eval_losses_, whole.eval_losses_)
    assert_allclose(resumed.feature_importances_, whole.feature_importances_)
    assert pd.DataFrame(resumed.history_).equals(pd.DataFrame(whole.history_))


def test_n_estimators_counts_the_earlier_rounds():
    X, y = plain()
    X = scipy.sparse.csr_array(X)
    model = ScreeningRegressor(**BAGGED).fit(X, y)
    with pytest.warns(UserWarning, match="no round was added"):
        assert model.fit(X, -y).score(X, y) > 0.8
    with pytest.raises(ValueError, match="larger than or equal to 8"):
        model.set_params(n_estimators=7).fit(X, y)
    assert model.set_params(n_estimators="auto").fit(X, y).n_rounds_ == 208
    assert model.set_params(warm_start=False, n_estimators=2).fit(X, y).n_rounds_ == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("first", "second", "n_estimators"),
    [
        pytest.param(slice(1000), slice(1000), 2, id="cut short"),
        pytest.param(slice(1000), slice(1000), "auto", id="finished"),
        pytest.param(slice(150), slice(1000), "auto", id="a table that grew"),
        pytest.param(slice(150), slice(150, 1000), "auto", id="new rows"),
    ],
)
def test_the_stop_is_honest_whichever_rows_were_seen(first, second, n_estimators):
    (X, y), new = waves(1000, 0), waves(5000, 1)
    model = ScreeningRegressor(**BRIEF | {"n_estimators": n_estimators}).fit(X[first], y[first])
    n_rounds, before = model.n_rounds_, model.predict(new[0])
    model.set_params(warm_start=True, n_estimators="auto").fit(X[second], y[second])
    assert_array_equal(stage(model, new[0], n_rounds), before)
    assert loss_on(model, *new) < 1.15 * loss_on(ScreeningRegressor(**BRIEF).fit(X, y), *new)
    assert_allclose(model.held_out_loss_, loss_on(model, *new), rtol=0.2)


def test_rows_that_the_earlier_trees_memorised_do_not_pass_for_held_out_ones():
    X, y = waves(400, 0)
    model = ScreeningRegressor(params="off", learning_rate=0.5, warm_start=True).fit(X, y)
    assert loss_on(model, X, y) < 0.005
    model.set_params(params=None, **BRIEF).fit(X[::-1], y[::-1])
    assert model.n_rounds_ == 200
    assert model.held_out_loss_ > 0.04


def test_more_rounds_on_a_few_old_rows_do_not_spoil_the_model():
    (X, y), new = waves(3000, 0), waves(5000, 1)
    model = ScreeningRegressor(warm_start=True, **BRIEF).fit(X, y)
    before = loss_on(model, *new)
    with pytest.raises(ValueError, match="at least 15 distinct rows"):
        model.fit(*waves(10, 2))
    assert loss_on(model.fit(X[:300], y[:300]), *new) < 1.05 * before


def test_new_rows_of_old_groups_do_not_pass_for_held_out_ones():
    rng = np.random.default_rng(0)
    group = np.tile(np.arange(60), 20)
    X = rng.normal(size=(60, 3))[group] + 0.001 * rng.normal(size=(1200, 3))
    y = rng.normal(size=60)[group] + 0.1 * rng.normal(size=1200)
    model = ScreeningRegressor(warm_start=True, **BRIEF).fit(X[:600], y[:600])
    assert loss_on(model, X[600:], y[600:]) < 0.05
    assert model.fit(X[600:], y[600:], groups=group[600:]).held_out_loss_ > 0.8 * y.var() / 2


def test_a_new_range_is_learnt_though_the_earlier_trees_used_up_the_bins(tmp_path):
    X, y = waves(1000, 0)
    model = ScreeningRegressor(params="off", n_estimators=60, warm_start=True).fit(X, y)
    assert np.diff(model._fitted.forest.bins.offsets).min() > 200
    before = model.predict(X)
    for n_estimators in (90, 120):
        model.set_params(n_estimators=n_estimators, max_depth=5).fit(*waves(1000, n_estimators, start=1))
    model.save(tmp_path / "model.json")
    model, (X_new, y_new) = load(tmp_path / "model.json"), waves(1000, 2, start=1)
    assert_array_equal(stage(model, X, 60), before)
    assert loss_on(model, X_new, y_new) < 0.065
    assert_allclose(model.to_lightgbm().predict(X_new), model.predict(X_new), atol=1e-9)
    assert model.feature_importances_[0] > 0.6
    assert set(model.node_diagnostics()["feature"]) == {None, "x0", "x1"}


@pytest.mark.parametrize("tree_type", ["oblivious", "non_oblivious"])
@pytest.mark.parametrize("n_levels", [6, 200, 300])
def test_new_categories_are_learnt_and_stay_unseen_to_the_earlier_trees(n_levels, tree_type, tmp_path):
    """The new levels sort between the old ones."""
    levels = np.tile(np.arange(2 * n_levels), 12)
    X, y, old = (
        pd.DataFrame({"shop": pd.Categorical(levels)}),
        levels // 2 % 2 + 2.0 * (levels % 4 == 1),
        levels % 2 == 0,
    )
    model = ScreeningRegressor(**QUICK, tree_type=tree_type, warm_start=True).fit(X[old], y[old])
    before = model.predict(X)
    model.set_params(n_estimators=30).fit(X[~old], y[~old]).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    assert_array_equal(stage(model, X, 8), before)
    # An oblivious level takes one category at a time.
    assert model.score(X[~old], y[~old]) > (0.1 if (tree_type, n_levels) == ("oblivious", 200) else 0.95)
    assert_allclose(model.to_lightgbm().predict(X), model.predict(X), atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        ({}, lambda X, y: (X, np.where(X["up"] > 1, "new", y)), "earlier classes"),
        ({}, lambda X, y: (X.drop(columns="up"), y), "up"),
        ({}, lambda X, y: (X.assign(city="new"), y), r"\['city'\] have new categories"),
        ({"monotonic_cst": {"up": 1}}, lambda X, y: (X, y), "need not obey"),
        ({"categorical_features": ["up"]}, lambda X, y: (X, y), r"\['up'\], which the earlier fit"),
        ({"conjunctions": None}, lambda X, y: (X, y), "conjunctions"),
    ],
)
def test_what_the_earlier_trees_cannot_take_is_refused(arguments, change, message):
    X, y = mixed(100)
    y = labels(y, 2)
    model = ScreeningClassifier(conjunctions=ConjunctionFeatures(1, validate_with=False), **BAGGED).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.set_params(n_estimators=9, **arguments).fit(*change(X, y))
    assert model.n_rounds_ == 8


def test_another_loss_is_refused():
    X, y = plain()
    model = ScreeningRegressor(**BAGGED).fit(X, np.exp(y)).set_params(n_estimators=9, loss="gamma")
    with pytest.raises(ValueError, match="needs the loss"):
        model.fit(X, np.exp(y))


@pytest.mark.parametrize("kind", ["plain", "groups", "X_val"])
def test_small_batches_spoil_neither_the_model_nor_its_intervals(kind):
    (X, y), new = waves(1300, 0), waves(3000, 1)
    model = ScreeningRegressor(warm_start=True, **BRIEF).fit(X[:1000], y[:1000])
    before, bounds = loss_on(model, *new), model.predict_interval(new[0], 0.99)
    more = {
        "groups": {"groups": np.arange(20)},
        "X_val": dict(zip(["X_val", "y_val"], waves(200, 2), strict=True)),
    }
    for rows in np.arange(1000, 1300).reshape(-1, 20):
        model.fit(X[rows], y[rows], **more.get(kind, {}))
    assert loss_on(model, *new) < 1.02 * before
    if kind == "X_val":
        assert_allclose(model.eval_losses_[-1, 0], loss_on(model, *waves(200, 2)))
    else:
        assert_allclose(np.diff(model.predict_interval(new[0], 0.99)), np.diff(bounds), rtol=0.1)


def test_a_small_batch_that_clearly_differs_is_followed():
    (X, y), (X_new, y_new) = waves(1040, 0), waves(3000, 1)
    model = ScreeningRegressor(warm_start=True, **BRIEF).fit(X[:1000], y[:1000]).fit(X[1000:], y[1000:] + 2)
    assert abs(np.mean(model.predict(X_new) - y_new) - 2) < 0.2


def test_intervals_outlive_a_small_batch_of_new_categories():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.choice(list("bcdefg"), 2000), "x": rng.normal(size=2000)})
    y = X.x + np.where(X.shop == "c", 3, 0.3) * rng.normal(size=2000)
    model = ScreeningRegressor(warm_start=True, **BRIEF).fit(X[20:], y[20:])
    before = np.diff(model.predict_interval(X))
    model.fit(X[:20].assign(shop="a"), y[:20])
    assert np.median(np.abs(np.diff(model.predict_interval(X)) / before - 1)) < 0.01
    assert np.diff(model.predict_interval(X[X.shop == "c"])).mean() > 5


def test_a_derived_column_that_two_fits_select_is_listed_once():
    X = np.random.default_rng(0).lognormal(size=(1200, 2))
    y = np.tanh(3 * np.log(X[:, 0] / X[:, 1]))
    model = ScreeningRegressor(features="auto", warm_start=True, learning_rate=0.5, n_jobs=1)
    model.fit(X[:400], y[:400]).fit(X[400:], 3 * y[400:])
    assert model.features_.expressions_.count("x0 / x1") == 1
    assert model.score(X[:400], 3 * y[:400]) > 0.99
