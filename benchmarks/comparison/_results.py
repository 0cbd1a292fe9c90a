"""The raw rows, one a fit, appended to a CSV file as each ends so that a stopped run loses nothing."""

import csv
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks._publish import RESULTS

RAW = RESULTS / "comparison.csv"
KEY = ["contender", "table", "split", "rows"]
COLUMNS = [*KEY, "loss", "seconds", "rounds", "leaves", "failure"]


def read_results(path: Path = RAW) -> pd.DataFrame:
    """The latest row for each key. `rows` counts the training and test parts together."""
    if not path.exists():
        return pd.DataFrame(columns=COLUMNS)
    return pd.read_csv(path).drop_duplicates(KEY, keep="last")


def append_result(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(
            {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in row.items()}
        )


def forget_results(path: Path, contenders: Collection[str]) -> None:
    results = read_results(path)
    kept = results[~results["contender"].isin(contenders)].astype({"rounds": "Int64", "leaves": "Int64"})
    kept.sort_values(KEY).to_csv(path, index=False, lineterminator="\n")
