"""What `Screened` does with each host's settings and tables."""

import pickle
import warnings

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import xgboost
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.metrics import ndcg_score

from compat_tests.screened._hosts import customers, every_host, make, numbers, untidy
from screening_plugins import DerivedFeatures, Screened
from screening_plugins.catboost._pilot import CatBoostPilot

OFFSETS = {"xgboost": "base_margin", "lightgbm": "init_score", "catboost": "baseline"}
ARITHMETIC = DerivedFeatures(4, kinds=["arithmetic"])


def ratios(n_rows=600, seed=0):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.lognormal(size=(n_rows, 3)), columns=["debt", "income", "noise"])
    return X, np.sin(2 * np.log(X.debt / X.income)) + generator.normal(scale=0.1, size=n_rows)


@every_host
def test_a_default_round_count_is_lifted_and_a_given_one_is_a_limit(host):
    X, y = numbers(200)
    default, rate = (1000, 0.004) if host == "catboost" else (100, 0.02)
    assert Screened(make(host, learning_rate=rate)).fit(X, y).n_rounds_ > default
    with pytest.warns(ConvergenceWarning, match="limit of 7 rounds"):
        model = Screened(make(host, learning_rate=0.02, n_estimators=7)).fit(X, y)
    assert model.n_rounds_ == 7
    assert model.estimator_.get_params()["learning_rate"] == 0.02


def test_lightgbm_keeps_a_default_that_was_set_by_name():
    with pytest.warns(ConvergenceWarning, match="limit of 100 rounds"):
        Screened(make("lightgbm", learning_rate=0.005)).set_params(estimator__n_estimators=100).fit(
            *numbers()
        )


@every_host
def test_the_fitted_host_is_plain_and_the_given_one_untouched(host):
    given, (X, y) = make(host, learning_rate=None, n_estimators=300), numbers()
    before = repr(given.get_params())
    model = Screened(given).fit(X, y)
    assert repr(given.get_params()) == before
    assert type(model.estimator_) is type(given)
    assert b"screening_plugins" not in pickle.dumps(model.estimator_)
    np.testing.assert_array_equal(model.estimator_.predict(X), model.predict(X))
    assert model.score(*numbers(seed=1)) > 0.88


@every_host
def test_text_gaps_dates_and_odd_names(host):
    (X, y), (new, truth) = untidy(), untidy(seed=5)
    model = Screened(make(host)).fit(X, y)
    assert model.score(new, truth) > 0.9
    expected = model.predict(new)
    np.testing.assert_array_equal(model.estimator_.predict(model.host_input(new)), expected)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), expected)
    np.testing.assert_array_equal(Screened(make(host)).fit(pl.from_pandas(X), y).predict(new), expected)
    np.testing.assert_array_equal([model.predict(new[row : row + 1])[0] for row in range(8)], expected[:8])
    np.testing.assert_array_equal(
        model.predict(new.assign(town="Rome")), model.predict(new.assign(town=None))
    )


@every_host
@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [9, 3, 5]], ids=str)
def test_labels(host, labels):
    X, y = numbers()
    y = np.array(labels)[pd.qcut(y, len(labels), labels=False)]
    model = Screened(make(host, "Classifier")).fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    np.testing.assert_array_equal(model.classes_[model.predict_proba(X).argmax(axis=1)], model.predict(X))
    assert model.score(X, y) > 0.8


def test_catboost_weighs_classes_in_any_order():
    X, y = numbers()
    y = np.where(y > 1, "a", "b")
    found = [
        Screened(make("catboost", "Classifier", class_weights=weights)).fit(X, y).predict_proba(X)
        for weights in ({"b": 9, "a": 1}, [1, 9], None)
    ]
    np.testing.assert_array_equal(found[0], found[1])
    assert found[0][:, 1].mean() > found[2][:, 1].mean() + 0.03


@every_host
@pytest.mark.parametrize("structure", ["groups", "time"])
@pytest.mark.filterwarnings("ignore:Training reached its limit")
def test_the_held_out_loss_is_that_of_new_groups_or_later_rows(host, structure):
    X, y, groups = customers()
    told = Screened(make(host)).fit(X, y, **{structure: groups})
    blind = Screened(make(host, n_estimators=100)).fit(X, y, groups=np.arange(len(y)))
    assert told.held_out_loss_ > 1 > 3 * blind.held_out_loss_
    assert told.n_rounds_ < blind.n_rounds_ / 3


@every_host
def test_scoring(host):
    X, y = numbers()
    model = Screened(make(host, "Classifier"), scoring="roc_auc").fit(X, y > 1)
    assert 0.9 < model.held_out_score_ < 0.995
    model = Screened(make(host), scoring="neg_mean_squared_error").fit(X, y)
    assert model.held_out_score_ == pytest.approx(-2 * model.held_out_loss_, rel=1e-3)


@every_host
def test_weights_and_offsets(host):
    X, y = numbers()
    offsets, weights = np.random.default_rng(1).normal(scale=30, size=400), np.arange(400) % 4
    spoilt = np.where(weights, y, 1e3) + offsets
    model = Screened(make(host)).fit(X, spoilt, weights, **{OFFSETS[host]: offsets})
    assert model.held_out_loss_ < 0.4
    assert np.std(model.predict(X) - y) < 0.7


@every_host
def test_the_users_own_early_stopping(host):
    X, y = untidy()
    labels = np.where(y > 1, "high", "low")
    opposite = [(X[:100], np.where(y > 1, "low", "high")[:100])]
    model = Screened(make(host, "Classifier", early_stopping_rounds=2)).fit(X, labels, eval_set=opposite)
    assert model.n_rounds_ == 1


def test_the_users_own_callbacks_see_the_models_rounds_alone():
    class Counter(xgboost.callback.TrainingCallback):
        n_calls = 0

        def after_iteration(self, *_):
            self.n_calls += 1
            return is_catboost

        def __call__(self, _):
            self.n_calls += 1

    is_catboost = False
    model = Screened(make("xgboost", callbacks=[Counter()])).fit(*numbers())
    assert [one.n_calls for one in model.estimator_.callbacks] == [model.n_rounds_]
    for host in "lightgbm", "catboost":
        counter, is_catboost = Counter(), host == "catboost"
        assert Screened(make(host)).fit(*numbers(), callbacks=[counter]).n_rounds_ == counter.n_calls


@every_host
def test_rankers_take_queries_in_any_order(host):
    X, y = numbers(480)
    grades, queries = pd.qcut(y, 4, labels=False), np.arange(480) % 40
    weights = 1.0 + queries % 2
    model = Screened(make(host, "Ranker")).fit(X, grades, weights, groups=queries)
    by_query = [one.reshape(12, 40).T for one in (2.0**grades - 1, model.predict(X))]
    assert model.score(X, grades, groups=queries) == pytest.approx(ndcg_score(*by_query, k=10), abs=0.01)
    assert model.score(X, grades, groups=queries) > 0.93

    order = np.argsort(queries, kind="stable")
    own = {"xgboost": "qid", "catboost": "group_id"}
    spelt = {own[host]: queries[order]} if host in own else {"group": [12] * 40}
    same = Screened(make(host, "Ranker")).fit(X[order], grades[order], weights[order], **spelt)
    np.testing.assert_array_equal(same.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="needs the query of each row"):
        model.fit(X, grades)


@every_host
def test_derived_columns_help_and_are_explained_in_the_users_own(host):
    (X, y), (new, truth) = ratios(), ratios(seed=1)
    plain, model = (Screened(make(host), features).fit(X, y) for features in (None, ARITHMETIC))
    assert 1 - model.score(new, truth) < 0.6 * (1 - plain.score(new, truth))
    assert model.host_input(new).shape[1] == 3 + len(model.features_.expressions_)
    found = model.explain(new)
    assert found.feature_names == list(X)
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(new), atol=1e-4)
    assert np.abs(found.values).mean(axis=0).argmin() == model.feature_importances_.argmin() == 2


@every_host
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifiers_explanation_adds_up(host, n_classes):
    X, y = untidy()
    model = Screened(make(host, "Classifier")).fit(X, pd.qcut(y, n_classes, labels=False))
    found, margins = model.explain(X[:20]), model.decision_function(X[:20])
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, margins, atol=1e-4)
    if n_classes == 2:
        np.testing.assert_allclose(expit(margins), model.predict_proba(X[:20])[:, 1], atol=1e-6)


@every_host
def test_sparse_rows(host):
    X, y = numbers()
    X = scipy.sparse.csc_array(X.clip(0))
    model = Screened(make(host)).fit(X, y)
    found = model.explain(X)
    np.testing.assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(X), atol=1e-4)
    assert model.score(X, y) > 0.6


@pytest.mark.parametrize(("host", "loss"), [("xgboost", None), ("catboost", "MultiRMSE")])
def test_several_targets(host, loss):
    X, y = numbers()
    targets = np.column_stack([y, X[:, 2]])
    assert Screened(make(host, loss_function=loss), scoring="r2").fit(X, targets).score(X, targets) > 0.9


def test_catboosts_declared_categories_join_the_text_ones():
    X, y = untidy()
    X["code"] = np.where(np.arange(400) % 7, np.arange(400) % 3, np.nan)
    model = Screened(make("catboost", cat_features=["code"])).fit(X, y)
    assert model.estimator_.get_cat_feature_indices() == [2, 5]


def test_a_catboost_pilot_in_stages_is_one_run(tmp_path):
    X, y = untidy()
    X = X[["size [m]", "town"]].fillna("none")
    pools = [catboost.Pool(X[rows], y[rows], cat_features=["town"]) for rows in (slice(300), slice(300, 400))]
    params = {"learning_rate": 0.2, "eval_metric": "RMSE", "use_best_model": False, "verbose": 0}
    pilot = CatBoostPilot(params | {"thread_count": 1}, *pools, str(tmp_path))
    losses = np.concatenate([pilot.run(n_rounds) for n_rounds in (1, 7, 12)])
    whole = make("catboost", max_depth=None, iterations=20, **params).fit(pools[0], eval_set=pools[1])
    errors = np.array(list(whole.staged_predict(pools[1]))) - y[300:]
    np.testing.assert_allclose(losses, (errors**2).mean(axis=1) / 2, rtol=1e-5)
    np.testing.assert_allclose(pilot.margins()[0], whole.predict(pools[1]), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Screened(Ridge()), "not Ridge"),
        (Screened(xgboost.XGBRFRegressor()), "XGBRFRegressor is a random forest"),
        (Screened(lightgbm.DaskLGBMRegressor()), "DaskLGBMRegressor trains on a cluster"),
        (Screened(make("xgboost", "Ranker"), scoring="r2"), "knows no queries"),
        (Screened(make("catboost", text_features=[0])), "text_features"),
        (Screened(make("xgboost"), features="all"), "features must be"),
        (Screened(make("xgboost", missing=-999), "auto"), "missing would not hold"),
        (Screened(make("xgboost", objective="survival:cox"), "auto"), "survival"),
        (Screened(make("lightgbm", mc=[1, 0, 0]), "auto"), "mc would not hold"),
        (Screened(make("catboost", ignored_features=[0]), "auto"), "ignored_features would not hold"),
    ],
)
def test_refusals(model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(*numbers())


@every_host
@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_rows_and_no_evaluation_sets(host, n_classes):
    X, y = untidy()
    model = Screened(make(host, "Classifier", n_estimators=3, learning_rate=0.9))
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, np.digitize(y, np.quantile(y, [0.4, 0.7][: n_classes - 1])), eval_set=[])
    for method in model.predict, model.predict_proba, model.decision_function, model.explain:
        assert method(X[:0]).shape == (0, *method(X[:2]).shape[1:])
