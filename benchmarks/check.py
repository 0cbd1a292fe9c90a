"""Did a change cost accuracy or time? It takes a few minutes.

    python -m benchmarks.check FOLDER --save before.json       # then make the change
    python -m benchmarks.check FOLDER --against before.json

Each learner is fitted beside its host stopped early (LightGBM, for the trainer), on one thread. Times are
compared as ratios to that peer's in the same run, so a busier machine hardly matters.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import screening_plugins.lightgbm
import screening_plugins.xgboost
from benchmarks._generated import generate
from benchmarks._splits import Rows, load_split

LEARNERS = ("trainer", "xgboost", "lightgbm")
ROUNDS, PATIENCE = 3000, 50
FLOOR = 0.002  # of a constant's loss, added to each loss: two losses near zero count as equal


def _host(learner: str, train: Rows, **settings: Any) -> Any:
    settings |= {"n_estimators": ROUNDS, "learning_rate": 0.1, "n_jobs": 1}
    if learner == "xgboost":
        kind = xgboost.XGBClassifier if train.n_classes else xgboost.XGBRegressor
        return kind(enable_categorical=True, **settings)
    return (lightgbm.LGBMClassifier if train.n_classes else lightgbm.LGBMRegressor)(verbose=-1, **settings)


def fit_ours(learner: str, train: Rows, **options: Any) -> Any:
    if learner == "trainer":
        kind = (
            screening_plugins.ScreeningClassifier if train.n_classes else screening_plugins.ScreeningRegressor
        )
        return kind(n_jobs=1, **options).fit(train.X, train.y)
    callbacks = [getattr(screening_plugins, learner).ScreeningCallback(**options)]
    if learner == "xgboost":
        return _host(learner, train, callbacks=callbacks).fit(train.X, train.y)
    return _host(learner, train).fit(train.X, train.y, callbacks=callbacks)


def fit_peer(learner: str, train: Rows) -> Any:
    kept, held_out = train.split(0.2, 0)
    watched = [(held_out.X, held_out.y)]
    if learner == "xgboost":
        model = _host(learner, train, early_stopping_rounds=PATIENCE)
        return model.fit(kept.X, kept.y, eval_set=watched, verbose=False)
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    return _host(learner, train).fit(kept.X, kept.y, eval_set=watched, callbacks=[stop])


def _measure(fit: Callable[[], Any], test: Rows) -> dict[str, float]:
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        model = fit()
        seconds = time.process_time() - start
        predicted = model.predict_proba(test.X) if test.n_classes else model.predict(test.X)
    constant = np.bincount(test.y) / len(test.y) if test.n_classes else test.y.mean()
    floor = FLOOR * test.loss(np.broadcast_to(constant, predicted.shape))
    auc = roc_auc_score(test.y, predicted[:, 1]) if test.n_classes == 2 else np.nan
    return {"loss": test.loss(predicted) + floor, "seconds": seconds, "auc": auc}


def measure(learner: str, train: Rows, test: Rows, **options: Any) -> dict[str, float]:
    peer = _measure(lambda: fit_peer(learner, train), test)
    ours = _measure(lambda: fit_ours(learner, train, **options), test)
    return ours | {f"peer_{name}": value for name, value in peer.items()}


def _tables(arguments: argparse.Namespace) -> Iterator[tuple[str, str, Rows, Rows]]:
    """Of a folder that holds members of TabArena, only those."""
    if arguments.folder:
        index = json.loads((arguments.folder / "datasets.json").read_text(encoding="utf-8"))
        entries = [entry for entry in index if entry.get("tabarena")] or index
        for name in arguments.tables or [entry["name"] for entry in entries]:
            for split in range(arguments.splits):
                yield "public", f"{name}.{split}", *load_split(arguments.folder, name, split, arguments.rows)
    for seed in range(*arguments.seeds):
        yield "generated", str(seed), *generate(seed, arguments.rows)


def summarize(now: pd.DataFrame, before: pd.DataFrame | None = None) -> pd.DataFrame:
    """Geometric means and worst cases of the ratios to the peer, or to an earlier run."""
    ratios = pd.DataFrame({"loss": now.loss / now.peer_loss, "time": now.seconds / now.peer_seconds})
    ratios["auc"] = now.auc - now.peer_auc
    if before is not None:
        ratios["loss"], ratios["auc"] = now.loss / before.loss, now.auc - before.auc
        ratios["time"] /= before.seconds / before.peer_seconds

    def describe(part: pd.DataFrame) -> pd.Series:
        loss, time = np.exp(np.log(part[["loss", "time"]]).mean())
        worst = {"worst loss": part.loss.max(), "on": part.loss.idxmax()[-1]}
        return pd.Series(
            {"tables": len(part), "loss": loss, "time": time, "AUC gain": part.auc.mean()} | worst
        )

    return ratios.dropna(subset="loss").groupby(["learner", "source"]).apply(describe)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", help="of Parquet files and their datasets.json")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--rows", type=int, default=4000, help="the most that are taken of a table")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--seeds", type=int, nargs=2, default=(0, 20), help="a range, of generated tables")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS)
    parser.add_argument("--options", type=json.loads, default={}, help="our learners' arguments, as JSON")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    key = ["learner", "source", "table"]
    now = pd.DataFrame(
        dict(zip(key, (learner, source, name), strict=True))
        | measure(learner, train, test, **arguments.options)
        for source, name, train, test in _tables(arguments)
        for learner in arguments.learners
    )
    if arguments.save:
        now.to_json(arguments.save, orient="table", double_precision=15)
    before = arguments.against and pd.read_json(arguments.against, orient="table").set_index(key)
    print(f"Ratios to {arguments.against or 'the host stopped early'}:")
    print(summarize(now.set_index(key), before).to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
