"""The cost of fits on `adult`, beside that of one default CatBoost fit."""

import argparse
import multiprocessing
import resource
import time

import numpy as np
from joblib import Memory

from benchmarks._publish import publish
from benchmarks._tables import load_table
from screening_plugins import ConjunctionFeatures, RuleClassifier

COMMAND = "python -m benchmarks.rules_speed --data DIR"


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def time_rules(folder, model, n_rows):
    """In a process of its own, so that the peak memory is this fit's. Larger tables resample the rows."""
    table = load_table(folder, "adult")
    if n_rows:
        table = table.take(np.random.default_rng(0).integers(len(table), size=n_rows))
    before, start = peak_megabytes(), time.process_time()
    name = repr(model)
    features = model.set_params(n_jobs=1).fit(table.X, table.y)
    return {
        "fit": f"`{name}`",
        "rows": len(table),
        "rules": len(features.rules_),
        "CPU seconds": time.process_time() - start,
        "peak MB, whole process": round(peak_megabytes()),
        "MB added by the fit": round(peak_megabytes() - before),
    }


def time_catboost(folder):
    from catboost import CatBoostClassifier

    from screening_plugins.catboost import make_pool

    table = load_table(folder, "adult")
    pool, start = make_pool(table.X, table.y), time.process_time()
    CatBoostClassifier(thread_count=1, verbose=0, allow_writing_files=False).fit(pool)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder of Parquet tables; OpenML by default")
    parser.add_argument("--cache", help="a folder that keeps CatBoost's time between runs")
    arguments = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        every_rule = ConjunctionFeatures(validate_with=False)
        fits = [
            (ConjunctionFeatures(), None),
            (RuleClassifier(), None),
            (every_rule, None),
            (every_rule, 200_000),
        ]
        rows = [pool.apply(time_rules, (arguments.data, *fit)) for fit in fits]
    catboost = Memory(arguments.cache, verbose=0).cache(time_catboost)(arguments.data)
    for row in rows[:3]:
        row["share of CatBoost's time"] = row["CPU seconds"] / catboost
    rows.append({"fit": "CatBoost", "rows": rows[0]["rows"], "CPU seconds": catboost})
    publish("rules_speed", rows, COMMAND)


if __name__ == "__main__":
    main()
