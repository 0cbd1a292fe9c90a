import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_squared_error

from screening_plugins import ScreeningClassifier, ScreeningRegressor

QUICK = {"learning_rate": 0.3, "max_depth": 3, "n_jobs": 1}


def shops(n_rows, n_levels, seed=0):
    rng = np.random.default_rng(seed)
    shop, item, x = *rng.integers(0, n_levels, (2, n_rows)), rng.normal(size=n_rows)
    X = pd.DataFrame({"shop": [f"s{code}" for code in shop], "item": pd.Categorical(item), "x": x})
    return X, rng.normal(size=n_levels)[shop] + rng.normal(size=n_levels)[item] + x, rng


@pytest.mark.parametrize("params", [None, "off"])
def test_every_level_is_told_apart(params):
    X, signal, rng = shops(9000, 400)
    y = signal + 0.3 * rng.normal(size=9000)
    model = ScreeningRegressor(params=params, **QUICK).fit(X[:8000], y[:8000])
    assert (
        mean_squared_error(y[8000:], model.predict(X[8000:])) < 0.16
    )  # the noise is 0.09, and y's variance 3


def test_each_class_gets_its_own_effects():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": pd.Categorical(shop := rng.integers(0, 600, 6000))})
    assert ScreeningClassifier(**QUICK).fit(X[:5000], shop[:5000] % 3).score(X[5000:], shop[5000:] % 3) > 0.98


@pytest.mark.parametrize("n_levels", [300, 1500, 100_000])
def test_levels_that_mean_nothing_leak_nothing(n_levels):
    X, _, rng = shops(6000, n_levels)
    y = X.x + rng.normal(size=6000)
    model = ScreeningRegressor(**QUICK).fit(X[:3000], y[:3000])
    error = mean_squared_error(y[3000:], model.predict(X[3000:]))
    assert error < 1.05 * mean_squared_error(y[3000:], X.x[3000:])
    assert 2 * model.held_out_loss_ == pytest.approx(error, rel=0.1)


def test_a_column_that_names_the_group_is_no_use_for_new_groups():
    X, _, rng = shops(3000, 300)
    y = rng.normal(size=300)[X.item.to_numpy(int)] + 0.1 * rng.normal(size=3000)
    assert 2 * ScreeningRegressor(**QUICK).fit(X, y, groups=X.item).held_out_loss_ > 0.9 * y.var()


def test_scores_obey_their_columns_interaction_constraints():
    X, signal, _ = shops(2000, 50)
    model = ScreeningRegressor(interaction_cst="no_interactions", **QUICK).fit(X, signal * X.x)
    effect_of_x = model.predict(X.assign(x=1.0)) - model.predict(X.assign(x=-1.0))
    assert np.ptp(effect_of_x) < 1e-9
