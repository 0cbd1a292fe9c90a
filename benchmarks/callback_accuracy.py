"""Both callbacks' test loss and CPU time, against the same host stopped early. Fits what the cache lacks."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks import _callback_problems as problems
from benchmarks._callback_fits import HOSTS, measure
from benchmarks._publish import ROOT, markdown_table, publish
from benchmarks.accuracy import default_tables

PROGRAM = "python -m benchmarks.callback_accuracy"
PEERS = {"early": "early stopping", "bagged": "bagged and refitted"}
LARGE_TABLE, GENERATED_ROWS, N_SPLITS = 100_000, 400_000, 3


class Case(NamedTuple):
    """The cases of one `row` are averaged in the report."""

    row: str
    table: str
    load: Callable[[int], problems.Problem]
    peers: Sequence[str] = ("early",)
    n_splits: int = 1
    depth: int = 6


def small(folder: Path) -> Iterator[Case]:
    for depth, name in product((6, 3, 10), default_tables(folder)):
        load = partial(problems.plain, folder, name)
        yield Case(f"depth {depth}", name, load, ("early", "bagged"), N_SPLITS if depth == 6 else 1, depth)


def large(folder: Path) -> Iterator[Case]:
    for name, entry in problems.catalogue(folder).items():
        if entry["rows"] > LARGE_TABLE:
            task = "poisson" if "Poisson" in entry.get("notes", "") else None
            yield Case(name, name, partial(problems.plain, folder, name, rows=entry["rows"], task=task))
    yield Case(
        f"generated, {GENERATED_ROWS:,} rows", "generated", partial(problems.generated, GENERATED_ROWS)
    )


def objectives(folder: Path) -> Iterator[Case]:
    for name, entry in problems.catalogue(folder).items():
        is_plain = name in default_tables(folder)
        tasks = {"ranking": ["ranking"], "survival": ["Cox", "AFT"]}
        tasks["regression"] = ["absolute error", "quantile 0.9"] if is_plain else []
        for task in tasks.get(entry["task"], []):
            load = partial(problems.plain if is_plain else problems.structured, folder, name, task=task)
            yield Case(task, name, load, n_splits=N_SPLITS)


PARTS = {part.__name__: part for part in (small, large, objectives)}


def run(case: Case, cache_folder: Path, is_fresh: bool) -> Iterator[dict[str, Any]]:
    load = cache(case.load)
    for split, host, contender in product(range(case.n_splits), HOSTS, ["callback", *case.peers]):
        if host == "lightgbm" and case.row in ("Cox", "AFT"):
            continue
        key = {"row": case.row, "host": host, "table": case.table, "split": split, "contender": contender}
        path = cache_folder / f"{'.'.join(map(str, key.values()))}.json"
        if not path.exists() or (is_fresh and contender == "callback"):
            path.write_text(json.dumps(measure(contender, host, load(split), case.depth)), encoding="utf-8")
            print(*key.values(), path.read_text(encoding="utf-8"), file=sys.stderr)
        yield key | json.loads(path.read_bytes())


def summary(results: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Geometric means of the callback's figure over the peer's: first over splits, then over tables."""
    for (row, host), part in results.groupby(["row", "host"], sort=False):
        figures = part.pivot_table(["loss", "seconds"], "table", "contender", gmean)
        line = {"": row, "host": host}
        for place, peer in enumerate(name for name in PEERS if name in figures["loss"]):
            losses, times = (figures[name]["callback"] / figures[name][peer] for name in ("loss", "seconds"))
            line[f"loss to {PEERS[peer]}"] = f"{gmean(losses):.3f}"
            if not place:
                line |= {"worst table": f"{losses.max():.3f}"} if len(losses) > 1 else {}
                line["time"] = f"{gmean(times):.2f}"
        yield line


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog=PROGRAM, description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a folder of Parquet tables, with a datasets.json")
    add("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    add("--cache", type=Path, default=ROOT / "build" / "callbacks", help="by default, build/callbacks")
    add("--fresh", action="store_true", help="fit the callbacks again; never a peer")
    add("--publish", action="store_true", help="rewrite the manual's tables and benchmarks/results")
    options = parser.parse_args(arguments)
    options.cache.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        with threadpool_limits(1):
            cases = PARTS[part](options.data)
            raw = [record for case in cases for record in run(case, options.cache, options.fresh)]
        table = list(summary(pd.DataFrame(raw)))
        if options.publish:
            publish(f"callback_{part}", table, f"{PROGRAM} --data DIR --parts {part}")
        else:
            print(markdown_table(table))


if __name__ == "__main__":
    main()
