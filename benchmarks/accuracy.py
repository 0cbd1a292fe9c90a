"""The default trainer's test loss, CPU time and size against its peers'. Fits only what the cache lacks."""

import argparse
import json
import sys
import traceback
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from benchmarks._accuracy_report import by_table, summary
from benchmarks._contenders import CONTENDERS, PEERS, Contender
from benchmarks._measure import Cache, measure
from benchmarks._publish import ROOT, markdown_table, publish
from benchmarks._splits import ROWS, load_split

PROGRAM = "python -m benchmarks.accuracy"


def default_tables(folder: Path | str) -> list[str]:
    """The folder's TabArena members, or all its tables if it marks none, the smallest first."""
    entries = json.loads((Path(folder) / "datasets.json").read_bytes())
    entries = [entry for entry in entries if entry.get("tabarena")] or entries
    entries.sort(key=lambda entry: min(entry["rows"], ROWS) * entry["features"])
    return [entry["name"] for entry in entries]


def run(
    contenders: Mapping[str, Contender], folder: Path | str, tables: Sequence[str], splits: int, cache: Cache
) -> int:
    """Fit what the cache lacks, and return the number of fits that failed."""
    failures = 0
    for name, split, table in product(contenders, range(splits), tables):
        if cache.path(name, table, split).exists():
            continue
        label = f"{name} on {table}, split {split}"
        train, test = load_split(folder, table, split, cache.rows)
        try:
            figures = measure(contenders[name], train, test)
        except Exception:  # One fault must not end a run of an hour. The next run tries it again.
            print(f"{label}: {traceback.format_exc()}", file=sys.stderr)
            failures += 1
        else:
            cache.write(name, table, split, figures)
            print(f"{label}: loss {figures['loss']:.5g} in {figures['fit_seconds']:.2f} s", file=sys.stderr)
    return failures


def _publish(results: pd.DataFrame, command: str) -> None:
    results = results[results["contender"].isin(CONTENDERS)]
    raw = json.loads(results.to_json(orient="records"))
    publish("accuracy_tables", by_table(results), command)
    publish("accuracy", summary(results), command, raw=raw)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder of Parquet tables, with a datasets.json")
    add("--cache", type=Path, default=ROOT / "build" / "accuracy", help="by default, build/accuracy")
    add("--tables", nargs="+", help="by default, the TabArena members, or all if none is marked")
    add("--rows", type=int, default=ROWS, help="cut each table to this many rows, test rows included")
    add("--splits", type=int, default=1, help="seeded splits of each table")
    add("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS, help="fit only these; none just reports")
    add("--fresh", action="store_true", help="fit this package's contenders again; never a peer")
    add("--label", default="trainer", help="keep the trainer's results under this name, to compare versions")
    add("--publish", action="store_true", help="rewrite the manual's tables and benchmarks/results")
    options = parser.parse_args(arguments)
    if options.label != "trainer" and (options.label in CONTENDERS or options.publish):
        parser.error("--label takes a new name, and its results are not published.")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    tables = options.tables or default_tables(options.data)
    cache = Cache(options.cache, options.rows)
    contenders = {options.label if name == "trainer" else name: CONTENDERS[name] for name in options.only}
    if options.fresh:
        for key in product(contenders.keys() - PEERS.keys(), tables, range(options.splits)):
            cache.path(*key).unlink(missing_ok=True)
    failures = run(contenders, options.data, tables, options.splits, cache)

    results = cache.read(tables, options.splits)
    if not summary(results, options.label):
        print(f"The cache holds no split with both {options.label!r} and another contender.")
    elif options.publish:
        flags = f" --tables {' '.join(tables)}" if options.tables else ""
        _publish(results, f"{PROGRAM} --data DIR{flags} --rows {options.rows} --splits {options.splits}")
    else:
        print(*(markdown_table(view(results, options.label)) for view in (by_table, summary)), sep="\n\n")
    if failures:
        sys.exit(f"{failures} of the fits failed.")


if __name__ == "__main__":
    main()
