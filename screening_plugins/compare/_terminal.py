"""What the command prints. The verdict comes last, where the eye rests."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ._problem import Problem
from ._results import Contest
from ._summary import Summary, describe, shortfalls, table_rows


def _print_cautions(console: Console, cautions: list[str]) -> None:
    for caution in cautions:
        console.print(f"Caution: {caution}", style="yellow")


def print_problem(console: Console, problem: Problem, contest: Contest, cautions: list[str]) -> None:
    console.print(f"{problem.name}. {describe(problem, contest)}")
    for note in problem.notes:
        console.print(f"Note: {note}")
    _print_cautions(console, cautions)


def print_summary(console: Console, summary: Summary) -> None:
    if summary["contenders"]:
        _print_table(console, summary)
        _print_verdict(console, summary["verdict"])
        _print_cautions(console, summary["cautions"])
    # Beside the verdict, which a skipped rival might have changed.
    for line in shortfalls(summary):
        console.print(line, style="yellow")


def _print_table(console: Console, summary: Summary) -> None:
    headings, *rows = table_rows(summary)
    columns = [Column(heading, justify="right", overflow="fold") for heading in headings[1:]]
    table = Table(headings[0], *columns, box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for row, figures in zip(rows, summary["contenders"], strict=True):
        table.add_row(*row, style="cyan" if figures["ours"] else None)
    console.print(table)


def _print_verdict(console: Console, verdict: Summary) -> None:
    for sentence in verdict["details"]:
        console.print(sentence, style="dim")
    console.print("\n" * bool(verdict["details"]) + verdict["headline"], style="bold")
    for label, sentence in verdict["points"].items():
        console.print(f"  {label:<8}{sentence}")
