"""Whole trainings against the CPU's."""

from contextlib import ExitStack

import numpy as np
import pytest
from tqdm import tqdm

from compat_tests.boosting.engines._problems import (
    boost,
    mixed_table,
    random_constraints,
    random_rule,
    random_settings,
)
from compat_tests.boosting.engines.test_c import CustomCauchy, assert_same_fit
from compat_tests.kernels._device import either, needs_gpu, on_device
from compat_tests.kernels._jobs import LOSSES, plan
from screening_plugins import ScreeningParams
from screening_plugins.boosting._boosting import collect, run_job
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import SquaredError
from triton_backend.binning import _binning
from triton_backend.grow import _histogram
from triton_backend.runtime import _workspace


def fit_on_both(backend, *arguments, **options):
    return (boost(one, *arguments, **options) for one in (backend, CEngine(1)))


@pytest.mark.parametrize("seed", range(either(1, 200)))
def test_squared_error_grows_the_cpus_trees(backend, seed, monkeypatch):
    if seed % 5 < 2:  # the layouts of a large table
        monkeypatch.setattr(_workspace, "_MANY_PLACES", 0)
        monkeypatch.setattr(_histogram, "_CACHED_BYTES", 0)
    rng = np.random.default_rng(seed)
    n_rows = rng.choice(either([9, 150, 700], [1, 9, 150, 3000, 70_001]))
    table, y = mixed_table(rng, n_rows, rng.choice(either([2, 4], [1, 4, 9, 17, 35, 70])))
    weights = rng.choice([0.25, 1, 30.1], n_rows) if seed % 3 == 0 else None
    train = Dataset(table, y, weights, rng.normal(size=(1, n_rows)) if seed % 4 == 0 else None)
    arguments = (
        train,
        SquaredError(),
        random_settings(rng, n_thresholds=seed % 3 * 4, **either({"max_depth": 3}, {})),
        either(2, 4),
    )
    assert_same_fit(*fit_on_both(backend, *arguments, random_rule(rng), evaluations=[train]), 1e-9)


@pytest.mark.parametrize("name", either(["softmax", "quantiles", "custom"], [*LOSSES, "custom"]))
def test_other_losses_grow_the_cpus_trees_at_first(backend, name, monkeypatch):
    monkeypatch.setattr(_workspace, "_HISTOGRAM_BYTES", 2 * 4 * 2 * 6144)  # two classes grow together
    monkeypatch.setattr(_workspace, "_MANY_PLACES", 3 * 4096)  # and their places are bytes
    (loss, targets), rng = LOSSES.get(name, (CustomCauchy(), np.copy)), np.random.default_rng(0)
    table, y = mixed_table(rng, 300, 2)
    train = Dataset(table, targets(y), rng.uniform(0.5, 2, 300))
    settings = TreeSettings(max_depth=2, min_samples_leaf=20, l2=0.1, subsample=0.7, learning_rate=0.9)
    evaluations = [train, train._replace(weights=None)]
    assert_same_fit(*fit_on_both(backend, train, loss, settings, 2, 0.4, evaluations=evaluations), 1e-6)


@pytest.mark.parametrize("seed", range(either(1, 60)))
def test_constrained_trees_are_the_specifications(backend, seed):
    rng = np.random.default_rng(seed)
    table, y = mixed_table(rng, either(300, 2000), either(3, 9))
    constraints = (
        {"monotone": (1, 0, -1), "interactions": ((0, 2),)} if seed == 0 else random_constraints(rng, table)
    )
    settings = random_settings(rng, max_bins=255, max_depth=either(3, 6), **constraints)
    arguments = (
        Dataset(table, y),
        SquaredError(),
        settings,
        either(1, 3),
        0.0 if seed == 0 else random_rule(rng),
    )
    assert_same_fit(boost(backend, *arguments), boost(NumpyEngine(), *arguments), 1e-9)


def test_early_stopping_ends_in_the_cpus_round(backend, monkeypatch):
    monkeypatch.setattr(_workspace, "_ROUNDS_AT_ONCE", 2)
    table, y = mixed_table(np.random.default_rng(0), 50, 1)
    arguments = Dataset(table, y), SquaredError(), TreeSettings(max_depth=1, learning_rate=0.3), 100
    options = {"evaluations": [Dataset(table, y / 2)], "early_stopping_rounds": 3}
    actual, expected = fit_on_both(backend, *arguments, **options)
    assert_same_fit(actual, expected, 1e-9)
    assert len(actual.history) == actual.forest.n_rounds + 3


@pytest.mark.parametrize("place", [np.array, on_device], ids=["host", "device"])
def test_open_sessions_on_folds_of_one_table_keep_apart(backend, place, monkeypatch):
    monkeypatch.setattr(_workspace, "_ROUNDS_AT_ONCE", either(2, 16))
    monkeypatch.setattr("triton_backend._session._RUNS_AHEAD", True)
    rng, n_rounds = np.random.default_rng(0), either(2, 35)
    X = rng.normal(size=(either(90, 5000), either(1, 3)))
    data, fold = Dataset(read_table(X), X[:, 0] + rng.normal(size=len(X))), rng.integers(3, size=len(X))
    whole = plan(data, screening=0.1, max_depth=either(1, 5), subsample=0.7)._replace(first_round=7)

    def jobs(data):
        sides = [
            [data.take(np.flatnonzero(is_in)) for is_in in (fold != k, fold == k)]
            for k in range(either(1, 3))
        ]
        return [whole._replace(train=data), *(whole._replace(train=a, evaluations=[b]) for a, b in sides)][
            ::-1
        ]

    with ExitStack() as stack:
        given = jobs(data._replace(table=read_table(place(X))))
        sessions = [stack.enter_context(backend.start(job)) for job in given]
        batches = [[session.run(1) for session in sessions] for _ in range(n_rounds)]
    for job, own in zip(jobs(data), zip(*batches, strict=True), strict=True):
        assert_same_fit(collect(job, own), run_job(NumpyEngine(), job, n_rounds, tqdm(disable=True)), 1e-9)


@needs_gpu
def test_a_long_fit_on_a_tall_table_is_the_cpus(backend):
    """Its histograms are not packed, and its rounds fill several batches."""
    X = np.random.default_rng(0).standard_normal((600_000, 70), np.float32)
    train = Dataset(read_table(X), np.float64(X[:, -1] * X[:, 0] + X[:, -2]))
    job, bar = plan(train, max_depth=4, colsample_bynode=0.6), tqdm(disable=True)
    assert_same_fit(run_job(backend, job, 135, bar), run_job(CEngine(), job, 135, bar), 1e-9)


def test_partitioning_can_do_without_its_copy_of_the_bins(backend, monkeypatch):
    monkeypatch.setattr(_binning, "_COPIED_SHARE", 0)
    train = Dataset(*mixed_table(np.random.default_rng(0), 99, 3))
    assert_same_fit(*fit_on_both(backend, train, SquaredError(), TreeSettings(max_depth=2), 1))


@needs_gpu
@pytest.mark.parametrize(("max_depth", "oblivious"), [(8, True), (10, False), (12, False), (12, True)])
@pytest.mark.parametrize("rule", [ScreeningParams(), 0.4], ids=["fixed", "welch"])
def test_deep_trees_are_the_cpus(backend, max_depth, oblivious, rule):
    train = Dataset(*mixed_table(np.random.default_rng(0), 200_000, 9))
    settings = TreeSettings(max_depth=max_depth, oblivious=oblivious, subsample=0.7)
    actual, expected = fit_on_both(backend, train, SquaredError(), settings, 3, rule)
    assert_same_fit(actual, expected, 1e-9)
    assert actual.forest.trees.topology(2).depths().max() > max_depth - 2


@needs_gpu
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("oblivious", [False, True])
def test_whole_fits_have_the_cpus_test_loss(backend, name, oblivious):
    (loss, targets), rng = LOSSES[name], np.random.default_rng(1)
    table, y = mixed_table(rng, 12_000, 9)
    train, test = (Dataset(table.take(rows), targets(y)[rows]) for rows in (slice(4000), slice(4000, None)))
    settings = TreeSettings(oblivious=oblivious, colsample_bynode=0.5, subsample=0.7)
    actual, expected = fit_on_both(backend, train, loss, settings, 200, 0.4, evaluations=[test])
    assert actual.losses[-1] == pytest.approx(expected.losses[-1], rel=0.002)
