"""The rows of a screened XGBoost fit on the GPU, against those in main memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.hosts._hosts import XGBoost, make_table
from compat_tests.hosts.test_rows import make_forest
from compat_tests.kernels._device import either, needs_gpu, on_host
from screening_plugins import losses
from screening_plugins.hosts._cluster import Cluster
from screening_plugins.hosts._rows import BuiltInObjective, TrainingRows


@pytest.mark.parametrize("loss", [losses.Logistic(), losses.Softmax(n_outputs=2)], ids=lambda loss: loss.name)
def test_the_row_passes_equal_those_in_c(gpu, loss):
    generator, n_rows = np.random.default_rng(0), either(1100, 300_001)
    forest = make_forest(2, generator.normal(size=(4, 3)))
    margins, leaves = generator.normal(size=(2, n_rows)), generator.integers(2, 5, (4, n_rows), np.int32)
    y, weights = generator.integers(2, size=(2 // loss.n_outputs, n_rows)), generator.integers(3, size=n_rows)
    owners = np.where(np.arange(n_rows) % 5, np.arange(n_rows), -1)
    results = []
    for kind in TrainingRows, gpu.keep_rows:
        objective = BuiltInObjective(loss, y, weights)
        rows = kind(margins, objective, weights, 1, Cluster(), owners, np.flatnonzero(owners < 0))
        bagged, own_leaves = on_host(rows.draw_bag(-7, 2, 0.8, 4)), rows.copy_in(leaves)
        sums = rows.leaf_sums(forest, own_leaves)
        rows.add(forest, own_leaves, forest.step)
        results.append((bagged, sums, on_host(rows.margins), rows.held_out_loss(), rows.gradient_size()))
    for expected, found in zip(*results, strict=True):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("n_leaves", [1, 3, 64])
def test_leaves_are_named_unless_in_doubt(gpu, n_leaves):
    generator = np.random.default_rng(n_leaves)
    steps = np.array([generator.permutation(n_leaves) ** 1.1 - 20 for _ in range(2)])
    places = generator.integers(n_leaves, size=(2, 1100))
    objective = BuiltInObjective(losses.SquaredError(), places, None)
    rows, forest = gpu.keep_rows(0.0 * places, objective, None, 1, Cluster()), make_forest(2, steps / 4)

    def find(size):
        before = generator.uniform(-size, size, (1100, 2)).astype(np.float32)
        after = (before + np.take_along_axis(steps, places, 1).T).astype(np.float32, order="C")
        return rows.find_leaves(forest, rows.copy_in(before).T, rows.copy_in(after).T, 4)

    assert_array_equal(on_host(find(1)), places + n_leaves - 1)
    assert (find(1e8) is None) == (n_leaves > 1)


@pytest.mark.parametrize("task", either(["multiclass"], ["regression", "binary", "multiclass", "poisson"]))
@pytest.mark.parametrize("most_features", [0, 9], ids=["scores", "bins"])
def test_a_fit_equals_one_with_the_rows_in_main_memory(gpu, monkeypatch, task, most_features):
    host, (X, y) = XGBoost(), make_table(task, either(3000, 60_000))
    fits = []
    for place in None, gpu:
        monkeypatch.setattr("screening_plugins.xgboost._engine.XGBoostEngine._gpu", place)
        monkeypatch.setattr("screening_plugins.xgboost._bins.MOST_FEATURES", most_features)
        fits.append(host.fit(X, y, None, either(3, 20), task))
    assert_allclose(*(host.margins(model, X) for model in fits), atol=1e-3)
    assert_allclose(*(host.callback.from_model(model).held_out_loss_ for model in fits), rtol=1e-4)


@needs_gpu
def test_a_large_fit_on_cuda_keeps_its_rows_there_and_repeats_itself(gpu):
    host, (X, y), growers = XGBoost(), make_table("binary", 200_000), set()
    watcher = host.each_round(lambda model, _: growers.update(model._run._growers))
    first = host.train(host.params("binary"), host.dataset(X, y), 500, [host.callback(), watcher])
    assert {(grower.rows.margins.is_cuda, bool(grower._bins)) for grower in growers} == {(True, True)}
    assert_array_equal(host.margins(first, X), host.margins(host.fit(X, y, None, 500, "binary"), X))
