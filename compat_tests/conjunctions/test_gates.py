"""Any table gives gates that mean what they print."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from compat_tests.conjunctions._tables import EveryRule, flags, mixed_table, texts
from screening_plugins import RuleClassifier, RuleRegressor, load
from screening_plugins.conjunctions._fitting._gate_matrix import gate_matrix
from screening_plugins.conjunctions._fitting._thresholds import round_thresholds
from screening_plugins.conjunctions._rule import rule_column
from screening_plugins.data import read_table


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=2, unique=True))
def test_a_short_threshold_separates_its_neighbours(pair):
    below, above = sorted(pair)
    assert below <= round_thresholds(np.array([below]), np.array([above]))[0].item() < above


@pytest.mark.parametrize("sparse", [False, True])
def test_the_search_sees_what_the_conditions_say(sparse):
    X, logit, _ = mixed_table()
    X["wild"] = np.random.default_rng(0).choice([-np.inf, -1.5, 0, 2, np.inf, np.nan], len(X))
    X["shop"] = [None if row % 7 == 0 else f"s{row % 50}" for row in range(len(X))]
    conditions = RuleRegressor(max_rules=0, negations=not sparse).fit(X, logit).gates_
    table = read_table(X)
    gates = gate_matrix(table, conditions, sparse)
    for index, condition in enumerate(conditions):
        assert np.array_equal(gates.support((index,)), rule_column([condition], table)), condition
    usual = {">", "<=", "==", "is missing"}
    assert {condition.operator for condition in conditions} == usual | (
        set() if sparse else {"!=", "is present"}
    )


def test_printed_rules_select_the_same_rows_with_short_thresholds():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(500, 4)).astype(np.float32), columns=["a", "b c", "d", "e"])
    X["city"] = random.choice(["Lima", "Oslo", "Pune"], 500)
    y = X.a * X["b c"] + (X.city == "Oslo") * X.d
    features = EveryRule(max_rules=4, max_degree=2, passthrough=False).fit(X, y)
    assert len(features.rules_) == 4
    for rule, column in zip(features.rules_, features.transform(X).to_numpy().T, strict=True):
        assert len(rule.conditions) <= 2
        assert all(len(str(condition.value)) <= 8 for condition in rule.conditions)
        assert np.array_equal(X.eval(str(rule)), column)
        assert rule.support == pytest.approx(column.mean())


@pytest.mark.parametrize("pair", [(20180131, 20180132), (0.1, np.nextafter(0.1, 1))])
def test_neighbouring_values_are_told_apart_everywhere(pair, tmp_path):
    X = pd.DataFrame({"day": np.tile(pair, 20)})
    y = np.tile([0, 1], 20)
    model = RuleClassifier().fit(X, y)
    model.save(tmp_path / "model.json")
    (rule,) = model.rules_
    threshold = rule.conditions[0].value
    near = pd.DataFrame({"day": [*pair, threshold, *np.nextafter(threshold, [-np.inf, np.inf])]})
    assert np.array_equal(model.predict(X), y)
    assert np.array_equal(model.predict(near) == (rule.coefficient > 0), near.eval(str(rule)))
    assert np.array_equal(load(tmp_path / "model.json").predict_proba(near), model.predict_proba(near))


def test_a_very_common_value_leaves_thresholds_for_the_rest():
    random = np.random.default_rng(0)
    gain = np.where(random.random(5000) < 0.95, 0, random.integers(1, 10**6, 5000))
    gates = RuleRegressor(max_rules=0, max_bins=16).fit(gain[:, None], gain).gates_
    assert len(gates) >= 2 * 13
    assert gates[0].value == 0


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "int64[pyarrow]"])
def test_nullable_columns_give_the_model_of_floats(dtype):
    values, y = [1, 0, None, 1] * 10, [1.0, 0.0, 5.0, 1.0] * 10
    floats = pd.DataFrame({"a": np.array(values, float)})
    nullable = pd.DataFrame({"a": pd.array(values, dtype)})
    model = RuleRegressor().fit(nullable, y)
    assert model.rules_ == RuleRegressor().fit(floats, y).rules_
    assert model.predict(nullable) == pytest.approx(y, abs=0.5)


def test_every_kind_of_text_gives_the_same_model():
    X, _, y = mixed_table()
    enum = pl.from_pandas(X).with_columns(pl.col("city").cast(pl.Enum(["Pune", "Oslo", "Lima"])))
    tables = [X.astype({"city": object}), X.astype({"city": "category"}), enum, enum.to_arrow()]
    expected = RuleClassifier(max_rules=4).fit(X, y).rules_
    for table in tables:
        assert RuleClassifier(max_rules=4).fit(table, y).rules_ == expected


def test_categories_match_on_values_and_an_unseen_one_is_missing():
    X = pd.DataFrame({"c": pd.Categorical(["a", "b", "c", None] * 10)})
    model = RuleRegressor().fit(X, [1.0, 2.0, 4.0, 8.0] * 10)
    a, _, c, missing = model.predict(X[:4])
    later = pd.DataFrame({"c": pd.Categorical(["c", "a", "new"], categories=["new", "c", "a"])})
    assert model.predict(later).tolist() == [c, a, missing]
    assert [model.predict(pd.DataFrame({"c": [value]}))[0] for value in "ca"] == [c, a]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda X: X.iloc[:, ::-1], "city"),
        (lambda X: X.drop(columns="age"), "age"),
        (lambda X: X.assign(z=1), "z"),
    ],
)
def test_changed_columns_are_named(change, named):
    X, _, y = mixed_table(100)
    with pytest.raises(ValueError, match=f"- {named}"):
        EveryRule(max_rules=2).fit(X, y).transform(change(X))


def test_identifiers_give_no_conditions_on_single_rows():
    X, _, y = mixed_table()
    names = ["guest"] * 50 + [None] * 50 + [f"user {row}" for row in range(500)]
    features = EveryRule(max_rules=5).fit(X.assign(name=names, key=X.index.astype(str)), y)
    assert {gate.value for gate in features.gates_ if gate.name in ("name", "key")} == {"guest", None}


def test_dates_are_numbers_that_print_as_dates():
    X = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=20)})
    y = X.when > "2020-01-10"
    model = RuleClassifier().fit(X, y)
    assert texts(model)[0].startswith("when > '2020-01-10")
    assert np.array_equal(model.predict(X), y)


def test_rows_of_weight_zero_are_as_if_dropped():
    X, logit, _ = mixed_table()
    wild = X[:10].assign(income=50_000.0, city="Nowhere")
    weights = np.append(np.zeros(10), np.ones(len(X)))
    padded = RuleRegressor(max_rules=5).fit(pd.concat([wild, X]), np.append(np.full(10, 1e9), logit), weights)
    plain = RuleRegressor(max_rules=5).fit(X, logit)
    assert (padded.gates_, padded.rules_, padded.certificates_) == (
        plain.gates_,
        plain.rules_,
        plain.certificates_,
    )


@pytest.mark.parametrize("estimator", [RuleClassifier(), EveryRule()])
@pytest.mark.parametrize(
    ("n_rows", "y", "weights", "cause"),
    [
        (4, [0, 1, np.nan, 1], None, "NaN"),
        (4, [0, 1, np.inf, 1], None, "infinity"),
        (4, [0, 1, 0, 1], [1, -1, 1, 1], "negative"),
        (0, [], None, "no rows"),
        (4, [1, 1, 1, 1], None, "one class"),
    ],
)
def test_bad_targets_name_their_cause(estimator, n_rows, y, weights, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(flags(n_rows), y, weights)


@pytest.mark.parametrize("labels", [["no", "yes"], [-1, 1]])
def test_any_two_labels_work(labels):
    X = flags()
    y = np.array(labels)[(X[:, 0] & X[:, 1]).astype(int)]
    assert np.array_equal(RuleClassifier().fit(X, y).predict(X), y)
    assert texts(EveryRule().fit(X, y)) == ["x0 and x1"]


def test_sparse_input_stays_sparse_and_gives_the_dense_rules():
    random = np.random.default_rng(0)
    X = scipy.sparse.csr_matrix(random.integers(-1, 3, (500, 12)) * (random.random((500, 12)) < 0.3))
    dense = X.toarray()
    y = 3.0 * ((dense[:, 2] > 0) & (dense[:, 7] < 0)) + (dense[:, 4] > 1)
    features = EveryRule(max_rules=4).fit(X, y)
    assert features.rules_ == EveryRule(max_rules=4, negations=False).fit(dense, y).rules_
    assert "x2 > 0 and x7 <= -0.5" in texts(features)
    assert scipy.sparse.isspmatrix_csr(features.transform(X))
    assert np.array_equal(features.transform(X).toarray(), features.transform(dense))
    assert features.verify(X, y)


def test_empty_sparse_columns_cost_nothing():
    X = scipy.sparse.coo_array(flags())
    hashed = scipy.sparse.coo_array((X.data, (X.row, 150_000 * X.col)), (400, 2**20))
    assert texts(EveryRule().fit(hashed, flags()[:, 1] & flags()[:, 2])) == ["x150000 and x300000"]


def test_negations_of_sparse_input_are_the_dense_ones():
    X = flags()
    y = X[:, 0] & ~X[:, 1]
    assert texts(EveryRule(negations=True).fit(scipy.sparse.csr_array(X), y)) == ["x0 and not x1"]


def test_a_table_without_gates_gives_the_constant():
    X, y = np.ones((10, 2)), np.arange(10.0)
    model = RuleRegressor().fit(X, y)
    assert (model.rules_, model.predict(X)[0]) == ([], pytest.approx(4.5))
    assert model.verify(X, y)
