"""A gap in a column that had none in training goes the way of most rows, in every form of the model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from compat_tests.conjunctions._databases import database
from compat_tests.exports._hosts import HOSTS, export, margins
from screening_plugins import RuleRegressor, load
from screening_plugins._files import read_document, write_document

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "late": 1.0 * RANDOM.poisson(0.1, 1000),
        "cards": RANDOM.choice([1.0, 2.0, 3.0], 1000, p=[0.15, 0.7, 0.15]),
        "home": pd.Categorical(RANDOM.choice(["own", "rent", "other"], 1000, p=[0.7, 0.15, 0.15])),
        "job": pd.Categorical(RANDOM.choice(["paid", "self", "none"], 1000, p=[0.7, 0.15, 0.15])),
        "use": RANDOM.integers(10, size=1000) / 8,
    }
)
Y = X.eval("4 * (late == 0 and cards == 2 and home == 'own') + 2 * (job != 'paid' and use > 0.5)")
USUAL = {"late": 0.0, "cards": 2.0, "home": "own", "job": "paid"}
GAPS = X.mask((RANDOM.random(X.shape) < 0.3) & X.columns.isin(USUAL))


@pytest.fixture(scope="module")
def model():
    return RuleRegressor().fit(X, Y)


def test_a_gap_counts_as_the_usual_value(model, tmp_path):
    model.save(tmp_path / "model.json")
    expected = model.predict(GAPS.fillna(USUAL))
    assert_allclose(load(tmp_path / "model.json").predict(GAPS), expected)
    for dialect in ("duckdb", "sqlite"):
        with database(dialect) as db:
            assert_allclose(db.load(GAPS).select(model.to_sql(dialect=dialect)), expected)


@pytest.mark.parametrize("host", HOSTS)
def test_exports_agree(model, host):
    assert_allclose(margins(export(model, host), host, GAPS), model.predict(GAPS), atol=1e-5)


def test_an_older_file_fails_the_condition_as_it_did(model, tmp_path):
    model.save(tmp_path / "model.json")
    kind, content = read_document(tmp_path / "model.json")
    del content["majorities"]
    write_document(tmp_path / "model.json", kind, content)
    expected = model.predict(GAPS.fillna({"late": 1, "cards": 1, "home": "rent", "job": "none"}))
    assert_allclose(load(tmp_path / "model.json").predict(GAPS), expected)


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("value", [-2, 0, 2])
def test_one_whole_number_survives_a_hosts_rounding(host, value):
    table = np.c_[np.arange(280) % 7 - 3.0, np.arange(280)]
    model = RuleRegressor(1, 2).fit(table, 1.0 * (table[:, 0] == value))
    assert str(model.rules_[0]) == f"x0 == {value}"
    assert_allclose(margins(export(model, host), host, table), model.predict(table), atol=1e-5)
