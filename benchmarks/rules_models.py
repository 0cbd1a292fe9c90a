"""The rule models' loss by size, beside FIGS, RuleFit and EBM."""

import argparse

import pandas as pd
from joblib import Memory
from scipy.stats import gmean

from benchmarks import _rule_peers as peers
from benchmarks._publish import publish
from screening_plugins import RuleClassifier, RuleRegressor

SIZES, TRAINING_ROWS = (5, 30), 4000
OURS, PEERS = "rule model", {"FIGS": peers.figs, "RuleFit": peers.rulefit}


def table_names(folder):
    """Every third table, as the peers are slow. RuleFit takes two classes at most."""
    return peers.tabarena_tables(folder, ("binary", "regression"))[1::3]


def rule_model(sample, **settings):
    return (RuleClassifier if sample.n_classes else RuleRegressor)(n_jobs=1, **settings)


def run_peer(folder, name, peer, size):
    split = peers.sample_split(folder, name, TRAINING_ROWS)
    return peers.ebm(*split) if peer == "EBM" else PEERS[peer](*split, size)


def run_ours(train, test, size):
    model = rule_model(train, max_rules=size)
    seconds = peers.fit_seconds(model, train.X, train.y)
    loss = peers.loss_on(test, peers.predictions(model, test, test.X))
    return peers.Result(loss, len(model.rules_), sum(len(rule.conditions) for rule in model.rules_), seconds)


def against_peers(folder, cached):
    raw = []
    for name in table_names(folder):
        split, line = (
            peers.sample_split(folder, name, TRAINING_ROWS),
            cached(run_peer)(folder, name, "EBM", 0),
        )
        for size in SIZES:
            results = {OURS: run_ours(*split, size)} | {
                peer: cached(run_peer)(folder, name, peer, size) for peer in PEERS
            }
            for model, result in results.items():
                figures = {
                    "over EBM's": result.loss / line.loss,
                    "ours is ahead": results[OURS].loss < result.loss,
                }
                raw.append({"table": name, "max_rules": size, "model": model} | result._asdict() | figures)
    table = [
        {
            "max_rules": int(size),
            "model": model,
            "rules": rows.rules.mean(),
            "conditions": rows.conditions.mean(),
        }
        | {"loss over EBM's": gmean(rows["over EBM's"])}
        | {"ours is ahead on": None if model == OURS else f"{rows['ours is ahead'].sum()} of {len(rows)}"}
        for (size, model), rows in pd.DataFrame(raw).groupby(["max_rules", "model"], sort=False)
    ]
    return table, raw


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder of Parquet tables, with a datasets.json")
    parser.add_argument("--cache", help="a folder that keeps the peers' results between runs")
    arguments = parser.parse_args()
    table, raw = against_peers(arguments.data, Memory(arguments.cache, verbose=0).cache)
    publish("rules_peers", table, "python -m benchmarks.rules_models --data DIR", raw=raw)


if __name__ == "__main__":
    main()
