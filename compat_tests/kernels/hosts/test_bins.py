"""Leaves found from the GPU's copy of the bins, against those that XGBoost's own predictor names."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.hosts._hosts import XGBoost, awkward_table, make_table
from compat_tests.kernels._device import ON_GPU, either, on_host
from screening_plugins import ScreeningParams

RULE = ScreeningParams(s_r=-np.inf)


@pytest.fixture
def host():
    return XGBoost()


@pytest.fixture
def rounds(host, gpu, monkeypatch):
    """For each round that is grown, whether the bins named its leaves. If they did, those are checked."""
    from screening_plugins.xgboost._gradient_run import XGBoostGrower

    named, grow = [], XGBoostGrower.grow

    def checked(grower):
        grown = grow(grower)
        leaves = grower._bins and grower._bins.find_leaves(grown.screened[0])
        named.append(leaves is not None)
        if leaves is not None:
            assert_array_equal(on_host(leaves), grower._walked_leaves(grown.screened[0]))
        return grown

    monkeypatch.setattr("screening_plugins.xgboost._engine.XGBoostEngine._gpu", gpu)
    monkeypatch.setattr(XGBoostGrower, "grow", checked)
    return named


@pytest.mark.parametrize("matrix", ["DMatrix", "QuantileDMatrix"])
@pytest.mark.parametrize(
    ("kind", "task", "params"),
    [
        ("categorical", "regression", {"max_depth": 5}),
        ("categorical", "multiclass", {"max_cat_to_onehot": 50, "max_bin": 7}),
        ("sparse", "binary", {"num_parallel_tree": 2, "colsample_bynode": 0.5}),
        ("sparse", "regression", {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 20}),
        ("sparse", "regression", {"gamma": 1e9}),
    ],
)
def test_the_bins_name_the_predictors_leaves(host, rounds, matrix, kind, task, params):
    X, y = awkward_table(kind, task)
    offsets = np.random.default_rng(0).normal(size=(len(y), 3 if task == "multiclass" else 1))
    options = {"max_bin": params.get("max_bin", 256)} if matrix == "QuantileDMatrix" else {}
    data = getattr(host.library, matrix)(X, y, base_margin=offsets, enable_categorical=True, **options)
    host.train(host.params(task, **params), data, either(2, 20), [host.callback(RULE)])
    assert rounds == [True] * either(2, 20)
    assert_array_equal(data.get_base_margin().ravel(), offsets.astype(np.float32).ravel())


def test_a_split_on_being_missing_is_followed(host, rounds):
    X, y = make_table("regression")
    X[::3, 0], X[:, 1], X[:, 2], X[::2, 3] = np.nan, np.nan, 1, 3e30
    model = host.fit(X, y + 9 * np.isnan(X[:, 0]), RULE, 2)
    assert rounds == [True] * 2
    assert 0 in host.split_features(model)[0]


def test_other_bins_in_mid_fit_are_noticed(host, rounds, monkeypatch):
    from screening_plugins.xgboost._gradient_run import XGBoostGrower

    walks, walk = [], XGBoostGrower._walked_leaves
    monkeypatch.setattr(
        XGBoostGrower, "_walked_leaves", lambda *arguments: walks.append(1) or walk(*arguments)
    )
    X, y = make_table("regression")
    rebin = host.each_round(lambda model, _: model.set_param("max_bin", 200))
    host.train(host.params(max_bin=7), host.dataset(X, y), 6, [host.callback(RULE), rebin])
    assert rounds == [True] + [False] * 5
    assert len(walks) == 2  # one is the check's; after the other, the scores tell the leaves


@pytest.mark.parametrize(("params", "n_copies"), [({"tree_method": "approx"}, 1), ({}, 33)])
def test_changing_bins_and_wide_tables_are_not_copied(host, rounds, params, n_copies):
    X, y = make_table("regression")
    host.fit(np.tile(X, n_copies), y, RULE, 2, **params)
    assert rounds == [False] * 2


@pytest.mark.skipif(ON_GPU, reason="XGBoost does not support its exact method on a GPU")
@pytest.mark.filterwarnings("ignore:.*updater")
def test_the_exact_method_has_no_bins(host, rounds):
    host.fit(*make_table("regression"), RULE, 1, updater="grow_colmaker,prune")
    assert rounds == [False]


def test_a_full_gpu_does_without_the_bins(host, gpu, rounds, monkeypatch):
    (X, y), asked = make_table("regression"), []
    monkeypatch.setattr(type(gpu), "has_room_for", lambda _, n_bytes: asked.append(n_bytes))
    for matrix in host.library.QuantileDMatrix, host.library.DMatrix:
        host.train(host.params(), matrix(X, y), 1, [host.callback(RULE)])
    assert rounds == [False] * 2
    assert asked == [2 * X.size, 10 * X.size + 8 * len(X)]


@pytest.mark.skipif(ON_GPU, reason="on a GPU, XGBoost 3.4.1 crashes at this with no callback too")
def test_going_on_with_categories_in_another_order_equals_the_fit_in_main_memory(host, gpu, monkeypatch):
    X, y = awkward_table("categorical")
    start, fits = host.fit(X, y, False, 2), []
    X["few"] = X["few"].cat.reorder_categories(list("zxy"))
    for place in None, gpu:
        monkeypatch.setattr("screening_plugins.xgboost._engine.XGBoostEngine._gpu", place)
        model = host.train(
            host.params(max_depth=4), host.dataset(X, y), 4, [host.callback(RULE)], start=start
        )
        fits.append(host.margins(model, X))
    assert_allclose(*fits, atol=1e-4)


def test_copies_are_found_from_the_bins_of_a_matrix_too_large_to_read(host, gpu, monkeypatch):
    from screening_plugins.xgboost._engine import XGBoostEngine, XGBoostSettings

    monkeypatch.setattr(XGBoostEngine, "_gpu", gpu)
    X, y = make_table("regression")
    X[100:150], X[::10, 1], rows = X[:50], np.nan, np.r_[:50, 100:200]
    data = host.dataset(X, y)
    booster = host.library.Booster(host.params(), [data])
    engine = XGBoostEngine(booster, XGBoostSettings(booster), data, None)
    assert engine.data.labels.size == len(y)
    cells = engine.read_cells(rows, X[rows].size).toarray()
    assert_array_equal(cells[:50], cells[50:100])
    assert len(np.unique(cells, axis=0)) == 100
    assert_array_equal(cells == 0, np.isnan(X[rows]))
    assert engine.read_cells(rows, X[rows].size - 1) is None


def test_trees_find_copies_in_a_matrix_with_a_base_margin(host, monkeypatch):
    monkeypatch.setattr("screening_plugins.hosts._copies.MOST_CELLS", 0)
    X, y = (np.concatenate([array] * 3) for array in make_table("regression"))
    losses = []
    for data in {}, {"offset": np.zeros(len(y))}:
        model = host.fit(X, y, None, 500, data=data, base_score=0)
        losses.append(host.callback.from_model(model).held_out_loss_)
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
