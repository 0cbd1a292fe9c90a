"""The problems of the callbacks' benchmark: training rows, test rows, each host's objective and a loss."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from sklearn import metrics

from benchmarks import _splits

TEST_SHARE = _splits.TEST_SHARE
AFT_SCALE = 2.0
OBJECTIVES = {
    "regression": ({"objective": "reg:squarederror"}, {"objective": "regression"}),
    "binary": ({"objective": "binary:logistic"}, {"objective": "binary"}),
    "multiclass": ({"objective": "multi:softprob"}, {"objective": "multiclass"}),
    "poisson": ({"objective": "count:poisson"}, {"objective": "poisson"}),
    "absolute error": ({"objective": "reg:absoluteerror"}, {"objective": "l1"}),
    "quantile 0.9": (
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
        {"objective": "quantile", "alpha": 0.9},
    ),
    "ranking": (
        {"objective": "rank:ndcg", "eval_metric": "ndcg@10"},
        {"objective": "lambdarank", "eval_at": [10]},
    ),
    "Cox": ({"objective": "survival:cox"}, None),
    "AFT": ({"objective": "survival:aft", "aft_loss_distribution_scale": AFT_SCALE}, None),
}


class Part(NamedTuple):
    """A survival time is negative if it is censored. `units` holds each row's query."""

    X: Any
    y: np.ndarray
    units: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Part":
        X = self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows]
        return Part(X, self.y[rows], None if self.units is None else self.units[rows])


class Problem(NamedTuple):
    task: str  # a key of OBJECTIVES
    train: Part
    test: Part

    def objective(self, host: str) -> dict[str, Any] | None:
        given = OBJECTIVES[self.task][host == "lightgbm"]
        return given | {"num_class": int(self.train.y.max()) + 1} if self.task == "multiclass" else given

    def loss(self, predictions: np.ndarray) -> float:
        if self.task == "ranking":
            return _ndcg_shortfall(self.test, predictions)
        return float(LOSSES[self.task](self.test.y, predictions.astype(float)))


def _log_loss(y: np.ndarray, probabilities: np.ndarray) -> float:
    if probabilities.ndim == 1:
        probabilities = np.c_[1 - probabilities, probabilities]
    return -np.log(probabilities[np.arange(len(y)), y].clip(1e-15)).mean()


def _cox_loss(times: np.ndarray, hazards: np.ndarray) -> float:
    """Breslow's partial likelihood."""
    order = np.argsort(np.abs(times))
    at_risk = np.cumsum(hazards[order][::-1])[::-1][np.searchsorted(np.abs(times)[order], np.abs(times))]
    return -np.log(hazards / at_risk)[times > 0].mean()


def _aft_loss(times: np.ndarray, medians: np.ndarray) -> float:
    law = stats.lognorm(AFT_SCALE, scale=medians)
    return -np.where(times > 0, law.logpdf(np.abs(times)), law.logsf(np.abs(times))).mean()


def _ndcg_shortfall(test: Part, scores: np.ndarray) -> float:
    queries = (test.units == query for query in np.unique(test.units))
    usable = [rows for rows in queries if rows.sum() > 1 and test.y[rows].any()]
    return 1 - np.mean([metrics.ndcg_score([2 ** test.y[rows] - 1], [scores[rows]], k=10) for rows in usable])


LOSSES: Mapping[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "regression": metrics.mean_squared_error,
    "binary": _log_loss,
    "multiclass": _log_loss,
    "poisson": metrics.mean_poisson_deviance,
    "absolute error": metrics.mean_absolute_error,
    "quantile 0.9": partial(metrics.mean_pinball_loss, alpha=0.9),
    "Cox": _cox_loss,
    "AFT": _aft_loss,
}


def hold_out(part: Part, share: float, seed: int) -> tuple[Part, Part]:
    """Set apart a share of the rows, or of the queries. Rows keep their order."""
    codes = np.arange(len(part.y)) if part.units is None else pd.factorize(part.units)[0]
    is_held = (np.random.default_rng(seed).permutation(codes.max() + 1) < share * codes.max())[codes]
    return part.take(np.flatnonzero(~is_held)), part.take(np.flatnonzero(is_held))


def catalogue(folder: Path) -> dict[str, dict[str, Any]]:
    return {entry["name"]: entry for entry in json.loads((folder / "datasets.json").read_bytes())}


def plain(folder: Path, name: str, split: int, rows: int = _splits.ROWS, task: str | None = None) -> Problem:
    """The split that the trainer's benchmark has too."""
    train, test = _splits.load_split(folder, name, split, rows)
    task = task or {0: "regression", 2: "binary"}.get(train.n_classes, "multiclass")
    return Problem(task, Part(train.X, train.y), Part(test.X, test.y))


def structured(folder: Path, name: str, split: int, task: str | None = None) -> Problem:
    """A table whose entry names its queries' column as `group`, or which has an `event` column."""
    entry, X = catalogue(folder)[name], pd.read_parquet(folder / f"{name}.parquet")
    y, units = X.pop("target").to_numpy(), None
    if entry["task"] == "survival":
        y = np.where(X.pop("event"), y, -y)
    else:
        units = X.pop(entry["group"]).to_numpy()
    X.columns = [f"x{index}" for index in range(X.shape[1])]
    return Problem(task or entry["task"], *hold_out(Part(X, y, units), TEST_SHARE, split))
