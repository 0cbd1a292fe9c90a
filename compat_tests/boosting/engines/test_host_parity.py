"""With screening off and columns of few values, the trees are XGBoost's and LightGBM's."""

import lightgbm
import numpy as np
import pytest
import xgboost

from compat_tests.boosting.engines._problems import fit, predict
from screening_plugins.losses import Logistic, SquaredError

DEPTH, L2, MIN_HESSIAN = 4, 2.0, 5.0


def train_xgboost(X, y, weights, base, binary, rounds):
    params = {"max_depth": DEPTH, "eta": 0.25, "lambda": L2, "min_child_weight": MIN_HESSIAN, "nthread": 1}
    data = xgboost.DMatrix(X, y, weight=weights, base_margin=np.full(len(y), base))
    booster = xgboost.train(
        params | {"objective": "binary:logistic" if binary else "reg:squarederror"}, data, rounds
    )
    leaves = booster.predict(data, pred_leaf=True).reshape(len(y), rounds)
    return leaves, booster.predict(data, output_margin=True)


def train_lightgbm(X, y, weights, base, binary, rounds):
    params = {"max_depth": DEPTH, "num_leaves": 2**DEPTH, "learning_rate": 0.25, "lambda_l2": L2}
    params |= {"min_sum_hessian_in_leaf": MIN_HESSIAN - 1e-9, "min_data_in_leaf": 0, "min_data_in_bin": 1}
    params |= {"objective": "binary" if binary else "l2", "num_threads": 1, "verbose": -1}
    booster = lightgbm.train(
        params, lightgbm.Dataset(X, y, weight=weights, init_score=np.full(len(y), base)), rounds
    )
    return booster.predict(X, pred_leaf=True), base + booster.predict(X, raw_score=True)


def our_leaves(forest, X, index):
    trees, thresholds, first = forest.trees, forest.thresholds(), forest.trees.offsets[index]
    at = np.full(len(X), first)
    for _ in range(DEPTH):
        values = X[np.arange(len(X)), trees.feature[at]]
        right = np.where(np.isnan(values), ~trees.missing_left[at], values > thresholds[at])
        at = np.where(trees.left[at] < 0, at, first + trees.left[at] + right)
    return at


def assert_same_trees(host, X, y, weights, binary, rounds, tolerance):
    settings = {"max_depth": DEPTH, "learning_rate": 0.25, "l2": L2, "min_hessian": MIN_HESSIAN}
    forest = fit(
        X, y, Logistic() if binary else SquaredError(), weights=weights, n_rounds=rounds, **settings
    ).forest
    leaves, margins = host(X, y, weights, forest.base_margin[0], binary, rounds)
    for index, theirs in enumerate(leaves.T):
        ours = our_leaves(forest, X, index)
        assert len(set(zip(ours, theirs, strict=True))) == len(set(ours)) == len(set(theirs)) > 8
    np.testing.assert_allclose(predict(forest, X), margins, atol=tolerance)


def binned_table(seed, missing):
    rng = np.random.default_rng(seed)
    X = rng.integers(1, [40, 40, 10, 3, 40], (2048, 5)).astype(float)
    signal = np.sin(X[:, 0] / 5) + (X[:, 1] > 20) * X[:, 2] / 5 - X[:, 3] / 2 + rng.normal(size=2048)
    X[rng.random(X.shape) < missing] = np.nan
    return X, signal


@pytest.mark.parametrize("host", [train_xgboost, train_lightgbm])
@pytest.mark.parametrize("missing", [0, 0.15])
@pytest.mark.parametrize("seed", range(3))
def test_gradients_that_round_exactly_give_the_hosts_tree(host, missing, seed):
    X, signal = binned_table(seed, missing)
    # Whole targets and 2^11 rows make every gradient a short binary fraction.
    assert_same_trees(host, X, np.round(4 * signal), None, False, 1, 1e-6)


@pytest.mark.parametrize("host", [train_xgboost, train_lightgbm])
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("missing", [0, 0.15])
def test_every_tree_of_a_weighted_fit_is_the_hosts(host, binary, missing):
    X, signal = binned_table(0, missing)
    weights = np.random.default_rng(1).uniform(0.5, 2, len(X))
    assert_same_trees(host, X, 1.0 * (signal > 0) if binary else signal, weights, binary, 12, 1e-5)
