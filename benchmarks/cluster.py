"""The trainer on two Dask worker processes: beside the hosts' and one process's, and past their memory."""

import argparse
import tempfile
import time
from pathlib import Path

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import psutil
from distributed import Client, wait

from benchmarks._publish import publish
from screening_plugins import ScreeningRegressor
from screening_plugins.boosting.engines import _dask_worker

LOOPBACK, DEPTH, RATE = "127.0.0.1", 6, 0.3


def two_workers(**options):
    client = Client(
        n_workers=2, threads_per_worker=1, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0", **options
    )
    client.run(count_bytes)
    return client


def count_bytes(dask_worker):
    send, dask_worker.bytes_sent = _dask_worker._send, 0

    def counting(*message):
        dask_worker.bytes_sent += getattr(message[-1], "nbytes", 0)
        return send(*message)

    _dask_worker._send = counting


def megabytes_sent(client):
    return sum(client.run(lambda dask_worker: dask_worker.bytes_sent).values()) / 1e6


def target(X, seed):
    noise = np.random.default_rng(seed).normal(size=len(X))
    return X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3:12].sum(axis=1) / 3 + noise


def timed(fit, *arguments):
    """Seconds on the clock, and of CPU in this process and its workers."""

    def clocks():
        family = psutil.Process(), *psutil.Process().children(recursive=True)
        return np.array([time.perf_counter(), sum(sum(one.cpu_times()[:2]) for one in family)])

    start = clocks()
    model = fit(*arguments)
    return model, *(clocks() - start).tolist()


def trainer(n_rounds, **options):
    return ScreeningRegressor(
        params="off",
        n_estimators=n_rounds,
        max_depth=DEPTH,
        learning_rate=RATE,
        colsample_bynode=1,
        **options,
    )


def speed(n_rows, n_rounds):
    import lightgbm  # here, since every worker imports this file, and its memory is measured
    import xgboost.dask

    X = dask.array.random.default_rng(0).normal(size=(n_rows, 32), chunks=(n_rows // 10, 32))
    X = X.astype(np.float32)
    y = X.map_blocks(lambda block, block_id: target(block, block_id[0]), drop_axis=1, dtype=float)
    X_test = np.random.default_rng(100).standard_normal((100_000, 32), np.float32)
    shared = {"n_estimators": n_rounds, "max_depth": DEPTH, "learning_rate": RATE}
    tracker, rows = xgboost.collective.Config(tracker_host_ip=LOOPBACK), []

    def measure(name, model, X, y, local=lambda model: model.predict):
        sent = megabytes_sent(client)
        model, seconds, cpu = timed(model.fit, X, y)
        loss = float(np.mean((local(model)(X_test) - target(X_test, 101)) ** 2))
        sent = (megabytes_sent(client) - sent) / n_rounds or None
        figures = {"seconds": seconds, "CPU seconds": cpu, "test MSE": loss, "MB a round": sent}
        rows.append({"fit": name, "rows": f"{len(X):,}", **figures})
        print(rows[-1], flush=True)

    with two_workers() as client:
        wait(given := client.persist([X, y]))
        X, y = given
        measure("trainer, Dask", trainer(n_rounds), X[: n_rows // 5], y[: n_rows // 5])
        measure("trainer, Dask", trainer(n_rounds), X, y)
        measure("trainer, one process", trainer(n_rounds, n_jobs=2), X.compute(), y.compute())
        host = xgboost.dask.DaskXGBRegressor(coll_cfg=tracker, **shared)
        measure("xgboost.dask", host, X, y, lambda model: model.get_booster().inplace_predict)
        host = lightgbm.DaskLGBMRegressor(num_leaves=2**DEPTH, verbosity=-1, **shared)
        measure("lightgbm.dask", host, X, y, lambda model: model.booster_.predict)
    return rows


def past_memory(gigabytes, n_rounds, n_columns=256, file_rows=25_000):
    """Each worker may use `gigabytes`, and the files hold four times that in float64."""
    n_files, rng = int(np.ceil(4e9 * gigabytes / (8 * n_columns * file_rows))), np.random.default_rng(0)
    values, names = rng.normal(size=256), [f"x{column}" for column in range(n_columns)]
    with tempfile.TemporaryDirectory() as folder, two_workers(memory_limit=int(1e9 * gigabytes)) as client:
        for number in range(n_files):
            X = values[rng.integers(256, size=(n_columns, file_rows), dtype=np.uint8)].T
            frame = pd.DataFrame(X, columns=names, copy=False).assign(y=target(X, number))
            frame.to_parquet(Path(folder) / f"{number:04}.parquet", compression=None)
        lazy = dask.dataframe.read_parquet(folder, split_row_groups=False)
        model, seconds, cpu = timed(trainer(n_rounds).fit, lazy[names], lazy.y)
        peaks = client.run(lambda: int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
    row = {"table": f"{n_files * file_rows:,} x {n_columns}", "floats, GB": 8e-9 * n_files * X.size}
    row |= {"a worker's limit, GB": gigabytes, "its peak, GB": max(peaks.values()) * 1024e-9}
    return [row | {"rounds": model.n_rounds_, "seconds": seconds, "CPU seconds": cpu}]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "memory"])
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--gigabytes", type=float, default=1.5)
    given = parser.parse_args()
    is_speed = given.part == "speed"
    rows = speed(given.rows, given.rounds) if is_speed else past_memory(given.gigabytes, given.rounds)
    publish(
        f"cluster_{given.part}", rows, f"python -m benchmarks.cluster {given.part} --rounds {given.rounds}"
    )


if __name__ == "__main__":
    main()
