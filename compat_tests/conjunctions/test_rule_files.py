"""Saved rules predict and verify as before, and a damaged file is refused."""

import copy

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from compat_tests.conjunctions._tables import EveryRule, flags, mixed_table
from screening_plugins import ConjunctionFeatures, RuleClassifier, RuleRegressor, load
from screening_plugins._files import read_document, write_document


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (EveryRule(4, 2, categorical_features=("age",)), "transform"),
        (RuleClassifier(4, 2, class_weight={0: 1, 1: 3}), "predict_proba"),
        (RuleClassifier(4, 2, "corrective", temperature=2, radius=10, max_passes=10), "predict_proba"),
        (RuleRegressor(4, 2, "pairwise", radius=10, max_passes=10), "predict"),
    ],
)
def test_a_loaded_model_is_the_saved_one(model, method, tmp_path):
    X, _, y = mixed_table(200)
    model.fit(X, y).save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert (type(loaded), loaded.rules_, loaded.certificates_) == (
        type(model),
        model.rules_,
        model.certificates_,
    )
    assert np.array_equal(getattr(loaded, method)(X.fillna(0)), getattr(model, method)(X.fillna(0)))
    assert loaded.verify(X, y)


def test_a_validation_is_saved_without_its_estimator(tmp_path):
    X = flags()
    features = ConjunctionFeatures(4, validate_with=LogisticRegression()).fit(X, X[:, 0] ^ X[:, 1])
    features.save(tmp_path / "features.json")
    loaded = load(tmp_path / "features.json")
    assert (loaded.validation_, loaded.validate_with) == (features.validation_, None)
    assert loaded.verify(X, X[:, 0] ^ X[:, 1])


def test_a_custom_objective_must_be_given_again_to_verify(tmp_path):
    def objective(y, margins):
        return margins - y, np.ones(len(y))

    X = flags()
    y = X[:, 0] & X[:, 1]
    EveryRule(objective=objective).fit(X, y).save(tmp_path / "features.json")
    loaded = load(tmp_path / "features.json")
    with pytest.raises(ValueError, match="set_params"):
        loaded.verify(X, y)
    assert loaded.set_params(objective=objective).verify(X, y)


def places(node):
    """Every (container, key) in nested JSON."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def claims(model):
    return [(found.conjunction, found.score, found.data_hash) for found in model.certificates_]


@pytest.mark.parametrize(
    ("model", "method"),
    [(RuleClassifier(3, max_bins=2), "predict"), (EveryRule(3, max_bins=2), "transform")],
)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_an_edited_file_is_refused_or_usable(model, method, tmp_path):
    X, _, y = mixed_table(100)
    model.fit(X, y).save(tmp_path / "model.json")
    kind, content = read_document(tmp_path / "model.json")
    random, refused = np.random.default_rng(0), 0
    for _ in range(150):
        edited = copy.deepcopy(content)
        spots = list(places(edited))
        node, key = spots[random.integers(len(spots))]
        node[key] = [None, -1, 10**30, 0.5, np.nan, "x", [], {}, [[0]], True][random.integers(10)]
        write_document(tmp_path / "edited.json", kind, edited)
        try:
            loaded = load(tmp_path / "edited.json")
            assert len(getattr(loaded, method)(X)) == len(X) and loaded.summary()
            # Whatever else was edited, a claim that verifies is the true one.
            if loaded.verify(X, y):
                assert claims(loaded) == claims(model)
        except ValueError:
            refused += 1
    assert refused > 100
