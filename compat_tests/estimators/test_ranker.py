"""The ranker learns the order within queries."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score

from compat_tests.estimators._tables import BRIEF, QUICK
from screening_plugins import ScreeningBooster, ScreeningRanker, load


def queries(n_queries, seed):
    """Ten rows each, shuffled. Column 1 lifts a whole query's grades, and so says nothing about order."""
    rng = np.random.default_rng(seed)
    query = rng.permutation(np.repeat(np.arange(n_queries), 10))
    X = rng.normal(size=(len(query), 3))
    X[:, 1] = rng.integers(1, 4, n_queries)[query]
    return X, np.digitize(X[:, 0] + 0.3 * rng.normal(size=len(query)), [0, 1]) + X[:, 1], query


def test_a_saved_ranker_orders_new_queries_and_scores_as_scikit_learn_does(tmp_path):
    (X, y, query), (X_new, y_new, new_query) = queries(60, 0), queries(100, 1)
    ScreeningRanker(k=3, **BRIEF).fit(X, y, groups=query.astype(str)).save(tmp_path / "model.json")
    model, by_query = load(tmp_path / "model.json"), np.argsort(new_query).reshape(-1, 10)
    expected = ndcg_score(2 ** y_new[by_query] - 1, model.predict(X_new)[by_query], k=3)
    assert_allclose(model.score(X_new, y_new, groups=new_query), expected)
    assert expected > 0.9
    assert_allclose(model.held_out_loss_, 1 - expected, atol=0.04)
    assert model.feature_importances_[0] > 0.8
    assert_array_equal(list(model.staged_predict(X_new))[-1], model.predict(X_new))


def test_time_holds_out_whole_queries():
    X, y, query = queries(60, 0)
    last_rows = 599 - np.unique(query[::-1], return_index=True)[1]
    early = np.zeros(600)
    early[last_rows] = query[last_rows]
    ends, straddling = (
        ScreeningRanker(**BRIEF).fit(X, y, groups=query, time=time).held_out_loss_ for time in (query, early)
    )
    assert ends == straddling


def test_validation_queries_stop_a_ranker_without_pilots():
    (X, y, query), (X_val, y_val, groups_val) = queries(30, 0), queries(30, 1)
    model = ScreeningRanker(early_stopping_rounds=3, **QUICK)
    model.fit(X, y, groups=query, X_val=X_val, y_val=y_val, groups_val=groups_val)
    assert_allclose(1 - model.score(X_val, y_val, groups=groups_val), model.eval_losses_.min())


def test_cross_validation_routes_the_queries():
    X, y, query = queries(30, 0)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(ScreeningRanker(**QUICK), X, y, cv=GroupKFold(2), params={"groups": query})
    assert scores.min() > 0.9


@pytest.mark.parametrize(
    ("arguments", "changes", "message"),
    [
        ({}, {"groups": None}, "query of each row"),
        ({}, {"groups": [10] * 5}, "each of the 50 rows"),
        ({}, {"groups": np.arange(50)}, "no order to learn"),
        ({}, {"y": -np.ones(50)}, "grades from 0"),
        ({}, {"X_val": np.ones((2, 3)), "y_val": [0, 1]}, "groups_val"),
        ({"k": 0}, {}, "k must"),
        ({"device": "cuda"}, {}, "device='cpu'"),
    ],
)
def test_unusable_queries_are_refused(arguments, changes, message):
    rows = dict(zip(("X", "y", "groups"), queries(5, 0), strict=True))
    with pytest.raises(ValueError, match=message):
        ScreeningRanker(**arguments).fit(**rows | changes)


@pytest.mark.parametrize("time", [None, np.arange(400)])
def test_one_query_is_ranked_too(time):
    X = np.random.default_rng(0).normal(size=(800, 3))
    y = np.digitize(X[:, 0], [0, 1])
    model = ScreeningRanker(**BRIEF).fit(X[:400], y[:400], groups=np.zeros(400), time=time)
    assert model.score(X[400:], y[400:], groups=np.zeros(400)) > 0.95


def test_the_ranker_and_the_booster_answer_dask_lazily():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, rows = X[:, 0] > 0, pytest.importorskip("dask.array").from_array(X, chunks=(70, 2))
    ranker = ScreeningRanker(params="off", n_estimators=3).fit(X, y, groups=np.arange(200) // 10)
    for method in ranker.predict, ScreeningBooster(3, objective="binary").fit(X, y).predict_proba:
        np.testing.assert_array_equal(method(rows).compute(scheduler="sync"), method(X))
