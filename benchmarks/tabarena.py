"""The trainer's Elo and time among the published results of TabArena (Erickson et al., 2025).

ARENA holds `published.csv` (table, method, metric, metric_error, time_train_s) and `folds.parquet` (table,
fold: a row for each row of DATA/TABLE.parquet). Fold 0 is the test set, and the others train.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from benchmarks._publish import publish
from screening_plugins import ScreeningClassifier, ScreeningRegressor

OURS = {"This trainer": None, 'This trainer, `features="auto"`': "auto"}
ANCHOR, ANCHOR_ELO = "RF (default)", 1000
SHOWN = {
    "TABICLV2 (default)": "TabICLv2 (a foundation model, on a GPU)",
    "(Prep)LightGBM (tuned + ensemble)": "LightGBM with TabPrep's features, tuned and ensembled",
    "GBM (tuned + ensemble)": "LightGBM, tuned and ensembled",
    "CAT (tuned + ensemble)": "CatBoost, tuned and ensembled",
    "XGB (tuned + ensemble)": "XGBoost, tuned and ensembled",
    "CAT (default)": "CatBoost's defaults, bagged",
    "GBM (default)": "LightGBM's defaults, bagged",
    "XGB (default)": "XGBoost's defaults, bagged",
}


def elo(errors: pd.DataFrame) -> pd.Series:
    """Bradley-Terry ratings from a row of errors for each method. A tie is half a win."""
    values = errors.to_numpy()
    wins = (values[:, None] < values).sum(axis=2) + (values[:, None] == values).sum(axis=2) / 2
    np.fill_diagonal(wins, 0)
    strengths = np.ones(len(wins))
    for _ in range(1000):  # Zermelo's iteration
        strengths = wins.sum(axis=1) / ((wins + wins.T) / np.add.outer(strengths, strengths)).sum(axis=1)
    ratings = pd.Series(400 * np.log10(strengths), errors.index)
    return ratings - ratings[ANCHOR] + ANCHOR_ELO


def measure(X: pd.DataFrame, y: pd.Series, is_test: np.ndarray, metric: str, features: str | None) -> dict:
    kind = ScreeningRegressor if metric == "rmse" else ScreeningClassifier
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model = kind(features=features, n_jobs=1).fit(X[~is_test], y[~is_test])
    seconds, X, y = time.process_time() - start, X[is_test], y[is_test]
    if metric == "rmse":
        error = root_mean_squared_error(y, model.predict(X))
    elif metric == "roc_auc":
        error = 1 - roc_auc_score(y == model.classes_[1], model.predict_proba(X)[:, 1])
    else:
        error = log_loss(y, model.predict_proba(X), labels=model.classes_)
    return {"metric_error": float(error), "time_train_s": seconds}


def standings(published: pd.DataFrame, ours: pd.DataFrame) -> list[dict]:
    """Each of ours is rated among the published methods alone."""

    def rated(results: pd.DataFrame) -> pd.DataFrame:
        ratings = elo(results.pivot(index="method", columns="table", values="metric_error"))
        return pd.DataFrame({"elo": ratings, "seconds": results.groupby("method").time_train_s.median()})

    rows = [rated(pd.concat([published, own])).loc[[name]] for name, own in ours.groupby("method")]
    table = pd.concat([*rows, rated(published).loc[list(SHOWN)].rename(index=SHOWN)])
    return [
        {"Method": name, "Elo": round(row.elo), "Median seconds to fit": float(f"{row.seconds:.2g}")}
        for name, row in table.sort_values("elo", ascending=False).iterrows()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA", help="Parquet files, with the label in `target`")
    parser.add_argument("arena", type=Path, metavar="ARENA")
    arguments = parser.parse_args()
    published, folds = (
        pd.read_csv(arguments.arena / "published.csv"),
        pd.read_parquet(arguments.arena / "folds.parquet"),
    )
    raw = []
    for table, metric in published.groupby("table").metric.first().items():
        X = pd.read_parquet(arguments.data / f"{table}.parquet")
        y, is_test = X.pop("target"), folds.fold[folds.table == table].to_numpy() == 0
        for method, features in OURS.items():
            raw.append({"table": table, "method": method} | measure(X, y, is_test, metric, features))
            print(raw[-1], flush=True)
    publish(
        "tabarena",
        standings(published, pd.DataFrame(raw)),
        "python -m benchmarks.tabarena DATA ARENA",
        raw=raw,
    )


if __name__ == "__main__":
    main()
