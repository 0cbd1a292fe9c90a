"""The command line: its options, and the checks made before any work."""

import json
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any

import typer
from joblib import cpu_count
from rich.console import Console

from screening_plugins.common._extras import require
from screening_plugins.native._common import count_threads

from ._contenders import CONTENDERS, TUNED, Entry
from ._file import InputError
from ._folds import make_folds
from ._hosts import Settings
from ._problem import DEFAULT_MAX_ROWS, FEWEST_ROWS, Source, read_problem
from ._schedule import run_contenders
from ._summary import Summary, summarize
from ._terminal import print_problem, print_summary

INTERRUPTED = 130
LARGE_ROWS = 10_000  # Above this, three folds are steady enough, and five of CatBoost try anyone's patience.
READING = "Reading the table"

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        print(version("screening-plugins"))
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Split screening and certified conjunctions for XGBoost, LightGBM and CatBoost."""


def _option(text: str, metavar: str, panel: str | None = None, **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel, **limits)


@app.command()
def compare(
    table: Annotated[
        Path | None, typer.Argument(help="A CSV or Parquet file. Leave it out for a demo.")
    ] = None,
    target: Annotated[str | None, _option("The column to predict.", "COLUMN")] = None,
    report: Annotated[Path | None, _option("Write one self-contained HTML page.", "FILE")] = None,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Write the figures.", metavar="FILE")
    ] = None,
    tuned: Annotated[bool, typer.Option("--tuned", help="Add LightGBM under 20 Optuna trials.")] = False,
    only: Annotated[list[str] | None, _option("Run the contenders with this in their name.", "TEXT")] = None,
    skip: Annotated[list[str] | None, _option("Skip the contenders with this in their name.", "TEXT")] = None,
    minutes: Annotated[
        float, _option("Skip contenders that would end later than this.", "N", min=0, max=10**6)
    ] = 4,
    folds: Annotated[int | None, _option("By default 5, or 3 for a large table.", "N", min=2, max=20)] = None,
    seed: Annotated[int, _option("Seeds the folds.", "N", min=0, max=2**32 - 1)] = 0,
    threads: Annotated[
        int | None, _option("Threads for each fit; by default, every core.", "N", min=1)
    ] = None,
    task: Annotated[str, _option("auto, classification or regression.", "TASK", READING)] = "auto",
    drop: Annotated[list[str] | None, _option("Leave a column out.", "COLUMN", READING)] = None,
    categorical: Annotated[
        list[str] | None, _option("Read a column as categories.", "COLUMN", READING)
    ] = None,
    decimal: Annotated[str | None, _option("The decimal mark, '.' or ','.", "MARK", READING)] = None,
    encoding: Annotated[str, _option("utf-8, utf-16 or latin-1.", "NAME", READING)] = "utf-8",
    max_rows: Annotated[
        int, _option("Sample a longer table.", "N", READING, min=FEWEST_ROWS)
    ] = DEFAULT_MAX_ROWS,
) -> None:
    """Cross-validate the hosts with and without screening, and say whether it helps on your table."""
    # Column names are the user's text: never markup, and never a reason to fail on a narrow encoding.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        entries = _choose(only or [], skip or [], tuned)
        _check_outputs(table, [path for path in (report, json_path) if path])
        _import_libraries(entries, report is not None)
        path = None if table is None else str(table)
        names = tuple(drop or ()), tuple(categorical or ())
        problem = read_problem(Source(path, target, task, *names, decimal, encoding, max_rows))
        folds = folds or (3 if table is None or len(problem.sample) > LARGE_ROWS else 5)
        splits = make_folds(problem.sample, folds, seed)
    except (ValueError, ModuleNotFoundError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    settings = Settings(threads or min(count_threads(None), cpu_count(only_physical_cores=True)))
    print_problem(console, problem, folds)
    results = run_contenders(entries, problem.sample, splits, settings, minutes)
    interrupted = len(results) < len(entries)
    run = {"folds": folds, "seed": seed, "threads": settings.threads, "minutes": minutes}
    summary = summarize(problem, results, run | {"interrupted": interrupted})
    print_summary(console, summary)
    if summary["contenders"]:
        _write_outputs(console, summary, json_path, report)
    raise typer.Exit(INTERRUPTED if interrupted else 0 if summary["contenders"] else 1)


def _choose(only: Sequence[str], skip: Sequence[str], tuned: bool) -> list[Entry]:
    def matching(texts: Sequence[str]) -> list[Entry]:
        return [
            entry for entry in CONTENDERS if any(text.casefold() in entry.name.casefold() for text in texts)
        ]

    for text in (*only, *skip):
        if not matching([text]):
            names = ", ".join(entry.name for entry in CONTENDERS)
            raise InputError(
                f"No contender has {text!r} in its name. They are: {names}. --tuned adds one more."
            )
    entries = [entry for entry in matching(only or [""]) if entry not in matching(skip)] + [TUNED] * tuned
    if not entries:
        raise InputError("--skip leaves no contender to run.")
    return entries


def _check_outputs(table: Path | None, outputs: Sequence[Path]) -> None:
    """Fail now, and not after minutes of work."""
    taken = [table.resolve()] if table else []
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(
                f"{path} is given twice, and writing it would overwrite the table or the other output."
            )
        taken.append(path.resolve())
        existed = os.path.lexists(path)
        try:
            path.open("a").close()
        except OSError as error:
            raise InputError(f"{path} cannot be written: {error.strerror}.") from error
        if not existed:
            path.unlink()


def _import_libraries(entries: Sequence[Entry], report: bool) -> None:
    """A missing library is named before the work, and no fit's time includes an import."""
    names = " ".join(entry.name for entry in entries).lower()
    hosts = [host for host in ("xgboost", "lightgbm", "catboost") if host in names]
    others = ["optuna"] * (TUNED in entries) + ["matplotlib", "jinja2"] * report
    for module in (*hosts, *others, *(f"screening_plugins.{host}" for host in hosts)):
        require(module, "compare")


def _write_outputs(console: Console, summary: Summary, json_path: Path | None, report: Path | None) -> None:
    if json_path:
        json_path.write_text(json.dumps(summary, indent=1) + "\n", encoding="utf-8")
        console.print(f"Wrote {json_path}")
    if report:
        from ._report import render_report

        report.write_text(render_report(summary), encoding="utf-8")
        console.print(f"Wrote {report}")
