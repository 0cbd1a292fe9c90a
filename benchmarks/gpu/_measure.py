"""The generated tables, and how a fit's time, memory and loss are measured."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import cupy
import numpy as np
import torch

from benchmarks._tables import load_split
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
        """The log loss. One column is the second class's probability."""
        p = cupy.asarray(probabilities, float)
        p = cupy.stack([1 - p, p], axis=1) if p.ndim == 1 else p
        return float(-cupy.log(p[cupy.arange(len(p)), self.y_test.astype(int)].clip(1e-15)).mean())


def generate(n_rows, n_features, seed=0, *, n_classes=2, shift=0.0):
    generator = cupy.random.default_rng(seed)
    X = generator.standard_normal((n_rows + N_TEST_ROWS, n_features), dtype=cupy.float32)

    def noisy_signal(X):
        signal = X[:, 0] * X[:, 1] + cupy.sin(2 * X[:, 2]) + abs(X[:, 3]) * X[:, 4] / 2
        return signal + X[:, 5:15].sum(axis=1) / 5 + generator.standard_normal(len(X))

    name = f"{n_rows:,} x {n_features}"
    if n_classes == 2:
        y = (noisy_signal(X) + cupy.asarray(shift) > 0).astype(cupy.float32)
    else:
        signals = cupy.stack([noisy_signal(cupy.roll(X, turn, axis=1)) for turn in range(n_classes)])
        y, name = signals.argmax(axis=0).astype(cupy.float32), f"{name}, {n_classes} classes"
    return Problem(name, X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:])


def adult(folder, split, n_rows=None):
    """Categories are codes. For `n_rows`, the training rows are resampled, and their numbers moved by 1%."""
    train, test = load_split(folder, "adult", split, rows=None)
    is_category, rng = (train.X.dtypes == "category").to_numpy(), np.random.default_rng(split)
    X, X_test = (
        rows.X.apply(
            lambda one: one.cat.codes.where(one.notna()) if one.dtype == "category" else one
        ).to_numpy(float)
        for rows in (train, test)
    )
    y = train.y
    if n_rows:
        rows = rng.integers(len(y), size=n_rows)
        X, y = X[rows] * (1 + ~is_category * rng.normal(0, 0.01, (n_rows, X.shape[1]))), y[rows]
    arrays = (cupy.asarray(array, np.float32, order="C") for array in (X, y, X_test, test.y))
    return Problem(f"adult, {len(y):,} x {X.shape[1]}", *arrays, tuple(np.flatnonzero(is_category).tolist()))


def classifier(**changes):
    return ScreeningClassifier(**SETTINGS | changes)


def time_once(fit):
    """The seconds that `fit()` and all of its work on the GPU take, and its result."""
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
