"""Rule models stop by themselves, and what they return reads well."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chi2

from compat_tests.conjunctions._tables import EveryRule, flags, mixed_table, texts
from screening_plugins import RuleClassifier, RuleRegressor, load
from screening_plugins.conjunctions._fitting import _noise
from screening_plugins.conjunctions._fitting._rows import Given
from screening_plugins.conjunctions._rule import rule_column
from screening_plugins.data import read_table

N = 600
RANDOM = np.random.default_rng(0)
X, NORMAL, COINS = RANDOM.normal(size=(N, 3)), RANDOM.normal(size=N), RANDOM.random(N) < 0.5
GROUP = np.arange(N) // 10


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        (RuleClassifier(), {"X": X, "y": COINS}),
        (RuleClassifier(class_weight="balanced"), {"X": X, "y": np.arange(N) < 12}),
        (RuleClassifier(), {"X": X, "y": np.arange(N) % 3}),
        (RuleClassifier(), {"X": X, "y": COINS, "sample_weight": np.exp(3 * NORMAL)}),
        (RuleClassifier(), {"X": X[GROUP], "y": COINS[GROUP]}),
        (RuleClassifier(solver="corrective"), {"X": X, "y": COINS}),
        (RuleRegressor(), {"X": X, "y": np.exp(3 * NORMAL)}),
        (RuleRegressor(), {"X": X[GROUP] + X / 100, "y": NORMAL[GROUP] + NORMAL, "groups": GROUP}),
        (RuleRegressor(), {"X": X[GROUP] + X / 100, "y": NORMAL[GROUP] + NORMAL, "time": GROUP}),
    ],
    ids=["coins", "balanced", "classes", "weights", "copies", "Frank-Wolfe", "heavy tail", "groups", "time"],
)
def test_noise_gives_no_rule_and_a_certificate(model, arguments):
    model.set_params(max_bins=8).fit(**arguments)
    assert (model.rules_, model.stop_.reason, model.stop_.certified) == ([], "noise", True)
    assert model.verify(**arguments)


def test_groups_that_are_not_declared_pass_for_evidence():
    assert RuleRegressor(2, 2).fit(X[GROUP] + X / 100, NORMAL[GROUP] + NORMAL).rules_


def test_groups_leave_the_evidence_within_them():
    group = np.arange(N) % 4
    model = RuleRegressor(max_degree=2).fit(X, 3 * NORMAL[group] + 2 * (X[:, 0] > 0) + NORMAL, groups=group)
    assert texts(model) == ["x0 > 0"]


def test_the_covariance_within_units_is_the_dense_one(monkeypatch):
    monkeypatch.setattr(_noise, "_ROWS_AT_ONCE", 7)
    model, groups = RuleRegressor(0), np.arange(N) % 53
    y = NORMAL[groups] + NORMAL
    _, gates, risk, _ = model._prepare(*model.fit(X, y)._read_again(Given(X, y, groups=groups))[1:])
    point, terms = risk.at(risk.zero_model()), [(), *((gate,) for gate in gates.conditions[::40])]
    noise = _noise.measure_noise(risk, point)
    spreads = np.sqrt((y**2 + 2 * np.mean(y**2)) / 3)
    correlations = noise.correlation * (groups[:, None] == groups) + (1 - noise.correlation) * np.eye(N)
    columns = np.array([rule_column(term, read_table(X)) for term in terms]) * spreads
    assert 0.3 < noise.correlation < 0.7
    assert _noise.covariances(risk, point, noise, terms)[0] == pytest.approx(
        columns @ correlations @ columns.T
    )


def test_the_stop_bounds_the_score_of_brute_force_and_cannot_be_forged():
    table, y = flags(N, 4), NORMAL
    model = RuleRegressor(max_degree=2).fit(table, y)
    gates, residuals = np.hstack([table, ~table]), y - y.mean()
    pairs = (gates[:, :, None] & gates[:, None]).reshape(N, -1)
    variances = (residuals**2 + 2 * residuals.var()) / 3
    inside = variances @ pairs
    scores = (residuals @ pairs) ** 2 / (inside * (1 - inside / variances.sum()) + 1e-9)
    stop = model.stop_
    assert float(stop.certificates[1].upper_bound) == pytest.approx(scores.max(), rel=1e-4)
    assert 8 * chi2.sf(stop.bars[0], 1) + 28 * chi2.sf(stop.bars[1], 1) == pytest.approx(0.05)

    first, second = stop.certificates
    lower = replace(second, score=second.score / 2, upper_bound=second.score / 2)
    for forgery in (
        {"bars": (99.0, 99.0)},
        {"certificates": (first, lower)},
        {"certificates": (first, first)},
    ):
        model.stop_ = replace(stop, **forgery)
        assert not model.verify(table, y)


def test_a_stop_that_proves_nothing_says_so():
    full = RuleRegressor(1).fit(X, X[:, 0]).stop_
    hurried = RuleRegressor(budget=100_000).fit(X, NORMAL).stop_
    assert [(stop.reason, stop.certified) for stop in (full, hurried)] == [
        ("max_rules", False),
        ("budget", False),
    ]


@pytest.mark.parametrize("noise", [0, 0.1, 1])
def test_planted_rules_between_the_gates_come_back_alone(noise):
    random = np.random.default_rng(1)
    table = pd.DataFrame(random.normal(size=(1500, 5)).round(2), columns=[*"abcde"])
    y = 3 * table.eval("a > 0.37 and b <= 1.2") - 2 * table.eval("c > -0.8 and d > 0")
    model = RuleRegressor(max_bins=6).fit(table, y + noise * random.normal(size=1500))
    assert sorted([(c.name, c.operator) for c in rule.conditions] for rule in model.rules_) == [
        [("a", ">"), ("b", "<=")],
        [("c", ">"), ("d", ">")],
    ]
    assert np.mean((model.predict(table) - y) ** 2) < 1e-4 + 0.05 * noise


def test_one_value_and_sets_of_levels_read_as_such(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"children": random.integers(5, size=1000), "city": random.choice([*"abcdefghij"], 1000)}
    )
    expected = ["children == 2", "children > 2 and city in ('b', 'e', 'h', 'i')"]
    y = 3 * table.eval(expected[0]) + 2 * table.eval(expected[1]) + random.normal(0, 0.3, 1000)
    model = RuleRegressor().fit(table, y)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert sorted(texts(loaded)) == expected
    assert (loaded.stop_, loaded.rules_table()) == (model.stop_, model.rules_table())
    assert loaded.rules_[0].certified and loaded.verify(table, y)


def test_no_two_rules_are_near_copies():
    model = RuleRegressor(20, 2).fit(X, X[:, 0] + X[:, 1] * X[:, 2])
    correlations = np.corrcoef(model._rule_columns(model._table(X)))
    assert len(model.rules_) > 10
    assert np.abs(np.triu(correlations, 1)).max() <= 0.9


@pytest.mark.parametrize("model", [RuleClassifier(4, 2), EveryRule(4, 2)])
def test_the_scale_of_the_weights_changes_nothing(model):
    table, _, y = mixed_table()
    plain = model.fit(table, y).rules_
    for weight in (1 / N, 1000):
        assert model.fit(table, y, np.full(N, weight)).rules_ == plain
