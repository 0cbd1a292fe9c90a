"""The default trainer against LightGBM stopped early, on large tables."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks._contenders import CONTENDERS, predict
from benchmarks._publish import publish
from benchmarks._speed_problem import generate, generate_test
from benchmarks._splits import Rows, load_split

PROGRAM = "python -m benchmarks.large"
REAL_TABLES = "give_me_some_credit", "nyc_flights"
N_FEATURES = 32


def _load(folder: Path, table: str | int) -> tuple[Rows, Rows]:
    if isinstance(table, str):
        return load_split(folder, table, rows=10**9)
    parts = generate(table, N_FEATURES, 0), generate_test(N_FEATURES)
    train, test = (Rows(pd.DataFrame(X, copy=False).add_prefix("x"), y, 2) for X, y in parts)
    return train, test


def _measure(contender: str, folder: Path, table: str | int) -> tuple[int, float, float, float]:
    """Training rows, test loss, CPU seconds, and the process's peak in MB."""
    train, test = _load(folder, table)
    start = time.process_time()
    model = CONTENDERS[contender].fit(train)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return len(train.y), test.loss(predict(model, test.X, test.n_classes)), seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of Parquet tables")
    options, rows = parser.parse_args(), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for table in (*REAL_TABLES, 1_000_000):
            n_rows, loss, seconds, peak = pool.submit(_measure, "trainer", options.data, table).result()
            peer = pool.submit(_measure, "lightgbm-early", options.data, table).result()
            rows.append(
                {
                    "Table": table if isinstance(table, str) else f"Generated, {N_FEATURES} columns",
                    "Rows": f"{n_rows:,}",
                    "Test loss": f"{loss / peer[1] - 1:+.1%}",
                    "CPU seconds": f"{seconds:.1f} ({peer[2]:.1f})",
                    "Peak MB": f"{peak:,.0f} ({peer[3]:,.0f})",
                }
            )
            print(rows[-1], flush=True)
    publish("large", rows, f"{PROGRAM} --data DIR")


if __name__ == "__main__":
    main()
