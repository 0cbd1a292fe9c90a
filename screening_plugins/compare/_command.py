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

from screening_plugins._extras import require
from screening_plugins.native._common import count_threads

from ._cautions import find_cautions
from ._contenders import CONTENDERS, TUNED, Entry
from ._errors import InputError
from ._folds import default_folds, make_folds
from ._hosts import FitOptions
from ._metrics import choose_metric
from ._problem import Problem, read_problem
from ._results import Contest
from ._sample import Sample
from ._schedule import run_contenders
from ._source import DEFAULT_MAX_ROWS, Source
from ._summary import Summary, summarize
from ._target import FEWEST_ROWS
from ._terminal import print_problem, print_summary

INTERRUPTED = 130
DEMO_FOLDS = 3
QUESTION, RUN, READING = "The question", "The run", "Reading the table"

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


def _column(text: str, panel: str = QUESTION) -> Any:
    return _option(text, "COLUMN", panel)


@app.command()
def compare(
    table: Annotated[
        Path | None, typer.Argument(help="A CSV, .xlsx or Parquet file. Leave it out for a demo.")
    ] = None,
    target: Annotated[str | None, _column("The column to predict.")] = None,
    group: Annotated[str | None, _column("Test on other groups, such as new customers.")] = None,
    time: Annotated[str | None, _column("Test on later rows than those that train.")] = None,
    weight: Annotated[str | None, _column("How much each row counts.")] = None,
    exposure: Annotated[
        str | None, _column("What a count is in proportion to, such as years insured.")
    ] = None,
    task: Annotated[str, _option("auto, classification, regression or poisson.", "TASK", QUESTION)] = "auto",
    metric: Annotated[
        str, _option("log_loss, auc or accuracy; rmse, mae or deviance.", "NAME", QUESTION)
    ] = "auto",
    report: Annotated[Path | None, _option("Write one self-contained HTML page.", "FILE")] = None,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Write the figures.", metavar="FILE")
    ] = None,
    tuned: Annotated[
        bool, typer.Option("--tuned", help="Add LightGBM under 20 Optuna trials.", rich_help_panel=RUN)
    ] = False,
    only: Annotated[
        list[str] | None, _option("Run the contenders with this in their name.", "TEXT", RUN)
    ] = None,
    skip: Annotated[list[str] | None, _option("Skip those with this in their name.", "TEXT", RUN)] = None,
    minutes: Annotated[float, _option("The time limit.", "N", RUN, min=0, max=10**6)] = 4,
    folds: Annotated[
        int | None, _option("By default 5; fewer for a large table.", "N", RUN, min=1, max=20)
    ] = None,
    seed: Annotated[int, _option("Seeds the folds.", "N", RUN, min=0, max=2**32 - 1)] = 0,
    threads: Annotated[int | None, _option("For each fit; by default, every core.", "N", RUN, min=1)] = None,
    drop: Annotated[list[str] | None, _column("Leave a column out.", READING)] = None,
    categorical: Annotated[list[str] | None, _column("Read a column as categories.", READING)] = None,
    decimal: Annotated[str | None, _option("The decimal mark, '.' or ','.", "MARK", READING)] = None,
    date_format: Annotated[str | None, _option("Such as '%d/%m/%Y'.", "FORMAT", READING)] = None,
    encoding: Annotated[str, _option("Of a CSV file, such as cp1252.", "NAME", READING)] = "utf-8",
    sheet: Annotated[str | None, _option("By default, the one that has the target.", "NAME", READING)] = None,
    max_rows: Annotated[
        int, _option("Sample a longer table.", "N", READING, min=FEWEST_ROWS)
    ] = DEFAULT_MAX_ROWS,
) -> None:
    """Cross-validate XGBoost, LightGBM, CatBoost and this package on your table, and say which to use."""
    # Column names are the user's text: never markup, and never a reason to fail on a narrow encoding.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    n_threads = threads or min(count_threads(None), cpu_count(only_physical_cores=True))

    def make_contest(sample: Sample) -> Contest:
        n_folds = folds or (DEMO_FOLDS if table is None else default_folds(len(sample)))
        chosen = choose_metric(metric, sample.task)
        return Contest(
            sample,
            make_folds(sample, n_folds, seed, chosen, problem.notes),
            chosen,
            FitOptions(n_threads, metric=chosen),
        )

    try:
        entries = _choose(only or [], skip or [], tuned)
        _check_outputs(table, [path for path in (report, json_path) if path])
        _import_libraries(entries, report is not None)
        source = Source(
            None if table is None else str(table),
            target,
            task=task,
            group=group,
            time=time,
            weight=weight,
            exposure=exposure,
            drop=drop or (),
            categorical=categorical or (),
            decimal=decimal,
            date_format=date_format,
            encoding=encoding,
            sheet=sheet,
            max_rows=max_rows,
        )
        problem = read_problem(source)
        entries = _suitable(entries, problem)
        contest, cautions = make_contest(problem.sample), find_cautions(problem)
        print_problem(console, problem, contest, cautions)
        contest, results = run_contenders(entries, contest, make_contest, minutes)
    except (ValueError, ModuleNotFoundError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error
    interrupted = len(results) < len(entries)
    run = {"seed": seed, "minutes": minutes, "interrupted": interrupted, "cautions": cautions}
    summary = summarize(problem, contest, results, run, explain=bool(report or json_path) and not interrupted)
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
            names = "; ".join(entry.name for entry in CONTENDERS)
            raise InputError(
                f"No contender has {text!r} in its name. They are: {names}. --tuned adds one more."
            )
    entries = [entry for entry in matching(only or [""]) if entry not in matching(skip)] + [TUNED] * tuned
    if not entries:
        raise InputError("--skip leaves no contender to run.")
    return entries


def _suitable(entries: list[Entry], problem: Problem) -> list[Entry]:
    unsuited = [entry for entry in entries if problem.sample.counts and not entry.takes_counts]
    problem.notes.extend(f"Left out {entry.name}, which has no Poisson loss." for entry in unsuited)
    if unsuited == entries:
        raise InputError(f"{unsuited[0].name} has no Poisson loss, and no other contender was chosen.")
    return [entry for entry in entries if entry not in unsuited]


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
    else:
        console.print("--report FILE adds plots, and the code that fits the winner.", style="dim")
