"""Default CatBoost with and without the default `ConjunctionFeatures`."""

import argparse

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from joblib import Memory
from scipy.stats import gmean

from benchmarks._planted import planted_rules
from benchmarks._publish import publish
from benchmarks._rule_peers import fit_seconds, loss_on, predictions, sample_split, tabarena_tables
from screening_plugins import ConjunctionFeatures
from screening_plugins.catboost import make_pool
from screening_plugins.compare._sample import Sample

TABARENA_ROWS, STRUCTURED_ROWS = 8000, 2000


def catboost_loss(train, test, features=None):
    kind = CatBoostClassifier if train.n_classes else CatBoostRegressor
    model = kind(thread_count=1, verbose=0, allow_writing_files=False).fit(
        make_pool(train.X, train.y, features)
    )
    return loss_on(test, predictions(model, test, make_pool(test.X, features=features)))


def measure(name, train, test, cached):
    """With no rule kept, CatBoost gets the same table and fits the same model, so it is not run."""
    features = ConjunctionFeatures(objective="log_loss" if train.n_classes else "squared_error", n_jobs=1)
    seconds, judged = fit_seconds(features, train.X, train.y), features.validation_
    row = {"table": name, "judge's ratio": judged.loss_with / judged.loss_without}
    row |= {"rules kept": len(features.rules_), "CatBoost's ratio": 1.0, "seconds": seconds}
    if features.rules_:
        row["CatBoost's ratio"] = catboost_loss(train, test, features) / cached(catboost_loss)(train, test)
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
    return [measure(name, *split, cached) for name, split in splits.items()], ()


def tabarena(folder, cached):
    raw = [
        measure(name, *sample_split(folder, name, TABARENA_ROWS), cached) for name in tabarena_tables(folder)
    ]
    ratios = [row["CatBoost's ratio"] for row in raw]
    summary = {"tables": len(raw), "with rules kept": sum(row["rules kept"] > 0 for row in raw)}
    summary |= {"mean ratio": gmean(ratios), "worst ratio": max(ratios)}
    return [summary | {"median seconds": float(np.median([row["seconds"] for row in raw]))}], raw


def main():
    studies = {"structure": structure, "tabarena": tabarena}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", required=True, help="a folder of Parquet tables, with a datasets.json")
    parser.add_argument("--cache", help="a folder that keeps plain CatBoost's results between runs")
    arguments = parser.parse_args()
    table, raw = studies[arguments.study](arguments.data, Memory(arguments.cache, verbose=0).cache)
    command = f"python -m benchmarks.rules_features {arguments.study} --data DIR"
    publish(f"rules_{arguments.study}", table, command, raw=raw)


if __name__ == "__main__":
    main()
