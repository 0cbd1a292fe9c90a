"""The trainer on a Dask cluster gives one machine's model, to the last bit."""

import os
import signal
import threading
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from screening_plugins import ScreeningClassifier, ScreeningRanker, ScreeningRegressor, load
from screening_plugins.boosting.engines import _dask as engine
from screening_plugins.data._remote_table import RemoteColumns

da, dd, distributed = map(pytest.importorskip, ["dask.array", "dask.dataframe", "distributed"])
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore:Sending large"
)
FIXED = {"params": "off", "n_estimators": 3, "max_depth": 4}
CAPPED = {"n_estimators": 4, "max_depth": 3}


def local_client(**options):
    where = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return distributed.Client(**where, **options)


@pytest.fixture(scope="module")
def client():
    """Three workers, so that they add long messages piece by piece."""
    with local_client(n_workers=3, threads_per_worker=2, processes=False) as client:
        yield client


@pytest.fixture(autouse=True)
def teams(client, monkeypatch):
    """Even small tables train on the workers. Lists the rows that they hold for each job."""
    sizes, assign = [], engine._assign
    monkeypatch.setattr(engine, "SAMPLE_ROWS", 0)
    monkeypatch.setattr(engine, "FEW_ROWS", 1000)
    monkeypatch.setattr(engine, "_assign", lambda *given: sizes.append(sum(given[0])) or assign(*given))
    return sizes


def numbers(n_rows=1500, n_columns=5):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows) / 2


def mixed(n_rows=1500):
    """Sorted, so that partitions lack levels, classes and missing values."""
    X, y = numbers(n_rows, 3)
    rng = np.random.default_rng(1)
    shop = rng.integers(60, size=n_rows)
    table = pd.DataFrame(X, columns=list("abc")).assign(
        shop=[f"s{one}" for one in shop],
        flag=rng.random(n_rows) < 0.02,
        y=y + shop % 3,
        w=rng.integers(3, size=n_rows) / 3,
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(200, size=n_rows), "D"),
        customer=[f"c{one}" for one in rng.integers(300, size=n_rows)],
    )
    table = table.sort_values("y", ignore_index=True)
    table.loc[:100, "c"] = np.nan
    return table.assign(label=np.array(["low", "mid", "high"])[np.digitize(table.y, [0, 2])])


COLUMNS = ["a", "b", "c", "shop", "flag"]


def spread(chunks, *arrays):
    return [da.from_array(one, chunks=(chunks, *one.shape[1:])) for one in arrays]


def assert_same(model, other):
    first, second = model.node_diagnostics(), other.node_diagnostics()
    assert not first["is_leaf"].all()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)
    assert model.accept_rates() == other.accept_rates()
    np.testing.assert_array_equal(model.eval_losses_, other.eval_losses_)


@pytest.mark.parametrize(
    "settings",
    [
        {"subsample": 0.6, "colsample_bytree": 0.8, "max_depth": 7},
        {"tree_type": "oblivious", "subsample": 0.7, "monotonic_cst": [0, 0, 1, 0, 0]},
        {"loss": "quantile", "quantile": [0.2, 0.8]},
        {"loss": lambda y, margins: (np.tanh(margins - y), np.ones(len(y)))},
    ],
)
def test_fixed_settings_give_one_machines_trees(settings, teams):
    X, y = numbers()
    X[:40, 1] = np.nan
    model = ScreeningRegressor(**FIXED | settings).fit(*spread((700, 0, 1, 399, 400), X, y))
    assert teams == [1500]
    assert_same(model, clone(model).fit(X, y))


def test_a_long_table_is_sampled_and_summed_as_on_one_machine(monkeypatch):
    """Its nodes outgrow the packed cells, and its bins come from some of the rows."""
    X, y = numbers(540_000, 3)
    X[:, 1], X[12345, 1] = 0, 1
    fetched, fetch = [], RemoteColumns._fetch
    monkeypatch.setattr(
        RemoteColumns, "_fetch", lambda self, some: fetched.append(len(self.numbers)) or fetch(self, some)
    )
    model = ScreeningClassifier(**FIXED).fit(*spread((300_000, 40_000, 200_000), X, y > 1))
    assert max(fetched) < 1000
    assert_same(model, clone(model).fit(X, y > 1))


def test_frames_with_weights_classes_and_held_out_rows(tmp_path):
    table, model = mixed(), ScreeningClassifier(**FIXED, class_weight="balanced", max_bins=16)
    table.loc[:374, "w"] = 0
    frame = dd.from_pandas(table, npartitions=4)
    model.fit(frame[COLUMNS], frame.label, frame.w, X_val=frame[COLUMNS], y_val=frame.label)
    lone = clone(model).fit(table[COLUMNS], table.label, table.w, X_val=table[COLUMNS], y_val=table.label)
    assert_same(model, lone)
    model.save(tmp_path / "model.json")
    for method in ("predict", "predict_proba", "decision_function"):
        lazy = getattr(load(tmp_path / "model.json"), method)(frame[COLUMNS])
        assert isinstance(lazy, da.Array)
        np.testing.assert_array_equal(lazy.compute(), getattr(lone, method)(table[COLUMNS]))
    assert model.score(frame[COLUMNS], frame.label) == lone.score(table[COLUMNS], table.label)


def test_offsets_in_the_fit_and_in_lazy_predictions():
    X, y = numbers(400)
    counts, offset = np.random.default_rng(0).poisson(np.exp(y / 3)), X[:, 4] / 4
    given = spread((100, 300), X, counts, offset)
    model = ScreeningRegressor(**CAPPED, loss="poisson", tree_type="oblivious")
    lone = clone(model).fit(X, counts, offset=offset)
    assert_same(model.fit(*given[:2], offset=given[2]), lone)
    np.testing.assert_array_equal(model.predict(given[0], offset=given[2]), lone.predict(X, offset=offset))
    np.testing.assert_array_equal(model.predict_interval(given[0], 0.8), lone.predict_interval(X, 0.8))


def test_the_default_fit_with_groups_time_and_encodings():
    table, model = mixed(), ScreeningRegressor(**CAPPED, tree_type="non_oblivious", colsample_bynode=1.0)
    frame = dd.from_pandas(table, npartitions=3)
    model.fit(frame[COLUMNS], frame.y, groups=frame.customer, time=frame.day)
    lone = clone(model).fit(table[COLUMNS], table.y, groups=table.customer, time=table.day)
    assert_same(model, lone)
    assert model._fitted.columns
    assert model.held_out_loss_ == lone.held_out_loss_


def test_copies_are_merged_across_partitions_and_columns_derived(teams):
    X, y = (np.concatenate([one, one]) for one in numbers(6000, 3))
    model = ScreeningRegressor(**CAPPED, features="auto").fit(*spread(6000, X, y))
    assert max(teams) == 6000
    assert model.features_.expressions_
    assert_same(model, clone(model).fit(X, y))


@pytest.mark.parametrize("unit", [None, "groups", "time"])
def test_beyond_the_clients_sample_no_partitioning_matters_and_no_fold_leaks(unit, teams, monkeypatch):
    monkeypatch.setattr("screening_plugins.estimators._dask.KNOWN_ROWS", 600)
    monkeypatch.setattr("screening_plugins.data._splits.MAX_PILOT_ROWS", 0)
    table = mixed(3000)
    table.loc[1234, "label"], table["groups"] = "rare", table.customer.str[-1]
    table["time"], models = table.day.dt.strftime("%Y-%m"), []
    for n_partitions in (2, 3):
        frame = dd.from_pandas(table, npartitions=n_partitions)
        model = ScreeningClassifier(n_estimators=2, max_depth=2, tree_type="oblivious")
        models.append(model.fit(frame[COLUMNS], frame.label, **({unit: frame[unit]} if unit else {})))
    assert_same(*models)
    assert "rare" in model.classes_
    n_pilot, n_refit = teams[:2]
    sizes = table[unit or "time"].value_counts().sort_index().to_numpy()
    whole_units = {
        None: range(100, 140),
        "groups": np.add.outer(sizes, sizes),
        "time": np.cumsum(sizes[::-1]),
    }
    assert n_refit == 3000
    assert n_refit - n_pilot in whole_units[unit]


def test_what_cannot_work_is_refused_by_name():
    X, y = numbers(100)
    lazy_X, lazy_y = spread(50, X, y)
    with pytest.raises(ValueError, match="warm_start does not work on a Dask"):
        ScreeningRegressor(warm_start=True).fit(lazy_X, lazy_y)
    with pytest.raises(ValueError, match="ranker does not work on a Dask"):
        ScreeningRanker().fit(lazy_X, lazy_y, groups=lazy_y)
    with pytest.raises(ValueError, match="sample_weight must be one with the same row partitions"):
        ScreeningRegressor().fit(lazy_X, lazy_y, np.ones(100))
    with pytest.raises(ValueError, match="persist"):
        ScreeningRegressor(**FIXED).fit(
            lazy_X.map_blocks(lambda block: np.random.default_rng().permutation(block)), lazy_y
        )
    with pytest.raises(ValueError, match="NaN, infinite or beyond"):
        ScreeningRegressor(**FIXED).fit(lazy_X, lazy_y * 1e80)


def in_the_second_batch(monkeypatch, action):
    run, calls = engine.DaskSession.run, []

    def run_and_act(session, n_rounds):
        calls.append(n_rounds)
        if len(calls) == 2:
            threading.Timer(0.05, action).start()
        return run(session, n_rounds)

    monkeypatch.setattr(engine.DaskSession, "run", run_and_act)


def wait_until_nothing_is_held(client):
    deadline = time.monotonic() + 30
    while any(client.run(lambda dask_worker: len(dask_worker.state.actors)).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_time_limit_and_ctrl_c_end_a_fit_and_free_the_workers(client, monkeypatch):
    given, model = spread(500, *numbers()), ScreeningRegressor(params="off", n_estimators=10**6)
    assert 0 < clone(model).set_params(time_limit=0.5).fit(*given).n_rounds_ < 10**6
    wait_until_nothing_is_held(client)
    in_the_second_batch(monkeypatch, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt) as kept:
        model.fit(*given)
    wait_until_nothing_is_held(client)
    assert kept.traceback


def test_worker_processes_give_the_same_trees_and_a_lost_one_a_clear_error(monkeypatch):
    given, model = spread(500, *numbers()), ScreeningRegressor(**FIXED)
    with local_client(n_workers=2, threads_per_worker=1) as client:
        assert_same(model.fit(*given), clone(model).fit(*numbers()))
        victim = max(client.run(os.getpid).values())
        in_the_second_batch(monkeypatch, lambda: os.kill(victim, signal.SIGKILL))
        with pytest.raises(RuntimeError, match="was lost"):
            model.set_params(n_estimators=10**6).fit(*given)
