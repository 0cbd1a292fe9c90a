"""Trees that split on certified rules."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from compat_tests.conjunctions._tables import EveryRule
from compat_tests.estimators._tables import QUICK, labels, mixed
from screening_plugins import (
    ConjunctionFeatures,
    DerivedFeatures,
    ScreeningClassifier,
    ScreeningRegressor,
    load,
)

STUMPS = QUICK | {"max_depth": 1, "n_estimators": 20}


def planted():
    X = np.random.default_rng(0).integers(0, 2, (400, 6))
    return X, np.where(X[:, :3].all(axis=1), "yes", "no")


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.csr_array])
def test_stumps_on_rules_learn_what_stumps_on_columns_cannot(convert):
    X, y = planted()
    X, template = convert(X), EveryRule(1)
    model = ScreeningClassifier(conjunctions=template, **STUMPS).fit(X, y, eval_set=[(X, y)])
    plain = ScreeningClassifier(**STUMPS).fit(X, y, eval_set=[(X, y)])
    assert model.eval_losses_[-1] < plain.eval_losses_[-1] / 5
    assert_allclose(model.feature_importances_, [1 / 3] * 3 + [0] * 3)
    assert model.conjunctions_.verify(X, y)
    assert not hasattr(template, "rules_")


def test_the_model_is_the_one_fitted_on_the_transformed_table():
    X, y = mixed()
    y, weights = np.round(y), 1 + np.arange(400) % 3
    model = ScreeningRegressor(conjunctions=EveryRule(6), **QUICK).fit(X, y, weights)
    extended = EveryRule(6, objective="squared_error").fit(X, y, weights).transform(X)
    assert_array_equal(
        model.predict(X), ScreeningRegressor(**QUICK).fit(extended, y, weights).predict(extended)
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rules_survive_saving(n_classes, tmp_path):
    X, y = mixed()
    X, y = X.astype({"shop": int}), labels(y, n_classes)
    offset = np.random.default_rng(0).normal(size=(400, 3) if n_classes == 3 else 400)
    model = ScreeningClassifier(conjunctions=EveryRule(5), categorical_features=["shop"], **QUICK)
    model.fit(X, y, offset=offset).save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert loaded.conjunctions_.rules_ == model.conjunctions_.rules_
    for fitted in (loaded, clone(loaded).fit(X, y, offset=offset)):
        assert_array_equal(fitted.predict_proba(X), model.predict_proba(X))


def test_rules_are_selected_under_a_custom_loss(tmp_path):
    X, y = mixed()

    def squared(y, margins):
        return margins - y, np.ones_like(y), (margins - y) ** 2 / 2

    custom, built_in = (
        ScreeningRegressor(loss=loss, conjunctions=EveryRule(3), **QUICK).fit(X, y)
        for loss in (squared, "squared_error")
    )
    custom.save(tmp_path / "model.json")
    assert_allclose(load(tmp_path / "model.json").predict(X), built_in.predict(X), atol=1e-5)


def test_rules_that_fail_validation_leave_the_plain_model():
    X, _ = planted()
    y = np.random.default_rng(1).integers(0, 2, 400)
    template = ConjunctionFeatures(5, validate_with=LogisticRegression())
    model = ScreeningClassifier(conjunctions=template, **QUICK).fit(X, y)
    assert model.conjunctions_.rules_ == []
    assert_array_equal(model.predict_proba(X), ScreeningClassifier(**QUICK).fit(X, y).predict_proba(X))


@pytest.mark.parametrize(
    ("conjunctions", "message"),
    [
        (True, "must be ConjunctionFeatures"),
        (EveryRule(passthrough=False), "passthrough"),
        (EveryRule(1, categorical_features=[0]), "categorical_features"),
    ],
)
def test_unusable_conjunctions_are_refused(conjunctions, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ScreeningClassifier(conjunctions=conjunctions).fit(*planted())


def test_rules_fitted_to_noise_do_not_flatter_the_pilots():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(300, 6)), random.random(300) < 0.5
    model = ScreeningClassifier(conjunctions=EveryRule(20, max_bins=8), max_depth=2, tree_type="oblivious")
    assert model.set_params(learning_rate=0.3).fit(X, y).held_out_loss_ > 0.66


def test_the_held_out_loss_counts_the_harm_of_rules_that_were_not_judged():
    random = np.random.default_rng(0)
    X = random.normal(size=(3400, 6))
    y = X[:, 0] + X[:, 1] + random.normal(size=3400)
    settings = {"max_depth": 2, "tree_type": "oblivious", "learning_rate": 0.3}
    plain, with_rules = (
        ScreeningRegressor(conjunctions=rules, **settings).fit(X[:400], y[:400])
        for rules in (None, EveryRule(20, max_bins=8))
    )
    assert with_rules.score(X[400:], y[400:]) < plain.score(X[400:], y[400:])
    assert with_rules.held_out_loss_ > 1.05 * plain.held_out_loss_


def test_a_rule_on_one_value_cannot_break_a_monotone_column():
    X = np.arange(300)[:, None] % 5
    model = ScreeningRegressor(conjunctions=EveryRule(1), monotonic_cst=[1], **QUICK).fit(
        X, 1.0 * (X[:, 0] == 2)
    )
    assert str(model.conjunctions_.rules_[0]) == "x0 == 2"
    assert (np.diff(model.predict(X[:5])) >= 0).all()


def test_a_time_limit_cuts_the_search_for_rules_but_does_not_forbid_it():
    X = np.random.default_rng(0).random((300, 6)) > 0.5
    y, quick = X[:, :3].all(axis=1) | X[:, 3:].all(axis=1), {"learning_rate": 0.5, "n_jobs": 1}
    rules = ConjunctionFeatures(validate_with=False)
    cut = ScreeningClassifier(conjunctions=rules, time_limit=1e-9, **quick).fit(X, y)
    assert len(cut.conjunctions_.certificates_) == 1
    ample = ScreeningClassifier(features=DerivedFeatures(kinds=["conjunctions"]), time_limit=1e6, **quick)
    assert len(ample.fit(X, y).conjunctions_.certificates_) > 1
