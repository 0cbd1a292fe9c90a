"""What users do in a fit with either host works with the callback too."""

import copy
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, KFold

from compat_tests.hosts._hosts import RULES, awkward_table, each_rule, make_table, rmse_params, short_runs
from screening_plugins import ScreeningParams

pytestmark = [short_runs, pytest.mark.usefixtures("screened_under_any_cap")]


@each_rule
@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_logged_metrics_are_the_screened_models(host, rule, task):
    (X, y), log = awkward_table("categorical", task), {}
    parts = {"train": (X[:400], y[:400]), "valid": (X[400:], y[400:])}
    weights = np.linspace(1, 2, 100)
    train = host.dataset(*parts["train"])
    valid = {"train": train, "valid": host.dataset(*parts["valid"], weight=weights, reference=train)}
    measure = root_mean_squared_error if task == "regression" else log_loss

    def metric(predictions, data):
        assert any(data is dataset for dataset in valid.values())
        return "own", measure(data.get_label(), predictions)

    params = rmse_params(host) if task == "regression" else host.params(task)
    model = host.train(params, train, 5, [host.callback(rule)], valid, log, metric=metric)
    for name, (X, y) in parts.items():
        built_in, own = log[name].values()
        expected = measure(y, host.predict(model, X), sample_weight=weights if name == "valid" else None)
        assert built_in[-1] == pytest.approx(expected, abs=1e-6)
        assert own[-1] == pytest.approx(measure(y, host.predict(model, X)), abs=2e-6)


@each_rule
def test_a_used_callback_equals_a_fresh_one(host, rule):
    (X, y), used = make_table(), host.callback(rule)
    host.train(host.params(), host.dataset(X, 1000 * y), 8, [used])
    again, fresh = host.train(host.params(), host.dataset(X, y), 8, [used]), host.fit(X, y, rule)
    assert_array_equal(host.predict(again, X), host.predict(fresh, X))
    assert used.history_ == host.history(fresh)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_grid_search_equals_fresh_fits(host, n_jobs):
    X, y = make_table()
    estimator, in_fit = host.fit_estimator("Regressor", X, y, None, n_estimators=6), host.name == "lightgbm"
    search = GridSearchCV(estimator, {"max_depth": [1, 3]}, cv=2, n_jobs=n_jobs, error_score="raise")
    search.fit(X, y, **{"callbacks": [host.callback()]} if in_fit else {})
    for depth, score in zip([1, 3], search.cv_results_["split0_test_score"], strict=True):
        fresh = host.fit_estimator("Regressor", X[250:], y[250:], None, n_estimators=6, max_depth=depth)
        assert score == fresh.score(X[:250], y[:250])
    assert len(host.history(search.best_estimator_)) == 6


@each_rule
def test_each_fold_equals_a_lone_run(host, rule):
    (X, y), callback = make_table(), host.callback(rule)
    folds, rounds = list(KFold(3).split(X)), 300 if rule is RULES["learned"] else 6
    # On XGBoost 3.2 the folds share the host's own sampler, with or without a callback.
    params = rmse_params(host, **{} if rule is RULES["literal"] else {"colsample_bynode": 0.8})
    dataset, boosters = host.dataset(X, y), []
    if host.name == "xgboost":
        watcher = host.each_round(lambda pack, _: boosters.__setitem__(slice(None), pack.cvfolds))
        results = host.library.cv(params, dataset, rounds, folds=folds, callbacks=[callback, watcher])
        boosters, logged = [fold.bst for fold in boosters], list(results["test-rmse-mean"])
    else:
        results = host.library.cv(params, dataset, rounds, folds, callbacks=[callback], return_cvbooster=True)
        boosters, logged = results["cvbooster"].boosters, results["valid rmse-mean"]
    errors = []
    for fold, (booster, (train, test)) in enumerate(zip(boosters, folds, strict=True)):
        part = dataset.slice(train) if host.name == "xgboost" else dataset.subset(train)
        lone = host.train(params, part, rounds, [host.callback(rule)])
        assert type(booster) is host.library.Booster
        assert_array_equal(host.predict(booster, X), host.predict(lone, X))
        records = [record | {"fold": 0} for record in callback.history_ if record["fold"] == fold]
        assert records == host.history(lone)
        errors.append(root_mean_squared_error(y[test], host.predict(lone, X[test])))
    assert len(logged) == max(map(host.rounds, boosters)) < 300
    assert logged[-1] == pytest.approx(np.mean(errors), abs=1e-6)


@each_rule
def test_callbacks_copy_before_and_after_a_fit(host, rule):
    (X, y), callback = make_table(), host.callback(rule)
    for _ in "before", "after":
        for twin in pickle.loads(pickle.dumps(callback)), copy.deepcopy(callback):
            assert (twin.params, twin.history_) == (rule, callback.history_)
        assert (clone(callback).params, clone(callback).history_) == (rule, [])
        host.train(host.params(), host.dataset(X, y), 3, [callback])
    assert len(pickle.dumps(callback)) < 3000


@each_rule
def test_history_travels_with_the_model(host, rule, tmp_path):
    (X, y), callback = make_table(), host.callback(rule)
    model = host.train(host.params(), host.dataset(X, y), 4, [callback])
    model.save_model(tmp_path / "model.json")
    for twin in host.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
        recovered = host.callback.from_model(twin)
        assert (repr(recovered.params or rule), recovered.history_) == (repr(rule), callback.history_)
    kept = [record["kept"] for record in callback.history_]
    assert kept == [len(features) for features in host.split_features(model)]
    assert callback.kept_fraction() == sum(kept) / sum(record["proposed"] for record in callback.history_)


def test_missing_history_is_explained(host):
    with pytest.raises(ValueError, match="from_model"):
        host.callback().kept_fraction()
    with pytest.raises(ValueError, match="not trained with"):
        host.history(host.fit(*make_table(), False))
    with pytest.raises(TypeError, match=r"not sklearn.GridSearchCV.*best_estimator_"):
        host.history(GridSearchCV(None, {}))


@each_rule
def test_training_continues_from_a_saved_model(host, rule, tmp_path):
    (X, y), path, log = make_table(), tmp_path / "model.json", {}
    params, dataset = rmse_params(host, learning_rate=0.1), host.dataset(X, y + 7)
    host.fit(X, y + 7, rule, 10, learning_rate=0.1).save_model(path)
    model = host.train(params, dataset, 10, [host.callback(rule)], {"train": dataset}, log, start=path)
    assert host.rounds(model) == 20
    assert [record["round"] for record in host.history(model)] == list(range(10, 20))
    assert_allclose(host.contributions(model, X).sum(axis=1), host.margins(model, X), atol=1e-5)
    assert log["train"]["rmse"][-1] == pytest.approx(
        root_mean_squared_error(y + 7, host.predict(model, X)), 1e-5
    )
    if rule is not RULES["learned"]:
        unbroken = host.fit(X, y + 7, rule, 20, learning_rate=0.1)
        assert_allclose(host.predict(model, X), host.predict(unbroken, X), atol=1e-5)


@pytest.mark.parametrize("standardize", [False, True])
def test_rejected_splits_are_gone(host, standardize):
    X, _ = make_table(n_columns=21)
    X[:, 0] = np.sign(X[:, 0])
    y = X[:, 0] + 0.1 * np.random.default_rng(1).normal(size=len(X))
    model = host.fit(X, y, ScreeningParams(s_w=-2.0, s_r=0.5, standardize=standardize), 4)
    assert set(sum(host.split_features(model), [])) == {0}  # noqa: RUF017
    assert list(np.flatnonzero(host.importances(model))) == [0]
    assert host.importances(host.fit(X, y, False, 4))[1:].any()


@each_rule
@pytest.mark.parametrize("where", ["objective", "metric", "callback"])
def test_an_interrupted_fit_leaves_the_data_as_it_was(host, rule, where):
    X, y = make_table()
    offset = np.linspace(0, 1, len(y), dtype=np.float32) if where == "metric" else None
    dataset, callback, calls = host.dataset(X, y, offset), host.callback(rule), []

    def stored_offset():
        values = dataset.get_base_margin() if host.name == "xgboost" else dataset.get_field("init_score")
        return [] if values is None else list(values)

    def pass_through(place, result=None):
        assert stored_offset() == ([] if offset is None else list(offset))
        calls.append(place)
        if calls.count(where) == 5:
            raise KeyboardInterrupt
        return result

    with pytest.raises(KeyboardInterrupt):
        host.train(
            host.params(),
            dataset,
            10,
            [callback, host.each_round(lambda *_: pass_through("callback"))],
            {"train": dataset},
            objective=lambda margins, _: pass_through("objective", (margins - y, np.ones(len(y)))),
            metric=lambda *_: pass_through("metric", ("own", 0.0)),
        )
    assert len(pickle.dumps(callback)) < 3000
    again = host.train(host.params(), dataset, 8, [callback])
    assert_array_equal(host.predict(again, X), host.predict(host.fit(X, y, rule, data={"offset": offset}), X))


@each_rule
@pytest.mark.parametrize("order", [1, -1])
def test_other_callbacks_see_the_screened_model(host, rule, order, tmp_path):
    (X, y), seen = make_table(), []

    def look(model, round_index):
        model.save_model(tmp_path / "checkpoint.json")
        twins = model, host.load(tmp_path / "checkpoint.json"), pickle.loads(pickle.dumps(model))
        assert type(twins[2]) is host.library.Booster
        assert [host.rounds(twin) for twin in twins] == [round_index + 1] * 3
        seen.append([host.predict(twin, X) for twin in twins])

    callbacks = [host.callback(rule), host.each_round(look)][::order]
    final = host.train(host.params(), host.dataset(X, y), 3, callbacks)
    for rounds, predictions in enumerate(seen, 1):
        assert_array_equal(predictions, [host.predict(final, X, rounds)] * 3)


@pytest.mark.parametrize(("rule", "patience"), [(ScreeningParams(), 3), (None, 2), (None, 1000)])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.filterwarnings("error")
def test_early_stopping_names_the_best_screened_round(host, rule, patience, order):
    (X, y), log = make_table(), {}
    train = host.dataset(X[:400], y[:400])
    valid = {"valid": host.dataset(X[400:], y[400:] / 2, reference=train)}
    callbacks = [host.callback(rule), host.early_stopping(patience)][::order]
    model = host.train(rmse_params(host), train, 500, callbacks, valid, log)
    errors = log["valid"]["rmse"]
    assert host.best_round(model) == np.argmin(errors) < len(errors) - 1 < 499


def test_only_a_run_that_is_cut_short_warns(host):
    X, y = make_table()
    with warnings.catch_warnings(action="error"):
        host.fit(X, y, None, 1000)
        host.fit(X, y, ScreeningParams(), 2)
    with pytest.warns(ConvergenceWarning, match="limit of 4 rounds"):
        host.fit(X, y, None, 4)


def test_parted_classes_stop_where_the_hosts_leaf_limit_holds_the_loss_up(host):
    X = np.random.default_rng(0).integers(2, size=(5000, 9)).astype(float)
    y = X.reshape(-1, 3, 3).all(axis=2).any(axis=1)
    model = host.fit(
        X, y, None, 2000, task="binary", learning_rate=0.3, max_depth=6, min_child_weight=1, **host.one_shape
    )
    assert host.rounds(model) <= 300
    assert log_loss(y, host.predict(model, X)) < 0.002


def test_pure_noise_stops_soon(host):
    X, _ = make_table(n_rows=2000)
    y = np.random.default_rng(1).normal(size=len(X))
    with pytest.warns(ConvergenceWarning, match="constant"):
        assert host.rounds(host.fit(X, y, None, 1000, learning_rate=0.1, max_depth=6)) == 1


@each_rule
@pytest.mark.parametrize("kind", ["constant target", "constant columns", "three rows"])
@pytest.mark.filterwarnings("ignore:No tree did better")
def test_nothing_to_learn_gives_the_mean(host, rule, kind):
    X, y = make_table(n_rows=3 if kind == "three rows" else 100)
    X, y = X * (kind != "constant columns"), y * (kind != "constant target") + 4
    model = host.fit(X, y, rule, 50, min_child_weight=5, learning_rate=0.01)
    assert_allclose(host.predict(model, X), y.mean(), atol=0.05)
    assert host.rounds(model) == len(host.history(model))
    assert rule is not RULES["learned"] or host.rounds(model) <= 30


def test_a_custom_objective_far_from_its_start_converges(host):
    X, y = make_table()

    def objective(margins, data):
        return margins - data.get_label(), np.ones(len(margins))

    params, dataset = host.params(reg_lambda=0), host.dataset(X, y + 1000)
    model = host.train(params, dataset, 500, [host.callback()], objective=objective)
    assert root_mean_squared_error(y + 1000, host.margins(model, X)) < 0.4


@pytest.mark.parametrize("rule", [RULES["standardized"], None])
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**50])
def test_units_of_the_target_do_not_matter(host, rule, scale):
    X, y = make_table()
    models = [host.fit(X, y * unit, rule, reg_alpha=unit / 2) for unit in (1, scale)]
    assert_allclose(host.predict(models[1], X) / scale, host.predict(models[0], X), atol=1e-4)


def test_the_hosts_seed_draws_the_bag(host):
    X, y = make_table()
    first, same, other = (host.predict(host.fit(X, y, None, 100, random_state=seed), X) for seed in (1, 1, 2))
    assert_array_equal(first, same)
    assert not np.array_equal(first, other)


@each_rule
def test_monotone_constraints_hold(host, rule):
    X, y = make_table()
    model = host.fit(
        X, y + np.sin(4 * X[:, 0]) * X[:, 1], rule, 15, monotone_constraints=(1, 0, 0, 0), max_depth=5
    )
    grid = np.repeat(X[:40], 50, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 50), 40)
    rises = np.diff(host.predict(model, grid).reshape(40, 50))
    assert rises.min() >= -1e-6 and rises.max() > 0.1


@pytest.mark.parametrize("kind", ["Regressor", "Classifier", "Ranker"])
def test_scikit_learn_classes(host, kind):
    X, y = make_table("multiclass")
    rule, fit = (RULES["literal"], {"group": [25] * 20}) if kind == "Ranker" else (None, {})
    params = {"n_estimators": 10 if rule else 1000, "max_depth": 6}
    estimator = host.fit_estimator(kind, X, y.astype(int), rule, fit, **params)
    history = host.history(estimator)
    kept, proposed = (sum(record[name] for record in history) for name in ("kept", "proposed"))
    assert len(history) < 1000 and 0 < host.callback.from_model(estimator).kept_fraction() == kept / proposed
    assert np.corrcoef(estimator.predict(X), y)[0, 1] > 0.8
    assert estimator.feature_importances_.argmax() == 0
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(X), estimator.predict(X))


@each_rule
def test_fits_in_threads_equal_a_lone_fit(host, rule):
    X, y = make_table()
    shared = host.dataset(X, y)
    lone = host.train(host.params(), shared, 8, [host.callback(rule)])

    def fit(_):
        return host.train(host.params(), shared, 8, [host.callback(rule)], {"train": shared})

    with ThreadPoolExecutor(3) as threads:
        for model in threads.map(fit, range(3)):
            assert_array_equal(host.predict(model, X), host.predict(lone, X))


@each_rule
def test_a_profiler_may_hold_on_to_frames(host, rule):
    """Dask's workers run one that does, which keeps the locals of finished calls alive."""
    (X, y), frames, previous = make_table("multiclass"), [], sys.getprofile()
    expected = host.margins(host.fit(X, y, rule, 3, "multiclass"), X)
    sys.setprofile(lambda frame, *_: frames.append(frame))
    try:
        model = host.fit(X, y, rule, 3, "multiclass")
    finally:
        sys.setprofile(previous)
    assert_array_equal(host.margins(model, X), expected)
