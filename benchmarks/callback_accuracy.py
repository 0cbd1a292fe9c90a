"""Both callbacks against their host stopped early, on large tables and under other objectives."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks import _callback_problems as problems
from benchmarks._callback_fits import HOSTS, measure
from benchmarks._publish import publish

PROGRAM = "python -m benchmarks.callback_accuracy"
LARGE_TABLE, RANKING_SPLITS = 100_000, 3


def cases(folder: Path) -> Iterator[tuple[str, str, problems.Problem]]:
    """The row of the report in which each counts, its table, and the problem."""
    for name, entry in problems.catalogue(folder).items():
        if entry["rows"] > LARGE_TABLE:
            task = "poisson" if "Poisson" in entry.get("notes", "") else None
            yield "large tables", name, problems.plain(folder, name, 0, entry["rows"], task)
        if entry["task"] == "regression" and entry.get("tabarena"):
            for task in "absolute error", "quantile 0.9":
                yield task, name, problems.plain(folder, name, 0, task=task)
        elif entry["task"] == "survival":
            for task in "Cox", "AFT":
                yield "survival", name, problems.structured(folder, name, 0, task)
        elif entry["task"] == "ranking":
            for split in range(RANKING_SPLITS):
                yield "ranking", name, problems.structured(folder, name, split)


def main() -> None:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    parser.add_argument("data", type=Path, metavar="DIR", help="Parquet tables, with a datasets.json")
    with threadpool_limits(1):
        raw = [
            {"case": case, "table": table, "host": host} | measure(host, problem)
            for case, table, problem in cases(parser.parse_args().data)
            for host in HOSTS
            if problem.objective(host)
        ]
    table = [
        {"Case": case, "Tables": rows.table.nunique()}
        | {host: f"{gmean(own.loss) - 1:+.1%}, {gmean(own.time):.1f}x" for host, own in rows.groupby("host")}
        for case, rows in pd.DataFrame(raw).groupby("case")
    ]
    publish("callback_accuracy", table, f"{PROGRAM} DIR", raw=raw)


if __name__ == "__main__":
    main()
