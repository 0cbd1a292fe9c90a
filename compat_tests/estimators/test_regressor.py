"""Quantiles, the absolute error and several targets."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, r2_score
from sklearn.model_selection import cross_val_score

from compat_tests.estimators._tables import BRIEF, QUICK, plain
from screening_plugins import ConjunctionFeatures, ScreeningRegressor, load

LEVELS = [0.1, 0.5, 0.9]


def fanned(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 2))
    return X, 3 * X[:, 0] + (0.1 + X[:, 1]) * rng.normal(size=n_rows)


def test_quantiles_are_near_the_true_ones_and_never_cross(tmp_path):
    (X, y), (X_new, y_new) = fanned(1500, 0), fanned(4000, 1)
    model = ScreeningRegressor(loss="quantile", quantile=np.array(LEVELS), **BRIEF).fit(
        X, y, groups=np.arange(1500) // 3
    )
    model.save(tmp_path / "model.json")
    predicted = load(tmp_path / "model.json").predict(X_new)
    stages = list(model.staged_predict(X_new))
    assert np.diff(stages).min() >= 0
    assert_array_equal(stages[-1], predicted)
    for level, column in zip(LEVELS, predicted.T, strict=True):
        true = 3 * X_new[:, 0] + (0.1 + X_new[:, 1]) * stats.norm.ppf(level)
        assert mean_pinball_loss(y_new, column, alpha=level) < 1.12 * mean_pinball_loss(
            y_new, true, alpha=level
        )
    assert model.predict_interval(X_new).shape == (4000, 2)


def test_a_list_of_levels_is_scored_by_its_pinball_losses():
    X, y = plain()
    model = ScreeningRegressor(loss="quantile", quantile=LEVELS, **QUICK).fit(X, y)
    left = [
        mean_pinball_loss(y, column, alpha=level)
        / mean_pinball_loss(y, np.full(500, np.quantile(y, level)), alpha=level)
        for level, column in zip(LEVELS, model.predict(X).T, strict=True)
    ]
    assert_allclose(model.score(X, y), 1 - np.mean(left), atol=1e-3)


def test_cross_validation_scores_with_the_offset():
    X, y = plain()
    offset = np.random.default_rng(1).normal(0, 100, 500)
    with sklearn.config_context(enable_metadata_routing=True):
        model = ScreeningRegressor(**QUICK).set_fit_request(offset=True)
        assert cross_val_score(model, X, y + offset, cv=2, params={"offset": offset}).min() > 0.999


@pytest.mark.parametrize(("quantile", "shape"), [(np.float32(0.25), (500,)), ([0.25], (500, 1))])
def test_a_list_of_levels_gives_columns_that_share_one_offset(quantile, shape):
    X, y = plain()
    offset = 100 * X[:, 1]
    model = ScreeningRegressor(loss="quantile", quantile=quantile, **QUICK)
    model.fit(X, y + offset, offset=offset, eval_set=[(X, y + offset, None, offset)])
    predicted = model.predict(X, offset=offset)
    assert predicted.shape == shape
    assert_allclose(model.eval_losses_[-1], mean_pinball_loss(y + offset, predicted, alpha=0.25))
    assert model.eval_losses_[-1] < 0.2


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_absolute_error_resists_outliers_in_any_unit(unit):
    X, y = plain()
    wild = np.where(np.arange(500) % 25 == 0, 1000, y)
    model = ScreeningRegressor(loss="absolute_error", **BRIEF).fit(X, unit * wild)
    assert mean_absolute_error(y, model.predict(X) / unit) < 0.3


def test_far_targets_that_a_column_explains_are_reached_and_wild_ones_ignored():
    X, y = plain(1000)
    far, wild = 1e3 * (X[:, 1] > 1.7), 1e6 * (np.arange(1000) % 30 == 0)
    model = ScreeningRegressor(loss="quantile", quantile=[0.2, 0.5], **BRIEF).fit(X, y + far + wild)
    errors = np.abs(model.predict(X)[:, 1] - y - far)
    assert np.median(errors[far == 0]) < 0.3
    assert np.median(errors[far > 0]) < 1


def test_a_low_quantile_of_mostly_zeros_is_zero():
    X, y = plain(2000)
    y = np.exp(y) * (np.arange(2000) % 3 == 0)
    low, high = ScreeningRegressor(loss="quantile", quantile=[0.1, 0.9], **BRIEF).fit(X, y).predict(X).T
    assert_array_equal(low, 0)
    assert np.mean((low <= y) & (y <= high)) > 0.8


def test_equal_targets_in_a_part_of_the_table_are_covered():
    X, y = plain(3000)
    y = np.exp(y) * ((np.arange(3000) % 20 == 0) | (X[:, 1] > 0.7))
    model = ScreeningRegressor(loss="quantile", quantile=0.1, **BRIEF | {"learning_rate": 0.2}).fit(
        X[:1500], y[:1500]
    )
    is_zero = y[1500:] == 0
    low = model.predict(X[1500:])
    assert np.mean(low[is_zero] <= 0) > 0.85
    assert np.median(low[is_zero]) > -0.01
    assert np.median(low[~is_zero]) > 0.3


def test_a_segment_on_a_smaller_scale_gets_its_own_quantiles():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(3, size=8000), rng.uniform(size=8000)])
    y = 20 ** X[:, 0] * (1 + X[:, 1]) * np.exp(0.3 * rng.normal(size=8000))
    model = ScreeningRegressor(loss="quantile", quantile=LEVELS, tree_type="non_oblivious", learning_rate=0.1)
    is_below = y[2000:, None] <= model.fit(X[:2000], y[:2000]).predict(X[2000:])
    for segment in range(3):
        assert_allclose(is_below[X[2000:, 0] == segment].mean(axis=0), LEVELS, atol=0.1)


@pytest.mark.parametrize("loss", ["squared_error", "pseudo_huber", "absolute_error", "gamma"])
def test_several_targets_are_fitted_in_any_units(loss, tmp_path):
    X, y = plain(1200)
    targets = pd.DataFrame({"tiny": 1e-6 * (y + 10), "huge": 1e9 * (X[:, 1] + y - X[:, 0] + 10), "flat": 3})
    ScreeningRegressor(loss=loss, **BRIEF).fit(X[:600], targets[:600], time=np.arange(600)).save(
        tmp_path / "model.json"
    )
    predicted = load(tmp_path / "model.json").predict(X[600:])
    assert r2_score(targets.iloc[600:, :2], predicted[:, :2], multioutput="raw_values").min() > 0.8
    assert_allclose(predicted[:, 2], 3, rtol=1e-5)
    assert_allclose(load(tmp_path / "model.json").feature_importances_[:2], 0.5, atol=0.1)


def test_without_screening_each_target_gets_its_own_model():
    X, y = plain()
    targets, weights = np.column_stack([y, X[:, 1] ** 2]), np.arange(500) % 3

    def squared(y, margins):
        return margins - y, np.ones_like(y)

    alone = [ScreeningRegressor(**QUICK).fit(X, column, weights).predict(X) for column in targets.T]
    for loss in ("squared_error", squared):
        together = ScreeningRegressor(loss=loss, **QUICK).fit(X, targets.tolist(), weights)
        assert_allclose(together.predict(X).T, alone, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "extras", "message"),
    [
        ({"loss": "quantile"}, {}, "need each other"),
        ({"quantile": 0.5}, {}, "need each other"),
        ({"loss": "quantile", "quantile": 90}, {}, "strictly between 0 and 1"),
        ({"loss": "quantile", "quantile": [0.9, 0.1]}, {}, "must ascend"),
        ({"loss": "quantile", "quantile": LEVELS}, {}, "one quantile"),
        ({"loss": "poisson"}, {}, "y >= 0"),
        ({"conjunctions": ConjunctionFeatures()}, {}, "one target"),
        ({}, {"X_val": plain()[0], "y_val": plain()[1]}, "In X_val: .* 2 target"),
    ],
)
def test_unusable_levels_and_targets_are_refused(arguments, extras, message):
    X, _ = plain()
    with pytest.raises(ValueError, match=message):
        ScreeningRegressor(**arguments).fit(X, X[:, :2], **extras)
