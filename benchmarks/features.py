"""What derived columns gain: before each host's defaults, and in the trainer. All on one thread.

DATA holds Parquet tables and a datasets.json. Of a folder with members of TabArena, only those are used;
of another, the tables that have a numeric column of more than two values.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from joblib import Memory
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import gmean
from xgboost import XGBClassifier, XGBRegressor

from benchmarks._publish import publish
from benchmarks._splits import Rows, load_rows
from screening_plugins import DerivedFeatures, ScreeningClassifier, ScreeningRegressor
from screening_plugins.catboost import make_pool

TRAIN_ROWS, TEST_ROWS = 5000, 8000
LEFT_OUT = "polish_bankruptcy"  # a ratio cuts its loss to a third, probably by an artefact of its making
MODELS = {
    "CatBoost": (
        CatBoostRegressor,
        CatBoostClassifier,
        {"thread_count": 1, "verbose": 0, "allow_writing_files": False},
    ),
    "XGBoost": (XGBRegressor, XGBClassifier, {"n_jobs": 1, "enable_categorical": True}),
    "LightGBM": (LGBMRegressor, LGBMClassifier, {"n_jobs": 1, "verbose": -1}),
    "trainer": (ScreeningRegressor, ScreeningClassifier, {"n_jobs": 1}),
}


def split(folder: Path, name: str) -> tuple[Rows, Rows]:
    rows = load_rows(folder, name)
    train, test = rows.split(max(len(rows.y) - TRAIN_ROWS, len(rows.y) // 4), 0)
    return train, test.take(np.arange(min(len(test.y), TEST_ROWS)))


def tables(folder: Path) -> list[str]:
    index = json.loads((folder / "datasets.json").read_text(encoding="utf-8"))
    return [entry["name"] for entry in index if entry.get("tabarena") and entry["name"] != LEFT_OUT] or [
        entry["name"]
        for entry in index
        if (load_rows(folder, entry["name"]).X.select_dtypes("number").nunique() > 2).any()
    ]


def loss_and_seconds(learner: str, train: Rows, test: Rows, **options: object) -> tuple[float, float]:
    model = MODELS[learner][train.n_classes > 0](**MODELS[learner][2], **options)
    rows = (make_pool(train.X, train.y),) if learner == "CatBoost" else train[:2]
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        model.fit(*rows)
    seconds, X = time.process_time() - start, make_pool(test.X) if learner == "CatBoost" else test.X
    return test.loss(model.predict_proba(X) if train.n_classes else model.predict(X)), seconds


def derive(train: Rows, test: Rows) -> tuple[Rows, Rows, float]:
    start = time.process_time()
    features = DerivedFeatures(objective="log_loss" if train.n_classes else "squared_error", n_jobs=1)
    features.fit(train.X, train.y)
    seconds = time.process_time() - start
    return train._replace(X=features.transform(train.X)), test._replace(X=features.transform(test.X)), seconds


def measure(name: str, train: Rows, test: Rows, learners: list[str], cached) -> list[dict]:
    """Loss and time as ratios to the learner's plain fit. For a host, the time is the transformer's."""
    rows, hosts = [], [learner for learner in learners if learner != "trainer"]
    if "trainer" in learners:
        ratios = np.divide(
            *(loss_and_seconds("trainer", train, test, features=one) for one in ("auto", None))
        )
        rows.append({"table": name, "learner": "trainer", "loss": ratios[0], "time": ratios[1]})
    *wide, seconds = derive(train, test) if hosts else (train, test, 0)
    for host in hosts:
        loss, host_seconds = cached(host, train, test)
        n_added = wide[0].X.shape[1] - train.X.shape[1]
        ratios = {"loss": cached(host, *wide)[0] / loss if n_added else 1.0, "time": seconds / host_seconds}
        rows.append({"table": name, "learner": host, **ratios, "columns": n_added, "seconds": seconds})
    print(*rows, sep="\n", flush=True)
    return rows


def summarize(raw: list[dict]) -> list[dict]:
    return [
        {"Learner": learner, "Tables": len(own), "Loss ratio": round(gmean(own.loss), 3)}
        | {"Best": round(own.loss.min(), 3), "Worst": round(own.loss.max(), 3)}
        | {"Time ratio": round(gmean(own.time), 2)}
        for learner, own in pd.DataFrame(raw).groupby("learner")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=("tuning", "tabarena"), help="the table in the docs to rewrite")
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--learners", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tables", nargs="+", help="only print these tables' figures")
    parser.add_argument("--cache", help="a folder that keeps the hosts' results between runs")
    arguments = parser.parse_args()
    cached = Memory(arguments.cache, verbose=0).cache(loss_and_seconds)
    raw = [
        row
        for name in arguments.tables or tables(arguments.data)
        for row in measure(name, *split(arguments.data, name), arguments.learners, cached)
    ]
    if not arguments.tables:
        command = f"python -m benchmarks.features {arguments.name} DATA"
        publish(f"features_{arguments.name}", summarize(raw), command, raw=raw)


if __name__ == "__main__":
    main()
