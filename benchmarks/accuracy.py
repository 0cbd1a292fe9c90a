"""Test loss and CPU time of this package's tools and their peers, for the README's table and picture.

Only the baseline and the contenders in --only are fitted, as the tuned ensemble is slow. The others keep
their stored losses. Their times are scaled by the baseline's change, which allows for another machine.
"""

import argparse
import json
import time
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks import _publish
from benchmarks._accuracy_report import BASELINE, HEADLINE, OTHERS, draw, pairs
from benchmarks._contenders import CONTENDERS, OURS, Contender, predict
from benchmarks._splits import ROWS, Rows, load_split

PROGRAM = "python -m benchmarks.accuracy"
LEFT_OUT = "polish_bankruptcy"  # a ratio cuts its loss to a third, probably by an artefact of its making


def default_tables(folder: Path | str) -> list[str]:
    """The folder's TabArena members, or all its tables if it marks none, the smallest first."""
    entries = json.loads((Path(folder) / "datasets.json").read_bytes())
    entries = [entry for entry in entries if entry.get("tabarena")] or entries
    entries.sort(key=lambda entry: min(entry["rows"], ROWS) * entry["features"])
    return [entry["name"] for entry in entries]


def measure(contender: Contender, train: Rows, test: Rows) -> dict[str, Any]:
    package = import_module(contender.package)  # before the clock starts, and before its threads are limited
    train = train._replace(X=contender.encode(train.X))
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if contender.compiles:
            contender.fit(train)
        start = time.process_time()
        model = contender.fit(train)
        seconds = time.process_time() - start
        loss = test.loss(predict(model, contender.encode(test.X), test.n_classes))
    return {"loss": loss, "fit_seconds": seconds, "version": getattr(package, "__version__", None)}


def _seconds(rows: list[dict[str, Any]]) -> float:
    return float(gmean([row["fit_seconds"] for row in rows]))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    parser.add_argument("data", type=Path, metavar="DIR", help="Parquet tables, with a datasets.json")
    parser.add_argument(
        "--only", nargs="+", choices=CONTENDERS, default=OURS, help="by default, this package's"
    )
    options = parser.parse_args(arguments)
    tables = [name for name in default_tables(options.data) if name != LEFT_OUT]
    stored = json.loads((_publish.RESULTS / "accuracy.json").read_bytes())["raw"]
    raw = stored if {row["table"] for row in stored} == set(tables) else []
    for name in dict.fromkeys([BASELINE, *options.only]):
        fresh = [
            {"contender": name, "table": table} | measure(CONTENDERS[name], *load_split(options.data, table))
            for table in tables
        ]
        if name == BASELINE and raw:
            scale = _seconds(fresh) / _seconds([row for row in raw if row["contender"] == name])
            raw = [row | {"fit_seconds": row["fit_seconds"] * scale, "is_scaled": True} for row in raw]
        raw = [row for row in raw if row["contender"] != name] + fresh
        # After each contender, so that a run that is stopped loses little.
        results = pd.DataFrame(raw)
        _publish.publish("accuracy", pairs(results, HEADLINE), f"{PROGRAM} DIR", raw=raw)
        _publish.publish("accuracy_others", pairs(results, OTHERS), f"{PROGRAM} DIR")
        draw(results, _publish.ROOT / "docs" / "loss-and-time.svg")


if __name__ == "__main__":
    main()
