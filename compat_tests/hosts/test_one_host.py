"""What only XGBoost or only LightGBM offers works with its callback too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

from compat_tests.hosts._hosts import RULES, awkward_table, each_rule, make_table, rmse_params, short_runs
from screening_plugins import ScreeningParams

pytestmark = [short_runs, pytest.mark.usefixtures("screened_under_any_cap")]


def test_lightgbms_early_stopping_keeps_its_own_rules(lgb):
    (X, y), log = make_table(), {}
    train = lgb.dataset(X[:400], y[:400])
    valid = {"valid": lgb.dataset(X[400:], y[400:] / 2, reference=train)}
    model = lgb.train(rmse_params(lgb), train, 500, [lgb.callback(), lgb.early_stopping(0)], valid, log)
    assert lgb.rounds(model) == len(log["valid"]["rmse"]) > np.argmin(log["valid"]["rmse"]) + 1
    demanding = lgb.library.early_stopping(400, verbose=False, min_delta=10.0)
    assert lgb.train(rmse_params(lgb), train, 500, [lgb.callback(), demanding], valid).best_iteration == 1


@pytest.mark.parametrize("order", [1, -1])
def test_xgboost_can_keep_only_the_best_rounds(xgb, order):
    X, y = make_table()
    callbacks = [xgb.callback(), xgb.library.callback.EarlyStopping(rounds=2, save_best=True)][::order]
    model = xgb.train(xgb.params(), xgb.dataset(X, y), 100, callbacks, {"valid": xgb.dataset(X, y / 2)})
    assert type(model) is xgb.library.Booster
    whole = xgb.fit(X, y, None, 100)
    assert_array_equal(xgb.predict(model, X), xgb.predict(whole, X, model.best_iteration + 1))
    assert xgb.history(model)


def test_rows_of_weight_zero_do_not_change_the_bag(xgb):
    X, y = make_table()
    X, weights = X.round(), (np.arange(len(y)) % 9 > 0).astype(float)
    weighted = xgb.fit(X, np.where(weights, y, 1e6), None, data={"weight": weights}, max_depth=2)
    dropped = xgb.fit(X[weights > 0], y[weights > 0], None, max_depth=2)
    assert_allclose(xgb.predict(weighted, X), xgb.predict(dropped, X), atol=1e-3)


@each_rule
@pytest.mark.parametrize(
    "params",
    [
        {"tree_method": "approx"},
        {"tree_method": "exact", "gamma": 1, "device": "cpu"},
        {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0},
        {"num_parallel_tree": 3, "colsample_bynode": 0.8},
        {"quantile": True},
    ],
    ids=lambda params: str(next(iter(params.items()))),
)
def test_xgboosts_ways_of_growing(xgb, rule, params):
    (X, y), params, seen = make_table(), dict(params), []
    matrix = xgb.library.QuantileDMatrix(X, y) if params.pop("quantile", False) else xgb.dataset(X, y)

    def objective(margins, _):
        seen.append(margins)
        return margins - y, np.ones(len(y))

    model = xgb.train(xgb.params(**params), matrix, 8, [xgb.callback(rule)], objective=objective)
    assert_allclose(seen[-1], xgb.margins(model[:7], X), atol=1e-5)
    assert_allclose(xgb.contributions(model, X).sum(axis=1), xgb.margins(model, X), atol=1e-5)
    assert root_mean_squared_error(y, xgb.margins(model, X)) < 0.5


@each_rule
def test_xgboost_matches_categories_by_value(xgb, rule):
    X, y = awkward_table("categorical")
    recoded = X.assign(few=X["few"].cat.reorder_categories(list("zxy")))
    valid, log = {"same": xgb.dataset(X, y), "recoded": xgb.dataset(recoded, y)}, {}
    # Clamped leaves tie, so the trees have to be walked.
    params = xgb.params(max_delta_step=0.5, max_depth=5)
    model = xgb.train(params, xgb.dataset(X, y), 6, [xgb.callback(rule)], valid, log)
    assert_array_equal(xgb.predict(model, recoded), xgb.predict(model, X))
    assert log["same"] == log["recoded"] and model.get_score()["few"] > 0


@pytest.mark.parametrize("objective", ["survival:cox", "survival:aft"])
def test_survival_works_with_the_literal_rule(xgb, objective):
    X, y = make_table("gamma")
    data = {"label_lower_bound": y, "label_upper_bound": np.where(y > 1.5, np.inf, y)}
    rules = False, ScreeningParams(s_r=-np.inf, standardize=False), RULES["literal"]
    plain, zero, screened = (xgb.fit(X, y, rule, data=data, objective=objective) for rule in rules)
    assert_array_equal(xgb.predict(zero, X), xgb.predict(plain, X))
    assert 0 < xgb.importances(screened).sum() < xgb.importances(plain).sum()


def test_xgboost_samples_anew_after_a_rejection(xgb):
    X, _ = make_table(n_columns=8)
    rule = ScreeningParams(s_r=-0.5, standardize=False)
    model = xgb.fit(X, X.sum(axis=1), rule, 12, colsample_bytree=0.125, seed_per_iteration=True)
    assert xgb.callback.from_model(model).kept_fraction() < 1
    assert np.count_nonzero(xgb.importances(model)) > 3


def test_lightgbm_keeps_its_bag_schedule_after_a_rejection(lgb):
    X, y = make_table()
    model = lgb.fit(
        X, y, RULES["literal"], 12, learning_rate=0.05, subsample=0.5, subsample_freq=3, max_depth=5
    )
    sizes = np.reshape(
        [tree["tree_structure"]["internal_count"] for tree in model.dump_model()["tree_info"]], (4, 3)
    )
    assert any(record["kept"] < record["proposed"] for record in lgb.history(model)[:3])
    assert (sizes[1:] == sizes[1:, :1]).all() and len(set(sizes[:, 0])) > 2


@each_rule
def test_lightgbm_needs_no_raw_data(lgb, rule):
    X, y = make_table()
    dataset = lgb.dataset(X, y, params=lgb.params()).construct()
    assert dataset.data is None
    model = lgb.train(lgb.params(), dataset, 8, [lgb.callback(rule)])
    assert_array_equal(lgb.predict(model, X), lgb.predict(lgb.fit(X, y, rule), X))


@each_rule
def test_lightgbm_can_keep_the_training_booster(lgb, rule):
    X, y = make_table()
    train = lgb.dataset(X[:400], y[:400] + 3)
    valid = {"valid": lgb.dataset(X[400:], y[400:] + 3, reference=train)}
    model = lgb.train(rmse_params(lgb), train, 5, [lgb.callback(rule)], valid, keep_training_booster=True)
    model.update()
    assert type(model) is lgb.library.Booster and lgb.rounds(model) == 6
    assert model.eval_valid()[0][2] == pytest.approx(
        root_mean_squared_error(y[400:] + 3, model.predict(X[400:]))
    )
    assert train.get_field("init_score") is None
    with pytest.raises(lgb.library.basic.LightGBMError):
        model.eval(lgb.dataset(X, y, reference=train), "new")
