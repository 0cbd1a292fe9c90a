"""Rule models whose conditions test derived columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from compat_tests.conjunctions._databases import database
from compat_tests.conjunctions._tables import texts
from compat_tests.exports._hosts import export, margins
from screening_plugins import DerivedFeatures, RuleClassifier, RuleRegressor, load


def applicants(n_rows):
    random = np.random.default_rng(n_rows)
    X = pd.DataFrame(random.lognormal(size=(n_rows, 3)) * [3e3, 1e4, 1], columns=["debt", "income", "other"])
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(700, size=n_rows), "D")
    return X, random.random(n_rows) < np.where(X.debt / X.income > 0.4, 0.8, 0.1)


(X, Y), (LATER, Y_LATER) = applicants(2400), applicants(200)
LATER.loc[::7, "debt"], LATER.loc[::5, "income"] = np.nan, 0


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "model.json"
    RuleClassifier(features="auto").fit(X, Y).save(path)
    return load(path)


def test_a_planted_ratio_is_the_one_rule(model):
    assert texts(model) == ["debt / income > 0.4"]
    assert model.verify(X, Y) and model.n_features_in_ == 4
    assert (
        model.rules_table(LATER, Y_LATER)[0]["held_out_rows"]
        == LATER.eval("income > 0 and debt / income > 0.4").sum()
    )
    ((reason,),) = model.reasons(X[X.debt > X.income][:1])
    assert (reason.text, reason.sources) == ("debt / income > 0.4", ("debt", "income"))


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_sql_computes_the_columns(model, dialect):
    with database(dialect) as db:
        found = db.load(LATER).select(model.to_sql("predict_proba", dialect=dialect))
    assert_allclose(found, model.predict_proba(LATER))


@pytest.mark.parametrize("host", ["xgboost", "lightgbm"])
def test_an_export_must_be_encoded(model, host):
    with pytest.raises(ValueError, match=r"debt / income.*encoded=True"):
        export(model, host)
    found = margins(export(model, host, encoded=True), host, model.export_input(LATER))
    assert_allclose(found, model.decision_function(LATER), atol=1e-5)


def test_a_weekend_is_found_from_a_date():
    y = 2.0 * (X.day.dt.day_of_week > 4) + np.log(X.other) / 100
    model = RuleRegressor(1, features=DerivedFeatures(kinds=["calendar"])).fit(X, y)
    assert texts(model) == ["weekday(day) > 4"]


def test_noise_gives_nothing():
    assert RuleClassifier(features="auto").fit(X, np.roll(Y, 1)).rules_ == []


@pytest.mark.parametrize("direction", [1, -1])
def test_constraints_hold_on_the_tables_own_columns(direction):
    table = np.random.default_rng(0).normal(size=(1000, 3))
    y = 3.0 * (table[:, 0] - table[:, 1] > 0.5) + table[:, 0] * table[:, 2]
    model = RuleRegressor(8, 2, features="auto", monotonic_cst=[direction, 0, 0]).fit(table, y)
    path = [model.predict(np.c_[np.full(1000, value), table[:, 1:]]) for value in np.linspace(-4, 4, 30)]
    assert (direction * np.diff(path, axis=0)).min() >= 0
    assert direction < 0 or any("x0 - x1" in text for text in texts(model))


def test_an_explanation_is_in_the_tables_own_columns(model):
    pytest.importorskip("shap")
    found = model.explain(LATER)
    assert found.feature_names == list(X) and not found.values[:, 2:].any()
    assert_allclose(found.values.sum(axis=1) + found.base_values, model.decision_function(LATER), atol=1e-5)
