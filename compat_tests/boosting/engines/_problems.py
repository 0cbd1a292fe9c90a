"""Awkward tables and random settings, shared by the engine's tests."""

import dataclasses

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.boosting._boosting import make_job, run_job
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import SquaredError
from screening_plugins.screening._params import ScreeningParams

WELCH = 0.4  # a threshold
RULES = [None, ScreeningParams(s_r=-3), ScreeningParams(s_r=-2, standardize=False), WELCH]


def boost(
    engine,
    train,
    loss,
    settings,
    n_rounds,
    screening=None,
    *,
    evaluations=(),
    safe_steps=True,
    first_round=0,
    progress=None,
    **options,
):
    """A fit with no pilot. After `first_round` earlier rounds, the offsets hold their margins."""
    bins = engine.find_bins(train.table, settings.max_bins)
    job = make_job(engine, train, bins, loss, settings, screening, evaluations, safe_steps=safe_steps)
    if first_round:
        job = job._replace(base_margin=np.zeros(loss.n_outputs), first_round=first_round)
    with progress_bar(progress, n_rounds) as bar:
        fit = run_job(engine, job, n_rounds, bar, **options)
    return fit._replace(forest=fit.forest.without_unused_edges())


def mixed_table(rng, n_rows, n_features):
    """Continuous, tied, 0/1, constant and categorical columns, some with missing values; and a signal."""
    kinds = [
        lambda: rng.normal(size=n_rows),
        lambda: rng.integers(0, 12, n_rows),
        lambda: rng.poisson(0.7, n_rows),
        lambda: rng.integers(0, 3, n_rows),
        lambda: rng.random(n_rows) < 0.1,
        lambda: np.where(rng.random(n_rows) < 0.6, 0, rng.normal(size=n_rows)),
        lambda: rng.zipf(1.2, n_rows) % 400,
        lambda: np.ones(n_rows),
    ]
    X = np.column_stack([kinds[feature % 8]() for feature in range(n_features)]).astype(np.float64)
    signal = (
        np.sin(X * rng.normal(size=n_features) * 2) @ rng.normal(size=n_features) + X[:, 0] * X[:, -1] % 1
    )
    X[rng.random(X.shape) < rng.choice([0, 0, 0.05, 0.5], n_features)] = np.nan
    categorical = [feature for feature in range(n_features) if feature % 8 in (1, 3, 6)]
    return read_table(X, categorical=categorical), signal + rng.normal(size=n_rows) / 2


def random_settings(rng, **fixed):
    choices = {
        "max_depth": [1, 3, 5],
        "oblivious": [False, False, True],
        "max_bins": [2, 17, 255, 255],
        "min_samples_leaf": [1, 1, 5, 20],
        "min_hessian": [0, 1e-3, 2],
        "l2": [0, 1, 7.5],
        "subsample": [1, 1, 0.6],
        "colsample_bytree": [1, 1, 0.7],
        "colsample_bynode": [1, 1, 0.3, 0.8],
        "max_onehot": [0, 4, 255],
        "min_category_rows": [1, 5],
        "category_smoothing": [0, 10],
        "category_penalty": [0, 0.5],
    }
    drawn = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    return TreeSettings(**drawn | {"learning_rate": 0.3, "seed": rng.integers(2**32)} | fixed)


def random_rule(rng):
    """What `boost` takes as `screening`."""
    return RULES[rng.integers(len(RULES))]


def random_constraints(rng, table):
    """Fields for `random_settings`."""
    numeric = [not table.schema.is_categorical(feature) for feature in range(table.n_columns)]
    groups = [np.flatnonzero(rng.random(table.n_columns) < 0.3) for _ in range(rng.choice([0, 2, 70]))]
    return {
        "monotone": tuple(rng.integers(-1, 2, table.n_columns) * numeric),
        "interactions": tuple(map(tuple, groups)),
    }


def fit(
    X, y, loss=None, *, engine=None, weights=None, categorical=None, n_rounds=100, screening=None, **settings
):
    table = read_table(X, weights=weights, categorical=categorical)
    train = Dataset(table, np.asarray(y, np.float64), weights)
    return boost(
        engine or CEngine(1), train, loss or SquaredError(), TreeSettings(**settings), n_rounds, screening
    )


def predict(forest, X):
    """For tables without categorical columns."""
    return CEngine(1).predict(forest, read_table(X))[0]


def assert_same_forest(actual, expected, rtol=0.0):
    """Splits and counts must be equal, and other numbers within `rtol`."""
    np.testing.assert_array_equal(actual.bins.edges, expected.bins.edges)
    for field in dataclasses.fields(expected.trees):
        found, wanted = (getattr(forest.trees, field.name) for forest in (actual, expected))
        # rho goes through the exponential, which libraries round differently.
        tolerance = max(rtol, 1e-12 * (field.name == "rho")) if wanted.dtype == np.float64 else 0
        atol = tolerance * np.abs(wanted).max(initial=0)
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=atol, err_msg=field.name, strict=True)
