"""Derived columns are computed inside ONNX, and explained as the columns that they read."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from compat_tests.estimators._tables import BRIEF
from compat_tests.exports._hosts import export, margins
from compat_tests.exports.test_onnx import run
from screening_plugins import RuleRegressor, ScreeningRegressor


def loans(n_rows, seed):
    rng = np.random.default_rng(seed)
    debt, income, noise = rng.lognormal(size=(3, n_rows))
    paid = pd.to_datetime(rng.integers(10**9, 2 * 10**9, n_rows), unit="s")
    X = pd.DataFrame({"debt": debt, "income": income, "paid": paid, "noise": noise})
    return X, 3.0 * (debt > income) + 2 * (paid.hour > 17) + 0.1 * rng.normal(size=n_rows)


LATER = loans(300, 1)[0].mask(np.random.default_rng(0).random((300, 4)) < 0.1)
LATER.loc[::9, "income"] = 0.0


@pytest.fixture(
    scope="module", params=[RuleRegressor(4), ScreeningRegressor(**BRIEF)], ids=["rules", "trees"]
)
def model(request):
    return request.param.set_params(features="auto").fit(*loans(1000, 0))


def test_onnx_needs_only_the_users_columns(model):
    assert_allclose(run(model.to_onnx(), LATER)["prediction"][:, 0], model.predict(LATER), atol=1e-12)


def test_each_effect_goes_to_the_columns_that_cause_it(model):
    pytest.importorskip("shap")
    found = model.explain(LATER)
    assert_allclose(found.values.sum(axis=1) + found.base_values, model.predict(LATER), atol=1e-4)
    # A step of 3 in half of the rows, between two columns; and a step of 2 in a quarter.
    assert_allclose(
        np.abs(model.explain(loans(300, 2)[0]).values).mean(axis=0), [0.75, 0.75, 0.75, 0], atol=0.1
    )


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_a_host_needs_encoded_input(model, host):
    with pytest.raises(ValueError, match="encoded=True"):
        export(model, host)
    found = margins(export(model, host, encoded=True), host, model.export_input(LATER).astype(np.float32))
    assert_allclose(found, model.predict(LATER), atol=1e-4)
