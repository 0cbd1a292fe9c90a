"""What the learned rule is for, seen through whole fits."""

import numpy as np
import pytest
from scipy import stats

from compat_tests.screening.test_rules import propose
from screening_plugins import LearnedScreening, ScreeningClassifier, ScreeningRegressor
from screening_plugins.native import _core as native
from screening_plugins.screening import _rules as rules
from screening_plugins.trees._tree import Tree


def noisy_line(n_rows, noise, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    return X, X[:, 0] + noise * rng.normal(size=n_rows)


def test_score_is_welchs_statistic_in_large_nodes():
    rng = np.random.default_rng(0)
    leaf = np.repeat([1, 2], [4000, 16_000])
    g = rng.normal(np.where(leaf == 1, 0.15, 0), np.where(leaf == 1, 3.0, 1.0))
    stump = Tree(np.int32([1, -1, -1]), np.int32([2, -1, -1]))
    score = rules._scores(
        rules.Rule.start(LearnedScreening(), 100), propose(stump, leaf, g, np.ones_like(g), leaf > 0)
    )
    welch = stats.ttest_ind(g[leaf == 1], g[leaf == 2], equal_var=False).statistic
    assert score[0] == pytest.approx(welch**2 / np.log(100), rel=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_gives_nearly_a_constant(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(2000, 20)), rng.normal(size=2000)
    model = ScreeningRegressor().fit(X, y)
    assert model.n_rounds_ <= 30
    assert model.predict(rng.normal(size=(2000, 20))).std() < 0.05


def test_halving_the_rate_about_doubles_the_rounds():
    X, y = noisy_line(2000, 1.0)
    fast, slow = (
        sum(
            ScreeningRegressor(learning_rate=rate, random_state=seed).fit(X, y).n_rounds_ for seed in range(8)
        )
        for rate in (0.04, 0.02)
    )
    assert 1.5 < slow / fast < 2.7


def test_the_units_of_the_target_do_not_matter():
    X, y = noisy_line(1000, 0.5)
    plain, scaled = (ScreeningRegressor().fit(X, y * scale) for scale in (1, 2.0**-40))
    assert scaled.n_rounds_ == plain.n_rounds_
    np.testing.assert_allclose(scaled.predict(X) * 2.0**40, plain.predict(X), atol=1e-6)


def test_a_far_root_value_does_not_part_equal_leaves():
    leaf, stump = np.repeat([1, 2], [10, 990]), Tree(np.int32([1, -1, -1]), np.int32([2, -1, -1]))
    g = np.where(leaf == 1, -1001.0, -1000.0)
    proposal, rule = (
        propose(stump, leaf, g, np.ones_like(g), leaf > 0),
        rules.Rule.start(LearnedScreening(), 9, l2=0),
    )
    rules.step(rule, rules.screen(rule, proposal, 1).evidence)
    np.testing.assert_allclose(rules.screen(rule, proposal, 1).output[1:], [1001, 1000], atol=1)


def test_it_stops_near_the_noise_floor():
    (X, y), (X_new, _) = noisy_line(3000, 1.0), noisy_line(3000, 1.0, seed=1)
    error = ScreeningRegressor().fit(X, y).predict(X_new) - X_new[:, 0]
    assert np.mean(error**2) < 0.05


def test_parted_classes_end_training_before_the_model_is_certain():
    X, y = noisy_line(1000, 0.0)
    X[:, 0] = np.sign(X[:, 0])
    model = ScreeningClassifier().fit(X, y > 0)
    assert model.n_rounds_ < 1000
    assert 0.99 < model.predict_proba(X).max(axis=1).min() < 1 - 1e-6


@pytest.mark.parametrize("step", [rules.step, native.step], ids=["numpy", "c"])
@pytest.mark.parametrize(
    ("hessian_at", "dispersion", "expected"),
    [
        pytest.param(lambda t: max(0.25 / 2**t, 0.25 / 2**9), 0.01, 20, id="stalled at the tenth round"),
        pytest.param(lambda t: 0.25 / (t + 1), 0.01, None, id="still falling"),
        pytest.param(lambda t: max(0.25 / 2**t, 0.25 / 2**9), 1.0, None, id="classes overlap"),
        pytest.param(lambda t: 1 + 1e5 / 2**t, 0.01, None, id="gamma loss from a far start"),
    ],
)
def test_a_stalled_hessian_ends_only_a_fit_of_parted_classes(step, hessian_at, dispersion, expected):
    rule, n_rows, last = rules.Rule.start(LearnedScreening(), 100), 1e9, None
    for round_index in range(200):
        hessian = n_rows * hessian_at(round_index)
        squares = dispersion * hessian
        step(rule, np.array([1, 0.125, 1, 1, n_rows, hessian, squares, squares, 0, 0]))
        if rule.finished:
            last = round_index + 1
            break
    assert last == expected


def test_a_long_fit_ends_near_its_best_round():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 6))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) * X[:, 4] / 2 + rng.normal(size=len(X)) > 0
    model = ScreeningClassifier(learning_rate=0.1).fit(
        X[:30_000], y[:30_000], eval_set=[(X[30_000:], y[30_000:])]
    )
    assert model.eval_losses_[-1, 0] < 1.015 * model.eval_losses_.min()
