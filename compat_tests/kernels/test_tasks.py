"""Each thing that the estimators can be asked for, on device arrays, against the same fit on the host."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from compat_tests.kernels._device import either, needs_gpu, on_device, on_host
from screening_plugins import ScreeningClassifier, ScreeningRanker, ScreeningRegressor

N_ROWS = either(120, 6000)
# The interpreter has time for only a round or two of one pilot.
SIZE = either({"n_estimators": 1, "max_depth": 1, "tree_type": "non_oblivious"}, {"n_estimators": 60})


def make_rows(seed=0):
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=N_ROWS), rng.integers(N_ROWS // 3, size=N_ROWS) / 2])
    return X, 2 * X[:, 0] + np.sin(7 * X[:, 1]) + rng.normal(size=N_ROWS) * (1 + (X[:, 0] > 0)) / 4


(X, Y), (X_NEW, Y_NEW) = make_rows(), make_rows(1)
VALIDATION = {"X_val": X_NEW, "y_val": Y_NEW}


def case(name, *values, interpreted=False):
    return pytest.param(*values, id=name, marks=() if interpreted else needs_gpu)


def fit_on_both(kind, arguments, y, rows):
    on_gpu = {name: on_device(values) for name, values in rows.items()}
    actual = kind(device="cuda", **SIZE | arguments).fit(on_device(X), on_device(y), **on_gpu)
    return actual, kind(**SIZE | arguments).fit(X, y, **rows)


def assert_alike(actual, expected):
    assert_allclose(on_host(actual.predict(on_device(X_NEW))), expected.predict(X_NEW), atol=1e-6)
    assert_allclose(actual.eval_losses_, expected.eval_losses_, rtol=1e-6)
    assert actual.held_out_loss_ == pytest.approx(expected.held_out_loss_, rel=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("arguments", "y", "rows"),
    [
        case("absolute error", {"loss": "absolute_error"}, Y, {"sample_weight": 1 + X[:, 1]}),
        case("quantile", {"loss": "quantile", "quantile": 0.9}, Y, {}),
        case("quantiles", {"loss": "quantile", "quantile": [0.2, 0.8]}, Y, VALIDATION, interpreted=True),
        case("targets", {}, np.c_[Y, 1e4 * Y**2], {}),
        case(
            "targets and X_val",
            {},
            np.c_[Y, -Y],
            VALIDATION | {"y_val": np.c_[Y_NEW, -Y_NEW]},
            interpreted=True,
        ),
        case("monotone", {"monotonic_cst": [1, -1]}, Y, {}),
        case("interactions", {"interaction_cst": [[0], [1]]}, Y, {}),
        case("groups", {}, Y, {"groups": X[:, 1]}),
        case("time", {}, Y, {"time": X[:, 1] // 8}),
        case("levels", {"categorical_features": [1]}, Y, {}),
        case("levels and X_val", {"categorical_features": [1]}, Y, VALIDATION),
    ],
)
def test_a_regressor_and_its_intervals(arguments, y, rows):
    actual, expected = fit_on_both(ScreeningRegressor, arguments, y, rows)
    assert_alike(actual, expected)
    intervals = on_host(actual.predict_interval(on_device(X_NEW), 0.8))
    assert_allclose(intervals, expected.predict_interval(X_NEW, 0.8), atol=1e-4, rtol=1e-4)


def test_a_classifier_tells_more_levels_apart_than_there_are_bins(monkeypatch):
    monkeypatch.setattr("screening_plugins.boosting._many_levels.ROUGH_ROUNDS", either(1, 30))
    arguments = {"categorical_features": [1], "max_bins": 16, "params": "off", "learning_rate": 0.8}
    actual, expected = fit_on_both(ScreeningClassifier, arguments, np.sin(7 * X[:, 1]) > 0, {})
    assert_allclose(on_host(actual.predict_proba(on_device(X))), expected.predict_proba(X), atol=1e-6)
    assert actual.score(on_device(X), np.sin(7 * X[:, 1]) > 0) > 0.75


@pytest.mark.parametrize("params", [case("off", "off", interpreted=True), case("learned", None)])
@pytest.mark.parametrize("categorical", [case("numeric", None, interpreted=True), case("levels", [1])])
def test_a_warm_start_on_new_bins(params, categorical):
    arguments = {
        "warm_start": True,
        "max_bins": either(255, 250),
        "params": params,
        "categorical_features": categorical,
    }
    actual, expected = fit_on_both(ScreeningRegressor, arguments, Y, {})
    for model, place in ((actual, on_device), (expected, np.array)):
        model.set_params(n_estimators=3 * SIZE["n_estimators"]).fit(place(X_NEW), place(Y_NEW + X_NEW[:, 0]))
    assert_alike(actual, expected)


@pytest.mark.parametrize("place", [case("host", np.array), case("device", on_device, interpreted=True)])
def test_derived_features_are_found_and_predicted_from(place):
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(either(400, 5000), 2))
    y = np.log(X[:, 1] / X[:, 0]) + rng.normal(0, 0.05, len(X))
    model = ScreeningRegressor(features="auto", params="off", device="cuda", **SIZE).fit(place(X), place(y))
    assert {"x1 / x0", "x0 / x1"} & set(model.features_.expressions_)
    assert_allclose(on_host(model.predict(on_device(X))), model.predict(X), atol=1e-9)


def test_ranking_is_refused():
    with pytest.raises(ValueError, match="needs device='cpu'"):
        ScreeningRanker(device="cuda").fit(X, (Y > 0) * 1, groups=np.arange(N_ROWS) % 20)
