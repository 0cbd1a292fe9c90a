"""Which rows stop a fit: `groups`, `time` and `X_val`, also through scikit-learn; and `time_limit`."""

from itertools import count

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from compat_tests.estimators._tables import BRIEF, QUICK, labels, mixed, plain
from screening_plugins import ScreeningClassifier, ScreeningParams, ScreeningRegressor
from screening_plugins.boosting.engines._c import CSession


def customers():
    """Columns that name a customer, and say nothing about a new one."""
    rng = np.random.default_rng(0)
    customer = np.repeat(np.arange(40), 10)
    X = rng.normal(size=(40, 3))[customer] + 0.01 * rng.normal(size=(400, 3))
    return X, rng.normal(size=40)[customer] + 0.1 * rng.normal(size=400), customer


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", ["groups", "time"])
def test_units_reach_the_pilots_through_a_pipeline_in_cross_validation(name, routing):
    X, y, customer = customers()
    pipeline = Pipeline([("same", FunctionTransformer()), ("model", ScreeningRegressor(**BRIEF))])
    folds = list(GroupKFold(2).split(X, y, customer))
    with sklearn.config_context(enable_metadata_routing=routing):
        params = {name if routing else f"model__{name}": customer}
        found = cross_validate(pipeline, X, y, cv=folds[:1], params=params, return_estimator=True)
    rows = folds[0][0]
    direct = ScreeningRegressor(**BRIEF).fit(X[rows], y[rows], **{name: customer[rows]})
    assert found["estimator"][0]["model"].held_out_loss_ == direct.held_out_loss_
    assert direct.held_out_loss_ > 3 * ScreeningRegressor(**BRIEF).fit(X[rows], y[rows]).held_out_loss_


def test_units_are_refused_where_no_pilot_would_use_them():
    X, y, customer = customers()
    with pytest.raises(ValueError, match="runs no pilot"):
        ScreeningRegressor(**QUICK).fit(X, y, groups=customer)
    with sklearn.config_context(enable_metadata_routing=True):  # these are meant for the splitter
        found = cross_validate(
            ScreeningRegressor(**QUICK), X, y, cv=GroupKFold(2), params={"groups": customer}
        )
    assert np.isfinite(found["test_score"]).all()


@pytest.mark.parametrize("params", [None, "off", ScreeningParams()])
def test_validation_rows_decide_when_to_stop(params):
    (X, y), (X_val, y_val), weights = plain(), plain(200, seed=1), np.arange(200) % 3
    model = ScreeningRegressor(params=params, **BRIEF)
    model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    loss = np.average((model.predict(X_val) - y_val) ** 2 / 2, weights=weights)
    assert_allclose(model.eval_losses_[model.n_rounds_ - 1], loss)
    assert loss < min(1.01 * model.eval_losses_.min(), 0.07)
    assert model.fit(X, y, X_val=X_val, y_val=-y_val).n_rounds_ == 1


def test_validation_rows_are_transformed_by_a_pipeline():
    (X, y), (X_val, y_val) = plain(), plain(200, seed=1)
    with sklearn.config_context(enable_metadata_routing=True):
        model = ScreeningRegressor(**BRIEF).set_fit_request(X_val=True, y_val=True)
        pipeline = Pipeline([("scale", StandardScaler()), ("model", model)], transform_input=["X_val"])
        pipeline.fit(50 * X, y, X_val=50 * X_val, y_val=y_val)
        assert_allclose(
            model.held_out_loss_, np.mean((pipeline.predict(50 * X_val) - y_val) ** 2) / 2, rtol=0.02
        )


def test_validation_rows_get_the_class_weights_of_the_training_rows():
    (X, y), (X_val, y_val) = plain(), plain(200, seed=1)
    y, y_val = y > 1, y_val > 0.5
    model = ScreeningClassifier(class_weight="balanced", **QUICK).fit(X, y, X_val=X_val, y_val=y_val)
    weights = np.where(y_val, 1 / y.mean(), 1 / (1 - y.mean()))
    assert_allclose(
        model.eval_losses_.min(), log_loss(y_val, model.predict_proba(X_val), sample_weight=weights)
    )


@pytest.mark.parametrize("params", [None, "off"])
def test_a_time_limit_gives_the_model_that_the_time_allowed(params, monkeypatch):
    """Each look at the clock takes a second. A custom loss is run round by round."""
    (X, y), ticks = plain(), count()
    for clock in ("time.monotonic", "screening_plugins.estimators._base.monotonic"):
        monkeypatch.setattr(clock, lambda: float(next(ticks)))

    def squared(y, margins):
        return margins - y, np.ones_like(y), (margins - y) ** 2 / 2

    slow = {"loss": squared, "params": params, "learning_rate": 0.01, "n_estimators": 5000, "max_depth": 2}
    short, long = (ScreeningRegressor(time_limit=limit, **slow).fit(X, y) for limit in (1e-9, 150))
    assert 1 <= short.n_rounds_ < long.n_rounds_ < 200
    assert 0 < short.score(X, y) < long.score(X, y)


def test_the_race_on_a_sample_leaves_time_for_the_model(monkeypatch):
    """Each round takes a second."""
    rng, rounds = np.random.default_rng(0), []
    X = rng.normal(size=(41_000, 2))
    for clock in ("time.monotonic", "screening_plugins.estimators._base.monotonic"):
        monkeypatch.setattr(clock, lambda: float(len(rounds)))
    run = CSession.run
    monkeypatch.setattr(CSession, "run", lambda session, _: rounds.append(1) or run(session, 1))
    model = ScreeningClassifier(time_limit=100, learning_rate=0.02, n_jobs=1).fit(X, X[:, 0] > X[:, 1])
    assert model.n_rounds_ > 40
    assert len(rounds) <= 105


def test_a_time_limit_that_is_not_reached_changes_nothing():
    X, y = plain()
    limited, free = (ScreeningRegressor(time_limit=limit, **BRIEF).fit(X, y) for limit in (1e6, None))
    assert_array_equal(limited.predict(X), free.predict(X))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_staged_predictions_are_those_of_shorter_fits(n_classes):
    X, y = mixed()
    y, offset = (
        labels(y, n_classes),
        np.random.default_rng(0).normal(size=(400, 3) if n_classes == 3 else 400),
    )
    whole, short = (ScreeningClassifier(**QUICK | {"n_estimators": n}).fit(X, y) for n in (8, 3))
    for method in ("predict", "predict_proba", "decision_function"):
        stages = list(getattr(whole, f"staged_{method}")(X, offset=offset))
        assert len(stages) == 8
        assert_array_equal(stages[2], getattr(short, method)(X, offset=offset))
        assert_array_equal(stages[-1], getattr(whole, method)(X, offset=offset))
