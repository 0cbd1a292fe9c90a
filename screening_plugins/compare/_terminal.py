"""What the command prints."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ._problem import Problem
from ._summary import Summary, table_rows


def print_problem(console: Console, problem: Problem, n_folds: int) -> None:
    sample = problem.sample
    task = f"{sample.task} classification" if sample.n_classes else sample.task
    console.print(
        f"{problem.name}: {len(sample):,} rows, {sample.X.shape[1]} columns "
        f"({len(sample.categorical)} categorical). Predicting {problem.target!r}: {task}, {n_folds} folds."
    )
    for note in problem.notes:
        console.print(f"Note: {note}")


def print_summary(console: Console, summary: Summary) -> None:
    if summary["interrupted"]:
        console.print("Interrupted. Only the contenders that had finished are shown.", style="yellow")
    for name, failure in summary["failures"].items():
        console.print(f"{name} failed. {failure}", style="red")
    if summary["skipped"]:
        console.print(
            f"Skipped as too slow for --minutes {summary['minutes']:g}: {', '.join(summary['skipped'])}.",
            style="yellow",
        )
    if not summary["contenders"]:
        return
    headings, *rows = table_rows(summary)
    columns = [Column(heading, justify="right", overflow="fold") for heading in headings[1:]]
    table = Table(headings[0], *columns, box=box.SIMPLE_HEAD)
    for row, figures in zip(rows, summary["contenders"], strict=True):
        table.add_row(*row, style="cyan" if figures["ours"] else None)
    console.print(table)
    for name, warning in summary["warnings"].items():
        console.print(f"{name}: {warning}", style="yellow")
    verdict = summary["verdict"]
    console.print(verdict["headline"], style="bold")
    for sentence in (verdict["reason"], *verdict["details"]):
        console.print(sentence)
