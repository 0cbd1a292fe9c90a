"""Constraints, checked on the predictions and the trees' branches."""

import numpy as np
import pytest

from compat_tests.boosting.engines._problems import RULES, fit, predict

pytestmark = pytest.mark.native


def wavy_table(rng):
    X = rng.uniform(-2, 2, (1500, 4))
    y = X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + np.cos(3 * X[:, 3]) + rng.normal(size=1500)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


@pytest.mark.parametrize("screening", RULES)
@pytest.mark.parametrize("oblivious", [False, True])
def test_predictions_never_run_against_a_monotone_constraint(screening, oblivious):
    X, y = wavy_table(np.random.default_rng(0))
    settings = {"n_rounds": 25, "learning_rate": 0.3, "subsample": 0.5, "oblivious": oblivious}
    free, bound = (fit(X, y, screening=screening, monotone=m, **settings).forest for m in ((), (1, -1)))
    for feature, direction in enumerate((1, -1)):
        sweeps = X[:60].repeat(200, axis=0)
        sweeps[:, feature] = np.tile(np.linspace(-2.1, 2.1, 200), 60)
        loose, tight = (direction * np.diff(predict(f, sweeps).reshape(60, 200)) for f in (free, bound))
        assert loose.min() < 0 <= tight.min()
        assert tight.sum(axis=1).mean() > 2


@pytest.mark.parametrize("oblivious", [False, True])
def test_each_branch_stays_within_one_group(oblivious):
    X, y = wavy_table(np.random.default_rng(0))
    trees = fit(X, y, n_rounds=40, oblivious=oblivious, interactions=((0, 1), (1, 2))).forest.trees
    paths = dict.fromkeys(trees.offsets[:-1], frozenset())
    for node, left in enumerate(trees.left_children()):
        if trees.left[node] >= 0:
            paths[left] = paths[left + 1] = paths[node] | {trees.feature[node]}
    assert {path for path in paths.values() if len(path) > 1} == {frozenset({0, 1}), frozenset({1, 2})}
    assert frozenset({3}) in paths.values()


def test_a_categorical_feature_cannot_be_monotone():
    with pytest.raises(ValueError, match="categorical feature has no order"):
        fit(np.arange(9)[:, None] % 3, np.arange(9), categorical=[0], monotone=(1,))
