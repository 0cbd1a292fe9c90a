"""Runs the contenders in turn, within the time allowed, and shows how far it has got."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, suppress
from io import StringIO

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

from ._contenders import CONSTANT, TUNED, Entry
from ._results import Contest, Result, cross_validate
from ._sample import Sample

SMALLEST_SAMPLE = 20_000
SHRINKAGE = 4


def _progress_bar(console: Console) -> Progress:
    # Contenders differ a hundredfold in speed, so an estimate of the time left would mislead.
    return Progress(
        SpinnerColumn("line"),
        "{task.description:<28}",
        BarColumn(),
        "{task.completed}/{task.total} fits",
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )


def _seconds_for(entry: Entry, contest: Contest, deadline: float) -> float:
    if entry in (CONSTANT, TUNED):  # One takes no time, and whoever asks for the other expects to wait.
        return math.inf
    left = deadline - time.monotonic()
    if entry.essential and len(contest.sample) > SMALLEST_SAMPLE:
        return left / 3  # which leaves time to start again on a sample
    return left / 2 if len(contest.folds) == 1 else left


def run_contenders(
    entries: Sequence[Entry], contest: Contest, make_contest: Callable[[Sample], Contest], minutes: float
) -> tuple[Contest, list[Result]]:
    """The rows and folds that were used, and the results; after Ctrl-C, those that were complete.

    If a contender that the verdict needs is too slow on a large table, all start again on a sample.
    """
    results: list[Result] = []
    deadline, console = time.monotonic() + 60 * minutes, Console(file=sys.stderr, highlight=False)
    bar = _progress_bar(console)
    task = bar.add_task("")
    if not any(entry.essential for entry in entries):
        first = next((entry for entry in entries if entry not in (CONSTANT, TUNED)), None)
        entries = [entry._replace(essential=True) if entry is first else entry for entry in entries]
    # The estimators' own bars would tear this one.
    with suppress(KeyboardInterrupt), bar, redirect_stderr(StringIO()):
        while (done := len(results)) < len(entries):
            entry, n_folds, n_rows = entries[done], len(contest.folds), len(contest.sample)
            bar.update(task, description=entry.name, completed=done * n_folds, total=len(entries) * n_folds)
            if not console.is_terminal:
                console.print(f"Fitting {entry.name} ({done + 1} of {len(entries)})")
            result = cross_validate(
                entry, contest, _seconds_for(entry, contest, deadline), lambda: bar.advance(task)
            )
            if result.skipped and entry.essential and n_rows > SMALLEST_SAMPLE:
                n_kept = max(n_rows // SHRINKAGE, SMALLEST_SAMPLE)
                console.print(f"Too slow on {n_rows:,} rows. Starting again on {n_kept:,}.")
                rows = np.sort(np.random.default_rng(0).choice(n_rows, n_kept, replace=False))
                contest, results = make_contest(contest.sample.take(rows)), []
            else:
                results.append(result)
    return contest, results
