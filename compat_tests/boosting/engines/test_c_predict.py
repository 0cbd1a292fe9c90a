"""Every path of the C predictor gives the bits of the NumPy one."""

import gc
import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from compat_tests.trees._forests import blend, numeric_bins, random_tree
from screening_plugins.boosting.engines import _c_predict
from screening_plugins.boosting.engines._c_predict import predict, staged_margins
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.data import read_table
from screening_plugins.data._bins import Bins, apply_bins, find_bins
from screening_plugins.native._predict import Predictor
from screening_plugins.trees._forest import Trees

pytestmark = pytest.mark.native


@pytest.fixture(scope="module", params=[1, 3])
def problem(request):
    rng = np.random.default_rng(request.param)
    X = np.column_stack([rng.normal(size=(1300, 3)), rng.integers(0, 300, 1300), rng.integers(0, 3, 1300)])
    table = read_table(np.where(rng.random(X.shape) < 0.1, np.nan, X), categorical=[3, 4])
    forest = blend(rng, find_bins(table, 255), request.param)
    return forest, table, NumpyEngine().predict(forest, table)


@pytest.mark.parametrize("n_rows", [0, 1, 2, 16, 17, 512, 515, 1300])
def test_any_number_of_rows(problem, n_rows):
    forest, table, expected = problem
    assert_array_equal(predict(forest, table.take(slice(n_rows)), 2), expected[:, :n_rows])


@pytest.mark.parametrize("n_rows", [9, 515])
def test_trees_of_every_number_of_leaves(problem, n_rows):
    forest, table, _ = problem
    whole = random_tree(np.random.default_rng(0), forest.bins, 9, share=1)
    trees = Trees.join([whole.pruned(np.arange(1023) < n_splits)[0] for n_splits in range(261)])
    forest, table = replace(forest, trees=trees), table.take(slice(n_rows))
    assert_array_equal(predict(forest, table, 1), NumpyEngine().predict(forest, table))


@pytest.mark.parametrize("n_features", [3, 200, 300])
def test_a_few_rows_go_through_numeric_trees_side_by_side(n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, n_features))
    table = read_table(np.where(rng.random(X.shape) < 0.1, np.nan, X))
    forest = blend(rng, find_bins(table, 255), 1)
    whole = random_tree(rng, forest.bins, 9, share=1)
    trees = [whole.pruned(np.arange(1023) < n_splits)[0] for n_splits in range(261)]
    forest, table = replace(forest, trees=Trees.join([*trees, *[forest.trees] * 9])), table.take(slice(16))
    assert_array_equal(predict(forest, table, 1), NumpyEngine().predict(forest, table))


def test_work_done_in_steps_adds_up(problem, monkeypatch):
    forest, table, expected = problem
    monkeypatch.setattr(_c_predict, "_CELLS_AT_ONCE", 1)
    monkeypatch.setattr(_c_predict, "_WALKS_AT_ONCE", 1)
    assert_array_equal(predict(forest, table, 1), expected)


def test_binned_rows_need_no_padding(problem):
    forest, table, expected = problem
    margins = np.repeat(forest.base_margin[:, None], table.n_rows, axis=1)
    Predictor(forest.trees, forest.n_outputs).add(apply_bins(forest.bins, table), margins)
    assert_array_equal(margins, expected)


def test_each_stage_is_the_forest_so_far(problem):
    forest, table, _ = problem
    table = table.take(slice(70))
    expected = [predict(forest.head(rounds + 1), table, 1) for rounds in range(forest.n_rounds)]
    assert_array_equal(list(staged_margins(forest, table)), expected)


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_a_wide_sparse_table_costs_only_its_entries(layout):
    rng, width = np.random.default_rng(0), 2**18
    narrow, columns = blend(rng, numeric_bins(6, 9)), np.sort(rng.choice(width, 6, replace=False))
    X = np.where(rng.random((3000, 6)) < 0.5, 0, rng.choice([np.nan, -1.7, 0.3, 1.1], (3000, 6)))
    n_edges = np.where(np.isin(np.arange(width), columns), 9, 1)
    edges = np.full(n_edges.sum(), np.inf)
    edges[np.repeat(n_edges > 1, n_edges)] = narrow.bins.edges
    bins = Bins(edges, np.append(0, n_edges.cumsum()), np.zeros(width, bool))
    wide = replace(
        narrow, bins=bins, trees=replace(narrow.trees, feature=np.int32(columns[narrow.trees.feature]))
    )
    entries = sparse.coo_array(X)
    idle = sparse.coo_array((np.ones(3000), (np.arange(3000), np.full(3000, columns[0] + 1))), (3000, width))
    table = read_table(
        layout(idle + sparse.coo_array((entries.data, (entries.row, columns[entries.col])), idle.shape))
    )
    tracemalloc.start()
    margins, (_, peak) = predict(wide, table, 1), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_array_equal(margins, predict(narrow, read_table(X), 1))
    assert peak < 20e6  # a byte a cell would be 786 MB


def test_what_prediction_prepares_stays_out_of_the_forest_and_goes_with_it():
    forest = blend(np.random.default_rng(0), numeric_bins(2))
    gc.collect()
    saved, n_prepared = pickle.dumps(forest), len(_c_predict._PREPARED)
    predict(forest, read_table(np.eye(2)), 1)
    assert pickle.dumps(forest) == saved
    del forest
    assert len(_c_predict._PREPARED) == n_prepared
