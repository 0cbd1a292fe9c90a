"""Fits every contender that the cache lacks, then rewrites the callbacks' tables in docs/benchmarks.md."""

import argparse
from fnmatch import fnmatchcase
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks._tables import load_table, table_names

from ._plan import METHODS, noise_tables
from ._report import write_docs
from ._results import RAW, forget_results, read_results
from ._run import run


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparison", description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="a folder of Parquet tables; by default they come from OpenML"
    )
    parser.add_argument(
        "--results", type=Path, help="the cache of raw rows; by default in benchmarks/results"
    )
    parser.add_argument(
        "--only", default="*", metavar="PATTERN", help="fit only these, such as 'xgboost/*/d6'"
    )
    parser.add_argument("--ours", action="store_true", help="forget this package's rows and fit them again")
    parser.add_argument("--workers", type=int, default=1, help="fits at a time, each on one thread")
    parser.add_argument("--no-fit", action="store_true", help="only write the docs from the cache")
    options = parser.parse_args()
    # OpenML's copies differ in detail from the ones behind the committed rows, so the two never mix.
    path = options.results or (RAW if options.data or options.no_fit else RAW.with_stem("comparison_openml"))
    methods = [method for method in METHODS if fnmatchcase(method.name, options.only)]
    methods = [method for method in methods if method.ours or not options.ours]
    if not methods:
        parser.error(f"No contender matches. They are: {', '.join(method.name for method in METHODS)}.")
    if not options.no_fit:
        tables = {name: load_table(options.data, name) for name in table_names(options.data)} | noise_tables()
        if options.ours:
            forget_results(path, [name for method in methods for name in method.names])
        with threadpool_limits(1):
            run(methods, tables, path, options.workers)
    write_docs(read_results(path), parser.prog + (" --data DIR" if options.data or options.no_fit else ""))


if __name__ == "__main__":
    main()
