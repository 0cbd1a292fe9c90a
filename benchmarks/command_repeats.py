"""The best loss that `compare` reports on a table resampled to four times its size, over the clean one."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks._publish import publish
from benchmarks._splits import load_split

PROGRAM = "python -m benchmarks.command_repeats"
TABLES = "bank_customer_churn", "heloc", "miami_housing"
ROWS, TIMES = 2000, 4


def _best_loss(table: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source, report = Path(folder, "table.parquet"), Path(folder, "report.json")
        table.to_parquet(source)
        command = Path(sys.executable).with_name("screening-plugins")
        subprocess.run([command, "compare", source, "--target", "target", "--json", report], check=True)
        return json.loads(report.read_bytes())["contenders"][0]["loss"]


def main() -> None:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="a folder of Parquet tables")
    options, rows = parser.parse_args(), []
    for name in TABLES:
        train, _ = load_split(options.data, name)
        clean = train.X.assign(target=train.y).head(ROWS)
        resampled = clean.sample(frac=TIMES, replace=True, random_state=0, ignore_index=True)
        rows.append({"Table": name, "Best loss to clean": f"{_best_loss(resampled) / _best_loss(clean):.3f}"})
    publish("command_repeats", rows, f"{PROGRAM} --data DIR")


if __name__ == "__main__":
    main()
