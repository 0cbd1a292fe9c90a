"""ibu-boost's own benchmark: its quick start on California Housing, under both packages, on one thread."""

import argparse
import time

import ibu_boost
import numpy as np
from sklearn.datasets import fetch_california_housing
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import screening_plugins
from benchmarks._publish import publish
from benchmarks._tables import load_table

SEEDS, TREES = range(3), ("oblivious", "non_oblivious")
CONTENDERS = {
    "ibu-boost": (ibu_boost.ScreeningBooster, {}),
    "screening-plugins": (screening_plugins.ScreeningBooster, {"n_jobs": 1}),
}


def quick_start(package, tree_type, X, y, seed):
    booster, threads = CONTENDERS[package]
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    model = booster(
        n_estimators=100, learning_rate=0.1, max_depth=6, tree_type=tree_type, device="cpu", **threads
    )
    start = time.process_time()
    model.fit(X_train, y_train.astype("float32"))
    seconds = time.process_time() - start
    return {
        "package": package,
        "trees": tree_type,
        "seed": seed,
        "rmse": root_mean_squared_error(y_test, model.predict(X_test)),
        "seconds": seconds,
    }


def summarise(raw, tree_type):
    def mean(figure, package):
        return float(
            np.mean([run[figure] for run in raw if (run["package"], run["trees"]) == (package, tree_type)])
        )

    ours, theirs = "screening-plugins", "ibu-boost"
    row = {"Trees": tree_type, "RMSE": mean("rmse", ours), "ibu-boost's": mean("rmse", theirs)}
    return row | {"Times as fast": round(mean("seconds", theirs) / mean("seconds", ours))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", metavar="DIR", help="a folder of tables; by default scikit-learn fetches it"
    )
    folder = parser.parse_args().data
    if folder is None:
        X, y = fetch_california_housing(return_X_y=True)
    else:
        table = load_table(folder, "california_housing")
        X, y = np.ascontiguousarray(table.X, float), table.y
    cases = [(package, trees) for trees in TREES for package in CONTENDERS]
    with threadpool_limits(1):
        raw = [quick_start(*case, X, y, seed) for seed in SEEDS for case in cases]
    table = [summarise(raw, trees) for trees in TREES]
    publish("california", table, "python -m benchmarks.california --data DIR", raw=raw)


if __name__ == "__main__":
    main()
