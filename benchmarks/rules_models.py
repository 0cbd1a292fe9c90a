"""The rule models' loss by size, beside FIGS, RuleFit and EBM; and how many rules recur on another sample."""

import argparse

import numpy as np
import pandas as pd
from joblib import Memory
from scipy.stats import gmean

from benchmarks import _rule_peers as peers
from benchmarks._publish import ROOT, publish
from benchmarks._tables import load_table
from screening_plugins import RuleClassifier, RuleRegressor

SIZES, TRAINING_ROWS = (5, 10, 30), 4000
OURS, PEERS = "rule model", {"FIGS": peers.figs, "RuleFit": peers.rulefit}
TOP, SAME_RULE = 8, 0.8  # two rules are the same if their columns correlate this much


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
        | {"loss over EBM's": gmean(rows["over EBM's"]), "seconds": rows.seconds.median()}
        | {"ours is ahead on": None if model == OURS else f"{rows['ours is ahead'].sum()} of {len(rows)}"}
        for (size, model), rows in pd.DataFrame(raw).groupby(["max_rules", "model"], sort=False)
    ]
    plot(pd.DataFrame(table))
    return table, raw


def plot(table):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    for model, rows in table.groupby("model", sort=False):
        axes.plot(rows.conditions, rows["loss over EBM's"], "o-", label=model)
    axes.axhline(1, color="grey", linestyle="--", label="EBM")
    axes.set(xlabel="conditions, mean over the tables", ylabel="test loss over EBM's")
    axes.legend()
    figure.savefig(ROOT / "docs" / "images" / "rules_peers.svg", metadata={"Date": None})


def top_columns(model, X):
    """Of the rules that move the predictions most."""
    sizes = [np.square(rule.coefficient).sum() * rule.support * (1 - rule.support) for rule in model.rules_]
    return np.array(model._rule_columns(model._table(X)), float)[np.argsort(sizes)[::-1][:TOP]]


def recurrence(folder, cached):
    raw = []
    for name in table_names(folder):
        table = load_table(folder, name)
        halves = [half.take(np.arange(min(len(half), TRAINING_ROWS))) for half in table.split(0.5, 0)]
        for alpha in (0.05, None):
            models = (rule_model(table, alpha=alpha).fit(half.X, half.y) for half in halves)
            first, second = (top_columns(model, halves[0].X) for model in models)
            same = np.zeros((len(first), len(second)), bool)
            if same.size:
                same = np.abs(np.corrcoef(first, second)[: len(first), len(first) :]) >= SAME_RULE
            recurring = int(same.any(axis=0).sum() + same.any(axis=1).sum())
            raw.append({"table": name, "alpha": str(alpha), "top rules": sum(same.shape), "recur": recurring})
    totals = pd.DataFrame(raw).groupby("alpha")[["top rules", "recur"]].sum().reset_index()
    return totals.assign(share=totals["recur"] / totals["top rules"]).to_dict("records"), raw


def main():
    studies = {"peers": against_peers, "recurrence": recurrence}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--data", required=True, help="a folder of Parquet tables, with a datasets.json")
    parser.add_argument("--cache", help="a folder that keeps the peers' results between runs")
    arguments = parser.parse_args()
    table, raw = studies[arguments.study](arguments.data, Memory(arguments.cache, verbose=0).cache)
    command = f"python -m benchmarks.rules_models {arguments.study} --data DIR"
    publish(f"rules_{arguments.study}", table, command, raw=raw)


if __name__ == "__main__":
    main()
