"""The self-stop on untidy tables: repeated rows, groups, time, pure noise, and categories of many levels."""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy.stats import gmean
from sklearn.model_selection import GroupShuffleSplit
from xgboost import XGBClassifier, XGBRegressor

from benchmarks._contenders import MAX_ROUNDS, PEERS, REFIT_ROUNDS, VALIDATION_SHARE, fit_lightgbm, predict
from benchmarks._publish import publish
from benchmarks._splits import TEST_SHARE, Rows, load_rows, load_split
from benchmarks.accuracy import default_tables
from screening_plugins import ScreeningClassifier, ScreeningRegressor, lightgbm, xgboost

PROGRAM = "python -m benchmarks.untidy"
REPEATED_ROWS, FEW_GROUPS, WHOLE = 3000, 1000, 10**9
HOST_SETTINGS = {"n_estimators": MAX_ROUNDS, "learning_rate": 0.1, "max_depth": 6, "n_jobs": 1}

Row = dict[str, object]
Fitted = tuple[Any, float]  # a model, and the loss that it expects on new rows


def _trainer(train: Rows, **units: np.ndarray) -> Fitted:
    estimator = ScreeningClassifier if train.n_classes else ScreeningRegressor
    model = estimator(n_jobs=1, progress=False).fit(train.X, train.y, **units)
    return model, model.held_out_loss_


def _xgboost(train: Rows, **units: np.ndarray) -> Fitted:
    callback = xgboost.ScreeningCallback(**units)
    estimator = XGBClassifier if train.n_classes else XGBRegressor
    model = estimator(**HOST_SETTINGS, enable_categorical=True, callbacks=[callback]).fit(train.X, train.y)
    return model, callback.held_out_loss_


def _lightgbm(train: Rows, **units: np.ndarray) -> Fitted:
    callback = lightgbm.ScreeningCallback(**units)
    model = (LGBMClassifier if train.n_classes else LGBMRegressor)(**HOST_SETTINGS, num_leaves=64, verbose=-1)
    return model.fit(train.X, train.y, callbacks=[callback]), callback.held_out_loss_


OURS: dict[str, Callable[..., Fitted]] = {
    "The trainer": _trainer,
    "XGBoost callback": _xgboost,
    "LightGBM callback": _lightgbm,
}


def _loss(model: Any, test: Rows) -> float:
    return test.loss(predict(model, test.X, test.n_classes))


def _with_ids(rows: Rows, rng: np.random.Generator) -> Rows:
    return rows._replace(X=rows.X.copy().assign(row_id=rng.random(len(rows.y))))


def _with_rounding(rows: Rows, rng: np.random.Generator) -> Rows:
    """Of the columns that hold fractions."""
    numbers = rows.X.select_dtypes("floating")
    numbers = numbers.loc[:, (numbers % 1 > 0).any()]
    return rows._replace(X=rows.X.assign(**numbers * (1 + 1e-6 * rng.normal(size=numbers.shape))))


def repeats(folder: Path) -> Iterator[Row]:
    """Every third table. The counts of copies are geometric with a mean of 3, as a join leaves them."""
    splits = [load_split(folder, name, 0, WHOLE) for name in default_tables(folder)[::3]]
    splits = [(train.take(np.arange(len(train.y))[:REPEATED_ROWS]), test) for train, test in splits]
    rng = np.random.default_rng(0)
    kinds: dict[str, tuple[float, Callable[[Rows], Rows]]] = {
        "Once": (1, lambda rows: rows),
        "Copied": (3, lambda rows: rows),
        "Copied, with own id and rounding": (3, lambda rows: _with_ids(_with_rounding(rows, rng), rng)),
    }
    for title, fit in OURS.items():
        clean = None
        for kind, (count, change) in kinds.items():
            losses, expected = np.zeros((2, len(splits)))
            for index, (train, test) in enumerate(splits):
                rows = np.repeat(np.arange(len(train.y)), rng.geometric(1 / count, len(train.y)))
                model, expected[index] = fit(change(train.take(rng.permutation(rows))))
                losses[index] = _loss(model, change(test)) / (
                    1 if test.n_classes else 2
                )  # fits halve squares
            clean = losses if clean is None else clean
            yield {
                "Fit": title,
                "Each row": kind,
                "Loss to clean": f"{gmean(losses / clean):.3f}",
                "Worst table": f"{max(losses / clean):.3f}",
                "`held_out_loss_` to test loss": f"{np.median(expected / losses):.2f}",
                "Range": f"{min(expected / losses):.2f} to {max(expected / losses):.2f}",
            }


def _hold_out(kind: str, values: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole groups, or the latest rows."""
    if kind == "groups":
        return next(GroupShuffleSplit(1, test_size=share, random_state=seed).split(values, groups=values))
    is_late = values >= np.sort(values)[round((1 - share) * len(values))]
    return np.flatnonzero(~is_late), np.flatnonzero(is_late)


def _structured_splits(folder: Path, entry: dict[str, Any]) -> Iterator[tuple[Rows, Rows, str, np.ndarray]]:
    """Few groups get ten splits, as one is noisy. A time stays among the columns, and a group does not."""
    table = load_rows(folder, entry["name"])
    kind, column = ("groups", entry["group"]) if "group" in entry else ("time", entry["time"])
    values = table.X[column].to_numpy()
    if kind == "groups":
        table = table._replace(X=table.X.drop(columns=column))
    for seed in range(10 if kind == "groups" and len(set(values)) < FEW_GROUPS else 1):
        train, test = _hold_out(kind, values, TEST_SHARE, seed)
        yield table.take(train), table.take(test), kind, values[train]


def structure(folder: Path) -> Iterator[Row]:
    for entry in json.loads((folder / "datasets.json").read_bytes()):
        if entry["task"] == "ranking" or not entry.keys() & {"group", "time"}:
            continue
        ratios: dict[str, list[float]] = {title: [] for title in OURS}
        for train, test, kind, values in _structured_splits(folder, entry):
            stopped = fit_lightgbm(*map(train.take, _hold_out(kind, values, VALIDATION_SHARE, 0)))
            peer = _loss(
                fit_lightgbm(train, n_estimators=round(REFIT_ROUNDS * stopped.best_iteration_)), test
            )
            for title, fit in OURS.items():
                ratios[title].append(_loss(fit(train, **{kind: values})[0], test) / peer)
        yield {"Table": entry["name"], "Given": f"`{kind}`"} | {
            title: f"{gmean(found):.3f}" for title, found in ratios.items()
        }


def noise(_: Path) -> Iterator[Row]:
    """Targets drawn apart from their 20 columns: numbers, two classes and three, at 1,000 and 10,000 rows."""
    rng, splits = np.random.default_rng(0), []
    for n_rows in (1000, 10_000):
        for n_classes in (0, 2, 3):
            size = n_rows + 20_000
            y = rng.integers(n_classes, size=size) if n_classes else rng.normal(size=size)
            X = pd.DataFrame(rng.normal(size=(size, 20))).add_prefix("x")
            splits.append(Rows(X, y, n_classes).split(20_000, 0))
    for title, fit in OURS.items():
        ratios = []
        for train, test in splits:
            best = np.bincount(train.y) / len(train.y) if train.n_classes else train.y.mean()
            ratios.append(_loss(fit(train)[0], test) / test.loss(np.array([best] * len(test.y))))
        yield {
            "Fit": title,
            "Loss to a constant": f"{gmean(ratios):.4f}",
            "Worst table": f"{max(ratios):.4f}",
        }


def _shops(n_levels: int, n_classes: int) -> tuple[Rows, Rows]:
    """Levels of Zipf-like frequency with an effect each, an identifier without one, and two numbers."""
    rng, n_rows = np.random.default_rng(n_levels), 30_000
    chances = 1 / (np.arange(n_levels) + 20)
    shop, x = rng.choice(n_levels, n_rows, p=chances / chances.sum()), rng.normal(size=(2, n_rows))
    y = rng.normal(size=n_levels)[shop] * (1 + 0.5 * np.tanh(x[0])) + x[1] + rng.normal(size=n_rows)
    levels = {"shop": pd.Categorical(shop), "user": pd.Categorical(rng.integers(n_levels, size=n_rows))}
    X = pd.DataFrame(levels | {"a": x[0], "b": x[1]})
    return Rows(X, (y > 0).astype(int) if n_classes else y, n_classes).split(TEST_SHARE, 0)


def levels(folder: Path) -> Iterator[Row]:
    tables = {
        name: load_split(folder, name, 0, WHOLE) for name in ("amazon_employee_access", "food_delivery_time")
    }
    tables |= {"Generated, regression": _shops(2000, 0), "Generated, two classes": _shops(5000, 2)}
    peer = PEERS["catboost"]
    for name, (train, test) in tables.items():
        model = peer.fit(train._replace(X=peer.encode(train.X)))
        ratio = _loss(_trainer(train)[0], test) / _loss(model, test._replace(X=peer.encode(test.X)))
        most = train.X.select_dtypes("category").nunique().max()
        yield {"Table": name, "Most levels": f"{most:,}", "Loss to CatBoost": f"{ratio:.3f}"}


PARTS = {part.__name__: part for part in (repeats, structure, noise, levels)}


def main() -> None:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument(
        "--data", type=Path, required=True, help="a folder of Parquet tables, with a datasets.json"
    )
    options = parser.parse_args()
    table = list(PARTS[options.part](options.data))
    publish(f"untidy_{options.part}", table, f"{PROGRAM} {options.part} --data DIR")


if __name__ == "__main__":
    main()
