"""By default, rule columns are kept only if they help trees on held-out units."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit
from sklearn.linear_model import LinearRegression

from compat_tests.conjunctions._tables import EveryRule, flags, texts
from screening_plugins import ConjunctionFeatures, load
from screening_plugins.conjunctions import _validation

RANDOM = np.random.default_rng(0)
X, NORMAL = RANDOM.normal(size=(600, 4)), RANDOM.normal(size=600)
# Trees find this rule slowly, as no one of its gates says anything.
WIDE = flags(600, 30)
PARITY = WIDE[:, 0] ^ WIDE[:, 1] ^ WIDE[:, 2]


@pytest.mark.parametrize("y", [NORMAL > 0, X[:, 0] + X[:, 1] + NORMAL], ids=["noise", "ordinary"])
def test_rules_that_trees_do_not_need_are_dropped(y):
    features = ConjunctionFeatures(8, max_bins=8).fit(X, y)
    assert np.array_equal(features.transform(X), X)
    assert "do not clearly help trees" in features.summary()


@pytest.mark.parametrize("objective", ["auto", lambda y, z: (expit(z) - y, expit(z) * expit(-z))])
def test_rules_that_trees_miss_are_kept(objective, tmp_path):
    features = ConjunctionFeatures(8, objective=objective, cv=2).fit(WIDE, PARITY)
    assert features.rules_ == EveryRule(features.validation_.n_rules).fit(WIDE, PARITY).rules_
    assert {one.column for rule in features.rules_ for one in rule.conditions} == {0, 1, 2}
    assert features.validation_.loss_with < features.validation_.loss_without / 2
    assert features.rules_table()[0]["held_out_target_mean"] in (0, 1)
    features.save(tmp_path / "features.json")
    loaded = load(tmp_path / "features.json")
    assert (loaded.validate_with, loaded.validation_) == ("auto", features.validation_)


def test_trees_judge_a_sparse_table():
    table = scipy.sparse.csr_array(WIDE)
    features = ConjunctionFeatures(2, cv=2).fit(table, WIDE[:, 7] + NORMAL / 10)
    assert features.validation_.loss_without < 0.05
    assert not features.rules_


@pytest.mark.parametrize("unit", ["copies", "groups", "time"])
def test_rows_of_a_unit_stay_on_one_side(unit):
    """Rules that memorise a unit would seem to help its other rows."""
    group = np.arange(600) // 10
    table, y = X[group] + (unit != "copies") * X / 1000, NORMAL[group]
    features = ConjunctionFeatures(10, 2, LinearRegression())
    assert features.fit(table, y, groups=np.arange(600)).rules_
    assert not features.fit(table, y, **({} if unit == "copies" else {unit: group})).rules_


def test_too_few_rows_keep_no_rule_and_say_so():
    assert "too few rows" in str(ConjunctionFeatures().fit(X[:8], NORMAL[:8]).validation_)


def test_counts_are_amounts_and_codes_of_classes_are_not():
    counts = np.random.default_rng(0).poisson(np.exp(0.5 + WIDE[:, 0] * WIDE[:, 1]))
    features = EveryRule(1).fit(WIDE[:, :4], counts)
    assert (texts(features), np.shape(features.rules_[0].coefficient)) == (["x0 and x1"], ())
    codes = WIDE[:, 0] + 2 * WIDE[:, 1]
    assert len(EveryRule(1).fit(WIDE[:, :4], codes).rules_[0].coefficient) == 4


def test_a_rule_is_kept_if_it_alone_beats_the_trees():
    random = np.random.default_rng(0)
    table = random.normal(size=(500, 8))
    y = 2.0 * ((table[:, 0] > 0) & (table[:, 1] > 0)) + random.normal(size=500)
    features = ConjunctionFeatures(4, 2, max_bins=4).fit(table, y)
    assert (texts(features), features.validation_.alone) == (["x0 > 0 and x1 > 0"], True)


def test_an_output_without_columns_is_explained():
    with pytest.warns(UserWarning, match="no columns.*validate_with=False"):
        assert ConjunctionFeatures(2, 1, passthrough=False).fit_transform(X, NORMAL).shape == (600, 0)


def test_a_lucky_gain_on_noise_keeps_no_rule(monkeypatch):
    monkeypatch.setattr(_validation, "_STANDARD_ERRORS", 0)
    features = ConjunctionFeatures(8, max_bins=8, min_gain=0)
    found = [features.fit(X[:100], y).validation_ for y in NORMAL.reshape(6, 100)]
    assert any(one.loss_with < one.loss_without for one in found)
    assert not any(one.kept for one in found)


def test_a_large_table_is_judged_on_a_sample(monkeypatch):
    monkeypatch.setattr(_validation, "TRAINER", _validation.TRAINER._replace(large_table=400))
    record = ConjunctionFeatures(4, cv=2).fit(WIDE, PARITY).rules_table()[0]
    assert record["rows"] > 60 and 0 < record["held_out_rows"] < 16
