"""What each argument of the two estimators does."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from compat_tests.estimators._tables import BRIEF, QUICK, labels, mixed, plain
from screening_plugins import ScreeningClassifier, ScreeningRegressor, load


def test_the_default_fit_stops_by_itself_near_the_noise_floor():
    with warnings.catch_warnings(action="error"):
        model = ScreeningRegressor().fit(*plain(300))
    X, y = plain(seed=1)
    assert np.std(model.predict(X) - y) < 0.38
    assert 0 < model.kept_fraction() < 1
    assert model.feature_importances_[0] > 0.9
    assert_allclose(model.feature_importances_.sum(), 1)


@pytest.mark.parametrize("tree_type", ["oblivious", "non_oblivious"])
def test_without_shrinkage_importances_are_shares_of_the_variance_explained(tree_type):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 25)
    model = ScreeningRegressor(tree_type=tree_type, **QUICK | {"l2_regularization": 0}).fit(X, X @ [1, 2])
    assert_allclose(model.feature_importances_, [0.2, 0.8], atol=1e-6)


def test_a_round_limit_that_comes_first_is_reported():
    with pytest.warns(ConvergenceWarning, match="n_estimators"):
        model = ScreeningRegressor(n_estimators=3).fit(*plain())
    assert model.n_rounds_ == len(model.history_) == 3


@pytest.mark.parametrize("n_rows", [2, 4, 8, 14, 15, 20, 40])
def test_a_handful_of_rows_is_fitted(n_rows):
    X = np.arange(float(n_rows))[:, None]
    assert ScreeningRegressor().fit(X, X[:, 0]).score(X, X[:, 0]) > 0.7
    assert ScreeningClassifier().fit(X, X[:, 0] >= n_rows / 2).score(X, X[:, 0] >= n_rows / 2) > 0.9


@pytest.mark.parametrize("convert", [lambda value: pd.Series([value, 0.5]).iloc[0], np.array])
def test_arguments_may_come_out_of_an_array_or_a_frame(convert, tmp_path):
    X, y = plain()
    numbers = {name: value for name, value in QUICK.items() if name != "params"}
    numbers |= {"max_bins": 9, "random_state": 3, "time_limit": 1000, "early_stopping_rounds": 2}
    given = {name: convert(value) for name, value in numbers.items()}
    others = {"params": np.str_("off"), "warm_start": np.False_, "progress": np.False_, "n_jobs": np.int64(1)}
    ScreeningRegressor(**given, **others).fit(X, y, eval_set=[(X, y)]).save(tmp_path / "model.json")
    expected = ScreeningRegressor(params="off", **numbers).fit(X, y, eval_set=[(X, y)]).predict(X)
    assert_array_equal(load(tmp_path / "model.json").fit(X, y, eval_set=[(X, y)]).predict(X), expected)


def test_screening_can_be_switched_off():
    model = ScreeningRegressor(**QUICK).fit(*plain())
    assert model.kept_fraction() == 1
    assert model.n_rounds_ == QUICK["n_estimators"]


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_an_exposure_offset_gives_rates(loss):
    rng = np.random.default_rng(0)
    X, exposure = rng.integers(0, 2, (200, 1)), rng.uniform(1, 50, 200)
    model = ScreeningRegressor(loss=loss, **QUICK | {"n_estimators": 40})
    model.fit(X, exposure * (2 + 3 * X[:, 0]), offset=np.log(exposure))
    assert_allclose(model.predict([[0], [1]]), [2, 5], rtol=1e-3)
    assert_allclose(model.predict([[0], [1]], offset=np.log([10, 100])), [20, 500], rtol=1e-3)


def test_pseudo_huber_resists_outliers():
    X, y = plain()
    wild = np.where(np.arange(500) % 25 == 0, 1000, y)
    model = ScreeningRegressor(loss="pseudo_huber", loss_parameter=2, **BRIEF).fit(X, wild)
    assert np.median(np.abs(model.predict(X) - y)) < 0.4


def squared(y, margins):
    return margins - y, np.ones_like(y), (margins - y) ** 2 / 2


def cross_entropy(y, margins):
    if margins.ndim == 1:
        p, observed = special.expit(margins), y
    else:
        p, observed = special.softmax(margins, axis=1), np.eye(3)[y.astype(int)]
    return p - observed, p * (1 - p)


def test_a_custom_objective_equals_the_built_in_one():
    X, y = plain()
    weights, y = np.arange(500) % 3, y + 1000
    custom, built_in = (
        ScreeningRegressor(loss=loss, **QUICK).fit(X, y, weights, eval_set=[(X, y)])
        for loss in (squared, "squared_error")
    )
    assert_allclose(custom.predict(X), built_in.predict(X), atol=1e-6, rtol=0)
    assert_allclose(custom.eval_losses_, built_in.eval_losses_, rtol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_custom_classification_objective_equals_the_built_in_one(n_classes):
    X, y = plain()
    custom, built_in = (
        ScreeningClassifier(loss=loss, **QUICK).fit(X, labels(y, n_classes)).predict_proba(X)
        for loss in (cross_entropy, "log_loss")
    )
    assert_allclose(custom, built_in, atol=1e-6)


@pytest.mark.parametrize("unit", [2.0**-30, 2.0**20])
def test_only_relative_weights_matter(unit):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=300), rng.integers(8, size=300)])
    y, weights = X[:, 0] + X[:, 1] % 2 + rng.normal(size=300) > 0, np.arange(300) % 4
    model = ScreeningClassifier(categorical_features=1, **BRIEF)
    expected = model.fit(X, y, weights).predict_proba(X)
    assert np.isnan(model.node_diagnostics()["threshold"][model.node_diagnostics()["feature"] == "x1"]).all()
    assert model.feature_importances_.min() > 0
    assert_allclose(model.fit(X, y, weights * unit).predict_proba(X), expected)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_targets_in_a_tiny_unit_are_fitted_as_well(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    means = np.where(X[:, 0] > 0, 3e-6, 1e-6)
    model = ScreeningRegressor(loss=loss, **BRIEF).fit(X, rng.gamma(9, means / 9))
    assert np.abs(model.predict(X) / means - 1).mean() < 0.1


@pytest.mark.parametrize(("loss", "outside"), [("poisson", -1), ("tweedie", -1), ("gamma", 0)])
def test_evaluation_targets_outside_the_range_of_the_loss_are_refused(loss, outside):
    X, y = plain()
    model, held = ScreeningRegressor(loss=loss, **QUICK), (X[:2], [outside, 1])
    with pytest.raises(ValueError, match=f"In eval_set: The {loss} loss needs y"):
        model.fit(X, np.exp(y), eval_set=[held])
    assert np.isfinite(model.fit(X, np.exp(y), eval_set=[(*held, [0, 1])]).eval_losses_).all()


def test_counts_that_are_all_zero_can_be_scored_but_not_fitted():
    X, y = plain()
    model = ScreeningRegressor(loss="poisson", **QUICK).fit(X, np.exp(y), eval_set=[(X, 0 * y)])
    assert_allclose(model.eval_losses_[-1], model.predict(X).mean(), rtol=1e-5)
    with pytest.raises(ValueError, match="all zero"):
        model.fit(X, 0 * y)


def test_class_weights_are_row_weights():
    X, y = plain()
    y = labels(y, 3)
    by_class = ScreeningClassifier(class_weight={"top": 5}, **QUICK).fit(X, y)
    by_row = ScreeningClassifier(**QUICK).fit(X, y, np.where(y == "top", 5, 1))
    assert_array_equal(by_class.predict_proba(X), by_row.predict_proba(X))


def test_early_stopping_keeps_the_best_round():
    (X, y), (X_held, y_held) = mixed(), mixed(seed=1)
    y, y_held, weights = labels(y, 3), labels(y_held, 3), 1 + np.arange(400) % 2
    model = ScreeningClassifier(params="off", learning_rate=0.5, early_stopping_rounds=4)
    model.fit(X, y, eval_set=[(X, y), (X_held, y_held, weights)])
    losses = model.eval_losses_[:, 1]
    assert len(losses) == model.n_rounds_ + 4
    assert_allclose(log_loss(y_held, model.predict_proba(X_held), sample_weight=weights), losses.min())


def test_node_diagnostics_describe_the_trees():
    X, y = mixed()
    model = ScreeningRegressor(**QUICK | {"n_estimators": 1}).fit(X, y)
    nodes = pd.DataFrame(model.node_diagnostics())
    leaves = nodes[nodes["is_leaf"]]
    assert_allclose(
        np.sort(np.repeat(leaves["value"], leaves["count"])) + y.mean(), np.sort(model.predict(X))
    )
    assert set(nodes["feature"].dropna()) <= set(X)
    assert nodes["depth"].max() == QUICK["max_depth"]


@pytest.mark.parametrize("progress", [True, False, None])
def test_a_bar_shows_off_a_terminal_only_if_asked(progress, capsys):
    ScreeningRegressor(progress=progress, **QUICK).fit(*plain())
    assert ("8/8" in capsys.readouterr().err) == bool(progress)


@pytest.mark.parametrize(
    ("arguments", "extras", "message"),
    [
        ({"n_estimators": 0}, {}, "n_estimators must"),
        ({"l2_regularization": -1}, {}, "l2_regularization must"),
        ({"random_state": -1}, {}, "random_state must"),
        ({"n_jobs": 2.0}, {}, "n_jobs=2.0"),
        ({"tree_type": "symmetric"}, {}, "tree_type must"),
        ({"params": "learned"}, {}, "params must"),
        ({"loss": "l1"}, {}, "loss must"),
        ({"loss": "gamma"}, {}, "y > 0"),
        ({"loss_parameter": 2}, {}, "loss_parameter applies"),
        ({"loss": lambda y, margins: (y[:5], y[:5])}, {}, r"shape \(500,\)"),
        ({"max_depth": 2.5}, {}, "max_depth must"),
        ({"time_limit": 0}, {}, "time_limit must"),
        ({"time_limit": np.timedelta64(1, "m")}, {}, "number of seconds"),
        ({"warm_start": "yes"}, {}, "warm_start must"),
        ({}, {"X_val": plain()[0]}, "both X_val and y_val"),
        ({}, {"X_val": plain()[0][:, :3], "y_val": plain()[1]}, "In X_val: X has 3 features"),
        ({"early_stopping_rounds": 5}, {}, "eval_set"),
        ({}, {"eval_set": plain()[0]}, "eval_set must"),
        ({}, {"offset": np.ones(500), "eval_set": [plain()]}, "offset"),
        ({}, {"offset": np.ones(3)}, "offset must"),
    ],
)
def test_a_refused_fit_names_its_cause_and_keeps_the_earlier_model(arguments, extras, message):
    X, y = plain()
    model = ScreeningRegressor(**QUICK).fit(X[:, :2], y)
    before = model.predict(X[:, :2])
    with pytest.raises(ValueError, match=message):
        model.set_params(**arguments).fit(X, y, **extras)
    assert_array_equal(model.set_params(n_jobs=None).predict(X[:, :2]), before)


def test_a_fitted_model_holds_no_training_rows():
    small, large = (len(pickle.dumps(ScreeningRegressor(**QUICK).fit(*plain(n)))) for n in (500, 20_000))
    assert large < 2 * small


def seeded_fit(seed):
    X, y = mixed()
    return ScreeningRegressor(random_state=seed, n_jobs=2, **BRIEF).fit(X, y).predict(X)


def test_concurrent_fits_equal_lone_fits():
    lone = [seeded_fit(seed) for seed in range(4)]
    assert not np.array_equal(lone[0], lone[1])
    with ThreadPoolExecutor(4) as threads:
        assert_array_equal(list(threads.map(seeded_fit, range(4))), lone)
    assert_array_equal(joblib.Parallel(2)(joblib.delayed(seeded_fit)(seed) for seed in range(4)), lone)
