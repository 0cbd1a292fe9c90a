"""The command line: its options, and the checks made before any work."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from importlib.metadata import version
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

import typer
from joblib import cpu_count
from rich.console import Console

from screening_plugins._extras import require
from screening_plugins._files import replacing
from screening_plugins.data.files._names import listed
from screening_plugins.native._common import count_threads

from ._cautions import find_cautions
from ._contenders import CONSTANT, CONTENDERS, TRAINER, TUNED, WITH_FEATURES, Entry
from ._folds import default_folds, make_folds
from ._hosts import FitOptions
from ._inspect import read_derived
from ._metrics import choose_metric
from ._predicting import write_predictions
from ._problem import TableProblem, read_problem
from ._results import Contest
from ._sample import Sample
from ._saving import fit_whole
from ._schedule import run_contenders
from ._source import DEFAULT_MAX_ROWS, Source
from ._summary import Summary, summarize
from ._target import FEWEST_ROWS
from ._terminal import print_problem, print_remarks, print_summary

INTERRUPTED = 130
DEMO_FOLDS, MINUTES = 3, 4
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


Decimal = Annotated[str | None, _option("The decimal mark, '.' or ','.", "MARK", READING)]
DateFormat = Annotated[str | None, _option("Such as '%d/%m/%Y'.", "FORMAT", READING)]
Sheet = Annotated[str | None, _option("By default, the one that has the columns.", "NAME", READING)]
Missing = Annotated[list[str] | None, _option("Such as -999, or age=-1 for one column.", "VALUE", READING)]
Encoding = Annotated[str, _option("Of a CSV file, such as cp1252.", "NAME", READING)]


@app.command("fit", help="Fit the trainer, or the best of the contenders in --only, and save it.")
@app.command("compare")
def _compare_or_fit(
    context: typer.Context,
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
    save: Annotated[Path | None, _option("Fit the advised model on all rows, and save it.", "MODEL")] = None,
    report: Annotated[Path | None, _option("Write one self-contained HTML page.", "FILE")] = None,
    json_path: Annotated[
        Path | None, typer.Option("--json", help="Write the figures.", metavar="FILE")
    ] = None,
    tuned: Annotated[
        bool, typer.Option("--tuned", help="Add LightGBM under 20 Optuna trials.", rich_help_panel=RUN)
    ] = False,
    features: Annotated[
        bool, typer.Option("--features", help="For fit: derive columns, such as ratios.", rich_help_panel=RUN)
    ] = False,
    only: Annotated[
        list[str] | None, _option("Run the contenders with this in their name.", "TEXT", RUN)
    ] = None,
    skip: Annotated[list[str] | None, _option("Skip those with this in their name.", "TEXT", RUN)] = None,
    minutes: Annotated[
        float | None, _option("The time limit; 4 for a comparison.", "N", RUN, min=0, max=10**6)
    ] = None,
    folds: Annotated[
        int | None, _option("By default 5; fewer for a large table.", "N", RUN, min=1, max=20)
    ] = None,
    seed: Annotated[int, _option("Seeds the folds, or fit's trainer.", "N", RUN, min=0, max=2**32 - 1)] = 0,
    threads: Annotated[int | None, _option("For each fit; by default, every core.", "N", RUN, min=1)] = None,
    drop: Annotated[list[str] | None, _column("Leave a column out.", READING)] = None,
    categorical: Annotated[list[str] | None, _column("Read a column as categories.", READING)] = None,
    missing: Missing = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
    max_rows: Annotated[
        int, _option("Sample a longer table.", "N", READING, min=FEWEST_ROWS)
    ] = DEFAULT_MAX_ROWS,
) -> None:
    """Cross-validate XGBoost, LightGBM, CatBoost and this package on your table, and say which to use."""
    console, is_fit = _console(), context.info_name == "fit"
    n_threads = threads or min(count_threads(None), cpu_count(only_physical_cores=True))

    def make_contest(sample: Sample) -> Contest:
        n_folds = folds or (DEMO_FOLDS if table is None else default_folds(len(sample)))
        return Contest(sample, make_folds(sample, n_folds, seed, chosen, problem.notes), chosen, options)

    with _mistakes():
        if is_fit and not save:
            raise ValueError("Name the model's file with --save.")
        if features and (only or not is_fit):
            raise ValueError("--features is for fit, in place of --only. Otherwise, pass --only features.")
        usual = [(WITH_FEATURES if features else TRAINER).name] if is_fit else []
        entries = _choose(only or usual, skip or [], tuned)
        _check_outputs([table], [save, report, json_path])
        _import_libraries(entries, report is not None)
        reading = {one.name: context.params[one.name] for one in fields(Source)[1:]}
        problem = read_problem(Source(str(table) if table else None, **reading))
        chosen = choose_metric(metric, problem.sample.task)
        if save and entries == [CONSTANT]:
            raise ValueError("A constant is not saved. Choose another contender.")
        options, cautions = FitOptions(n_threads, metric=chosen), find_cautions(problem)
        if save and is_fit and not (entries[1:] or folds or report or json_path):
            if minutes is not None and not (minutes and entries[0] in (TRAINER, WITH_FEATURES)):
                raise ValueError("A single fit takes --minutes only for the trainer, and only above 0.")
            print_problem(console, problem, None, cautions)
            given = {"random_state": seed} | ({} if minutes is None else {"time_limit": 60 * minutes})
            return _save(console, entries[0], problem, replace(options, for_trainer=given), save)
        minutes = MINUTES if minutes is None else minutes
        contest = make_contest(problem.sample)
        print_problem(console, problem, contest, cautions)
        contest, results = run_contenders(entries, contest, make_contest, minutes)
    interrupted = len(results) < len(entries)
    run = {"seed": seed, "minutes": minutes, "interrupted": interrupted, "cautions": cautions}
    summary = summarize(problem, contest, results, run, explain=bool(report or json_path) and not interrupted)
    print_summary(console, summary)
    if summary["contenders"]:
        _write_outputs(console, summary, json_path, report)
    ranked = [summary["verdict"]["use"], *(figures["name"] for figures in summary["contenders"])]
    advised = [entry for name in ranked for entry in entries if entry.name == name and entry is not CONSTANT]
    if save and advised and not interrupted:
        with _mistakes():
            _save(console, advised[0], problem, options, save)
    elif save:
        console.print(f"Did not write {save}.", style="yellow")
    raise typer.Exit(INTERRUPTED if interrupted else 0 if (advised if save else summary["contenders"]) else 1)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="What fit or compare --save wrote.")],
    table: Annotated[Path, typer.Argument(help="A CSV, .xlsx or Parquet file of new rows.")],
    output: Annotated[
        Path | None, _option("A .csv or .parquet file; by default, CSV is printed.", "FILE")
    ] = None,
    missing: Missing = None,
    decimal: Decimal = None,
    date_format: DateFormat = None,
    encoding: Encoding = "utf-8",
    sheet: Sheet = None,
) -> None:
    """Write a table's rows with a saved model's predictions. It is read as the training table was."""
    console = _console(stderr=output is None)
    with _mistakes():
        _check_outputs([model, table], [output])
        notation = {"decimal": decimal, "date_format": date_format, "missing": missing or ()}
        n_rows, reading = write_predictions(model, table, output, encoding=encoding, sheet=sheet, **notation)
    print_remarks(console, reading.notes, reading.cautions)
    if output:
        console.print(f"Wrote {output}. Rows: {n_rows:,}.")


def _console(stderr: bool = False) -> Console:
    """Column names are the user's text: never markup, and never a reason to fail on a narrow encoding."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


@contextmanager
def _mistakes() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as under `| head`, which typer ends quietly
        raise
    except (ValueError, ModuleNotFoundError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(2) from error


def _save(console: Console, entry: Entry, problem: TableProblem, options: FitOptions, path: Path) -> None:
    console.print(f"Fitting {entry.name} on {len(problem.sample):,} rows")
    model = fit_whole(entry, problem, options)
    model.save(path)
    if added := read_derived(model):
        console.print(f"It added {listed(added)}.")
    console.print(f"Wrote {path}")


def _choose(only: Sequence[str], skip: Sequence[str], tuned: bool) -> list[Entry]:
    def matching(texts: Sequence[str]) -> list[Entry]:
        """A whole name means that contender alone."""
        names, folded = {entry.name.casefold(): entry for entry in CONTENDERS}, [*map(str.casefold, texts)]
        parts = [text for text in folded if text not in names]
        return [
            entry for name, entry in names.items() if name in folded or any(part in name for part in parts)
        ]

    for text in (*only, *skip):
        if not matching([text]):
            names = "; ".join(entry.name for entry in CONTENDERS)
            raise ValueError(
                f"No contender has {text!r} in its name. They are: {names}. --tuned adds one more."
            )
    entries = [entry for entry in matching(only or [""]) if entry not in matching(skip)] + [TUNED] * tuned
    if not entries:
        raise ValueError("--skip leaves no contender to run.")
    return entries


def _check_outputs(inputs: Sequence[Path | None], outputs: Sequence[Path | None]) -> None:
    """Fail now, and not after minutes of work."""
    taken = [path.resolve() for path in filter(None, inputs)]
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(
                f"{path} is given twice, and writing it would overwrite an input or another output."
            )
        taken.append(path.resolve())
        try:
            if path.is_fifo() or path.is_char_device():
                continue
            TemporaryFile(dir=taken[-1].parent).close()
            if path.exists():
                path.open("a").close()
        except OSError as error:
            raise ValueError(f"{path} cannot be written: {error.strerror}.") from error


def _import_libraries(entries: Sequence[Entry], report: bool) -> None:
    """A missing library is named before the work, and no fit's time includes an import."""
    names = " ".join(entry.name for entry in entries).lower()
    hosts = [host for host in ("xgboost", "lightgbm", "catboost") if host in names]
    others = ["optuna"] * (TUNED in entries) + ["matplotlib", "jinja2"] * report
    for module in (*hosts, *others, *(f"screening_plugins.{host}" for host in hosts)):
        require(module, "compare")


def _write_outputs(console: Console, summary: Summary, json_path: Path | None, report: Path | None) -> None:
    def write(path: Path, text: str) -> None:
        with _mistakes(), replacing(path) as file:
            file.write(text.encode())
        console.print(f"Wrote {path}")

    if json_path:
        write(json_path, json.dumps(summary, indent=1) + "\n")
    if report:
        from ._report import render_report

        write(report, render_report(summary))
    else:
        console.print("--report FILE adds plots, and the code that fits the winner.", style="dim")
