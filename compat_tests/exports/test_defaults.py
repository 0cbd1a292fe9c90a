"""Whatever the policy chooses for a task, the model is the same on new rows once saved, and once exported."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.estimators._tables import labels, mixed
from compat_tests.exports._hosts import TOLERANCE, export, margins, matrix
from screening_plugins import ScreeningClassifier, ScreeningRanker, ScreeningRegressor, load

N_ROWS, N_USERS = 900, 300
MODELS = {
    "regression": ScreeningRegressor(),
    "absolute error": ScreeningRegressor(loss="absolute_error"),
    "quantile": ScreeningRegressor(loss="quantile", quantile=0.8),
    "quantiles": ScreeningRegressor(loss="quantile", quantile=[0.2, 0.8]),
    "targets": ScreeningRegressor(),
    "monotone": ScreeningRegressor(monotonic_cst={"up": 1}),
    "two classes": ScreeningClassifier(),
    "three classes": ScreeningClassifier(),
    "ranking": ScreeningRanker(),
}


def table(seed):
    (X, y), user = mixed(N_ROWS, seed), np.random.default_rng(seed).integers(N_USERS, size=N_ROWS)
    X["user"] = pd.Categorical(user.astype(str), np.arange(N_USERS).astype(str))
    return X, y + 3 * np.sin(user)


def fitted(task):
    X, y = table(0)
    targets = {
        "targets": np.c_[y, 100 * np.abs(y)],
        "two classes": labels(y, 2),
        "three classes": labels(y, 3),
        "ranking": np.digitize(y, [0, 3]),
    }
    rows = {"groups": np.arange(N_ROWS) // 10} if task == "ranking" else {}
    # Long steps keep the trees few. Everything else is left to the policy.
    return MODELS[task].set_params(learning_rate=0.5).fit(X, targets.get(task, y), **rows)


@pytest.mark.parametrize("task", MODELS)
def test_a_default_model_is_saved_and_exported_whole(task, tmp_path):
    model, (later, _) = fitted(task), table(1)
    assert model._fitted.columns
    model.save(tmp_path / "model.json")
    loaded, method = load(tmp_path / "model.json"), "decision_function" if "classes" in task else "predict"
    expected = getattr(model, method)(later)
    assert_array_equal(getattr(loaded, method)(later), expected)
    assert loaded.get_params() == model.get_params()
    for host in "lightgbm", "xgboost":
        for encoded, X in (False, later), (True, loaded.export_input(later).astype(np.float32)):
            found = margins(export(loaded, host, encoded=encoded, unsorted=True), host, X)
            found = np.sort(found) if task == "quantiles" else found
            assert_allclose(found, expected, atol=TOLERANCE[host] * np.abs(expected).max())


def test_xgboost_trains_on_from_an_export_with_its_categories():
    xgboost, (X, y) = pytest.importorskip("xgboost"), table(1)
    start = export(fitted("regression"), "xgboost")
    rows = xgboost.DMatrix(X, y, enable_categorical=True, feature_types=start.get_categories())
    errors = [
        np.mean((one.predict(matrix(X)) - y) ** 2)
        for one in (start, xgboost.train({}, rows, xgb_model=start))
    ]
    assert errors[1] < 0.8 * errors[0]
