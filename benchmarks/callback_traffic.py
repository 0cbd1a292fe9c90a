"""The bytes that two Dask workers exchange in a round, with and without ScreeningCallback."""

import os
import tempfile
from pathlib import Path

import dask.array
import lightgbm
import numpy as np
import psutil
import xgboost.dask
from distributed import Client, LocalCluster

import screening_plugins.lightgbm
import screening_plugins.xgboost
from benchmarks._publish import publish
from benchmarks.callback_cost import RULES, make_table

LOOPBACK, N_ROUNDS = "127.0.0.1", 16


class Meter(xgboost.callback.TrainingCallback):
    """After each round, notes the loopback interface's byte count in a file of the worker's own."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *_):
        with open(Path(self.folder) / str(os.getpid()), "a") as counts:
            print(psutil.net_io_counters(pernic=True)["lo"].bytes_sent, file=counts)

    after_iteration = __call__


def kilobytes_a_round(host, rule, X, y):
    """The median, so that Dask's own messages and other programs' do not count."""
    settings = {"n_estimators": N_ROUNDS, "learning_rate": 0.1, "max_depth": 6}
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [Meter(folder)]
        if rule:
            callbacks.append(getattr(screening_plugins, host).ScreeningCallback(rule))
        if host == "xgboost":
            tracker = xgboost.collective.Config(tracker_host_ip=LOOPBACK)
            xgboost.dask.DaskXGBRegressor(callbacks=callbacks, coll_cfg=tracker, **settings).fit(X, y)
        else:
            lightgbm.DaskLGBMRegressor(num_leaves=64, verbosity=-1, **settings).fit(X, y, callbacks=callbacks)
        counts, _ = map(np.loadtxt, Path(folder).iterdir())  # one file for each worker that took part
    return round(np.median(np.diff(counts)) / 1000)


def one_half_on_each_worker(client, values):
    pairs = zip(np.array_split(values, 2), client.scheduler_info()["workers"], strict=True)
    blocks = [(client.scatter(half, workers=[worker]), half.shape, half.dtype) for half, worker in pairs]
    return dask.array.concatenate([dask.array.from_delayed(*block) for block in blocks])


def main():
    rows = []
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host=LOOPBACK, dashboard_address=None)
    with cluster, Client(cluster) as client:
        for n_rows in 4_000, 40_000:  # on more, the final rounds are the pilot's own, and move nothing
            X, y = (one_half_on_each_worker(client, values) for values in make_table(n_rows, 30))
            for host, names in ("xgboost", ["none", *RULES]), ("lightgbm", ["none", "literal"]):
                sizes = {f"{name}, kB": kilobytes_a_round(host, RULES.get(name), X, y) for name in names}
                rows.append({"host": host, "table": f"{n_rows:,} x 30"} | sizes)
    publish("callback_traffic", rows, "python -m benchmarks.callback_traffic")


if __name__ == "__main__":
    main()
