"""Runs the contenders in turn, within the time allowed, and shows how far it has got."""

import math
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stderr, suppress
from io import StringIO

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TimeElapsedColumn

from ._contenders import TUNED, Entry
from ._folds import Folds, Result, cross_validate
from ._hosts import Settings
from ._sample import Sample


def run_contenders(
    entries: Sequence[Entry], sample: Sample, folds: Folds, settings: Settings, minutes: float
) -> list[Result]:
    """The contenders' results; after Ctrl-C, those of the ones that had finished."""
    results: list[Result] = []
    deadline, console = time.monotonic() + 60 * minutes, Console(file=sys.stderr, highlight=False)
    # Contenders differ a hundredfold in speed, so an estimate of the time left would mislead.
    columns = (
        SpinnerColumn("line"),
        "{task.description:<24}",
        BarColumn(),
        "{task.completed}/{task.total} fits",
    )
    bar = Progress(
        *columns,
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=len(entries) * len(folds))
    # The estimators' own bars would tear this one.
    with suppress(KeyboardInterrupt), bar, redirect_stderr(StringIO()):
        for done, entry in enumerate(entries):
            bar.update(task, description=entry.name, completed=done * len(folds))
            if not console.is_terminal:
                console.print(f"Fitting {entry.name} ({done + 1} of {len(entries)})")
            # Whoever asks for a tuning run expects to wait for it.
            seconds = math.inf if entry is TUNED else deadline - time.monotonic()
            results.append(cross_validate(entry, sample, folds, settings, seconds, lambda: bar.advance(task)))
    return results
