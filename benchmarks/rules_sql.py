"""Whether SQL agrees with `predict` on new rows of every table, and its time a row beside LightGBM's."""

import argparse
import json
import time
from contextlib import ExitStack
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from benchmarks._publish import publish
from benchmarks._rule_peers import predictions
from benchmarks._tables import load_table
from compat_tests.conjunctions._databases import database
from screening_plugins import RuleClassifier, RuleRegressor

DIALECTS, TRAINING_ROWS, TEST_ROWS = ("duckdb", "sqlite", "postgres", "mysql"), 1500, 2000


def timed(function, *arguments):
    """The result, and the better of two times on the wall clock, since the servers are other processes."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def measure(table, databases):
    train, test = table.split(max(len(table) - TRAINING_ROWS, len(table) // 4), 0)
    model = (RuleClassifier if table.n_classes else RuleRegressor)(max_bins=4, budget=2e7, n_jobs=1)
    host = (lightgbm.LGBMClassifier if table.n_classes else lightgbm.LGBMRegressor)(n_jobs=1, verbose=-1)
    X = test.X[: TEST_ROWS if table.n_classes < 10 else 30]  # the SQL grows as the square of the classes
    X = X.mask((np.random.default_rng(0).random(X.shape) < 0.02) & (X.dtypes != "bool").to_numpy())
    expected, seconds = timed(predictions, model.fit(train.X, train.y), table, X)
    plain = {name: f"x{index}" for index, name in enumerate(X)}  # LightGBM refuses some names
    host.fit(train.X.rename(columns=plain), train.y)
    results = {
        "`predict`": (0.0, seconds),
        "LightGBM, 100 rounds": (None, timed(predictions, host, table, X.rename(columns=plain))[1]),
    }
    used = X.iloc[:, sorted({one.column for rule in model.rules_ for one in rule.conditions})]
    for db in databases:
        query = model.to_sql("predict_proba" if table.n_classes else "predict", dialect=db.dialect)
        found, seconds = timed(db.load(used).select, query)
        results[db.dialect] = float(np.abs(found - expected).max() / np.abs(expected).max()), seconds
    return [{"by": by, "error": error, "µs": 1e6 * spent / len(X)} for by, (error, spent) in results.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder of Parquet tables, with a datasets.json")
    folder = Path(parser.parse_args().data)
    names = [entry["name"] for entry in json.loads((folder / "datasets.json").read_text(encoding="utf-8"))]
    with ExitStack() as stack:
        databases = [stack.enter_context(database(dialect)) for dialect in DIALECTS]
        raw = [
            {"table": name} | row for name in names for row in measure(load_table(folder, name), databases)
        ]
    table = [
        {"predicted by": by, "tables": len(rows), "median µs a row": rows["µs"].median()}
        | {"largest relative error": rows.error.max() if by in DIALECTS else None}
        for by, rows in pd.DataFrame(raw).groupby("by", sort=False)
    ]
    publish("rules_sql", table, "python -m benchmarks.rules_sql --data DIR", raw=raw)


if __name__ == "__main__":
    main()
