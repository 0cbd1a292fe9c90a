"""Default CatBoost after `DerivedFeatures`, OpenFE and autofeat, each on one thread.

autofeat runs only on the regression tables.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from joblib import Memory
from scipy.stats import gmean

from benchmarks._publish import publish
from benchmarks._splits import Rows
from benchmarks.features import derive, loss_and_seconds, split

TABLES = "abalone", "california_housing", "magic_gamma"


def derive_with(tool: str, python: Path, train: Rows, test: Rows) -> tuple[Rows, Rows, float]:
    """The seconds include loading the tool."""
    with tempfile.TemporaryDirectory() as folder:
        paths, start = [Path(folder, f"{name}.parquet") for name in ("train", "test")], os.times()
        train.X.assign(target=train.y).to_parquet(paths[0])
        test.X.to_parquet(paths[1])
        command = [
            python.absolute(),
            Path(__file__).with_name("_feature_peers.py"),
            tool,
            str(train.n_classes),
        ]
        subprocess.run(command, cwd=folder, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
        wide, seconds = map(pd.read_parquet, paths), os.times().children_user - start.children_user
        return train._replace(X=next(wide)), test._replace(X=next(wide)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "python", type=Path, metavar="PYTHON", help="with openfe, autofeat and scikit-learn 1.5"
    )
    parser.add_argument("--cache", help="a folder that keeps the peers' and CatBoost's results between runs")
    arguments = parser.parse_args()
    cached, raw = Memory(arguments.cache, verbose=0).cache, []
    for name in TABLES:
        rows = split(arguments.data, name)
        plain, _ = cached(loss_and_seconds)("CatBoost", *rows)
        for tool in ("DerivedFeatures", "OpenFE", "autofeat")[: 2 if rows[0].n_classes else 3]:
            is_ours = tool == "DerivedFeatures"
            *wide, seconds = derive(*rows) if is_ours else cached(derive_with)(tool, arguments.python, *rows)
            loss = cached(loss_and_seconds)("CatBoost", *wide)[0] / plain
            raw.append({"table": name, "tool": tool, "loss": loss, "seconds": seconds})
            print(raw[-1], flush=True)
    table = [
        {"Tool": tool, **own.set_index("table").loss.round(3), "Mean seconds": round(gmean(own.seconds), 1)}
        for tool, own in pd.DataFrame(raw).groupby("tool")
    ]
    publish("features_peers", table, "python -m benchmarks.features_peers DATA PYTHON", raw=raw)


if __name__ == "__main__":
    main()
