"""The C engine's splits against brute force on raw values, and the loop around it."""

import dataclasses
import itertools

import numpy as np
import pytest

from compat_tests.boosting.engines._problems import assert_same_forest, boost, fit, mixed_table, predict
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import SquaredError

pytestmark = pytest.mark.native


def gain(residuals, groups, left, min_rows=1, l2=1.0):
    """The summed gain of one split applied to each group of rows that it leaves large enough."""

    def score(rows):
        return residuals[rows].sum() ** 2 / (rows.sum() + l2)

    return sum(
        score(rows & left) + score(rows & ~left) - score(rows)
        for rows in groups
        if min((rows & left).sum(), (rows & ~left).sum()) >= min_rows
    )


def every_split(X):
    for column in X.T:
        for value in np.unique(column[~np.isnan(column)]):
            yield from (column <= value, ~(column > value))


@pytest.mark.parametrize("oblivious", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_each_split_is_the_best_that_leaves_enough_rows(seed, oblivious):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 12, (300, 3)).astype(float)
    y = (X[:, 0] > 5) * 3 + np.where(X[:, 0] > 5, 1, -1) * (X[:, 1] > 4) + rng.normal(size=300) / 2
    X[rng.random(X.shape) < [0, 0.1, 0.8]] = np.nan
    X[0, 0], y[0] = 99, 25  # the best split of all would cut off this row alone
    forest = fit(X, y, n_rounds=1, max_depth=3, min_samples_leaf=10, oblivious=oblivious).forest
    trees, tree, residuals = forest.trees, forest.trees.topology(0), y - y.mean()
    rows = {0: np.ones(300, bool)}
    assert tree.depths().max() == 3
    for node in tree.splits:
        column = X[:, trees.feature[node]]
        left = np.where(np.isnan(column), trees.missing_left[node], column <= forest.thresholds()[node])
        rows[tree.left[node]], rows[tree.right[node]] = rows[node] & left, rows[node] & ~left
        level = np.flatnonzero(tree.depths() == tree.depths()[node]) if oblivious else [node]
        groups = [rows[other] for other in level]
        best = max(gain(residuals, groups, candidate, 10) for candidate in every_split(X))
        assert gain(residuals, groups, left, 10) == pytest.approx(best)
        assert trees.gain[level].sum() == pytest.approx(best, rel=1e-5)
    assert trees.count.tolist() == [rows[node].sum() for node in range(len(tree))]


def test_sorting_levels_finds_the_best_subset():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 8, 500)
    y = rng.normal(size=8)[codes] + rng.normal(size=500)
    plain = {"l2": 0, "category_smoothing": 0, "category_penalty": 0}
    forest = fit(codes[:, None], y, categorical=[0], n_rounds=1, max_depth=1, **plain).forest
    subsets = [subset for size in range(1, 8) for subset in itertools.combinations(range(8), size)]
    gains = {subset: gain(y, [codes >= 0], np.isin(codes, subset), l2=0) for subset in subsets}
    codes, goes_left = forest.bins.edges_of(0), forest.trees.bins_going_left(0)
    assert gains[tuple(codes[goes_left[1 : len(codes) + 1] != goes_left[0]])] == pytest.approx(
        max(gains.values())
    )


def test_a_noise_column_of_many_levels_does_not_beat_a_weak_signal():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 200, 4000), rng.integers(0, 2, 4000)])
    y = 0.3 * X[:, 1] + rng.normal(size=4000)
    assert fit(X, y, categorical=[0], n_rounds=1).forest.trees.feature[0] == 1
    assert fit(X, y, categorical=[0], n_rounds=1, category_penalty=0).forest.trees.feature[0] == 0


def test_a_tree_uses_only_its_share_of_the_columns():
    X = np.random.default_rng(0).normal(size=(1000, 10))
    trees = fit(X, X.sum(axis=1), n_rounds=20, colsample_bytree=0.3).forest.trees
    used = [set(trees.feature[trees.nodes(index)][trees.topology(index).splits]) for index in range(20)]
    assert {len(features) for features in used} == {3}
    assert len(set.union(*used)) == 10


def test_a_few_wild_targets_do_not_round_the_others_away():
    X = np.random.default_rng(0).choice([-2.0, -1, 1, 2], (2000, 2))
    y = np.sign(X[:, 0])
    X[:2, 1], y[:2] = [-99, 99], [-1e6, 1e6]
    X[2:, 1] = 0
    predictions = predict(fit(X, y, n_rounds=1, learning_rate=1, l2=0).forest, X)
    np.testing.assert_allclose(predictions[2:], y[2:], atol=0.05)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_units_of_y_change_no_split(scale):
    X = np.random.default_rng(0).normal(size=(500, 3))
    y = X[:, 0] * X[:, 1]
    expected = predict(fit(X, y, n_rounds=5).forest, X) * scale
    np.testing.assert_array_equal(predict(fit(X, y * scale, n_rounds=5).forest, X), expected)


def test_early_stopping_does_not_depend_on_the_size_of_batches():
    table, y = mixed_table(np.random.default_rng(0), 200, 3)
    train, held = (Dataset(table.take(rows), y[rows]) for rows in (slice(100), slice(100, None)))
    settings = TreeSettings(max_depth=3, learning_rate=0.5)
    batched, single = (
        boost(engine, train, SquaredError(), settings, 500, evaluations=[held], early_stopping_rounds=4)
        for engine in (CEngine(1), NumpyEngine())
    )
    assert_same_forest(batched.forest, single.forest)
    assert batched.forest.n_rounds == batched.losses.argmin() + 1 == len(batched.history) - 4


@pytest.mark.parametrize("engine", [CEngine(2), NumpyEngine()])
def test_divergence_is_an_error(engine):
    with pytest.raises(ValueError, match="lower the learning rate"):
        fit(np.arange(9.0)[:, None], np.arange(9), engine=engine, learning_rate=1e30)


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 25},
        {"max_depth": 13, "oblivious": True},
        {"max_bins": 256},
        {"min_samples_leaf": 1.5},
        {"monotone": (2,)},
        {"l2": np.nan},
    ],
)
def test_a_setting_out_of_range_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        TreeSettings(**settings)


@pytest.mark.parametrize("name", ["offsets", "left", "feature", "split_bin", "category_set"])
def test_a_forest_with_an_edited_index_is_refused_or_safe(name):
    rng = np.random.default_rng(0)
    table, y = mixed_table(rng, 200, 4)
    forest = boost(CEngine(1), Dataset(table, y), SquaredError(), TreeSettings(max_depth=3), 2).forest
    refused = 0
    for _ in range(60):
        array = getattr(forest.trees, name).copy()
        array[rng.integers(len(array))] = rng.choice([-2, -1, 0, 1, 3, 255, 2**31 - 1]).astype(array.dtype)
        try:
            edited = dataclasses.replace(
                forest, trees=dataclasses.replace(forest.trees, **{name: array})
            ).check()
        except ValueError:
            refused += 1
        else:
            assert np.array_equal(CEngine(1).predict(edited, table), NumpyEngine().predict(edited, table))
    assert refused


def test_a_table_of_another_width_never_reaches_c():
    forest = fit(np.eye(4), np.arange(4), n_rounds=1).forest
    with pytest.raises(ValueError, match="3 features"):
        CEngine(1).predict(forest, read_table(np.eye(3)))


def test_one_random_threshold_falls_anywhere_alike():
    X = np.arange(800.0)[:, None] % 8
    trees = fit(X, X[:, 0], n_rounds=800, max_depth=1, learning_rate=1e-6, n_thresholds=1).forest.trees
    # A draw of the last bin splits nothing, which leaves the root a leaf at bin 0.
    counts = np.bincount(trees.split_bin[trees.offsets[:-1]])
    assert len(counts) == 8
    assert np.all(np.abs(counts - 100) < 35)
