"""SQL gives what `predict` does, in real databases."""

import functools

import numpy as np
import pandas as pd
import pytest

from compat_tests.conjunctions._databases import database
from screening_plugins import RuleClassifier, RuleRegressor
from screening_plugins.conjunctions import Rule
from screening_plugins.data import read_table
from screening_plugins.features._sql import SqlWriter

SERVERS = [pytest.param(name, marks=pytest.mark.servers) for name in ("postgres", "mysql")]
CITIES = ["O'Hare", "x'); DROP TABLE t; --", "back\\slash\\", "Oslo", "São 100% {0}"]


@pytest.fixture(scope="module", params=["duckdb", "sqlite", *SERVERS])
def db(request):
    with database(request.param) as opened:
        yield opened


def awkward_table(n_rows, cities):
    random = np.random.default_rng(n_rows)
    has_gap = random.random((2, n_rows)) < 0.2
    hours = pd.to_timedelta(random.integers(24 * 400, size=n_rows), "h")
    return pd.DataFrame(
        {
            'a "b" `c`; --': np.where(has_gap[0], np.nan, random.normal(size=n_rows).round(1)).astype("f4"),
            "select": random.choice(np.array([*cities, None], object), n_rows),
            "n": random.integers(4, size=n_rows),
            "flag": random.random(n_rows) < 0.5,
            "when": (pd.Timestamp("1969-09-01") + hours).where(~has_gap[1]),
        }
    )


LATER = awkward_table(300, [*CITIES, "unseen", "OSLO", "Oslo "])


@functools.cache
def fitted(labels):
    X = awkward_table(800, CITIES)
    y = 2.0 * (X.iloc[:, 0] > 0.3) + 2 * X["select"].isin(CITIES[:2]) + (X.n == 1) * X.flag
    y += X.when > "1970-03-01"
    model = (RuleClassifier if labels else RuleRegressor)(8, 2)
    return model.fit(X, np.array(labels)[np.digitize(y, [2, 4][: len(labels) - 1])] if labels else y)


@pytest.mark.parametrize("labels", [None, (False, True), ("it's", "no\\", "yes")])
def test_sql_predicts_what_the_model_does(db, labels):
    model, db = fitted(labels), db.load(LATER)
    for method in ("predict", "decision_function", "predict_proba")[: 3 if labels else 1]:
        expected = getattr(model, method)(LATER)
        expected = pytest.approx(expected, abs=1e-12) if expected.dtype == float else expected
        assert np.all(db.select(model.to_sql(method, dialect=db.dialect)) == expected)


def test_sql_has_every_kind_of_condition(db):
    X = awkward_table(100, CITIES)
    model = RuleRegressor(0, max_bins=4).fit(X, X.n)
    weights = np.random.default_rng(0).normal(size=len(model.gates_))
    model.rules_ = [Rule((one,), w, 0.5, False) for one, w in zip(model.gates_, weights, strict=True)]
    later = LATER.assign(n=LATER.n.where(LATER.index % 7 > 0))
    assert db.load(later).select(model.to_sql(dialect=db.dialect)) == pytest.approx(model.predict(later))


def test_huge_log_odds_do_not_overflow(db):
    model = RuleClassifier(1).fit(LATER, LATER.flag)
    model.rules_ = [Rule(model.rules_[0].conditions, 1e4, 0.5, False)]
    found = db.load(LATER).select(model.to_sql("predict_proba", dialect=db.dialect))
    assert found == pytest.approx(model.predict_proba(LATER))


def test_calendar_fields_are_those_of_pandas(db):
    X, fields = LATER[["when"]].dropna(), ["year", "month", "day", "hour", "minute", "weekday"]
    sql = SqlWriter(read_table(X).schema, db.dialect)
    found = db.load(X).select([sql.calendar(0, field) for field in fields])
    assert found.T.tolist() == [
        getattr(X.when.dt, field.replace("weekday", "day_of_week")).tolist() for field in fields
    ]


def test_an_absent_column_is_an_error(db):
    with pytest.raises(Exception, match="flag"):
        db.load(LATER.drop(columns="flag")).select(fitted(None).to_sql(dialect=db.dialect))


def test_sql_refuses_what_it_cannot_say():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "A"])
    model = RuleRegressor(1).fit(X, X.A)
    with pytest.raises(ValueError, match="only by case"):
        model.to_sql()
    with pytest.raises(ValueError, match="predict_proba"):
        model.to_sql("predict_proba")
    with pytest.raises(ValueError, match="dialect must be one of"):
        model.to_sql(dialect="access")
    with pytest.raises(ValueError, match="'wait' holds durations"):
        RuleRegressor(1).fit(pd.DataFrame({"wait": pd.to_timedelta(X.A, "h")}), X.A).to_sql(dialect="sqlite")
