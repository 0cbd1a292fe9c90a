"""A sparse table gives the bins and the trees of the same table held dense."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from compat_tests.boosting.engines._problems import (
    assert_same_forest,
    boost,
    random_constraints,
    random_rule,
    random_settings,
)
from screening_plugins import ScreeningClassifier, load
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._bins import SAMPLE_ROWS, find_bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Softmax, SquaredError

pytestmark = pytest.mark.native


def mostly_zeros(rng, n_rows, n_features):
    """Flags, counts and signed reals, from empty to full, some with missing values."""
    shape = n_rows, n_features
    kinds = [np.ones(shape), rng.integers(1, 4, shape), rng.normal(size=shape), -rng.integers(0, 9, shape)]
    X = np.choose(rng.integers(4, size=n_features), kinds)
    X[rng.random(shape) < rng.choice([0, 0, 0.3, 1], n_features, p=[0.4, 0.3, 0.25, 0.05])] = np.nan
    X[rng.random(shape) >= rng.choice([0, 0.002, 0.01, 0.03, 0.05, 0.1, 1], n_features)] = 0
    return X


@pytest.mark.parametrize("seed", range(30))
def test_the_trees_are_those_of_the_dense_table(seed):
    rng = np.random.default_rng(seed)
    X = mostly_zeros(rng, rng.choice([40, 1500, 5000]), rng.choice([3, 40, 200]))
    X = np.hstack([X, X[:, :9]])  # copies tie
    y = np.nan_to_num(X, nan=2) @ (rng.normal(size=X.shape[1]) / np.sqrt((X != 0).mean(axis=0) + 1e-3))
    loss, y = (Softmax(n_outputs=3), np.floor(y) % 3) if seed % 5 == 0 else (SquaredError(), y)
    constraints = random_constraints(rng, read_table(X)) if seed % 4 == 0 else {}
    settings = random_settings(rng, max_depth=6, n_thresholds=[0, 1, 0, 4][seed // 2 % 4], **constraints)
    arguments = loss, settings, 3, random_rule(rng)
    held_out, fits = np.arange(len(y)) % 4 == 0, []
    for table in (X, sparse.csr_array(X)):
        data = Dataset(read_table(table), y)
        train, test = data.take(np.flatnonzero(~held_out)), data.take(np.flatnonzero(held_out))
        fits.append(boost(CEngine(1 + seed % 3), train, *arguments, evaluations=[test]))
    assert_same_forest(fits[1].forest, fits[0].forest)
    np.testing.assert_array_equal(fits[1].losses, fits[0].losses)
    np.testing.assert_array_equal(fits[1].accept_rates, fits[0].accept_rates)


@pytest.mark.parametrize("oblivious", [False, True])
def test_rare_features_split_nodes_too_large_for_packed_cells(oblivious):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((600_000, 3)) < 1e-3, rng.integers(-9, 9, (600_000, 3)), 0).astype(np.float32)
    y, settings = X.sum(axis=1, dtype=float), TreeSettings(max_depth=3, oblivious=oblivious)
    dense, found = (
        boost(CEngine(2), Dataset(read_table(table), y), SquaredError(), settings, 1).forest
        for table in (X, sparse.csc_array(X))
    )
    assert len(dense.trees.left) > 3
    assert_same_forest(found, dense)


@pytest.mark.parametrize("n_rows", [1, 3000, SAMPLE_ROWS + 999])
@pytest.mark.parametrize("max_bins", [4, 255])
def test_the_bins_are_those_of_the_dense_table(n_rows, max_bins):
    X = mostly_zeros(np.random.default_rng(n_rows), n_rows, 30)
    X[:, 0], X[:, 1] = np.nan, np.abs(X[:, 1]) + 1
    dense, found = (find_bins(read_table(table), max_bins) for table in (X, sparse.csr_array(X)))
    np.testing.assert_array_equal(found.offsets, dense.offsets)
    np.testing.assert_array_equal(found.edges, dense.edges)


def hashed_words(n_rows):
    """Counts, and the columns of a common word and of a rare one."""
    rng = np.random.default_rng(0)
    words = rng.permutation(2**18)[rng.zipf(1.3, (n_rows, 8)) % 2**18]
    X = sparse.csr_array((np.ones(words.size), (np.arange(n_rows).repeat(8), words.ravel())), (n_rows, 2**18))
    return X, np.argsort(-X.sum(axis=0))[[5, 50]]


def test_hashed_columns_take_memory_by_their_entries():
    X, telling = hashed_words(10_000)
    train = Dataset(read_table(X), X[:, telling].sum(axis=1))
    tracemalloc.start()
    try:
        trees = boost(CEngine(1), train, SquaredError(), TreeSettings(max_depth=2), 2).forest.trees
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()
    assert set(trees.feature[trees.left >= 0]) == set(telling)


@pytest.mark.filterwarnings("ignore:Training reached its limit")
def test_hashed_columns_stay_sparse_from_the_default_fit_to_a_saved_model(tmp_path):
    X, telling = hashed_words(3000)
    y = X[:, telling].sum(axis=1) > 0
    tracemalloc.start()
    try:
        ScreeningClassifier(n_estimators=4, learning_rate=0.5, n_jobs=1).fit(X, y).save(tmp_path / "model")
        assert load(tmp_path / "model").score(X, y) > 0.99
        assert tracemalloc.get_traced_memory()[1] < 100e6  # a byte a cell would be 786 MB
    finally:
        tracemalloc.stop()
