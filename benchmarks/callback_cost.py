"""What ScreeningCallback adds to a host's round: time and memory."""

import argparse
import ctypes
import statistics
import time
import warnings
from importlib import import_module

import lightgbm
import numpy as np
import xgboost

from benchmarks._publish import publish
from screening_plugins import LearnedScreening, ScreeningParams

COMMAND = "python -m benchmarks.callback_cost"
HOSTS = "xgboost", "lightgbm"
RULES = {
    "learned": LearnedScreening(),
    "standardized": ScreeningParams(),
    "literal": ScreeningParams(standardize=False),
}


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


def train(host, dataset, rule, n_rounds, after_round=lambda: None, **params):
    """With no callback if `rule` is None."""
    callbacks = [import_module(f"screening_plugins.{host}").ScreeningCallback(rule)] if rule else []
    params = settings(host) | params
    if host == "lightgbm":
        return lightgbm.train(params, dataset, n_rounds, callbacks=[*callbacks, lambda _: after_round()])

    class Watcher(xgboost.callback.TrainingCallback):
        def after_iteration(self, *_):
            after_round()

    return xgboost.train(params, dataset, n_rounds, callbacks=[*callbacks, Watcher()])


def time_per_round(host, n_rows, n_repeats=7, n_rounds=100):
    """From the end of the first round to the end of the last, so without pilots. Contenders take turns."""
    X, y = make_table(n_rows + 10_000, 8)
    dataset = make_dataset(host, X[:n_rows], y[:n_rows])
    held_out = xgboost.DMatrix(X[n_rows:]) if host == "xgboost" else X[n_rows:]
    times, errors = {}, {}
    for _ in range(n_repeats):
        for name, rule in ({"none": None} | RULES).items():
            ends = []
            model = train(host, dataset, rule, n_rounds, lambda ends=ends: ends.append(time.process_time()))
            times.setdefault(name, []).append(np.diff(ends).mean())
            errors[name] = float(np.sqrt(np.mean((model.predict(held_out) - y[n_rows:]) ** 2)))
    row = {"host": host, "rows": f"{n_rows:,}"}
    row["plain, ms"] = f"{1000 * statistics.median(times['none']):.2f} ({errors['none']:.2f})"
    return row | {
        name: f"{statistics.median(np.divide(times[name], times['none'])):.2f} ({errors[name]:.2f})"
        for name in RULES
    }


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


def memory(host, n_outputs, n_rows=1_000_000):
    X, y = make_table(n_rows // n_outputs, 4)
    params = {}
    if n_outputs > 1:
        y = np.digitize(y, np.quantile(y, np.arange(1, n_outputs) / n_outputs))
        params = {
            "objective": "multi:softprob" if host == "xgboost" else "multiclass",
            "num_class": n_outputs,
        }
    dataset = make_dataset(host, X, y)
    dataset.set_weight(np.linspace(1, 2, len(y)))
    peaks = {
        name: peak_resident_bytes(lambda rule=rule: train(host, dataset, rule, 4, **params))
        for name, rule in ({"warm-up": None, "none": None} | RULES).items()
    }
    return {"host": host, "outputs": n_outputs} | {
        name: round((peaks[name] - peaks["none"]) / n_rows) for name in RULES
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["time", "memory"], help="time, memory")
    parts = parser.parse_args().parts
    warnings.filterwarnings("ignore", "Training reached its limit")
    if "time" in parts:
        rows = [time_per_round(host, n_rows) for host in HOSTS for n_rows in (2000, 20_000)]
        publish("callback_time", rows, f"{COMMAND} time")
    if "memory" in parts:
        rows = [memory(host, n_outputs) for host in HOSTS for n_outputs in (1, 4)]
        publish("callback_memory", rows, f"{COMMAND} memory")


if __name__ == "__main__":
    main()
