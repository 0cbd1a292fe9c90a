"""The benchmarks' public tables, from a folder or from OpenML, and their seeded splits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import fetch_openml

from screening_plugins.compare._sample import Sample
from screening_plugins.compare._target import FEWEST_ROWS_OF_A_CLASS

SAMPLE_ROWS = 12_000
TEST_SHARE = 0.2

# OpenML's name and version, and the columns to drop. It holds no copy of our word and basket matrices.
OPENML = {
    "abalone": ("abalone", 1, ()),
    "adult": ("adult", 2, ()),
    "ames_housing": ("ames_housing", 1, ()),
    "bank_marketing": ("bank-marketing", 1, ("V12",)),  # the call's duration, known only afterwards
    "bike_sharing": ("Bike_Sharing_Demand", 2, ()),
    "california_housing": ("houses", 1, ()),
    "churn": ("churn", 1, ("phone_number",)),
    "diamonds": ("diamonds", 1, ()),
    "kr_vs_kp": ("kr-vs-kp", 1, ()),
    "letter": ("letter", 1, ()),
    "magic_gamma": ("MagicTelescope", 1, ()),
    "nursery": ("nursery", 1, ()),
    "phoneme": ("phoneme", 1, ()),
    "pol": ("pol", 1, ()),
    "sick": ("sick", 1, ("TBG", "TBG_measured")),
    "spambase": ("spambase", 1, ()),
    "splice": ("splice", 1, ()),
    "tic_tac_toe": ("tic-tac-toe", 1, ()),
    "wine_quality": ("wine_quality", 1, ()),
}
REGRESSION = {
    "abalone",
    "ames_housing",
    "bike_sharing",
    "california_housing",
    "diamonds",
    "pol",
    "wine_quality",
}
MOST_UNDECLARED_CLASSES = 30


def _is_regression(folder: Path, name: str, target: pd.Series) -> bool:
    index = folder / "datasets.json"
    for entry in json.loads(index.read_text(encoding="utf-8")) if index.exists() else []:
        if entry["name"] == name:
            return entry["task"] == "regression"
    return target.dtype.kind == "f" or (
        target.dtype.kind in "iu" and target.nunique() > MOST_UNDECLARED_CLASSES
    )


def load_table(folder: Path | str | None, name: str) -> Sample:
    """The whole table. In a folder it is NAME.parquet, with the label in the column `target`."""
    if folder is None:
        openml_name, version, dropped = OPENML[name]
        X, target = fetch_openml(openml_name, version=version, as_frame=True, return_X_y=True)
        X, regression = X.drop(columns=list(dropped), errors="ignore"), name in REGRESSION
    else:
        X = pd.read_parquet(Path(folder) / f"{name}.parquet")
        target = X.pop("target")
        regression = _is_regression(Path(folder), name, target)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    if regression:
        return Sample(X, target.astype(float).to_numpy(), 0)
    splittable = target.groupby(target, observed=True).transform("size") >= FEWEST_ROWS_OF_A_CLASS
    classes, codes = np.unique(target[splittable].to_numpy(), return_inverse=True)
    return Sample(X[splittable].reset_index(drop=True), codes, len(classes))


def split_table(table: Sample, split: int, rows: int | None = SAMPLE_ROWS) -> tuple[Sample, Sample]:
    """Training and test parts of a shuffled sample of at most `rows` rows. `split` seeds both draws."""
    if rows is not None and len(table) > rows:
        _, table = table.split(rows, split)
    return table.split(TEST_SHARE, split)


def load_split(
    folder: Path | str | None, name: str, split: int = 0, rows: int | None = SAMPLE_ROWS
) -> tuple[Sample, Sample]:
    return split_table(load_table(folder, name), split, rows)
