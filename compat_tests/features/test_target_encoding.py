import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_squared_error

from screening_plugins import ScreeningClassifier, ScreeningRegressor
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from screening_plugins.features import _target_encoding
from screening_plugins.features._level_effects import Effect
from screening_plugins.features._target_encoding import TargetEncoder
from screening_plugins.native._levels import backfit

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


@pytest.mark.parametrize("along", ["a number", "a wave", "a category"])
def test_every_level_has_its_own_effect_of_another_column(along):
    rng = np.random.default_rng(0)
    shop, x, size = rng.integers(0, 600, 14_000), rng.normal(size=14_000), rng.integers(0, 3, 14_000)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "x": x, "size": pd.Categorical(size)})
    shape = {"a number": x, "a wave": 1.4 * np.sin(2 * x), "a category": np.array([1.2, -1.2, 0])[size]}[
        along
    ]
    y = rng.normal(size=600)[shop] * shape + 0.3 * rng.normal(size=14_000)
    model = ScreeningRegressor(tree_type="non_oblivious", **QUICK).fit(X[:12_000], y[:12_000])
    # The noise is 0.09. Only the 255 commonest levels have bins, and the others would leave over 0.5.
    assert mean_squared_error(y[12_000:], model.predict(X[12_000:])) < 0.17
    assert_allclose(model.to_lightgbm().predict(X[12_000:]), model.predict(X[12_000:]), atol=1e-9)


def test_more_classes_than_columns_of_intercepts(monkeypatch):
    monkeypatch.setattr(_target_encoding, "MOST_INTERCEPTS", 3)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": pd.Categorical(shop := rng.integers(0, 600, 7000))})
    model = ScreeningClassifier(params="off", n_estimators=20, **QUICK).fit(X[:6000], shop[:6000] % 12)
    assert len(model._fitted.columns) == 3 + 1
    assert model.score(X[6000:], shop[6000:] % 12) > 0.97


def encoder_of(X, gradients, n_threads=1, deadline=np.inf):
    table = read_table(X)
    derivatives = gradients[None], np.ones((1, len(X)))
    return TargetEncoder(table, [0, 1], derivatives, 0, n_threads, deadline), Dataset(table, gradients)


def test_the_search_finds_no_slope_in_noise_and_none_past_its_deadline():
    X, signal, rng = shops(6000, 100)
    slopes = rng.normal(size=100)[X.item.to_numpy(int)] * X.x.to_numpy() + rng.normal(size=6000)
    for gradients, deadline, n_slopes in [
        (signal + rng.standard_t(2, size=6000), np.inf, 0),
        (slopes, np.inf, 1),
        (slopes, 0, 0),
    ]:
        effects = encoder_of(X, gradients, deadline=deadline)[0]._effects
        assert [one.column for one in effects if one.factors is not None] == [1] * n_slopes


def test_no_row_sees_its_own_target_and_threads_change_nothing():
    X, signal, _ = shops(3000, 100)
    rows, changed = np.arange(2500), signal.copy()
    changed[[7, 2600]] = 0

    def columns(gradients, n_threads):
        encoder, data = encoder_of(X, gradients, n_threads)
        return np.array([one.values for one in encoder.learn(data.take(rows))])

    before, after = columns(signal, 1), columns(changed, 3)
    assert (before[:, 7] == after[:, 7]).all()
    assert (before != after).any()
    changed[7] = signal[7]
    assert (before == columns(changed, 3)).all()


def plain_backfit(effects, gradients, hessians):
    steps = [np.zeros(one.n_levels + 1) for one in effects]
    for _ in range(3):
        for effect, own in zip(effects, steps, strict=True):
            factors, levels = 1 if effect.factors is None else effect.factors, effect.codes + 1
            gradients = gradients - hessians * factors * own[levels]
            g, h = gradients * factors, hessians * factors**2
            total, weight, g2, h2 = (np.bincount(levels, one, len(own))[1:] for one in (g, h, g**2, h**2))
            shares = 1 / (weight + h.mean())
            spread = shares @ (total**2 - g2) / (shares @ (weight**2 - h2))
            own[1:] = -total / (weight + (g2.sum() - spread * h2.sum()) / weight.sum() / spread)
            gradients = gradients + hessians * factors * own[levels]
    return steps, gradients


@pytest.mark.native
def test_the_backfit_equals_plain_numpy():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(-1, 39, (2, 2000), np.int32), rng.normal(size=2000).astype(np.float32)
    effects = [Effect(0, 0, 40, codes[0]), Effect(1, 0, 40, codes[1]), Effect(0, 0, 40, codes[0], x)]
    true, hessians = rng.normal(size=(3, 40)), rng.uniform(0.1, 1, 2000).astype(np.float32)
    margins = true[0, codes[0]] + true[1, codes[1]] + true[2, codes[0]] * x
    gradients, counted = (hessians * margins + rng.normal(size=2000)).astype(np.float32), x < 1
    found = backfit(effects, gradients, hessians, counted)
    some = [
        one._replace(codes=one.codes[counted], factors=None if one.factors is None else x[counted])
        for one in effects
    ]
    steps, residuals = plain_backfit(some, gradients[counted].astype(float), hessians[counted].astype(float))
    assert_allclose(found.steps, steps, atol=1e-4)
    assert_allclose(found.residuals[counted], residuals, atol=1e-4)
    assert min(found.scores) > 4
