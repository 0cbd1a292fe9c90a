"""Tables on which a stop that trusts its training rows goes wrong."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error, roc_auc_score

from screening_plugins import ScreeningClassifier, ScreeningRegressor

QUICK = {"learning_rate": 0.2, "n_jobs": 1}


def noisy(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(size=n_rows)


def error_of(model):
    X, y = noisy(4000, 1)
    return mean_squared_error(y, model.predict(X))


def test_separable_classes_stop_once_more_rounds_only_add_confidence():
    X, y = load_wine(return_X_y=True)
    model = ScreeningClassifier().fit(X[::2], y[::2])
    assert len(model.pilot_curve_) < 1500
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < 0.12


def test_many_classes_take_few_rounds():
    X, y = load_digits(return_X_y=True)
    model = ScreeningClassifier(max_depth=3, tree_type="non_oblivious").fit(X[:500, ::2], y[:500])
    assert len(model.pilot_curve_) < 1000
    assert model.score(X[500:, ::2], y[500:]) > 0.8


def test_a_table_appended_to_itself_gives_the_same_model():
    X, y = noisy(400)
    clean, tripled = (ScreeningRegressor(**QUICK).fit(np.tile(X, (k, 1)), np.tile(y, k)) for k in (1, 3))
    assert error_of(tripled) == pytest.approx(error_of(clean), rel=0.01)
    assert 2 * tripled.held_out_loss_ == pytest.approx(error_of(tripled), rel=0.15)


def test_uneven_shuffled_copies_cost_little():
    (X, y), rng = noisy(800), np.random.default_rng(0)
    rows = rng.permutation(np.repeat(np.arange(800), rng.integers(1, 6, 800)))
    clean, joined = ScreeningRegressor(**QUICK).fit(X, y), ScreeningRegressor(**QUICK).fit(X[rows], y[rows])
    assert error_of(joined) < 1.1 * error_of(clean)


@pytest.mark.parametrize("structure", ["groups", "time"])
def test_a_shock_that_a_units_rows_share_is_not_memorised(structure):
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(400), 10)
    X = np.c_[rng.normal(size=(400, 3))[unit], rng.normal(size=4000)]
    y, seen = X[:, 3] + rng.normal(size=400)[unit] + 0.3 * rng.normal(size=4000), unit < 100
    told, untold = (
        mean_squared_error(
            y[~seen], ScreeningRegressor(**QUICK).fit(X[seen], y[seen], **given).predict(X[~seen])
        )
        for given in ({structure: unit[seen]}, {})
    )
    assert told < 1.2 * mean_squared_error(y[~seen], X[~seen, 3]) < untold


@pytest.mark.parametrize("seed", range(3))
def test_noise_gives_nearly_a_constant(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(6000, 5)), rng.random(6000) < 0.3
    model = ScreeningClassifier(**QUICK).fit(X[:1000], y[:1000])
    constant = log_loss(y[1000:], np.full(5000, y[:1000].mean()))
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 1.01 * constant


def test_a_few_heavy_weights_still_beat_a_constant():
    X, y = noisy(1500)
    weights = np.exp(2.5 * np.random.default_rng(2).normal(size=1500))
    assert error_of(ScreeningRegressor(**QUICK).fit(X, y, weights)) < 0.7 * y.var()


def test_thirty_positives_are_enough_to_rank():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 3))
    y = rng.random(60_000) < expit(1.5 * X[:, 0] - 6)
    model = ScreeningClassifier(**QUICK).fit(X[:4000], y[:4000])
    assert roc_auc_score(y[4000:], model.decision_function(X[4000:])) > 0.75


def test_a_class_of_one_row_is_kept():
    X, y = noisy(200)
    labels = np.r_[2, y[1:] > 0]
    model = ScreeningClassifier(**QUICK).fit(X, labels)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.held_out_loss_ < 0.65


@pytest.mark.parametrize("params", [None, "off"])
def test_heavy_tailed_counts_do_not_diverge(params):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = rng.poisson(np.exp(2.5 * X[:, 0]))
    predicted = (
        ScreeningRegressor(loss="poisson", params=params, **QUICK).fit(X[:2000], y[:2000]).predict(X[2000:])
    )
    constant = np.full(1000, y[:2000].mean())
    assert mean_poisson_deviance(y[2000:], predicted) < 0.3 * mean_poisson_deviance(y[2000:], constant)


def test_pseudo_huber_is_the_same_in_any_unit():
    X, y = noisy(300)
    small, large = (ScreeningRegressor(loss="pseudo_huber", **QUICK).fit(X, y * unit) for unit in (1, 2**20))
    np.testing.assert_allclose(large.predict(X) / 2**20, small.predict(X), atol=1e-6)
    assert error_of(small) < 0.65 * y.var()


def test_a_custom_loss_without_values_stops_as_its_twin_does():
    X, y = noisy(300)
    custom = ScreeningRegressor(loss=lambda y, margins: (margins - y, np.ones_like(y)), **QUICK).fit(X, y)
    assert error_of(custom) == pytest.approx(error_of(ScreeningRegressor(**QUICK).fit(X, y)), rel=0.03)
