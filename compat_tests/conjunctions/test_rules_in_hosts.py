"""Rule columns, the CatBoost Pool and the tilted objective, inside the three hosts."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from compat_tests.conjunctions._tables import EveryRule, flags, mixed_table
from screening_plugins import ConjunctionFeatures, ScreeningParams
from screening_plugins.losses._tilted import TiltedRisk

catboost, lightgbm, xgboost = map(pytest.importorskip, ["catboost", "lightgbm", "xgboost"])

from screening_plugins import catboost as for_catboost  # noqa: E402
from screening_plugins import lightgbm as for_lightgbm  # noqa: E402
from screening_plugins import xgboost as for_xgboost  # noqa: E402

QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def test_stumps_in_every_host_learn_parity_from_awkwardly_named_columns():
    X = pd.DataFrame(flags(n_columns=5), columns=["distance, km", "[a].[b]", "x<1", "a b", "a_b"])
    y = (X["[a].[b]"] ^ X["x<1"]).astype(int)
    for host in (
        xgboost.XGBClassifier(n_estimators=20, max_depth=1),
        lightgbm.LGBMClassifier(n_estimators=20, max_depth=1, verbose=-1),
        catboost.CatBoostClassifier(20, learning_rate=0.5, depth=1, **QUIET),
    ):
        features = EveryRule(passthrough=False).set_output(transform="pandas")
        assert make_pipeline(features, host).fit(X, y).score(X, y) == 1


@pytest.mark.filterwarnings("ignore:.*round")
def test_rule_columns_feed_screened_hosts():
    X, logit, y = mixed_table()
    X = X.astype({"city": "category"})
    screens = for_xgboost.ScreeningCallback(), for_lightgbm.ScreeningCallback()
    first = xgboost.XGBClassifier(
        n_estimators=30, max_depth=1, enable_categorical=True, callbacks=[screens[0]]
    )
    second = lightgbm.LGBMClassifier(n_estimators=30, max_depth=1, verbose=-1)
    pipelines = [make_pipeline(EveryRule(max_rules=3), host) for host in (first, second)]
    pipelines[0].fit(X, y)
    pipelines[1].fit(X, y, lgbmclassifier__callbacks=[screens[1]])
    for pipeline, screen in zip(pipelines, screens, strict=True):
        assert np.mean((pipeline.predict(X) == (logit > 0))[logit != 0]) > 0.99
        assert screen.kept_fraction() > 0


def test_a_category_reaches_catboost_by_name_under_cross_validation():
    X, _, y = mixed_table()
    host = catboost.CatBoostClassifier(20, cat_features=("city",), **QUIET)
    pipeline = make_pipeline(EveryRule(max_rules=4), host)
    assert cross_val_score(pipeline, X, y, cv=2, error_score="raise").min() > 0.6


def test_catboost_can_validate_the_columns():
    X = flags()
    host = catboost.CatBoostClassifier(20, learning_rate=0.5, depth=1, **QUIET)
    validation = ConjunctionFeatures(validate_with=host, cv=2).fit(X, X[:, 0] ^ X[:, 1]).validation_
    assert (validation.kept, validation.metric) == (True, "log loss")


def test_a_pool_without_rules_trains_plain_catboost():
    X, _, y = mixed_table()
    weights = 1.0 + np.arange(len(y)) % 2
    features = EveryRule(max_rules=0, categorical_features=["age"]).fit(X, y)
    plain = catboost.CatBoostClassifier(15, **QUIET).fit(X, y, ["age", "city"], sample_weight=weights)
    ours = catboost.CatBoostClassifier(15, **QUIET).fit(
        for_catboost.make_pool(X, y, features, weight=weights)
    )
    assert np.array_equal(
        ours.predict_proba(for_catboost.make_pool(X, features=features)), plain.predict_proba(X)
    )


def test_a_pool_refuses_other_transformers():
    with pytest.raises(TypeError, match="ConjunctionFeatures, not Pipeline"):
        for_catboost.make_pool(flags(), features=make_pipeline(EveryRule()))


def test_a_pool_takes_missing_categories_and_flags():
    X, _, y = mixed_table()
    X = X.astype({"city": "category", "member": "boolean"})
    X.loc[::5, ["city", "member"]] = None
    features = EveryRule(max_rules=3).fit(X, y)
    pool = for_catboost.make_pool(X, y, features)
    assert pool.get_feature_names() == list(features.get_feature_names_out())
    assert pool.get_cat_feature_indices() == [3]
    model = catboost.CatBoostClassifier(15, **QUIET).fit(pool)
    lone = for_catboost.make_pool(X[:1].assign(city=None), features=features)
    assert np.array_equal(model.predict_proba(lone)[0], model.predict_proba(pool)[0])


@pytest.mark.parametrize("gap", ["age", "income", "member", "city", "day", None])
def test_a_pool_of_one_request_scores_as_in_a_batch(gap):
    X, _, y = mixed_table()
    X["day"] = np.where(y, "03/04/2024", "25/03/2024")
    features = EveryRule(3, categorical_features=["age"]).fit(X, y)
    model = catboost.CatBoostClassifier(15, **QUIET).fit(for_catboost.make_pool(X, y, features))
    requests = X.to_dict("records")
    first = requests[y.argmax()] | ({gap: None} if gap else {})
    alone, batch = (
        model.predict_proba(for_catboost.make_pool(pd.DataFrame(rows), features=features))
        for rows in ([first], [first, *requests])
    )
    assert np.array_equal(alone[0], batch[0])


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("passthrough", [True, False])
def test_a_pool_holds_the_transformers_columns(layout, passthrough):
    X = flags()
    features = EveryRule(passthrough=passthrough).fit(X, X[:, 0] & X[:, 1])
    assert np.array_equal(
        for_catboost.make_pool(layout(X), None, features).get_features(), features.transform(X)
    )


@pytest.mark.parametrize("loss", ["logistic", "softmax", "squared_error"])
def test_tilted_derivatives_are_those_of_the_exponential(loss):
    random = np.random.default_rng(0)
    margins = random.normal(size=(20, 3) if loss == "softmax" else 20)
    y, weights, step = random.integers(2, size=20), random.random(20), np.zeros_like(margins)
    step.reshape(20, -1)[:, 0] = 1e-4

    def value(z):
        if loss == "softmax":
            losses = np.log(np.exp(z).sum(axis=1)) - z[np.arange(20), y]
        else:
            losses = np.log1p(np.exp(z)) - y * z if loss == "logistic" else (z - y) ** 2 / 2
        return weights * 0.7 * np.exp(losses / 0.7)

    gradients, hessians = TiltedRisk(loss, temperature=0.7)._derivatives(margins, y, weights)
    above, at, below = value(margins + step), value(margins), value(margins - step)
    assert gradients.reshape(20, -1)[:, 0] == pytest.approx((above - below) / 2e-4, rel=1e-5)
    assert hessians.reshape(20, -1)[:, 0] == pytest.approx((above - 2 * at + below) / 1e-8, rel=1e-4)


def test_tilted_derivatives_fit_float32_at_any_margin():
    gradients, hessians = TiltedRisk(temperature=0.01)._derivatives([-1e6, -50, 1e6], [1, 1, 0], None)
    assert np.isfinite(np.float32([gradients**2, hessians])).all()
    assert np.sign(gradients).tolist() == [-1, -1, 1]


def tilted_xgboost(loss, X, y, weights, classes, callbacks=None):
    objective = for_xgboost.TiltedObjective(loss, temperature=2)
    data = xgboost.DMatrix(X, y, weight=weights)
    booster = xgboost.train(classes, data, 40, obj=objective, callbacks=callbacks)
    return objective.probabilities(booster.predict(data, output_margin=True))


def tilted_lightgbm(loss, X, y, weights, classes, callbacks=None):
    objective = for_lightgbm.TiltedObjective(loss, temperature=2)
    params = {"objective": objective, "learning_rate": 0.3, "verbose": -1, "min_data_in_leaf": 1, **classes}
    booster = lightgbm.train(params, lightgbm.Dataset(X, y, weight=weights), 40, callbacks=callbacks)
    return objective.probabilities(booster.predict(X, raw_score=True))


def tilted_catboost(loss, X, y, weights, classes):
    objective = for_catboost.TiltedObjective(loss, temperature=2)
    settings = {"eval_metric": "MultiClass" if classes else "Logloss", "l2_leaf_reg": 0.1, **QUIET}
    model = catboost.CatBoostClassifier(25, learning_rate=0.5, loss_function=objective, **settings)
    return objective.probabilities(model.fit(X, y, sample_weight=weights).predict(X, "RawFormulaVal"))


@pytest.mark.filterwarnings("ignore:.*numba")
@pytest.mark.parametrize("train", [tilted_xgboost, tilted_lightgbm, tilted_catboost])
@pytest.mark.parametrize("shares", [[[8, 2], [3, 7]], [[6, 3, 1], [2, 2, 6]]])
def test_hosts_are_calibrated_under_the_tilted_risk(train, shares):
    n_classes = len(shares[0])
    X = np.repeat([[0.0], [1.0]], 2 * n_classes, axis=0)
    y, weights = np.tile(range(n_classes), 4), np.repeat(shares, 2, axis=0).ravel() * 10.0
    loss, classes = ("logistic", {}) if n_classes == 2 else ("softmax", {"num_class": n_classes})
    assert train(loss, X, y, weights, classes)[[0, -1]] == pytest.approx(np.divide(shares, 10), abs=0.01)


@pytest.mark.filterwarnings("ignore:.*round")
@pytest.mark.parametrize(("train", "host"), [(tilted_xgboost, for_xgboost), (tilted_lightgbm, for_lightgbm)])
def test_the_tilted_risk_composes_with_screening(train, host):
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, 4))
    truth = np.where(X[:, 0] > 0, 0.8, 0.2)
    arguments, screen = ("logistic", X, random.random(1500) < truth, None, {}), host.ScreeningCallback()
    plain, screened = (
        np.abs(p[:, 1] - truth).mean() for p in (train(*arguments), train(*arguments, [screen]))
    )
    assert screened < plain / 2
    fixed = host.ScreeningCallback(ScreeningParams(s_r=0.0))
    train(*arguments, [fixed])
    assert 0 < fixed.kept_fraction() < 1


def test_the_sklearn_classes_take_the_tilted_risk_with_weights():
    X, y = np.repeat([[0.0], [1.0]], 40, axis=0), np.tile([0, 1], 40)
    weights = np.where(X[:, 0] == y, 3.0, 1.0)
    objective = for_xgboost.TiltedObjective()
    first = xgboost.XGBClassifier(objective=objective).fit(X, y, sample_weight=weights)
    second = lightgbm.LGBMClassifier(objective=for_lightgbm.TiltedObjective(), verbose=-1)
    second.fit(X, y, sample_weight=weights)
    for margins in (first.predict(X, output_margin=True), second.predict(X, raw_score=True)):
        assert objective.probabilities(margins)[:, 1] == pytest.approx(0.25 + X[:, 0] / 2, abs=0.01)


def test_a_loss_that_does_not_suit_the_margins_is_refused():
    with pytest.raises(ValueError, match="softmax"):
        for_xgboost.TiltedObjective()(np.zeros(4), np.zeros((4, 3)))
