"""Quantiles, intervals, the absolute error, monotone constraints and ranking, against LightGBM stopped early.

The folder's datasets.json names its regression and ranking tables, and any `group` or `time` column. Test
rows, and the rows that stop or calibrate a peer, are whole groups or the latest rows where there is one.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

import joblib
import lightgbm
import numpy as np
import pandas as pd
from mapie.regression import SplitConformalRegressor
from sklearn.metrics import mean_absolute_error, mean_pinball_loss, mean_squared_error
from sklearn.model_selection import GroupKFold, GroupShuffleSplit
from threadpoolctl import threadpool_limits

from benchmarks._contenders import MAX_ROUNDS, PATIENCE, VALIDATION_SHARE
from benchmarks._publish import publish
from benchmarks._splits import ROWS, TEST_SHARE
from screening_plugins import ScreeningRanker, ScreeningRegressor
from screening_plugins.losses import LambdaRank

LEVELS, COVERAGE, N_CONSTRAINED = (0.1, 0.5, 0.9), 0.9, 3


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    units: dict  # `groups` or `time`, as `fit` takes them

    def take(self, rows):
        return Rows(
            self.X.iloc[rows], self.y[rows], {name: values[rows] for name, values in self.units.items()}
        )

    def split(self, share, seed=0):
        if "time" in self.units:
            parts = np.split(
                np.argsort(self.units["time"], kind="stable"), [round((1 - share) * len(self.y))]
            )
        else:
            groups = self.units.get("groups", np.arange(len(self.y)))
            parts = next(
                GroupShuffleSplit(1, test_size=share, random_state=seed).split(self.y, groups=groups)
            )
        return map(self.take, parts)


def load(folder, entry):
    X = pd.read_parquet(folder / f"{entry['name']}.parquet")
    y, units = X.pop("target").to_numpy(float), {}
    if "group" in entry:
        units["groups"] = X.pop(entry["group"]).to_numpy()
    if "time" in entry:
        units["time"] = X[entry["time"]].to_numpy()
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    return Rows(X.set_axis([f"x{index}" for index in range(X.shape[1])], axis=1), y, units)


def ours(train, **arguments):
    return ScreeningRegressor(n_jobs=1, **arguments).fit(train.X, train.y, **train.units)


def stopped_early(train, **settings):
    kept, held = train.split(VALIDATION_SHARE)
    model = lightgbm.LGBMRegressor(n_estimators=MAX_ROUNDS, n_jobs=1, verbose=-1, **settings)
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    return model.fit(kept.X, kept.y, eval_X=held.X, eval_y=held.y, callbacks=[stop])


def quantiles(train, test, is_peer):
    if is_peer:
        columns = [stopped_early(train, objective="quantile", alpha=a).predict(test.X) for a in LEVELS]
    else:
        columns = ours(train, loss="quantile", quantile=LEVELS).predict(test.X).T
    losses = [mean_pinball_loss(test.y, column, alpha=a) for a, column in zip(LEVELS, columns, strict=True)]
    return {"loss": np.mean(losses)}


def absolute_error(train, test, is_peer):
    model = stopped_early(train, objective="l1") if is_peer else ours(train, loss="absolute_error")
    return {"loss": mean_absolute_error(test.y, model.predict(test.X))}


def monotone(train, test, is_peer):
    """The numeric columns of the strongest rank correlation with y are held to its sign."""
    numbers = train.X.select_dtypes("number").reset_index(drop=True)
    correlations = numbers.rank().corrwith(pd.Series(train.y).rank())
    strongest = correlations[correlations.abs().nlargest(N_CONSTRAINED).index]
    signs = np.sign(strongest).reindex(train.X.columns, fill_value=0).astype(int).tolist()
    model = stopped_early(train, monotone_constraints=signs) if is_peer else ours(train, monotonic_cst=signs)
    return {"loss": mean_squared_error(test.y, model.predict(test.X))}


def intervals(train, test, is_peer):
    if is_peer:
        kept, held = train.split(VALIDATION_SHARE, seed=1)
        model = SplitConformalRegressor(stopped_early(kept), COVERAGE, prefit=True)
        lower, upper = model.conformalize(held.X, held.y).predict_interval(test.X)[1][:, :, 0].T
    else:
        lower, upper = ours(train).predict_interval(test.X, COVERAGE).T
    miss = np.abs(test.y - np.clip(test.y, lower, upper))
    score = np.mean(upper - lower + 2 / (1 - COVERAGE) * miss)  # Winkler's
    return {"loss": np.mean(upper - lower), "score": score, "coverage": np.mean(miss == 0)}


def ranking(train, test, is_peer):
    def sizes(rows):
        return np.unique(rows.units["groups"], return_counts=True)[1]

    if is_peer:
        kept, held = (
            rows.take(np.argsort(rows.units["groups"], kind="stable"))
            for rows in train.split(VALIDATION_SHARE)
        )
        model = lightgbm.LGBMRanker(n_estimators=MAX_ROUNDS, n_jobs=1, verbose=-1)
        watched = {"eval_X": held.X, "eval_y": held.y, "eval_group": [sizes(held)], "eval_at": [10]}
        stop = lightgbm.early_stopping(PATIENCE, verbose=False)
        model.fit(kept.X, kept.y, group=sizes(kept), callbacks=[stop], **watched)
    else:
        model = ScreeningRanker(n_jobs=1).fit(train.X, train.y, **train.units)
    graded = np.column_stack([test.y, test.units["groups"]])
    return {"loss": LambdaRank().mean(model.predict(test.X)[None], graded)}


TASKS = {
    "regression": {
        "Pinball loss": quantiles,
        "Absolute error": absolute_error,
        "Monotone, squared error": monotone,
        "Interval width": intervals,
    },
    "ranking": {"1 - NDCG@10": ranking},
}


def measure(task, train, test, is_peer):
    start = time.process_time()
    figures = task(train, test, is_peer) | {"seconds": time.process_time() - start}
    return {"peer_" * is_peer + name: float(value) for name, value in figures.items()}


def splits(table, n_splits):
    """Each group is tested once, as a few groups make a noisy test. A table in time order has one split."""
    if "groups" in table.units:
        folds = GroupKFold(5, shuffle=True, random_state=0).split(table.y, groups=table.units["groups"])
        return [tuple(map(table.take, fold)) for fold in folds]
    return [
        tuple(
            table.take(np.random.default_rng(seed).permutation(len(table.y))[:ROWS]).split(TEST_SHARE, seed)
        )
        for seed in range(1 if "time" in table.units else n_splits)
    ]


def summarise(raw):
    """Ratios of sums over a table's splits, and their geometric mean over the tables."""
    means = pd.DataFrame(raw).groupby(["table", "task"], sort=False).mean()
    ratios = (means["loss"] / means["peer_loss"]).unstack(sort=False)
    ratios["Interval score"] = (means["score"] / means["peer_score"]).groupby("table").mean()
    seconds = np.exp(np.log(means["seconds"] / means["peer_seconds"]).groupby("task").mean())
    seconds["Interval score"] = seconds.pop("Interval width")  # widths alone ignore coverage
    return [
        {"Measure": task, "Tables": int(ratios[task].count())}
        | {"Change": f"{np.expm1(np.log(ratios[task]).mean()):+.1%}", "Times as long": round(times, 1)}
        for task, times in seconds.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", metavar="DIR", type=Path, required=True, help="a folder of tables")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--cache", metavar="DIR", type=Path, help="keeps the peers' results between runs")
    arguments, raw = parser.parse_args(), []
    remembered = joblib.Memory(arguments.cache, verbose=0).cache(measure)
    for entry in json.loads((arguments.data / "datasets.json").read_text(encoding="utf-8")):
        if not (tasks := TASKS.get(entry["task"])):
            continue
        for rows, (name, task) in product(
            splits(load(arguments.data, entry), arguments.splits), tasks.items()
        ):
            with threadpool_limits(1):
                figures = measure(task, *rows, is_peer=False) | remembered(task, *rows, is_peer=True)
            raw.append({"table": entry["name"], "task": name} | figures)
            print(raw[-1], flush=True)
    command = f"python -m benchmarks.trainer_tasks --data DIR --splits {arguments.splits}"
    publish("trainer_tasks", summarise(raw), command, raw=raw)


if __name__ == "__main__":
    main()
