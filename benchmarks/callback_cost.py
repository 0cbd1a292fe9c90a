"""What ScreeningCallback adds to a host's round: time and memory."""

import ctypes
import time
import warnings
from importlib import import_module

import lightgbm
import numpy as np
import xgboost

from benchmarks._publish import publish
from screening_plugins import LearnedScreening

COMMAND = "python -m benchmarks.callback_cost"
HOSTS = "xgboost", "lightgbm"


def make_table(n_rows, n_columns):
    """So much structure and so little noise that the learned rule does not stop early."""
    generator = np.random.default_rng(0)
    X = generator.uniform(-2, 2, (n_rows, n_columns)).astype(np.float32)
    y = np.sin(2 * X * np.roll(X, 1, axis=1)).sum(axis=1) + X.sum(axis=1) / 2
    return X, y + generator.normal(scale=0.1, size=n_rows)


def make_dataset(host, X, y):
    if host == "xgboost":
        return xgboost.QuantileDMatrix(X, y, nthread=1)
    return lightgbm.Dataset(X, y, params={"verbosity": -1, "num_threads": 1}).construct()


def settings(host):
    shared = {"learning_rate": 0.1, "max_depth": 6, "nthread": 1}
    return shared | ({"num_leaves": 64, "verbosity": -1} if host == "lightgbm" else {})


def train(host, dataset, rule, n_rounds, after_round=lambda: None):
    """With no callback if `rule` is None."""
    callbacks = [import_module(f"screening_plugins.{host}").ScreeningCallback(rule)] if rule else []
    params = settings(host)
    if host == "lightgbm":
        return lightgbm.train(params, dataset, n_rounds, callbacks=[*callbacks, lambda _: after_round()])

    class Watcher(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_):
            after_round()

    return xgboost.train(params, dataset, n_rounds, callbacks=[*callbacks, Watcher()])


def time_per_round(host, n_rows=20_000, n_repeats=7, n_rounds=100):
    """From the end of the first round to the end of the last, so without pilots. Contenders take turns."""
    dataset = make_dataset(host, *make_table(n_rows, 8))

    def seconds(rule):
        ends = []
        train(host, dataset, rule, n_rounds, lambda: ends.append(time.process_time()))
        return np.diff(ends).mean()

    return float(np.median([seconds(LearnedScreening()) / seconds(None) for _ in range(n_repeats)]))


def peak_resident_bytes(work):
    """How far resident memory rises during `work`. Linux and glibc only."""

    def read(field):
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith(field))

    ctypes.CDLL(None).malloc_trim(0)
    with open("/proc/self/clear_refs", "w") as counters:
        counters.write("5")  # restarts the high-water mark
    before = read("VmRSS")
    work()
    return read("VmHWM") - before


def memory(host, n_rows=1_000_000):
    dataset = make_dataset(host, *make_table(n_rows, 4))
    dataset.set_weight(np.linspace(1, 2, n_rows))
    _, plain, screened = (  # the first warms up
        peak_resident_bytes(lambda rule=rule: train(host, dataset, rule, 4))
        for rule in (None, None, LearnedScreening())
    )
    return round((screened - plain) / n_rows)


def main():
    warnings.filterwarnings("ignore", "Training reached its limit")
    rows = [{"Host": host, "Time": round(time_per_round(host), 1), "Bytes": memory(host)} for host in HOSTS]
    publish("callback_cost", rows, COMMAND)


if __name__ == "__main__":
    main()
