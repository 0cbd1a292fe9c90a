"""`scoring=` decides the stop, and `held_out_score_` is what that scorer gives the host's own predictions."""

import pickle

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone

from compat_tests.hosts._hosts import make_table
from screening_plugins import ScreeningParams


def fit(host, scoring, X, y, task="regression", data=None, objective_function=None, **params):
    callback, dataset = host.callback(scoring=scoring), host.dataset(X, y, **data or {})
    model = host.train(host.params(task, **params), dataset, 1000, [callback], objective=objective_function)
    return model, callback


@pytest.mark.parametrize(
    ("task", "scoring", "factor", "params"),
    [
        ("regression", "neg_mean_squared_error", 2, {}),
        ("regression", "neg_mean_squared_error", 2, {"booster": "dart", "boosting": "dart"}),
        ("binary", "neg_log_loss", 1, {"sigmoid": 0.5}),
        ("multiclass", "neg_log_loss", 1, {}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_scorer_of_the_loss_gives_the_weighted_loss(host, task, scoring, factor, params):
    X, y = make_table(task)
    _, callback = fit(host, scoring, X, y, task, {"weight": np.exp(X[:, 1])}, **params)
    assert callback.held_out_score_ == pytest.approx(-factor * callback.held_out_loss_, rel=1e-5)


@pytest.mark.parametrize(
    ("task", "scoring", "metric"),
    [
        ("binary", "roc_auc", metrics.roc_auc_score),
        ("poisson", "r2", metrics.r2_score),
        ("multiclass", "accuracy", lambda y, p: np.mean(y == p.argmax(axis=1))),
    ],
)
def test_the_score_foretells_that_of_new_rows(host, task, scoring, metric):
    model, callback = fit(host, scoring, *make_table(task, 1500), task)
    X, y = make_table(task, 3000, seed=1)
    assert callback.held_out_score_ == pytest.approx(metric(y, host.predict(model, X)), abs=0.05)


def test_the_scorer_decides_the_stop(host):
    """Predictions that are too timid for the loss are just right for it."""
    X, y = make_table()
    scorer = metrics.make_scorer(lambda y, p: -np.mean((y / 2 - p) ** 2))
    model, _ = fit(host, scorer, X, y, learning_rate=0.05)
    assert np.polyfit(y, host.predict(model, X), 1)[0] < 0.75
    assert np.polyfit(y, host.predict(fit(host, None, X, y, learning_rate=0.05)[0], X), 1)[0] > 0.85


def test_a_custom_objective_is_scored_as_the_scorer_needs(host):
    X, y = make_table("binary")

    def objective(margins, _):
        return margins - y, np.ones(len(y))

    assert 0.9 < fit(host, "roc_auc", X, y, objective_function=objective)[1].held_out_score_ < 1
    assert 0.6 < fit(host, "r2", X, y, objective_function=objective)[1].held_out_score_ < 0.9


def test_the_score_travels_with_the_model_and_the_scorer_with_the_callback(host, tmp_path):
    model, callback = fit(host, "r2", *make_table())
    model.save_model(tmp_path / "model.json")
    for twin in (
        host.callback.from_model(host.load(tmp_path / "model.json")),
        pickle.loads(pickle.dumps(callback)),
    ):
        assert (twin.scoring, twin.held_out_score_) == ("r2", callback.held_out_score_)
    assert repr(clone(callback)) == "ScreeningCallback(scoring='r2')"
    _, unscored = fit(host, None, *make_table())
    assert unscored.held_out_score_ == -unscored.held_out_loss_


def test_what_cannot_be_scored_is_refused_by_name(host):
    X, y = make_table()
    with pytest.raises(ValueError, match="not a valid scoring"):
        host.callback(scoring="auc")
    with pytest.raises(ValueError, match="scoring and a fixed rule"):
        host.callback(ScreeningParams(), scoring="r2")
    with pytest.raises(ValueError, match="scoring='roc_auc' cannot score"):
        fit(host, "roc_auc", X, y)
    with pytest.raises(ValueError, match="scoring='r2' in ranking"):
        fit(host, "r2", X, y > 0, "ranking", {"group": [10] * 50})
    with pytest.raises(ValueError, match="scoring is NaN"):
        fit(host, lambda *_: np.nan, X, y)
