"""The default fit on one thread and on several: `python -m benchmarks.cores FOLDER`, on an idle machine."""

import argparse
import json
import time
from pathlib import Path

import pandas as pd
from joblib import cpu_count

from benchmarks._publish import publish
from benchmarks._splits import Rows, load_split
from screening_plugins import ScreeningClassifier, ScreeningRegressor

FEWEST_ROWS = 1000


def seconds(train: Rows, n_jobs: int) -> float:
    model, start = (
        (ScreeningClassifier if train.n_classes else ScreeningRegressor)(n_jobs=n_jobs),
        time.perf_counter(),
    )
    model.fit(train.X, train.y)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of Parquet files and their datasets.json")
    parser.add_argument("--threads", type=int, default=cpu_count())
    arguments, raw = parser.parse_args(), []
    for entry in json.loads((arguments.folder / "datasets.json").read_text(encoding="utf-8")):
        if (
            entry.get("tabarena")
            and len((train := load_split(arguments.folder, entry["name"])[0]).y) >= FEWEST_ROWS
        ):
            one, many = (min(seconds(train, n_jobs) for _ in range(2)) for n_jobs in (1, arguments.threads))
            raw.append({"table": entry["name"], "one": one, "many": many, "gain": one / many})
    found = pd.DataFrame(raw)
    row = {
        "TabArena tables": len(found),
        "Median seconds, 1 thread": found.one.median(),
        f"{arguments.threads} threads": found.many.median(),
        "Times as fast: median": found.gain.median(),
        "Least": found.gain.min(),
    }
    publish("cores", [row], "python -m benchmarks.cores FOLDER", raw=raw)


if __name__ == "__main__":
    main()
