"""Default CatBoost with and without the default `ConjunctionFeatures`."""

import argparse

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from joblib import Memory

from benchmarks._planted import planted_rules
from benchmarks._publish import publish
from benchmarks._rule_peers import fit_seconds, loss_on, predictions, sample_split
from screening_plugins import ConjunctionFeatures
from screening_plugins.catboost import make_pool
from screening_plugins.compare._sample import Sample

STRUCTURED_ROWS = 2000


def catboost_loss(train, test, features=None):
    kind = CatBoostClassifier if train.n_classes else CatBoostRegressor
    model = kind(thread_count=1, verbose=0, allow_writing_files=False).fit(
        make_pool(train.X, train.y, features)
    )
    return loss_on(test, predictions(model, test, make_pool(test.X, features=features)))


def measure(name, train, test, cached):
    """With no rule kept, CatBoost gets the same table and fits the same model, so it is not run."""
    features = ConjunctionFeatures(objective="log_loss" if train.n_classes else "squared_error", n_jobs=1)
    seconds = fit_seconds(features, train.X, train.y)
    row = {"table": name, "loss ratio": 1.0, "seconds to select": seconds}
    if features.rules_:
        row["loss ratio"] = catboost_loss(train, test, features) / cached(catboost_loss)(train, test)
    print(row, flush=True)
    return row


def planted_split(n_gates):
    gates, y, _ = planted_rules(6200, n_gates, 0)
    table = Sample(pd.DataFrame(gates.astype(np.uint8)).add_prefix("g"), y, 2)
    return table.take(np.arange(1200)), table.take(np.arange(1200, 6200))


def structure(folder, cached):
    splits = {f"planted rules, {n_gates} gates": planted_split(n_gates) for n_gates in (64, 512)}
    for name in ("tic_tac_toe", "kr_vs_kp", "nursery"):
        splits[name] = sample_split(folder, name, STRUCTURED_ROWS)
    return [measure(name, *split, cached) for name, split in splits.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder of Parquet tables, with a datasets.json")
    parser.add_argument("--cache", help="a folder that keeps plain CatBoost's results between runs")
    arguments = parser.parse_args()
    table = structure(arguments.data, Memory(arguments.cache, verbose=0).cache)
    publish("rules_structure", table, "python -m benchmarks.rules_features --data DIR")


if __name__ == "__main__":
    main()
