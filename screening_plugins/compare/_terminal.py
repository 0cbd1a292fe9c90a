"""What the command prints. The verdict comes last, where the eye rests."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from screening_plugins.data.files._names import listed

from ._problem import TableProblem
from ._results import Contest
from ._summary import Summary, describe, shortfalls, table_rows


def print_remarks(console: Console, notes: list[str], cautions: list[str]) -> None:
    for note in notes:
        console.print(f"Note: {note}")
    for caution in cautions:
        console.print(f"Caution: {caution}", style="yellow")


def print_problem(
    console: Console, problem: TableProblem, contest: Contest | None, cautions: list[str]
) -> None:
    console.print(f"{problem.name}. {describe(problem, contest)}")
    print_remarks(console, problem.notes, cautions)


def print_summary(console: Console, summary: Summary) -> None:
    if summary["contenders"]:
        _print_table(console, summary)
        for figures in (figures for figures in summary["contenders"] if figures["features"]):
            added = listed((column["expression"] for column in figures["features"]), 4)
            console.print(f"{figures['name']} added {added}.", style="dim")
        _print_verdict(console, summary["verdict"])
        print_remarks(console, [], summary["cautions"])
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
