"""Monotone constraints, reasons, points, and counts with exposures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import PoissonRegressor

from compat_tests.conjunctions._databases import database
from compat_tests.conjunctions._tables import texts
from compat_tests.exports._hosts import HOSTS, export, margins
from screening_plugins import RuleClassifier, RuleRegressor, load

N, RANDOM = 3000, np.random.default_rng(0)
X = pd.DataFrame(
    {
        "late": 1.0 * RANDOM.poisson(0.3, N),
        "use": RANDOM.integers(8, size=N) / 8,
        "age": RANDOM.integers(20, 28, N),
        "home": RANDOM.choice(["own", "rent", "other"], N),
    }
)
RISK = expit(X.eval("1 - 3 * (late <= 0 and use <= 0.625) + 1.5 * (age <= 22 and home == 'rent')"))
Y = np.where(RANDOM.random(N) < RISK, "bad", "good")


@pytest.fixture(scope="module")
def model():
    return RuleClassifier(monotonic_cst={"late": -1, "use": -1}).fit(X, Y)


@pytest.mark.parametrize("alpha", [0.05, None])
@pytest.mark.parametrize("seed", range(3))
def test_no_step_along_a_column_goes_the_wrong_way(alpha, seed):
    random = np.random.default_rng(seed)
    table = random.integers(6, size=(600, 3))
    y = random.normal(size=(6, 6, 6)).cumsum(0).cumsum(1)[tuple(table.T)] + table[:, 0] - table[:, 1]
    grid = np.indices((6, 6, 6)).reshape(3, -1).T
    free, bound = (RuleRegressor(12, alpha=alpha, monotonic_cst=c).fit(table, y) for c in (None, [1, -1, 0]))
    free_grid, bound_grid = (one.predict(grid).reshape(6, 6, 6) for one in (free, bound))
    assert min(np.diff(free_grid, axis=0).min(), -np.diff(free_grid, axis=1).max()) < -0.1
    assert np.diff(bound_grid, axis=0).min() >= 0 >= np.diff(bound_grid, axis=1).max()
    assert np.ptp(bound_grid) > 3 and bound.verify(table, y)


def test_a_constraint_that_is_true_costs_nothing_and_is_saved(model, tmp_path):
    assert texts(model) == texts(RuleClassifier().fit(X, Y))
    model.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").monotonic_cst == {"late": -1, "use": -1}
    RuleRegressor(1, monotonic_cst={2: 1}).fit(X, X.age).save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").monotonic_cst == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (RuleClassifier(monotonic_cst={"home": 1}), Y, "categories have no order"),
        (RuleClassifier(monotonic_cst={"lte": 1}), Y, "'lte'"),
        (RuleClassifier(monotonic_cst={"late": 1}), X.home, "two classes"),
        (RuleClassifier(solver="pairwise", monotonic_cst={"late": 1}), Y, "newton"),
        (RuleRegressor(solver="pairwise", loss="poisson"), X.late, "newton"),
        (RuleRegressor(loss="poisson"), X.late - 1, "y >= 0"),
    ],
)
def test_what_cannot_hold_is_refused(model, y, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(X, y)


def test_a_protective_rule_that_fails_names_what_failed(model):
    rows = pd.DataFrame(
        {"late": [2, 0, 0, 1], "use": [0, 0, 0.875, 0], "age": [27, 27, 27, 20], "home": "rent"}
    )
    found = [[reason.column for reason in row] for row in model.reasons(rows, adverse="bad")]
    assert found == [["late"], [], ["use"], ["late", "age", "home"]]
    assert str(model.reasons(rows, adverse="bad")[0][0]) == "late > 0"


def test_reasons_are_true_of_the_row_and_add_up():
    table = X.assign(use=X.use.mask(X.index % 9 == 0))
    model = RuleRegressor(15, alpha=None).fit(table, RISK + X.age / 9 + table.use.isna())
    rows = table[:40].rename_axis("row")
    reasons, best = model.reasons(rows), model.intercept_ + sum(min(r.coefficient, 0) for r in model.rules_)
    assert_allclose([sum(one.effect for one in row) for row in reasons], model.predict(rows) - best)
    for index, row in enumerate(reasons):
        assert [one.effect for one in row] == sorted((one.effect for one in row), reverse=True)
        text = " and ".join(map(str, row)).replace("is missing", "!= use").replace("is present", "== use")
        assert rows.eval(text)[index]


def test_a_model_without_rules_has_no_reasons():
    assert RuleClassifier(0).fit(X, Y).reasons(X[:2]) == [[], []]


@pytest.mark.parametrize(
    "labels", [("Bad", "Good"), ("yes", "no"), ("default", "paid"), (2, 1), (True, False)]
)
def test_the_bad_outcome_is_known_by_its_meaning_and_not_by_the_alphabet(labels):
    model = RuleClassifier(2, 1).fit(X, np.where(Y == "bad", *labels))
    assert model.scorecard() == model.scorecard(adverse=labels[0])


def test_labels_that_do_not_say_which_is_bad_are_asked_about():
    with pytest.raises(ValueError, match=r"adverse must name the bad outcome, one of \['left', 'stayed'\]"):
        RuleClassifier(0).fit(X, np.where(Y == "bad", "left", "stayed")).reasons(X)


def test_points_give_the_odds(model):
    base, *card = model.scorecard(points=500, odds=10, pdo=40, adverse="bad")
    scores = base["points"] + sum(row["points"] * X.eval(row["rule"]) for row in card)
    bad, good = model.predict_proba(X).T
    assert_allclose(scores, 500 + 40 * np.log2(good / bad / 10))
    with pytest.raises(ValueError, match=r"one of \['bad', 'good'\]"):
        model.scorecard(adverse=1)


def test_counts_with_exposures_get_a_glms_coefficients(tmp_path):
    exposure = np.random.default_rng(1).uniform(0.1, 1, N) * np.where(X.home == "own", 8, 2)
    holds = X.eval("late > 0 and age <= 23")
    y, offset = np.random.default_rng(2).poisson(exposure * np.exp(holds - 0.5)), np.log(exposure)
    RuleRegressor(loss="poisson").fit(X, y, offset=offset).save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    glm = PoissonRegressor(alpha=0).fit(np.c_[holds], y / exposure, exposure)
    assert texts(model) == ["late > 0 and age <= 23"] and model.verify(X, y, offset=offset)
    assert_allclose(model.predict(X, offset=offset), exposure * glm.predict(np.c_[holds]), rtol=0.01)
    assert model.rules_table()[0]["target_mean"] == pytest.approx(y[holds].sum() / exposure[holds].sum())
    (tested,) = model.rules_table(X, y, offset=offset)
    assert tested["held_out_target_mean"] == pytest.approx(tested["target_mean"])
    with pytest.raises(ValueError, match="pass the test rows' offset"):
        model.summary(X, y)
    with database("duckdb") as db:
        assert_allclose(db.load(X).select(model.to_sql()), model.predict(X))
    table = X.astype({"home": "category"})
    assert_allclose(model.to_lightgbm().predict(table), model.predict(X))
    for host in HOSTS:
        assert_allclose(margins(export(model, host), host, table), np.log(model.predict(X)), atol=1e-5)
