"""What ScreeningCallback adds to a host's round: time, its growth with the rounds, and memory."""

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
    """So much structure and so little noise that the learned rule goes on for a thousand rounds."""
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


def time_per_round(host, n_rows, n_columns, n_rounds, n_repeats):
    """The whole of `train`, set-up and the final model included. Contenders take turns."""
    X, y = make_table(n_rows + 10_000, n_columns)
    dataset = make_dataset(host, X[:n_rows], y[:n_rows])
    held_out = xgboost.DMatrix(X[n_rows:]) if host == "xgboost" else X[n_rows:]
    times, errors = {}, {}
    for _ in range(n_repeats):
        for name, rule in ({"none": None} | RULES).items():
            rounds, start = [], time.process_time()
            model = train(host, dataset, rule, n_rounds, lambda rounds=rounds: rounds.append(1))
            times.setdefault(name, []).append((time.process_time() - start) / len(rounds))
            errors[name] = float(np.sqrt(np.mean((model.predict(held_out) - y[n_rows:]) ** 2)))
    return [
        {
            "host": host,
            "table": f"{n_rows:,} x {n_columns}",
            "rule": name,
            "ms a round": round(1000 * statistics.median(seconds), 2),
            "ratio": round(statistics.median(np.divide(seconds, times["none"])), 2),
            "test RMSE": errors[name],
        }
        for name, seconds in times.items()
    ]


def flatness(host, name):
    """A plain booster takes a round after each screened one, so that both meet the same machine."""
    dataset, params = make_dataset(host, *make_table(20_000, 8)), settings(host) | {"learning_rate": 0.03}
    plain = xgboost.Booster(params, [dataset]) if host == "xgboost" else lightgbm.Booster(params, dataset)
    stamps = []

    def after_round():
        stamps.append(time.process_time())
        plain.update(*(dataset, len(stamps)) if host == "xgboost" else ())
        stamps.append(time.process_time())

    train(host, dataset, RULES[name], 1001, after_round, **params)
    if len(stamps) < 2002:
        raise RuntimeError(
            f"The {name} rule stopped after {len(stamps) // 2} rounds: this table is too easy."
        )
    plain_times, screened_times = np.diff(stamps)[:2000].reshape(-1, 2).T
    ratios = {
        f"ratio at round {label}": round(screened_times[rounds].sum() / plain_times[rounds].sum(), 2)
        for label, rounds in (("100", slice(50, 150)), ("500", slice(450, 550)), ("1,000", slice(900, 1000)))
    }
    return {"host": host, "rule": name} | ratios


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
    parser.add_argument(
        "parts", nargs="*", default=["time", "flatness", "memory"], help="time, flatness, memory"
    )
    parts = parser.parse_args().parts
    warnings.filterwarnings("ignore", "Training reached its limit")
    if "time" in parts:
        sizes = (20_000, 8, 100, 7), (200_000, 30, 50, 3)
        rows = [row for host in HOSTS for size in sizes for row in time_per_round(host, *size)]
        publish("callback_time", rows, f"{COMMAND} time")
    if "flatness" in parts:
        rows = [flatness(host, name) for host in HOSTS for name in ("learned", "literal")]
        publish("callback_flatness", rows, f"{COMMAND} flatness")
    if "memory" in parts:
        rows = [memory(host, n_outputs) for host in HOSTS for n_outputs in (1, 4)]
        publish("callback_memory", rows, f"{COMMAND} memory")


if __name__ == "__main__":
    main()
