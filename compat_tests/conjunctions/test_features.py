"""ConjunctionFeatures: what it selects, what it proves, and what it outputs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold

from compat_tests.conjunctions._tables import EveryRule, flags, mixed_table, texts
from screening_plugins import ConjunctionFeatures


def logistic_objective(y, margins):
    p = expit(margins)
    return p - y, p * (1 - p)


def test_planted_rules_come_first():
    X, _, y = mixed_table(2000)
    found = texts(EveryRule(max_rules=2, max_degree=2).fit(X, y))
    assert sorted(found) == ["age > 24 and not member", "member and city == 'Oslo'"]


def test_the_first_winner_is_brute_forces():
    X, y = flags(), np.random.default_rng(1).normal(size=400)
    gates = np.hstack([X, ~X])
    pairs = (gates[:, :, None] & gates[:, None, :]).reshape(400, -1)
    counts = pairs.sum(axis=0)
    scores = ((y - y.mean()) @ pairs) ** 2 / (counts * (1 - counts / 400) + 1)
    features = EveryRule(max_rules=1, max_degree=2, passthrough=False).fit(X, y)
    assert float(features.certificates_[0].score) == pytest.approx(scores.max())
    assert np.array_equal(features.transform(X)[:, 0], pairs[:, scores.argmax()])


@pytest.mark.parametrize("noise", [0, 0.1])
def test_copied_columns_give_no_equal_outputs_and_the_shortest_spelling(noise):
    a, c, e = flags(n_columns=3).T
    X = pd.DataFrame({"a": a, "b": a, "c": c, "d": ~a, "e": e}).astype(int)
    y = (a & c) ^ (np.random.default_rng(1).random(400) < noise)
    features = EveryRule().fit(X, y)
    assert texts(features)[0] == "a and c"
    assert texts(features) == texts(EveryRule().fit(X, y))
    assert not features.transform(X).drop(columns="b").T.duplicated().any()
    assert all(
        len({condition.name for condition in rule.conditions} & {*"abd"}) <= 1 for rule in features.rules_
    )


def test_a_rule_that_repeats_an_input_column_takes_no_place():
    X = flags()
    y = 9.0 * X[:, 0] + (X[:, 1] & X[:, 2])
    assert texts(EveryRule(max_rules=1).fit(X, y)) == ["x1 and x2"]
    assert texts(EveryRule(max_rules=1, passthrough=False).fit(X, y)) == ["x0"]


@pytest.mark.parametrize("negations", [True, False])
def test_no_condition_of_a_rule_is_idle(negations):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(3, size=(300, 5)), columns=[*"abcde"])
    features = EveryRule(max_rules=20, negations=negations).fit(X, random.normal(size=300))
    for conditions in (text.split(" and ") for text in texts(features) if " and " in text):
        counts = [
            X.eval(" and ".join(set(conditions) - {left_out})).sum() for left_out in [None, *conditions]
        ]
        assert counts[0] < min(counts[1:])


def test_frames_pass_through_untouched():
    X, _, y = mixed_table()
    X = X.astype({"city": "category", "age": "Int64"}).set_axis(np.arange(len(X))[::-1] // 2)
    features = EveryRule(max_rules=3).fit(X, y)
    out = features.transform(X)
    pd.testing.assert_frame_equal(out.iloc[:, :4], X)
    assert list(out) == list(features.get_feature_names_out()) == [*X, "rule_0", "rule_1", "rule_2"]
    assert np.array_equal(features.transform(pl.from_pandas(X))[:, 4:].to_numpy(), out.iloc[:, 4:])


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_set_output_keeps_the_types_of_another_librarys_frame(library):
    X, _, y = mixed_table()
    other = pl.from_pandas(X) if library == "polars" else pl.from_pandas(X).to_arrow()
    features = EveryRule(max_rules=2).set_output(transform="pandas").fit(X, y)
    pd.testing.assert_frame_equal(features.transform(other), features.transform(X))
    assert features.set_output(transform="polars").transform(other).dtypes[-2:] == [pl.UInt8] * 2


def test_new_names_avoid_the_input_names():
    X = pd.DataFrame(flags(n_columns=3), columns=["rule_0", "rule  0", "c"])
    features = EveryRule(max_rules=1).fit(X, X.all(axis=1))
    assert list(features.transform(X)) == [*X, "rule___0"]


def test_only_the_winner_of_a_pass_is_certified():
    X, _, y = mixed_table()
    several = EveryRule(max_rules=8).fit(X, y)
    assert 0 < sum(rule.certified for rule in several.rules_) <= len(several.certificates_) < 8
    assert all(rule.certified for rule in EveryRule(max_rules=4, rules_per_pass=1).fit(X, y).rules_)


def test_verify_accepts_the_fit_and_nothing_else():
    X, _, y = mixed_table(300)
    weights = np.arange(300) % 3
    features = EveryRule(max_rules=6, max_degree=2).fit(X, y, weights)
    assert features.verify(X, y, weights)
    assert not features.verify(X, y)
    assert not features.verify(X, np.roll(y, 1), weights)
    assert not features.verify(X.assign(age=X.age[::-1].to_numpy()), y, weights)
    assert not features.verify(X.assign(city="Oslo"), y, weights)

    boasting = pickle.loads(pickle.dumps(features))
    boasting.rules_ = [replace(rule, certified=True) for rule in features.rules_]
    assert not boasting.verify(X, y, weights)
    last = features.certificates_[-1]
    features.certificates_[-1] = replace(last, score=2 * last.score, upper_bound=2 * last.score)
    assert not features.verify(X, y, weights)


def test_several_classes_are_verified():
    X, y = load_iris(return_X_y=True)
    features = EveryRule(max_rules=4, max_degree=2, max_bins=8).fit(X, y)
    assert len(features.rules_[0].coefficient) == 3
    assert features.verify(X, y)


def test_wide_dense_noise_ends_with_an_open_gap():
    random = np.random.default_rng(0)
    features = EveryRule(max_rules=2).fit(random.normal(size=(7000, 200)), random.normal(size=7000))
    assert not features.certificates_[0].optimal
    assert features.certificates_[0].upper_bound > features.certificates_[0].score
    assert [rule.certified for rule in features.rules_] == [False, False]


def test_a_custom_objective_selects_as_the_loss_it_copies():
    X, _, y = mixed_table()
    custom = EveryRule(max_rules=5, objective=logistic_objective).fit(X, y)
    assert custom.rules_ == EveryRule(max_rules=5).fit(X, y).rules_
    assert custom.verify(X, y)


@pytest.mark.parametrize(
    ("objective", "cause"),
    [
        (lambda y, z: (z[1:], z[1:]), "shape"),
        (lambda y, z: (z * np.nan, z + 1), "NaN"),
        ("gamma", "y > 0"),
        (lambda y, z: (np.sign(z - y), 0 * z), "all zero"),
    ],
)
def test_an_unusable_objective_is_refused(objective, cause):
    X, _, y = mixed_table(50)
    with pytest.raises(ValueError, match=cause):
        EveryRule(objective=objective).fit(X, y)


def test_a_budget_too_small_for_any_rule_is_warned_about():
    X = flags()
    with pytest.warns(ConvergenceWarning, match="budget"):
        assert not EveryRule(budget=1).fit(X, X[:, 0]).rules_
    assert EveryRule(budget=np.inf).fit(X, X[:, 0] & X[:, 1]).rules_[0].certified


def test_numbers_held_as_objects_are_amounts():
    X, logit, _ = mixed_table(200)
    y = logit + 0.5
    assert EveryRule(2).fit(X, y.astype(object)).rules_ == EveryRule(2).fit(X, y).rules_


def test_validation_takes_folds_from_a_generator():
    X = flags()
    features = ConjunctionFeatures(2, validate_with=LogisticRegression(), cv=KFold(2).split(X))
    assert features.fit(X, X[:, 0] ^ X[:, 1]).validation_.kept


def test_a_named_loss_gives_its_own_coefficients():
    X = flags(2000)
    y = np.random.default_rng(1).poisson(1000 * np.exp(2.0 * (X[:, 0] & X[:, 1])))
    (rule,) = EveryRule(max_rules=1, objective="poisson").fit(X, y).rules_
    assert (str(rule), rule.coefficient) == ("x0 and x1", pytest.approx(2, abs=0.01))


def test_margins_leave_only_what_their_model_misses():
    X = flags()
    known, missed = 9.0 * (X[:, 0] & X[:, 1]), 1.0 * (X[:, 2] & X[:, 3])
    features = EveryRule(objective="squared_error").fit(X, known + missed, base_margin=known)
    assert texts(features) == ["x2 and x3"]
    assert features.verify(X, known + missed, base_margin=known)


def test_validation_keeps_columns_that_help():
    X = flags()
    features = ConjunctionFeatures(validate_with=LogisticRegression()).fit(X, X[:, 0] ^ X[:, 1])
    assert features.validation_.kept and features.rules_
    assert str(features.validation_).startswith("Kept the rule columns: the held-out log loss")


def test_validation_judges_the_rules_beside_the_tables_own_columns():
    X = np.random.default_rng(0).normal(size=(400, 3))
    y = 10 * X[:, 0] + 3 * ((X[:, 1] > 0) & (X[:, 2] > 0))
    beside, alone = (
        ConjunctionFeatures(20, 2, LinearRegression(), passthrough).fit(X, y) for passthrough in (True, False)
    )
    assert alone.validation_ == beside.validation_


def test_validation_drops_columns_that_fit_only_the_selections_rows():
    X, y = flags(200, 10), np.random.default_rng(1).normal(size=200)
    features = ConjunctionFeatures(max_rules=10, validate_with=LinearRegression()).fit(X, y)
    assert features.validation_.loss_with > features.validation_.loss_without
    assert (features.validation_.kept, features.rules_) == (False, [])
    assert np.array_equal(features.transform(X), X)


def test_validation_passes_on_weights_and_leaves_out_weightless_rows():
    seen = []

    class Recorder(RegressorMixin, BaseEstimator):
        def fit(self, X, y, sample_weight):
            seen.extend(sample_weight)
            return self

        def predict(self, X):
            return np.zeros(len(X))

    X = flags(60)
    features = ConjunctionFeatures(max_rules=1, validate_with=Recorder(), cv=KFold(2))
    features.fit(X, 1.0 * X[:, :2].all(axis=1), np.arange(60) % 3)
    assert set(seen) == {1, 2}


def test_threads_and_concurrent_fits_give_the_lone_result():
    X, _, y = mixed_table()
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda n_jobs: EveryRule(max_rules=6, n_jobs=n_jobs).fit(X, y), [1, 2, 3]))
    lone = EveryRule(max_rules=6).fit(X, y)
    assert all((fit.rules_, fit.certificates_) == (lone.rules_, lone.certificates_) for fit in fits)


def test_a_fit_keeps_no_rows():
    sizes = [len(pickle.dumps(EveryRule(max_rules=3).fit(*mixed_table(n)[::2]))) for n in (500, 20_000)]
    assert sizes[1] < 1.2 * sizes[0]
