"""The trainer's peak memory beyond its input, each fit in a fresh process. Needs Linux."""

import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import sparse

from benchmarks._publish import publish
from benchmarks._speed_problem import BINS, DEPTH, SHAPES, generate, ours

ROUNDS, THREADS = 3, 2
CASES = [("dense", *SHAPES["tall"]), ("dense", *SHAPES["wide"]), ("1% filled", 100_000, 1000)]


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def generate_sparse(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_features), density=0.01, format="csr", dtype=np.float32, rng=rng)
    return X, X @ rng.standard_normal(n_features) > 0


def measure(kind, n_rows, n_features):
    X, y = generate(n_rows, n_features, 0) if kind == "dense" else generate_sparse(n_rows, n_features)
    model = ours("non_oblivious", THREADS, ROUNDS)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the present size
    before = megabytes("VmRSS")
    model.fit(X, y)
    return {
        "Table": f"{n_rows:,} x {n_features:,}, {kind}",
        "Peak beyond the input, MB": megabytes("VmHWM") - before,
        "2 bytes a cell and 64 a row, MB": n_rows * (2 * n_features + 64) / 1e6,
        "Histograms at most, MB": 2 ** (DEPTH - 2) * n_features * (BINS + 1) * 24 / 1e6,
    }


def main():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [pool.submit(measure, *case).result() for case in CASES]
    publish("trainer-memory", rows, "python -m benchmarks.trainer_memory")


if __name__ == "__main__":
    main()
