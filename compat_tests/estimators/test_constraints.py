"""Monotone and interaction constraints hold exactly, on every row."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from compat_tests.estimators._tables import BRIEF, QUICK
from screening_plugins import ConjunctionFeatures, ScreeningClassifier, ScreeningRegressor, load

RULES = ConjunctionFeatures(8, max_bins=6, validate_with=False)
KINDS = {
    "default": {"learning_rate": 0.4},
    "oblivious": QUICK | {"tree_type": "oblivious"},
    "rules": QUICK | {"conjunctions": RULES},
    "rules and pilots": BRIEF | {"conjunctions": RULES},
}
each_kind = pytest.mark.parametrize("arguments", KINDS.values(), ids=KINDS)


def tangled(n_rows=500):
    """Every pair of columns interacts, and none acts in one direction."""
    rng = np.random.default_rng(0)
    a, b, c = rng.uniform(-1, 1, (3, n_rows))
    shop = rng.integers(60, size=n_rows)
    y = a - b + np.sin(6 * a) + 2 * ((a > 0) & (b > 0)) + 2 * ((a < 0) & (c > 0)) + 2 * shop % 3 * (b > 0)
    a[:20] = np.nan
    return pd.DataFrame({"a": a, "b": b, "c": c, "shop": pd.Categorical(shop)}), y


def sweep(model, X, column):
    """The margins of each row, as one column rises."""
    return np.array([model._margins(X.assign(**{column: value})) for value in np.linspace(-1.1, 1.1, 30)])


def assert_monotone(model, X):
    rising, falling = (np.diff(sweep(model, X, column), axis=0) for column in "ab")
    assert rising.min() >= 0 and rising.max() > 0.01
    assert falling.max() <= 0 and falling.min() < 0


@each_kind
def test_a_regressor_is_monotone(arguments):
    X, y = tangled()
    assert_monotone(ScreeningRegressor(monotonic_cst={"a": 1, "b": -1}, **arguments).fit(X, y), X)


def test_a_classifier_is_monotone_after_saving_and_a_warm_start(tmp_path):
    X, y = tangled()
    model = ScreeningClassifier(monotonic_cst=pd.Series({"b": -1, "a": 1}), warm_start=True, **QUICK)
    model.fit(X[:250], y[:250] > 1).save(tmp_path / "model.json")
    assert_monotone(load(tmp_path / "model.json").set_params(n_estimators=16).fit(X[250:], y[250:] > 1), X)


def test_names_positions_and_lists_mean_the_same():
    X, y = tangled()
    spellings = {"a": 1, "b": -1}, {0: 1, np.int64(1): -1.0}, [1, -1, 0, 0], np.array([1.0, -1, 0, 0])
    first, *others = (
        ScreeningRegressor(monotonic_cst=each, **QUICK).fit(X, y).predict(X) for each in spellings
    )
    assert_array_equal(others, [first] * 3)


def test_a_number_that_is_a_label_means_that_column_unless_it_is_another_position():
    X, y = tangled()
    model = ScreeningRegressor(**QUICK)
    expected = model.set_params(monotonic_cst={"a": 1}).fit(X, y).predict(X)
    X = X.set_axis([2024, 0, 1, 2], axis=1)
    assert_array_equal(model.set_params(monotonic_cst={2024: 1}).fit(X, y).predict(X), expected)
    with pytest.raises(ValueError, match="label of one column of X and the position of another"):
        model.set_params(monotonic_cst={0: 1}).fit(X, y)


def interaction(model, X, first, second):
    """How far the effect of one column depends on the other."""
    other = X.sample(frac=1, random_state=0).reset_index(drop=True)
    changes = [], [first], [second], [first, second]
    margins = [model.predict(X.assign(**other[columns])) for columns in changes]
    return np.abs(np.dot([1, -1, -1, 1], margins)).max()


@each_kind
def test_columns_interact_only_within_a_group(arguments):
    X, y = tangled()
    model = ScreeningRegressor(interaction_cst=[{"a", 2}], **arguments).fit(X, y)
    assert min(interaction(model, X, *pair) for pair in (("a", "c"), ("b", "shop"))) > 0.01
    assert max(interaction(model, X, one, other) for one in "ac" for other in ("b", "shop")) < 1e-12


@pytest.mark.parametrize(("name", "most"), [("no_interactions", 1), ("pairwise", 2)])
def test_the_named_groups_limit_the_columns_of_a_branch(name, most):
    X, y = tangled()
    model = ScreeningRegressor(interaction_cst=name, **QUICK).fit(X, y)
    above = {}
    for node in pd.DataFrame(model.node_diagnostics()).query("not is_leaf").itertuples():
        used = above.get((node.round, node.node), set()) | {node.feature}
        above[node.round, node.left] = above[node.round, node.left + 1] = used
    assert max(map(len, above.values())) == most


def test_constraints_that_bind_nothing_change_nothing():
    X, y = tangled()
    free = ScreeningRegressor(**QUICK)
    bound = clone(free).set_params(monotonic_cst=[0] * 4, interaction_cst=[list(X)])
    assert_allclose(bound.fit(X, y).predict(X), free.fit(X, y).predict(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"monotonic_cst": {"d": 1}}, "names 'd'"),
        ({"monotonic_cst": {4: 1}}, "names 4"),
        ({"monotonic_cst": {"a": 2}}, "is 2 for 'a'"),
        ({"monotonic_cst": {"shop": 1}}, "'shop', as categories have no order"),
        ({"monotonic_cst": [1, 0]}, "each of the 4 columns"),
        ({"monotonic_cst": {"a": 1}}, "two classes"),
        ({"interaction_cst": [0, 1]}, "list of groups"),
        ({"monotonic_cst": {"a": 1, 0: -1}}, "a column twice"),
        ({"interaction_cst": [[True, False, True, False]]}, "names True"),
        ({"interaction_cst": "all"}, "list of groups"),
        ({"interaction_cst": [[0, -1]]}, "names -1"),
    ],
)
def test_an_unusable_constraint_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ScreeningClassifier(**arguments).fit(tangled()[0], np.arange(500) % 3)
