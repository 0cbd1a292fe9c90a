"""ibu-boost's interface, without the faults of its release 0.1.1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

from compat_tests.estimators._tables import mixed, plain
from screening_plugins import ScreeningBooster, ScreeningParams, ScreeningParamSearch

each_tree_type = pytest.mark.parametrize("tree_type", ["oblivious", "non_oblivious"])


def one_tree(**arguments):
    return ScreeningBooster(n_estimators=1, learning_rate=1.0, **arguments)


def test_leaves_are_newton_steps_from_the_mean():
    X, y = np.repeat([[0], [1]], [30, 50], axis=0), np.repeat([0.0, 8], [30, 50])
    model = one_tree(params=ScreeningParams(lam=10)).fit(X, y)
    assert model.base_score_ == 5
    assert_allclose(model.predict([[0], [1]]), [5 - 150 / 40, 5 + 150 / 60])


def test_binary_predictions_are_log_odds():
    X, y = plain()
    model = ScreeningBooster(n_estimators=10, objective="binary").fit(X, y > 0.5)
    assert_allclose(model.base_score_, special.logit(np.mean(y > 0.5)))
    assert model.predict_proba(X).shape == (500,)
    assert_allclose(special.logit(model.predict_proba(X)), model.predict(X))


def test_the_accept_rate_is_the_share_of_root_candidates_that_pass():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 10, (400, 3))
    y = X[:, 0] + rng.normal(size=400)
    params = ScreeningParams(-2, -3, standardize=False)
    sides = [X[:, column] <= cut for column in range(3) for cut in range(9)]
    gains = [
        sum((y - y.mean())[rows].sum() ** 2 / (rows.sum() + 1) for rows in (side, ~side)) for side in sides
    ]
    expected = np.mean(np.array(gains) / 400 > params.threshold)
    assert 0.3 < expected < 1
    assert_allclose(one_tree(params=params).fit(X, y).mean_accept_rate(), expected)
    assert one_tree(params=ScreeningParams(5, 5)).fit(X, y).mean_accept_rate() == 0


@each_tree_type
def test_training_and_prediction_send_a_tied_value_the_same_way(tree_type):
    X = np.random.default_rng(0).integers(0, 600, (3000, 1)) / 10
    model = one_tree(tree_type=tree_type).fit(X, np.sin(X[:, 0] / 5))
    nodes = model.node_diagnostics()
    trained = np.repeat(nodes["value"], nodes["count"] * nodes["is_leaf"]) + model.base_score_
    assert_allclose(np.sort(model.predict(X)), np.sort(trained))


@pytest.mark.parametrize("ones", [20, 5000, 9980])
def test_a_flag_always_gets_two_bins(ones):
    X = (np.arange(10_000) < ones)[:, None]
    assert_allclose(one_tree().fit(X, X[:, 0]).predict([[0], [1]]), [0, 1], atol=0.05)


@each_tree_type
def test_a_mostly_missing_noise_column_does_not_win(tree_type):
    X, y = plain(2000)
    X[np.random.default_rng(1).random(2000) < 0.95, 1:] = np.nan
    assert ScreeningBooster(20, tree_type=tree_type).fit(X, y).feature_importances_[0] > 0.98


@each_tree_type
def test_one_outlier_does_not_end_the_tree(tree_type):
    X, y = plain()
    y[X[:, 1].argmax()] = 30
    model = ScreeningBooster(30, tree_type=tree_type).fit(X, y)
    assert np.corrcoef(model.predict(X), X[:, 0])[0, 1] > 0.85


def test_opposite_effects_do_not_cancel_in_an_oblivious_level():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (50, 1))
    y = np.tile([-1.0, 1, 11, 9], 50)
    assert_allclose(one_tree(max_depth=2, params=ScreeningParams(lam=0)).fit(X, y).predict(X), y, atol=1e-6)


def test_a_large_constant_in_y_loses_nothing():
    X, y = plain()
    shifted, plainly = (ScreeningBooster(10).fit(X, y + shift).predict(X) - shift for shift in (1e8, 0))
    assert_allclose(shifted, plainly, atol=1e-5)


def test_misuse_is_not_passed_in_silence():
    X, y = plain()
    for method in (lambda model: model.predict(X), ScreeningBooster.mean_accept_rate):
        with pytest.raises(NotFittedError):
            method(ScreeningBooster())
    with pytest.raises(ValueError, match="X has 3 features"):
        one_tree().fit(X, y).predict(X[:, :3])
    with pytest.raises(ValueError, match="objective='binary'"):
        one_tree().fit(X, y).predict_proba(X)
    for argument, value in (
        ("device", "gpu"),
        ("objective", "binary"),
        ("objective", "l1"),
        ("num_bins", 256),
    ):
        with pytest.raises(ValueError, match=argument):
            one_tree(**{argument: value}).fit(X, y)


@pytest.mark.parametrize("objective", ["regression", "binary"])
def test_search_scores_are_those_of_lone_fits_on_shuffled_folds(objective):
    X, y = mixed()
    binary = objective == "binary"
    y = y > 1 if binary else y
    search = ScreeningParamSearch([-2, 3], [-6, 3], 2, n_estimators=5, objective=objective).fit(X, y)
    scores = []
    for train, test in (StratifiedKFold if binary else KFold)(2, shuffle=True, random_state=0).split(X, y):
        model = ScreeningBooster(5, params=search.best_params_, objective=objective).fit(
            X.iloc[train], y[train]
        )
        score, predict = (
            (log_loss, model.predict_proba) if binary else (root_mean_squared_error, model.predict)
        )
        scores.append(score(y[test], predict(X.iloc[test])))
    assert_allclose(search.best_score_, np.mean(scores))
    assert search.best_score_ == min(result["mean_score"] for result in search.cv_results_)
    assert search.best_score_ < search.cv_results_[-1]["mean_score"]
    assert len(search.results_table().splitlines()) == 5


def test_search_fits_equal_thresholds_once(monkeypatch):
    fits, fit = [], ScreeningBooster.fit
    monkeypatch.setattr(ScreeningBooster, "fit", lambda self, *rows: fits.append(self) or fit(self, *rows))
    search = ScreeningParamSearch([-4, -2, 0], [-np.inf], 2, n_estimators=2).fit(*plain())
    assert len(fits) == 2
    assert_array_equal([result["s_w"] for result in search.cv_results_], [-4, -2, 0])
