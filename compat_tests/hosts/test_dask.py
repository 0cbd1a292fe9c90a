"""The callbacks on a real cluster of two worker processes."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from compat_tests.hosts._hosts import RULES, each_rule, make_table, short_runs
from screening_plugins.hosts._units import MOST_GATHERED

distributed = pytest.importorskip("distributed")
array = pytest.importorskip("dask.array")
pytestmark = [short_runs, pytest.mark.filterwarnings("ignore:Parameter n_jobs will be ignored")]
LOOPBACK = "127.0.0.1"


@pytest.fixture(scope="module")
def client():
    options = {
        "threads_per_worker": 1,
        "host": LOOPBACK,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster) as client:
        yield client


def whole_number_table(task):
    """Every worker finds the same bins in it as one machine does."""
    X, y = make_table(task, n_rows=1200)
    return np.clip(X.round(), -2, 2), y


def spread(client, values, first_rows=500):
    """One block on each worker. XGBoost ranks workers by name, so these rows keep their order."""
    blocks = values[:first_rows], values[first_rows:]
    info = client.scheduler_info()["workers"]
    workers = sorted(info, key=lambda address: info[address]["name"])
    futures = [
        client.scatter(block, workers=[worker], hash=False)
        for block, worker in zip(blocks, workers, strict=True)
    ]
    parts = [
        array.from_delayed(future, block.shape, values.dtype)
        for future, block in zip(futures, blocks, strict=True)
    ]
    return array.concatenate(parts)


def train_xgboost(client, xgb, params, rounds, callbacks, X, y, first_rows=500):
    from xgboost import collective, dask

    matrix = dask.DaskDMatrix(client, spread(client, X, first_rows), spread(client, y, first_rows))
    options = {"verbose_eval": False, "coll_cfg": collective.Config(tracker_host_ip=LOOPBACK, timeout=60)}
    return dask.train(
        client, params, matrix, rounds, evals=[(matrix, "train")], callbacks=callbacks, **options
    )


@each_rule
@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_xgboost_workers_train_one_machines_model(client, xgb, rule, task, tmp_path):
    (X, y), log = whole_number_table(task), {}
    params = xgb.params(task, max_depth=2)
    rounds = 200 if rule is RULES["learned"] and task == "regression" else 6
    # Only the first worker writes checkpoints, which must need no help from the other.
    checkpoints = xgb.library.callback.TrainingCheckPoint(tmp_path, interval=2)
    result = train_xgboost(client, xgb, params, rounds, [xgb.callback(rule), checkpoints], X, y)
    matrix = xgb.dataset(X, y)
    lone = xgb.train(params, matrix, rounds, [xgb.callback(rule)], {"train": matrix}, log)

    assert xgb.split_features(result["booster"]) == xgb.split_features(lone)
    assert_allclose(xgb.margins(result["booster"], X), xgb.margins(lone, X), atol=1e-4)
    assert_allclose(*(list(history["train"].values()) for history in (result["history"], log)), atol=1e-5)
    assert len(xgb.history(result["booster"])) == xgb.rounds(lone) < 200
    assert xgb.rounds(xgb.load(tmp_path / "model_2.ubj")) == 3


@pytest.mark.parametrize("task", ["regression", "multiclass"])
@each_rule
def test_an_xgboost_worker_may_have_no_rows(client, xgb, rule, task):
    X, y = whole_number_table(task)
    params = xgb.params(task, max_depth=2, base_score=0.5)
    result = train_xgboost(client, xgb, params, 3, [xgb.callback(rule)], X, y, first_rows=0)
    lone = xgb.train(params, xgb.dataset(X, y), 3, [xgb.callback(rule)])
    assert_allclose(xgb.margins(result["booster"], X), xgb.margins(lone, X), atol=1e-4)


def test_xgboosts_dask_estimator_stops_by_itself(client, xgb):
    from xgboost import collective, dask

    X, y = whole_number_table("binary")
    tracker = collective.Config(tracker_host_ip=LOOPBACK, timeout=60)
    estimator = dask.DaskXGBClassifier(
        n_estimators=300, max_depth=2, callbacks=[xgb.callback()], coll_cfg=tracker
    )
    estimator.fit(spread(client, X), spread(client, y))
    assert 3 < len(xgb.history(estimator)) == estimator.get_booster().num_boosted_rounds() < 300


def fit_estimator(client, host, X, y, callback, first_rows, **params):
    data = spread(client, X, first_rows), spread(client, y, first_rows)
    params |= {"n_estimators": 500, "learning_rate": 0.3, "max_depth": 4}
    if host.name == "lightgbm":
        estimator = host.library.DaskLGBMRegressor(time_out=1, verbosity=-1, **params)
        return estimator.fit(*data, callbacks=[callback]).booster_
    from xgboost import collective, dask

    tracker = collective.Config(tracker_host_ip=LOOPBACK, timeout=60)
    return dask.DaskXGBRegressor(callbacks=[callback], coll_cfg=tracker, **params).fit(*data).get_booster()


@pytest.mark.parametrize("is_huge", [False, True])
def test_a_row_and_its_copy_on_another_worker_are_held_out_together(client, host, is_huge):
    (X, y), (X_new, y_new) = make_table(n_rows=1500), make_table(n_rows=2000, seed=1)
    if is_huge and host.name == "lightgbm":
        pytest.skip("LightGBM's workers always hold rows out by a hash")

    def limit_gathering(n_rows):
        from screening_plugins.hosts import _units

        _units.MOST_GATHERED = n_rows

    client.run(limit_gathering, 0 if is_huge else MOST_GATHERED)
    try:
        model = fit_estimator(client, host, np.r_[X, X], np.r_[y, y], host.callback(), len(y))
    finally:
        client.run(limit_gathering, MOST_GATHERED)
    loss = np.mean((host.predict(model, X_new) - y_new) ** 2) / 2
    assert host.rounds(model) < 150
    assert host.callback.from_model(model).held_out_loss_ == pytest.approx(loss, rel=0.3)


def test_lightgbm_workers_stop_together_on_the_hosts_own_metric(client, lgb):
    X, y = make_table(n_rows=1200)
    model = fit_estimator(client, lgb, X, y, lgb.callback(), 500, objective="huber")
    assert 3 < lgb.rounds(model) < 150
    assert np.std(lgb.predict(model, X) - y) < 0.33


def test_xgboosts_workers_score_all_held_out_rows_and_lightgbms_refuse(client, xgb, lgb):
    X, y = whole_number_table("regression")
    callback = xgb.callback.from_model(fit_estimator(client, xgb, X, y, xgb.callback(scoring="r2"), 500))
    assert callback.held_out_score_ == pytest.approx(1 - 2 * callback.held_out_loss_ / y.var(), abs=0.03)
    with pytest.raises(ValueError, match="scoring='r2' on several workers"):
        fit_estimator(client, lgb, X, y, lgb.callback(scoring="r2"), 500)


def test_groups_are_refused_on_several_workers(client, host):
    X, y = make_table(n_rows=1000)
    with pytest.raises(ValueError, match="groups on Dask or Spark"):
        fit_estimator(client, host, X, y, host.callback(groups=np.arange(500) // 5), 500)


def test_lightgbm_refuses_the_standardized_rule_and_runs_the_literal_one(client, lgb):
    X, y = whole_number_table("regression")
    # The base score is a mean of the workers' means, so they get equal shares.
    data, params = (
        (spread(client, X, 600), spread(client, y, 600)),
        lgb.defaults | {"n_estimators": 8, "time_out": 1},
    )
    with pytest.raises(ValueError, match=r"num_machines=2.*standardize=False"):
        lgb.library.DaskLGBMRegressor(**params).fit(*data, callbacks=[lgb.callback(RULES["standardized"])])
    estimator = lgb.library.DaskLGBMRegressor(**params).fit(*data, callbacks=[lgb.callback(RULES["literal"])])
    assert_allclose(
        estimator.to_local().predict(X), lgb.predict(lgb.fit(X, y, RULES["literal"]), X), atol=1e-6
    )
    assert 0 < lgb.callback.from_model(estimator).kept_fraction() < 1


@pytest.mark.parametrize("unit", ["groups", "time"])
@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_screened_holds_out_groups_and_time_on_a_cluster(client, host, unit):
    """Each shop has its own effect, and its own day. Only a leak would let the pilots learn that."""
    import dask.dataframe
    import pandas as pd

    from screening_plugins import Screened

    rng, shop = np.random.default_rng(0), np.repeat(np.arange(30), 80)
    table = pd.DataFrame({"x": rng.normal(size=2400), "shop": shop, "kind": rng.choice(["a", "é"], 2400)})
    table["y"] = 2 * (table.x > 0) + rng.normal(size=30)[shop] + rng.normal(size=2400) / 10
    frame, names = dask.dataframe.from_pandas(table, npartitions=4), ["x", "shop", "kind"]
    settings = {"n_estimators": 30, "learning_rate": 0.5, "max_depth": 4}
    if host == "xgboost":
        tracker = pytest.importorskip("xgboost").collective.Config(tracker_host_ip=LOOPBACK, timeout=60)
        estimator = pytest.importorskip("xgboost.dask").DaskXGBRegressor(coll_cfg=tracker, **settings)
    else:
        estimator = pytest.importorskip("lightgbm").DaskLGBMRegressor(verbosity=-1, **settings)
    with warnings.catch_warnings(action="ignore"):
        model = Screened(estimator).fit(frame[names], frame.y, **{unit: frame.shop})
        leaky = Screened(estimator).fit(frame[names], frame.y) if unit == "groups" else None
    assert leaky is None or 3 * leaky.held_out_loss_ < model.held_out_loss_
    assert 0.1 < model.held_out_loss_ < 2.5  # within known shops, it would be near 0.005
    assert "Dask" not in type(model.estimator_).__name__
    predictions = model.predict(table[names])
    assert np.corrcoef(predictions, table.y)[0, 1] > 0.6
    assert_allclose(model.predict(frame[names]).compute(), predictions)
    assert model.score(frame[names], frame.y) == pytest.approx(model.score(table[names], table.y))


def test_screened_classifies_arrays_with_text_labels_on_a_cluster(client):
    from screening_plugins import Screened

    X, y = make_table("multiclass", n_rows=1200)
    labels, estimator = np.array(["a", "b", "c"])[y.astype(int)], pytest.importorskip("lightgbm")
    estimator = estimator.DaskLGBMClassifier(n_estimators=5, verbosity=-1)
    given = [spread(client, values) for values in (X, labels, np.arange(1200) % 3 / 2, np.arange(1200))]
    with warnings.catch_warnings(action="ignore"):
        model = Screened(estimator).fit(*given[:3], time=given[3])
    assert_allclose(model.predict_proba(given[0]).compute(), model.predict_proba(X))
    assert model.score(given[0], given[1]) > 0.5
    with pytest.raises(ValueError, match="class_weight beside groups or time"):
        Screened(estimator.set_params(class_weight="balanced")).fit(*given[:2], time=given[3])
    with pytest.raises(TypeError, match="must be a Dask collection"):
        Screened(estimator).fit(X, labels)
