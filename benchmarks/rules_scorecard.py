"""The monotone rule model beside optbinning's scorecard, under the same directions.

optbinning pins its own solvers, so `--peer` may name the Python of another environment.
"""

import argparse
import inspect
import json
import subprocess
import sys
import tempfile

import numpy as np
from joblib import Memory
from sklearn.metrics import roc_auc_score

from benchmarks._publish import publish
from benchmarks._rule_peers import fit_seconds
from benchmarks._tables import load_table
from screening_plugins import RuleClassifier

TABLES, SPLITS, TRAINING_ROWS = ("heloc", "give_me_some_credit"), 3, 30_000
MODELS = {"default": {}, "additive": {"alpha": None, "max_degree": 1}}


def fit_peer(path):
    """Prints the scores, the count of conditions (a cut, or a bin for gaps) and each column's direction."""
    import json
    import time

    import numpy as np
    import pandas as pd
    from optbinning import BinningProcess, Scorecard
    from sklearn.linear_model import LogisticRegression

    X, y, later = np.load(path).values()
    start = time.process_time()
    X, later = (pd.DataFrame(rows).add_prefix("x") for rows in (X, later))
    binning = BinningProcess(list(X), binning_fit_params={n: {"monotonic_trend": "auto_asc_desc"} for n in X})
    card = Scorecard(binning, LogisticRegression(max_iter=1000)).fit(X, y, metric_missing="empirical")
    seconds, columns = time.process_time() - start, list(map(card.binning_process_.get_binned_variable, X))
    rates = [column.binning_table.build()["Event rate"].iloc[:-3] for column in columns]
    n_conditions = sum(len(column.splits) for column in columns) + int(X.isna().any().sum())
    directions = [int(np.sign(rate.iloc[-1] - rate.iloc[0])) for rate in rates]
    print(json.dumps([card.predict_proba(later)[:, 1].tolist(), n_conditions, seconds, directions]))


def run_peer(python, X, y, later):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/rows.npz", X, y, later)
        code = f"{inspect.getsource(fit_peer)}\nimport sys; fit_peer(sys.argv[1])"
        return json.loads(
            subprocess.check_output([python, "-c", code, f"{folder}/rows.npz"]).splitlines()[-1]
        )


def measure(table, split, peer):
    train, test = table.split(max(len(table) - TRAINING_ROWS, len(table) // 4), split)
    *result, directions = peer(train.X.to_numpy(float), train.y, test.X.to_numpy(float))
    results = {"optbinning": result}
    for name, settings in MODELS.items():
        model = RuleClassifier(monotonic_cst=directions, n_jobs=1, **settings)
        seconds = fit_seconds(model, train.X, train.y)
        results[name] = model.decision_function(test.X), sum(len(r.conditions) for r in model.rules_), seconds
    return {name: (roc_auc_score(test.y, scores), *rest) for name, (scores, *rest) in results.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder of Parquet tables")
    parser.add_argument("--peer", default=sys.executable, help="a Python that has optbinning")
    parser.add_argument("--cache", help="a folder that keeps the peer's results between runs")
    arguments = parser.parse_args()
    cached, rows = Memory(arguments.cache, verbose=0).cache(run_peer), []
    for name in TABLES:
        table = load_table(arguments.data, name)
        splits = [measure(table, k, lambda *parts: cached(arguments.peer, *parts)) for k in range(SPLITS)]
        for model in splits[0]:
            means = np.mean([split[model] for split in splits], axis=0).tolist()
            rows.append(
                {"table": name, "model": model}
                | dict(zip(("AUC", "conditions", "seconds"), means, strict=True))
            )
    publish("rules_scorecard", rows, "python -m benchmarks.rules_scorecard --data DIR")


if __name__ == "__main__":
    main()
