"""Tables on which a default fit could be silently wrong."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from screening_plugins import ScreeningRegressor


def test_a_fit_that_ends_as_a_constant_says_so():
    with pytest.warns(ConvergenceWarning, match="constant"):
        ScreeningRegressor().fit(np.ones((100, 2)), np.arange(100.0))


def test_a_column_that_explains_nearly_all_is_not_sampled_away():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(4000, 20))
    X[:, 7] = X[:, 7] > 0.8
    y = np.where(X[:, 7], 300, X[:, 1] + 0.3 * rng.normal(size=4000))
    model = ScreeningRegressor().fit(X[:1000], y[:1000])
    assert np.mean((model.predict(X[1000:]) - y[1000:]) ** 2) < 0.09 * 1.25


@pytest.mark.parametrize("seed", range(3))
def test_pruning_does_not_bias_a_step_that_dwarfs_the_noise(seed):
    rng = np.random.default_rng(seed)
    X, is_missing = rng.normal(size=(3600, 20)), rng.random(3600) < 0.2
    X[is_missing, 0], y = np.nan, 2.5 * is_missing + 0.02 * rng.normal(size=3600)
    model = ScreeningRegressor().fit(X[:600], y[:600])
    assert np.mean((model.predict(X[600:]) - y[600:]) ** 2) < 1.3 * 0.02**2
