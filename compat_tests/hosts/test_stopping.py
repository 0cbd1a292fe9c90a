"""The default rule stops well by itself: for every objective, and whatever ties the rows together."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from compat_tests.hosts._hosts import LightGBM, XGBoost, make_table, short_runs
from screening_plugins import ScreeningParams
from screening_plugins.hosts import _copies, _plan

LIMIT = 1000


def fit(host, X, y, callback=None, task="regression", data=None, **params):
    callback = callback or host.callback()
    model = host.train(host.params(task, **params), host.dataset(X, y, **data or {}), LIMIT, [callback])
    assert host.rounds(model) < LIMIT
    return model, callback


OBJECTIVES = [
    *((XGBoost, name) for name in ("reg:absoluteerror", "reg:squaredlogerror", "reg:pseudohubererror")),
    *((XGBoost, name) for name in ("binary:hinge", "survival:cox", "survival:aft")),
    *((XGBoost, name) for name in ("rank:ndcg", "rank:pairwise", "rank:map")),
    *((LightGBM, name) for name in ("l1", "mape", "huber", "fair", "cross_entropy_lambda")),
    *((LightGBM, name) for name in ("lambdarank", "rank_xendcg")),
]


@pytest.mark.parametrize(("kind", "objective"), OBJECTIVES, ids=lambda value: getattr(value, "name", value))
def test_every_objective_stops_by_itself(kind, objective):
    is_binary = any(word in objective for word in ("hinge", "rank", "entropy"))
    host, (X, y), data = kind(), make_table("binary" if is_binary else "gamma"), {}
    if "rank" in objective:
        data = {"group": [10] * 50}
    if "aft" in objective:
        data = {"label_lower_bound": y, "label_upper_bound": np.where(y > 1.5, np.inf, y)}
    model, callback = fit(host, X, y, data=data, objective=objective)
    X_new, _ = make_table(seed=1)
    assert host.rounds(model) < 300 and np.isfinite(callback.held_out_loss_)
    assert abs(stats.spearmanr(host.margins(model, X_new), X_new[:, 0]).statistic) > 0.7


@pytest.mark.parametrize("penalty", [0, 0.01], ids=["our derivatives", "the host's"])
def test_a_quantile_covers_new_rows(host, penalty):
    (X, y), (X_new, y_new) = make_table(n_rows=1500), make_table(n_rows=4000, seed=1)
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.9}
    params = params if host.name == "xgboost" else {"objective": "quantile", "alpha": 0.9}
    model, callback = fit(host, X, y, reg_alpha=penalty, **params)
    excess = host.predict(model, X_new) - y_new
    assert 0.85 < np.mean(excess > 0) < 0.93
    assert callback.held_out_loss_ == pytest.approx(np.mean(excess * ((excess > 0) - 0.9)), rel=0.2)


def test_a_calibrated_quantile_is_logged_as_the_model_has_it(host):
    (X, y), log = make_table(n_rows=1000), {}
    params = {"objective": "reg:quantileerror", "quantile_alpha": 0.9}
    params = params if host.name == "xgboost" else {"objective": "quantile", "alpha": 0.9}
    train = host.dataset(X, y)
    valid = {"train": train, "same": host.dataset(X, y, reference=train)}
    model = host.train(host.params(max_depth=6, **params), train, LIMIT, [host.callback()], valid, log)
    excess = host.predict(model, X) - y
    assert np.mean(excess > 0) > 0.91
    for name in valid:
        assert log[name]["quantile"][-1] == pytest.approx(np.mean(excess * ((excess > 0) - 0.9)), rel=1e-4)


def test_xgboost_fits_several_quantiles(xgb):
    (X, y), (X_new, y_new) = make_table(n_rows=1500), make_table(n_rows=4000, seed=1)
    model, _ = fit(xgb, X, y, objective="reg:quantileerror", quantile_alpha=[0.2, 0.5, 0.8])
    assert_allclose(np.mean(xgb.predict(model, X_new) > y_new[:, None], axis=0), [0.2, 0.5, 0.8], atol=0.05)


def test_a_custom_objective_stops_where_the_built_in_one_does(host):
    (X, y), weight = make_table(), 1.0 + np.arange(500) % 2
    y = y + make_table(seed=1)[1]  # where there is little noise, a known loss lets the plain host race too
    dataset = host.dataset(X, y, weight=weight)

    def objective(margins, _):
        return weight * (margins - y), weight

    custom = host.train(host.params(), dataset, LIMIT, [host.callback()], objective=objective)
    built_in, _ = fit(host, X, y, data={"weight": weight}, **host.one_shape)
    assert_allclose(host.margins(custom, X), host.margins(built_in, X), atol=1e-3)


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_repeated_rows_do_not_mislead_the_pilots(host, task):
    (X, y), (X_new, y_new) = make_table(task), make_table(task, 4000, seed=1)
    generator = np.random.default_rng(0)
    rows = generator.permutation(np.arange(len(y)).repeat(generator.integers(2, 6, len(y))))
    measure = log_loss if task == "binary" else lambda *pair: mean_squared_error(*pair) / 2
    clean, _ = fit(host, X, y, task=task, max_depth=5)
    repeated, callback = fit(host, X[rows], y[rows], task=task, max_depth=5)
    loss = measure(y_new, host.predict(repeated, X_new))
    assert loss < 1.15 * measure(y_new, host.predict(clean, X_new))
    assert callback.held_out_loss_ == pytest.approx(loss, rel=0.25)


def test_copies_with_their_own_id_and_rounding_show_no_skill_in_noise(host):
    generator, rows = np.random.default_rng(0), np.arange(1200) % 400
    X = np.c_[generator.normal(size=(400, 6))[rows], np.arange(1200)] + 1e-5 * generator.normal(
        size=(1200, 7)
    )
    _, callback = fit(host, X, generator.normal(size=400)[rows] + 1e-3 * generator.normal(size=1200))
    assert callback.held_out_loss_ > 0.42  # a constant has 0.5


@short_runs
@pytest.mark.parametrize("seed", range(2))
def test_a_few_very_heavy_rows_do_not_decide_the_stop(lgb, seed):
    (X, y), (X_new, y_new) = make_table(n_rows=1000, seed=seed), make_table(n_rows=2000, seed=9)
    data = {"weight": np.where(np.arange(len(y)) < 3, 1e5, 1)}
    models = [
        lgb.fit(X, y, rule, rounds, data=data, learning_rate=0.1)
        for rule, rounds in ((None, LIMIT), (False, 100))
    ]
    ours, plain = (mean_squared_error(y_new, lgb.predict(model, X_new)) for model in models)
    assert ours < 1.1 * plain


def test_rows_that_are_equal_by_chance_are_not_merged(host):
    X, y = make_table("binary", 1500)
    X = X.round()
    found, independent = fit(host, X, y)[1], fit(host, X, y, host.callback(groups=np.arange(len(y))))[1]
    assert_array_equal(found.pilot_curve_, independent.pilot_curve_)


@short_runs
@pytest.mark.parametrize("most_cells", [0, _copies.MOST_CELLS], ids=["by trees", "by cells"])
def test_copies_are_found_in_a_table_that_is_first_sampled(host, monkeypatch, most_cells):
    monkeypatch.setattr(_copies, "MOST_CELLS", most_cells)
    X, y = make_table(n_rows=9000)
    X, callback = np.r_[X, X], host.callback()
    twice = host.train(host.params(), host.dataset(X, np.r_[y, y]), 1, [callback])
    # Each pair is one row of weight 2, so the bag's hessian is even in every leaf.
    frame = twice.trees_to_dataframe()
    assert (frame["Cover" if host.name == "xgboost" else "weight"] % 2 == 0).all() and len(frame) > 7


def shocked(seed, n_units=60):
    """Each unit has a shock of its own, which a column gives away among the units that were seen."""
    generator, units = np.random.default_rng(seed), np.arange(n_units).repeat(15)
    X = np.c_[generator.normal(size=n_units)[units], generator.normal(size=len(units))]
    return X, X[:, 1] + generator.normal(size=n_units)[units], units


@pytest.mark.parametrize("argument", ["groups", "time"])
def test_groups_and_time_keep_a_fit_from_learning_each_units_shock(host, argument):
    (X, y, units), (X_new, y_new, _) = shocked(0), shocked(1, 400)
    values = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(units, "D"))
    blind = host.train(host.params(), host.dataset(X, y), 100, [])
    model, callback = fit(host, X, y, host.callback(**{argument: values}))
    errors = [mean_squared_error(y_new, host.predict(one, X_new)) for one in (model, blind)]
    assert errors[0] < 0.85 * errors[1]
    assert 2 * callback.held_out_loss_ > 0.6 * errors[0]


def test_a_threshold_that_allows_for_the_size_of_the_groups_is_tried_too(host):
    X, y, units = shocked(0)
    apart = fit(host, X[:, 1:], y, **host.one_shape)[1]
    grouped = fit(host, X, y, host.callback(groups=units), **host.one_shape)[1]
    (plain,) = (pilot["threshold"] for pilot in apart.pilots_)
    thresholds = sorted(pilot["threshold"] for pilot in grouped.pilots_)
    assert thresholds == pytest.approx([plain, plain * np.bincount(units)[0]])


def test_groups_work_in_a_pipeline_and_are_never_misaligned(host):
    X, y, units = shocked(0)
    callback, in_fit = host.callback(groups=units.astype(str)), host.name == "lightgbm"
    kind = host.library.LGBMRegressor if in_fit else host.library.XGBRegressor
    estimator = kind(n_estimators=LIMIT, **host.defaults, **{} if in_fit else {"callbacks": [callback]})
    pipeline = make_pipeline(StandardScaler(), estimator)
    options = {"lgbmregressor__callbacks": [callback]} if in_fit else {}
    assert host.callback.from_model(pipeline.fit(X, y, **options)[-1]).held_out_loss_ > 0.3
    with pytest.raises(ValueError, match="each of the 450 training rows, but has 900"):
        cross_validate(pipeline, X, y, cv=2, params=options, error_score="raise")


def test_lightgbm_cv_gives_each_fold_its_own_groups(lgb):
    X, y, units = shocked(0)
    dataset, folds = lgb.dataset(X, y), list(KFold(2).split(X))
    callbacks = [lgb.callback(groups=units)]
    results = lgb.library.cv(lgb.params(), dataset, LIMIT, folds, callbacks=callbacks, return_cvbooster=True)
    for booster, (train, _) in zip(results["cvbooster"].boosters, folds, strict=True):
        lone = lgb.train(lgb.params(), dataset.subset(train), LIMIT, [lgb.callback(groups=units[train])])
        assert_array_equal(lgb.predict(booster, X), lgb.predict(lone, X))


def test_bad_units_are_named(host):
    X, y = make_table()
    with pytest.raises(ValueError, match="missing values, first in row 1"):
        host.callback(groups=["a", None])
    with pytest.raises(ValueError, match="fixed rule"):
        host.callback(ScreeningParams(), time=y)
    with pytest.raises(ValueError, match="only one group"):
        fit(host, X, y, host.callback(groups=0 * y))
    with pytest.raises(ValueError, match="varies within a query"):
        fit(host, X, y > 0, host.callback(time=y), "ranking", {"group": [10] * 50})


def test_the_pilots_report_travels_with_the_model(host):
    model, callback = fit(host, *make_table())
    recovered = host.callback.from_model(pickle.loads(pickle.dumps(model)))
    assert recovered.held_out_loss_ == callback.held_out_loss_ <= min(callback.pilot_curve_) * 1.0001
    assert_array_equal(recovered.pilot_curve_, callback.pilot_curve_)
    assert recovered.pilots_ == callback.pilots_
    assert sum(pilot["rounds"] for pilot in recovered.pilots_) == host.rounds(model)


def test_the_users_loop_sees_only_the_final_rounds(host):
    (X, y), log, seen = make_table(), {}, []
    dataset = host.dataset(X, y)
    callbacks = [host.callback(), host.each_round(lambda model, _: seen.append(host.rounds(model)))]
    model = host.train(host.params(), dataset, LIMIT, callbacks, {"train": dataset}, log)
    assert seen == list(range(1, host.rounds(model) + 1))
    assert [len(values) for values in log["train"].values()] == [len(seen)]


@short_runs
@pytest.mark.parametrize("change_at", [3, None])
def test_a_large_table_goes_on_from_its_pilots_trees(host, monkeypatch, change_at):
    monkeypatch.setattr(_plan.HostPolicy, "_needs_refit", False)
    monkeypatch.setattr(_plan, "HOSTS", _plan.HOSTS._replace(enough=0))
    (X, y), seen = make_table(n_rows=2000), []

    def objective(margins, _):
        seen.append(margins)
        return margins - y, np.ones(len(y))

    rates = [0.3 if change_at is None or index < change_at else 0.2 for index in range(200)]
    callbacks = [host.callback(), host.schedule(rates)]
    model = host.train(host.params(), host.dataset(X, y), 200, callbacks, objective=objective)
    n_rounds = host.rounds(model)
    if change_at is None:
        margins = host.margins(model, X)  # those of the pilot, which never saw some of the rows
        assert any(np.allclose(earlier, margins, atol=1e-5) for earlier in seen)
    else:
        assert_allclose(seen[-1], host.predict(model, X, n_rounds - 1), atol=1e-5)
    assert n_rounds < 200 and mean_squared_error(y, host.margins(model, X)) < 0.1


def test_a_pickled_estimator_needs_only_the_host(host):
    X, y = make_table()
    estimator = host.fit_estimator("Regressor", X, y, None, n_estimators=LIMIT)
    script = """
import pickle, sys
sys.modules["screening_plugins"] = None
estimator, X = pickle.load(sys.stdin.buffer)
pickle.dump(estimator.predict(X), sys.stdout.buffer)
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((estimator, X)))
    assert_array_equal(pickle.loads(output), estimator.predict(X))
