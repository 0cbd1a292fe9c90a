"""The C engine against the NumPy specification, and against itself."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse
from tqdm import tqdm

from compat_tests.boosting.engines._problems import (
    WELCH,
    assert_same_forest,
    boost,
    fit,
    mixed_table,
    random_constraints,
    random_rule,
    random_settings,
)
from screening_plugins import losses
from screening_plugins.boosting._boosting import make_job, run_job
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_table
from screening_plugins.data._dataset import Dataset

pytestmark = pytest.mark.native


class CustomCauchy(losses.Loss):
    """Its hessian is negative for large residuals."""

    name = "custom"

    def values(self, margins, y):
        return np.log1p((margins[0] - y) ** 2 / 9)

    def derivatives(self, margins, y):
        square = (margins - y) ** 2
        return 2 * (margins - y) / (9 + square), 2 * (9 - square) / (9 + square) ** 2


def assert_same_fit(actual, expected, rtol=0.0):
    assert_same_forest(actual.forest, expected.forest, rtol)
    np.testing.assert_array_equal(actual.accept_rates, expected.accept_rates)
    np.testing.assert_allclose(actual.losses, expected.losses, rtol=max(rtol, 1e-12))
    for found, wanted in zip(actual.history, expected.history, strict=True):
        assert found == pytest.approx(wanted, rel=rtol, abs=rtol)


@pytest.mark.parametrize("seed", range(100))
def test_c_grows_the_specifications_trees(seed):
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([1, 9, 150, 700, 3000])
    table, y = mixed_table(rng, n_rows, rng.choice([1, 4, 9, 9, 35]))
    weights = rng.choice([0.25, 1, 30.1], n_rows) if seed % 3 == 0 else None
    train = Dataset(table, y, weights, rng.normal(size=(1, n_rows)) if seed % 4 == 0 else None)
    constraints = random_constraints(rng, table) if seed % 5 < 2 else {}
    settings = random_settings(rng, n_thresholds=[0, 1, 0, 2, 0, 1, 16][seed % 7], **constraints)
    arguments = train, losses.SquaredError(), settings, 3, random_rule(rng)
    actual, expected = (
        boost(engine, *arguments, evaluations=[train]) for engine in (CEngine(1 + seed % 3), NumpyEngine())
    )
    assert_same_fit(actual, expected, 1e-9 if arguments[-1] is WELCH else 0)
    margins = CEngine(2).predict(actual.forest, table)
    np.testing.assert_array_equal(margins, NumpyEngine().predict(actual.forest, table))


@pytest.mark.parametrize(
    ("loss", "target"),
    [
        (losses.Logistic(), lambda y: y > np.median(y)),
        (losses.Softmax(n_outputs=3), lambda y: y.argsort().argsort() * 3 // len(y)),
        (losses.Poisson(), lambda y: np.abs(y).round()),
        (losses.Gamma(), np.abs),
        (losses.Tweedie(parameter=1.5), lambda y: np.maximum(y, 0)),
        (losses.PseudoHuber(), np.copy),
        (losses.AbsoluteError(), np.copy),
        (losses.Quantile(parameter=0.8, most_scale=0.6), np.copy),
        (losses.Quantiles.of([0.1, 0.7]), np.copy),
        (
            losses.SeveralTargets(stack=(losses.Poisson(), losses.Poisson()), shares=(1, 0.1)),
            lambda y: np.column_stack([np.abs(y), y**2]),
        ),
        (
            losses.LambdaRank(parameter=3),
            lambda y: np.column_stack([y.clip(0, 4) // 1, np.arange(600) ** 2 % 29]),
        ),
        (CustomCauchy(), np.copy),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.parametrize("oblivious", [False, True])
def test_every_loss_follows_the_specification(loss, target, oblivious):
    rng = np.random.default_rng(0)
    table, y = mixed_table(rng, 600, 7)
    train = Dataset(table, target(y).astype(np.float64), rng.uniform(0.5, 2, 600))
    settings = TreeSettings(max_depth=3, oblivious=oblivious)
    actual, expected = (
        boost(engine, train, loss, settings, 4, WELCH, evaluations=[train])
        for engine in (CEngine(2), NumpyEngine())
    )
    assert_same_fit(actual, expected, 1e-7)
    assert actual.losses[-1] < loss.mean(
        train.start_margins(actual.forest.base_margin), train.y, train.weights
    )
    np.testing.assert_array_equal(CEngine(1).evaluate(actual.forest, train, loss), actual.losses[:, 0])


@pytest.mark.parametrize("engine", [CEngine(1), NumpyEngine()])
def test_a_later_first_round_goes_on_as_one_long_fit(engine):
    table, y = mixed_table(np.random.default_rng(0), 300, 7)
    train, settings = Dataset(table, y), TreeSettings(max_depth=2, subsample=0.5, colsample_bynode=0.5)
    job = make_job(engine, train, engine.find_bins(table, 255), losses.SquaredError(), settings, WELCH)
    whole = run_job(engine, job, 4, tqdm(disable=True)).forest
    train = train._replace(offsets=engine.predict(whole.head(2), table))
    rest = run_job(
        engine, job._replace(train=train, base_margin=np.zeros(1), first_round=2), 2, tqdm(disable=True)
    )
    np.testing.assert_array_equal(rest.forest.trees.value, whole.trees.take([2, 3]).value)


@pytest.mark.parametrize("seed", range(12))
def test_thread_count_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    table, y = mixed_table(rng, *[(40_000, 5), (9000, 70), (3000, 9)][seed % 3])
    n_outputs = [1, 1, 3, 9][seed % 4]
    loss = losses.Softmax(n_outputs=n_outputs) if n_outputs > 1 else losses.SquaredError()
    train = Dataset(table, np.floor(y) % n_outputs if n_outputs > 1 else y)
    arguments = train, loss, random_settings(rng, max_depth=8), 2, random_rule(rng)
    lone = boost(CEngine(1), *arguments)
    for n_threads in (2, 3, 4):
        assert_same_fit(boost(CEngine(n_threads), *arguments), lone)


@pytest.mark.parametrize("oblivious", [False, True])
@pytest.mark.parametrize("kind", ["flags", "mixed"])
def test_nodes_too_large_for_packed_cells_are_summed_exactly(kind, oblivious):
    rng = np.random.default_rng(0)
    X = (rng.random((600_000, 12 if kind == "flags" else 3), np.float32) < 0.02).astype(np.float32)
    y = np.where(X[:, 0], -1.0, 1.0) + X[:, 1] / 4
    # Weights just under a power of two make the rounded hessians as large as they can be.
    settings = {"weights": np.full(len(y), 2 - 1e-12), "n_rounds": 1, "max_depth": 2, "oblivious": oblivious}
    if kind == "mixed":
        X[:, 1:] = rng.choice([0, 1, 2, 3, 4, 5, np.nan], (len(y), 2))
        y += np.isin(X[:, 1], [1, 4]) / 2 + 3 * (X[:, 2] < 3)
        settings |= {"categorical": [1]}
    assert_same_fit(fit(X, y, **settings), fit(X, y, engine=NumpyEngine(), **settings))


def test_deep_trees_follow_the_specification():
    table, y = mixed_table(np.random.default_rng(1), 500, 3)
    arguments = Dataset(table, y), losses.SquaredError(), TreeSettings(max_depth=24, l2=0), 1
    actual = boost(CEngine(2), *arguments)
    assert actual.forest.trees.topology(0).depths().max() > 12
    assert_same_fit(actual, boost(NumpyEngine(), *arguments))


@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, np.asfortranarray])
def test_the_layout_of_the_input_changes_nothing(layout):
    rng = np.random.default_rng(0)
    X = rng.choice([0, 0, 0, 0, np.nan, -1, 2.5, 7], (3000, 6)) * rng.integers(1, 99, (3000, 6))
    y = np.nan_to_num(X[:, 0] - X[:, 1] * (X[:, 2] == 0))
    forest = fit(X, y, n_rounds=5).forest
    assert_same_forest(fit(layout(X), y, n_rounds=5).forest, forest)
    expected = NumpyEngine().predict(forest, read_table(X))
    np.testing.assert_array_equal(CEngine().predict(forest, read_table(layout(X))), expected)


def test_predictions_do_not_depend_on_the_other_rows():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((30_000, 150)) < 0.1, np.nan, rng.normal(size=(30_000, 150))).astype(np.float32)
    forest, table = fit(X[:2000], np.nansum(X[:2000, :9], axis=1), n_rounds=6).forest, read_table(X)
    expected = NumpyEngine().predict(forest, table)
    for rows in (slice(None), slice(7, 8), slice(100, 163), slice(29_000, None, 3)):
        np.testing.assert_array_equal(CEngine(2).predict(forest, table.take(rows)), expected[:, rows])


def test_concurrent_fits_give_the_lone_result():
    table, y = mixed_table(np.random.default_rng(0), 5000, 9)
    arguments = Dataset(table, y), losses.SquaredError(), TreeSettings(), 10, WELCH
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: boost(CEngine(2), *arguments), range(3)))
    for concurrent in fits:
        assert_same_fit(concurrent, boost(CEngine(1), *arguments))


def test_an_interrupt_ends_a_fit_that_would_take_hours():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 8)), rng.normal(size=20_000)
    previous, started = signal.signal(signal.SIGALRM, signal.default_int_handler), time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            fit(X, y, engine=CEngine(2), n_rounds=10**7, max_depth=10)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - started < 60


@pytest.mark.parametrize("seed", range(12))
def test_mostly_constant_columns_follow_the_specification(seed):
    rng = np.random.default_rng(seed)
    shape = 1500, 20
    rare = np.where(
        rng.random(shape) < 0.04, rng.integers(-3, 90, shape), rng.choice([0, 5, np.nan], shape[1])
    )
    flags = rng.random((1500, 270 if seed == 0 else 30)) < rng.choice(
        [0.003, 0.05, 0.5, 0.95], 270 if seed == 0 else 30
    )
    X = np.hstack([rare, flags, flags[:, :3], rare[:, :2] > 5])  # copies tie, across kinds of tile too
    y = (np.nan_to_num(X, nan=1) % 3) @ rng.normal(size=X.shape[1])
    order = rng.permutation(X.shape[1])
    train = Dataset(read_table(X[:, order], categorical=np.flatnonzero(order % 19 == 2)), y)
    settings = random_settings(rng, max_depth=4, max_bins=255, n_thresholds=[0, 0, 1, 3][seed % 4])
    arguments = train, losses.SquaredError(), settings, 1
    assert_same_fit(boost(CEngine(1 + seed % 3), *arguments), boost(NumpyEngine(), *arguments))
