"""Measures a contender on a split, and keeps the result in a file of its own."""

import json
import time
from collections.abc import Callable, Collection
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks._contenders import PEERS, Contender, predict
from benchmarks._splits import ROWS, Rows

KEY = ["contender", "table", "split"]
FIGURES = ["loss", "fit_seconds", "leaves", "predict_seconds", "predict_one_seconds"]
TIMING_SECONDS = 0.05


def _seconds_a_call(call: Callable[[], object]) -> float:
    """The mean CPU time over many calls, since the clock may tick only every few milliseconds."""
    calls, start = 0, time.process_time()
    while (seconds := time.process_time() - start) < TIMING_SECONDS:
        call()
        calls += 1
    return seconds / calls


def measure(contender: Contender, train: Rows, test: Rows) -> dict[str, Any]:
    """The test loss, the leaves, and the CPU seconds to fit, to predict the test rows and to predict one."""
    package = import_module(contender.package)  # before the clock starts, and before its threads are limited
    train = train._replace(X=contender.encode(train.X))
    X, one_row = contender.encode(test.X), contender.encode(test.X.iloc[:1])
    with threadpool_limits(1):
        if contender.compiles:
            contender.fit(train)
        start = time.process_time()
        model = contender.fit(train)
        fit_seconds = time.process_time() - start
        return {
            "loss": test.loss(predict(model, X, test.n_classes)),
            "fit_seconds": fit_seconds,
            "leaves": contender.count_leaves(model) if contender.count_leaves else None,
            "predict_seconds": _seconds_a_call(lambda: predict(model, X, test.n_classes)),
            "predict_one_seconds": _seconds_a_call(lambda: predict(model, one_row, test.n_classes)),
            "version": getattr(package, "__version__", None),
        }


class Cache:
    """FOLDER/ROWS/peers/CONTENDER/TABLE.SPLIT.json, with this package's results under `ours` instead."""

    def __init__(self, folder: Path | str, rows: int = ROWS) -> None:
        self.rows = rows
        self.folder = Path(folder) / str(rows)

    def path(self, contender: str, table: str, split: int) -> Path:
        return self.folder / ("peers" if contender in PEERS else "ours") / contender / f"{table}.{split}.json"

    def write(self, contender: str, table: str, split: int, figures: dict[str, Any]) -> None:
        path = self.path(contender, table, split)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        record = dict(zip(KEY, (contender, table, split), strict=True)) | figures
        unfinished.write_text(json.dumps(record), encoding="utf-8")
        unfinished.replace(path)

    def read(self, tables: Collection[str], splits: int = 1) -> pd.DataFrame:
        """A row for each contender on each of these tables' first splits."""
        records = [json.loads(path.read_bytes()) for path in sorted(self.folder.glob("*/*/*.json"))]
        wanted = [record for record in records if record["table"] in tables and record["split"] < splits]
        return pd.DataFrame(wanted, columns=[*KEY, *FIGURES, "version"]).astype(dict.fromkeys(FIGURES, float))
