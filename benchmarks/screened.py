"""What `Screened` gains over its own host. All on one thread.

tables: with features="auto", against XGBoost and LightGBM stopped early and against CatBoost's defaults.
groups: in a grouped grid search, against a loop that stops each host early on whole groups.
DATA holds Parquet tables and a datasets.json.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from scipy.stats import gmean
from sklearn.model_selection import GridSearchCV, GroupKFold, GroupShuffleSplit

from benchmarks._contenders import MAX_ROUNDS, PATIENCE, VALIDATION_SHARE, fit_lightgbm, predict
from benchmarks._publish import publish
from benchmarks._splits import Rows, load_rows
from benchmarks.features import MODELS, loss_and_seconds, split, tables
from screening_plugins import Screened
from screening_plugins.catboost import make_pool

HOSTS = "XGBoost", "LightGBM", "CatBoost"
DEPTHS, N_FOLDS, GROUPED_ROWS = (3, 6), 3, 6000


def host_for(host: str, rows: Rows, **settings: object) -> object:
    return MODELS[host][rows.n_classes > 0](**MODELS[host][2], **settings)


def stopped_early(host: str, train: Rows, validation: Rows, **settings: object):
    """At a learning rate of 0.1. It returns a function that predicts."""
    if host == "LightGBM":
        model = fit_lightgbm(train, validation, **settings)
    else:
        settings |= {"n_estimators": MAX_ROUNDS, "learning_rate": 0.1, "early_stopping_rounds": PATIENCE}
        model = host_for(host, train, **settings)
    if host == "XGBoost":
        model.fit(*train[:2], eval_set=[validation[:2]], verbose=False)
    elif host == "CatBoost":
        model.fit(make_pool(*train[:2]), eval_set=make_pool(*validation[:2]))
    return lambda X: predict(model, make_pool(X) if host == "CatBoost" else X, train.n_classes)


def timed(fit, test: Rows) -> tuple[float, float]:
    start = time.process_time()
    predictions = fit()
    seconds = time.process_time() - start
    return test.loss(predictions(test.X)), seconds


def early_loss_and_seconds(host: str, train: Rows, test: Rows) -> tuple[float, float]:
    return timed(lambda: stopped_early(host, *train.split(VALIDATION_SHARE, 0)), test)


def predictor(model: object, train: Rows):
    return lambda X: predict(model, X, train.n_classes)


def on_a_table(host: str, folder: Path, name: str, memory: Memory) -> tuple[tuple, tuple]:
    train, test = split(folder, name)
    peer = memory.cache(loss_and_seconds if host == "CatBoost" else early_loss_and_seconds)
    model = Screened(host_for(host, train), features="auto")
    return timed(lambda: predictor(model.fit(*train[:2]), train), test), peer(host, train, test)


def by_hand(host: str, train: Rows, groups: np.ndarray):
    def fit(rows: np.ndarray, depth: int):
        parts = GroupShuffleSplit(1, test_size=VALIDATION_SHARE, random_state=0).split(
            rows, groups=groups[rows]
        )
        return stopped_early(host, *(train.take(rows[part]) for part in next(parts)), max_depth=depth)

    def loss(depth: int) -> float:
        folds = GroupKFold(N_FOLDS).split(groups, groups=groups)
        return sum(train.take(held).loss(fit(kept, depth)(train.take(held).X)) for kept, held in folds)

    return fit(np.arange(len(groups)), min(DEPTHS, key=loss))


def in_a_search(host: str, folder: Path, entry: dict, seed: int) -> tuple[tuple, tuple]:
    """Of a long table, the first groups. A third of the groups are the test rows."""
    rows = load_rows(folder, entry["name"])
    groups = pd.factorize(rows.X.pop(entry["group"]))[0]
    kept = np.flatnonzero(np.bincount(groups).cumsum()[groups] <= GROUPED_ROWS)
    parts = next(GroupShuffleSplit(1, test_size=1 / 3, random_state=seed).split(kept, groups=groups[kept]))
    (train, test), groups = (rows.take(kept[part]) for part in parts), groups[kept[parts[0]]]
    scoring = "neg_log_loss" if train.n_classes else "neg_mean_squared_error"
    grid = {"estimator__max_depth": DEPTHS}
    search = GridSearchCV(Screened(host_for(host, train)), grid, scoring=scoring, cv=GroupKFold(N_FOLDS))
    ours = timed(lambda: predictor(search.fit(*train[:2], groups=groups), train), test)
    return ours, timed(lambda: by_hand(host, train, groups), test)


def record(host: str, name: str, ours: tuple, peer: tuple) -> dict:
    row = {
        "host": host,
        "table": name,
        "loss": ours[0] / peer[0],
        "time": ours[1] / peer[1],
        "seconds": ours[1],
    }
    print(row, flush=True)
    return row


def summarize(raw: list[dict], by: list[str]) -> list[dict]:
    return [
        dict(zip(map(str.capitalize, by), keys, strict=True))
        | {"Loss ratio": round(gmean(own.loss), 3), "Worst": round(own.loss.max(), 3)}
        | {"Time ratio": round(gmean(own.time), 1), "Median seconds": round(own.seconds.median(), 1)}
        for keys, own in pd.DataFrame(raw).groupby(by, sort=False)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=("tables", "groups"))
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--hosts", nargs="+", choices=HOSTS, default=HOSTS)
    parser.add_argument("--splits", type=int, default=1, help="of each grouped table")
    parser.add_argument("--cache", help="a folder that keeps the peers' results between runs")
    arguments = parser.parse_args()
    folder, memory = arguments.data, Memory(arguments.cache, verbose=0)
    warnings.simplefilter("ignore")
    if arguments.name == "tables":
        runs = [(host, name) for host in arguments.hosts for name in tables(folder)]
        raw = [record(host, name, *on_a_table(host, folder, name, memory)) for host, name in runs]
    else:
        index = json.loads((folder / "datasets.json").read_text(encoding="utf-8"))
        raw = [
            record(host, entry["name"], *in_a_search(host, folder, entry, seed))
            for entry in index
            if "group" in entry and entry["task"] != "ranking"
            for host in arguments.hosts
            for seed in range(arguments.splits)
        ]
    table = summarize(raw, ["host"] if arguments.name == "tables" else ["table", "host"])
    publish(
        f"screened_{arguments.name}", table, f"python -m benchmarks.screened {arguments.name} DATA", raw=raw
    )


if __name__ == "__main__":
    main()
