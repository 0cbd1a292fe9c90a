"""`predict_interval` covers new rows as often as it says."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import BRIEF, QUICK, mixed, plain
from screening_plugins import ScreeningRegressor, load


def covered(bounds, y, weights=None):
    return np.average((bounds[..., 0] <= y) & (y <= bounds[..., 1]), weights=weights, axis=0)


def widths(bounds):
    return bounds[..., 1] - bounds[..., 0]


def uneven(n_rows, seed):
    """The noise follows a column that says nothing about the mean."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, 3 * X[:, 0] + np.where(X[:, 1] > 0.5, 1.0, 0.2) * rng.normal(size=n_rows)


@pytest.fixture(scope="module")
def model():
    return ScreeningRegressor(**BRIEF).fit(*uneven(3000, 0))


def test_intervals_cover_quiet_and_noisy_rows_alike():
    X, y = uneven(8000, 9)
    fits = (ScreeningRegressor(**BRIEF).fit(*uneven(3000, seed)) for seed in range(4))
    bounds, noisy = np.array([model.predict_interval(X) for model in fits]), X[:, 1] > 0.5
    assert bounds.shape == (4, 8000, 2)
    assert_allclose([covered(bounds[:, rows], y[rows]).mean() for rows in (noisy, ~noisy)], 0.9, atol=0.04)
    assert widths(bounds[:, noisy]).mean() > 3 * widths(bounds[:, ~noisy]).mean()


def test_intervals_are_nested_around_the_prediction(model):
    X, y = uneven(8000, 1)
    inner = np.repeat(model.predict(X)[:, None], 2, axis=1)
    for coverage, slack in ((0.5, 0.03), (0.8, 0.025), (0.99, 0.007)):
        bounds = model.predict_interval(X, coverage)
        assert_allclose(covered(bounds, y), coverage, atol=slack)
        assert np.all((bounds[:, 0] <= inner[:, 0]) & (inner[:, 1] <= bounds[:, 1]))
        inner = bounds


@pytest.mark.parametrize("coverage", [0, 1, 90, "high", np.nan, 0.99999])
def test_a_coverage_that_cannot_be_had_is_refused(model, coverage):
    with pytest.raises(ValueError, match="coverage"):
        model.predict_interval(np.ones((1, 3)), coverage)


def test_few_validation_rows_give_the_textbook_conformal_interval():
    (X, y), (X_val, y_val) = plain(), plain(24, seed=1)
    model = ScreeningRegressor(**QUICK).fit(X, y, X_val=X_val, y_val=y_val)
    errors = np.sort(np.abs(model.predict(X_val) - y_val))
    for coverage, rank in ((0.8, 20), (0.9, 23), (0.96, 24)):  # the ceiling of 25 times the coverage
        assert_allclose(
            model.predict_interval(X, coverage), model.predict(X)[:, None] + [-1, 1] * errors[[rank - 1]]
        )


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_amounts_under_exposure_stay_in_range(loss):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(8000, 2)), np.exp(rng.uniform(-2, 3, 8000))
    means, offset = exposure * np.exp(X[:, 0] / 2), np.log(exposure)
    y = rng.gamma(2, means / 2) if loss == "gamma" else rng.poisson(means)
    model = ScreeningRegressor(loss=loss, **BRIEF).fit(X[:2000], y[:2000], offset=offset[:2000])
    bounds, large = model.predict_interval(X[2000:], offset=offset[2000:]), means[2000:] > 5
    assert bounds.min() > 0 if loss == "gamma" else bounds.min() == 0
    assert_allclose([covered(bounds[rows], y[2000:][rows]) for rows in (large, ~large)], 0.9, atol=0.05)


@pytest.mark.parametrize(("loss", "mean"), [("poisson", 0.15), ("poisson", 3), ("squared_error", 30)])
def test_counts_get_whole_numbers(loss, mean, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    y = rng.poisson(mean * np.exp(X[:, 0] / 2))
    ScreeningRegressor(loss=loss, **BRIEF).fit(X[:2000], y[:2000]).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    bounds = model.predict_interval(X[2000:])
    assert_array_equal(bounds, bounds.round())
    assert_allclose(covered(bounds, y[2000:]), 0.9, atol=0.03)
    assert covered(model.predict_interval(X, 0.05), model.predict(X).round()) == 1


def test_intervals_under_time_cover_the_noisier_windows_too():
    rng = np.random.default_rng(0)
    X, size = rng.normal(size=(7000, 2)), np.where(np.arange(7000) // 200 % 5 >= 3, 3.0, 1.0)
    y = X[:, 0] + size * rng.normal(size=7000)
    model = ScreeningRegressor(**BRIEF).fit(X[:5000], y[:5000], time=np.arange(5000))
    is_noisy = size[5000:] > 1
    # A multiple for all of the rows together would cover 0.55 of these.
    assert covered(model.predict_interval(X[5000:], 0.8)[is_noisy], y[5000:][is_noisy]) > 0.7


def test_an_off_centre_prediction_gets_uneven_sides():
    (X, y), (X_new, y_new) = plain(1500), plain(4000, seed=1)
    model = ScreeningRegressor(loss="quantile", quantile=0.9, **BRIEF).fit(X, y)
    bounds, predicted = model.predict_interval(X_new), model.predict(X_new)
    assert_allclose(covered(bounds, y_new), 0.9, atol=0.03)
    assert np.mean(predicted - bounds[:, 0]) > 2 * np.mean(bounds[:, 1] - predicted)


def test_coverage_is_a_share_of_the_weight():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(8000, 2)), rng.choice([0, 1, 10], 8000)
    y = X[:, 0] + np.array([100, 0.1, *[1] * 9])[weights] * rng.normal(size=8000)
    bounds = ScreeningRegressor(**BRIEF).fit(X[:3000], y[:3000], weights[:3000]).predict_interval(X[3000:])
    assert_allclose(covered(bounds, y[3000:], weights[3000:]), 0.9, atol=0.03)


@pytest.mark.parametrize("name", ["groups", "time"])
def test_intervals_hold_for_new_groups_and_later_rows(name):
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(800), 8)
    X = rng.normal(size=(800, 3))[unit] + 0.001 * rng.normal(size=(6400, 3))
    y = X[:, 0] + rng.normal(size=800)[unit] + 0.1 * rng.normal(size=6400)
    honest, leaky = (
        ScreeningRegressor(**BRIEF | {"max_depth": 6})
        .fit(X[:2400], y[:2400], **units)
        .predict_interval(X[2400:])
        for units in ({name: unit[:2400]}, {})
    )
    assert 0.85 < covered(honest, y[2400:]) < 0.97
    assert covered(leaky, y[2400:]) < 0.6


def test_a_few_groups_do_not_make_the_intervals_narrow():
    def coverage(seed):
        rng = np.random.default_rng(seed)
        group = np.append(rng.integers(8, size=800), np.arange(8, 1008))
        X = np.column_stack([rng.normal(size=(1008, 2))[group], rng.normal(size=1800)])
        y = X[:, 2] + rng.normal(size=1008)[group] + 0.3 * rng.normal(size=1800)
        model = ScreeningRegressor(**BRIEF).fit(X[:800], y[:800], groups=group[:800])
        return covered(model.predict_interval(X[800:], 0.8), y[800:])

    assert np.mean([coverage(seed) for seed in range(8)]) > 0.74


def test_a_median_that_is_always_zero_is_predicted_and_covered_exactly():
    X, _ = plain(1000)
    y = np.arange(1000) % 20 == 0
    model = ScreeningRegressor(loss="absolute_error", **BRIEF).fit(X, y)
    assert_array_equal(model.predict(X), 0)
    assert covered(model.predict_interval(X), y) == 0.95


def test_several_targets_get_an_interval_each():
    (X, y), (X_new, y_new) = uneven(1000, 0), uneven(3000, 1)
    bounds = ScreeningRegressor(**BRIEF).fit(X, np.outer(y, [1, -1e6])).predict_interval(X_new)
    assert bounds.shape == (3000, 2, 2)
    assert_allclose(covered(bounds, np.outer(y_new, [1, -1e6])), 0.9, atol=0.04)


def test_a_wide_sparse_table_gets_intervals():
    X, y = uneven(3000, 0)
    X = scipy.sparse.hstack(
        [scipy.sparse.random_array((3000, 200), density=0.01, random_state=0), X], format="csr"
    )
    bounds = ScreeningRegressor(**BRIEF).fit(X[:1000], y[:1000]).predict_interval(X[1000:])
    assert_allclose(covered(bounds, y[1000:]), 0.9, atol=0.04)


def test_a_constant_target_has_no_width():
    X, _ = plain()
    assert_allclose(ScreeningRegressor(**BRIEF).fit(X, np.full(500, -7.0)).predict_interval(X), -7)


def test_intervals_are_saved_and_take_unseen_categories(tmp_path):
    X, y = mixed()
    noise = np.random.default_rng(0).normal(size=400) * np.where(X["shop"] == 10, 5, 0)
    model = ScreeningRegressor(**BRIEF).fit(X, y + noise)
    model.save(tmp_path / "model.json")
    X = pd.concat([X, X[:1].assign(city="new")])
    bounds = load(tmp_path / "model.json").predict_interval(X)
    assert_array_equal(bounds, model.predict_interval(X))
    assert widths(bounds[X["shop"] == 10]).mean() > 2 * widths(bounds[X["shop"] != 10]).mean()
    assert model.predict_interval(X[:0]).shape == (0, 2)


def test_without_pilots_only_unseen_rows_calibrate():
    (X, y), (X_new, y_new) = plain(), plain(2000, seed=2)
    model = ScreeningRegressor(**QUICK)
    for eval_set in (None, [(X[::2].copy(), y[::2])]):
        with pytest.raises(ValueError, match="pass X_val"):
            model.fit(X, y, eval_set=eval_set).predict_interval(X)
    with pytest.raises(ValueError, match="at least 15 rows"):
        ScreeningRegressor().fit(X[:8], y[:8]).predict_interval(X)
    model.fit(X, y, eval_set=[(X, y), plain(1000, seed=1)])
    assert_allclose(covered(model.predict_interval(X_new), y_new), 0.9, atol=0.03)


def test_past_the_time_limit_all_rows_get_one_width_that_still_covers():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    y = X[:, 0] + np.exp(X[:, 1]) * rng.normal(size=4000)
    low, high = ScreeningRegressor(time_limit=1e-9).fit(X[:2000], y[:2000]).predict_interval(X[2000:]).T
    assert np.ptp(high - low) < 1e-9
    assert np.mean((low < y[2000:]) & (y[2000:] < high)) == pytest.approx(0.9, abs=0.03)
