"""What the callbacks choose where the user has not: a second shape, or the plain host under a low cap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_squared_error

from compat_tests.hosts._hosts import short_runs


def smooth_table(n_rows, seed=0, noise=0.5):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(n_rows, 8))
    return X, X.sum(axis=1) / 2 + noise * generator.normal(size=n_rows) + 10


def test_a_blend_is_one_forest_that_beats_one_shape(host):
    (X, y), (X_new, y_new), log = smooth_table(1000), smooth_table(3000, 1), {}
    train, callback = host.dataset(X, y), host.callback()
    valid = {"train": train, "new": host.dataset(X_new, y_new, reference=train)}
    params = {"learning_rate": 0.1, "max_depth": 6}
    model = host.train(host.params(**params), train, 2000, [callback], valid, log)
    weights = [pilot["weight"] for pilot in callback.pilots_]
    assert max(weights) < 1 and sum(weights) == pytest.approx(1)
    for name, (rows, labels) in {"train": (X, y), "new": (X_new, y_new)}.items():
        ((metric, logged),) = log[name].items()
        error = mean_squared_error(labels, host.predict(model, rows))
        assert logged[-1] ** (2 if metric == "rmse" else 1) == pytest.approx(error, rel=1e-4)
    alone = host.fit(X, y, None, 2000, **params, **host.one_shape)
    assert {pilot["shape"] for pilot in host.callback.from_model(alone).pilots_} <= {"screened", "plain"}
    assert error < mean_squared_error(y_new, host.predict(alone, X_new))
    assert 2 * callback.held_out_loss_ == pytest.approx(error, rel=0.3)


@short_runs
def test_a_low_cap_costs_nothing_against_the_plain_host(host):
    (X, y), (X_new, y_new) = smooth_table(2000, noise=0.05), smooth_table(3000, 1, 0.05)
    models = [host.fit(X, y, rule, 30, learning_rate=0.1, max_depth=5) for rule in (None, False)]
    ours, plain = (mean_squared_error(y_new, host.predict(model, X_new)) for model in models)
    assert ours < 1.01 * plain and host.rounds(models[0]) == 30


def test_xgboost_obeys_a_subsample_of_one(xgb):
    model = xgb.fit(*smooth_table(500), None, 500, subsample=1)
    assert_allclose(model.trees_to_dataframe().query("Node == 0").Cover, 500)
