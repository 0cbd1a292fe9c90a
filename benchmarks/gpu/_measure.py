"""The generated tables, and how a fit's time, memory and loss are measured."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cupy
import torch
from sklearn.metrics import log_loss

from screening_plugins import ScreeningClassifier

SHAPES = [(16_512, 16), (1_000_000, 32), (10_000_000, 32), (1_000_000, 256)]
N_ROUNDS, N_TEST_ROWS = 100, 200_000
# The peers' settings, with screening that rejects nothing.
SETTINGS = {
    "params": "off",
    "n_estimators": N_ROUNDS,
    "learning_rate": 0.1,
    "max_depth": 6,
    "l2_regularization": 1.0,
    "min_samples_leaf": 1,
    "max_bins": 255,
    "subsample": 1.0,
    "colsample_bytree": 1.0,
    "colsample_bynode": 1.0,
    "device": "cuda",
}


class Problem(NamedTuple):
    """The arrays are CuPy's."""

    name: str
    X: object
    y: object
    X_test: object
    y_test: object
    categorical: tuple[int, ...] = ()

    def test_loss(self, probabilities):
        return float(log_loss(self.y_test.get(), cupy.asnumpy(probabilities).astype(float)))


def generate(n_rows, n_features, seed=0, *, skewed=False):
    """In a skewed table, nine values in ten are zero."""
    generator, shape = cupy.random.default_rng(seed), (n_rows + N_TEST_ROWS, n_features)
    X = generator.standard_normal(shape, dtype=cupy.float32)
    if skewed:
        X *= 3 * (generator.random(shape, dtype=cupy.float32) < 0.1).astype(cupy.float32)
    signal = X[:, 0] * X[:, 1] + cupy.sin(2 * X[:, 2]) + abs(X[:, 3]) * X[:, 4] / 2
    y = (signal + X[:, 5:15].sum(axis=1) / 5 + generator.standard_normal(len(X)) > 0).astype(cupy.float32)
    name = f"{n_rows:,} x {n_features}{', skewed' if skewed else ''}"
    return Problem(name, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def classifier(**changes):
    return ScreeningClassifier(**SETTINGS | changes)


def time_once(fit):
    """The seconds that `fit()` and all of its work on the card take, and its result."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = fit()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def time_warm(fit, repeats=5):
    """The median seconds of `fit()` after a first call, and that call's result."""
    result = fit()
    return statistics.median(time_once(fit)[0] for _ in range(repeats)), result


def peak_megabytes(fit):
    """The most device memory that a warm `fit()` takes from the driver, which is polled meanwhile."""
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    before = least = torch.cuda.mem_get_info()[0]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fit)
        while not running.done():
            least = min(least, torch.cuda.mem_get_info()[0])
        running.result()
    return round((before - least) / 1e6)
