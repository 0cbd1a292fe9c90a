"""All that a run found, as plain data. The terminal, the JSON file and the page each show this."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._folds import Result
from ._problem import Problem
from ._verdict import judge

FORMAT_VERSION = 1
TOP_RULES = 10
Summary = dict[str, Any]


def _mean_count(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return round(sum(known) / len(known)) if known else None


def _figures(result: Result) -> dict[str, Any]:
    return {
        "name": result.entry.name,
        "ours": result.entry.ours,
        "loss": result.loss,
        "loss_std": float(np.std(result.losses, ddof=1)),
        "fit_seconds": float(np.mean(result.seconds)),
        "rounds": _mean_count(result.rounds),
        "leaves": _mean_count(result.leaves),
        "fold_losses": result.losses,
        "fold_seconds": result.seconds,
        "history": result.history,
        "rules": result.rules[:TOP_RULES],
    }


def summarize(problem: Problem, results: Sequence[Result], run: dict[str, Any]) -> Summary:
    finished = sorted((result for result in results if result.losses), key=lambda result: result.loss)
    sample, recipe = problem.sample, finished[0].recipe if finished else None
    return {
        "format_version": FORMAT_VERSION,
        "table": problem.name,
        "target": problem.target,
        "task": sample.task,
        "classes": problem.classes,
        "metric": sample.metric,
        "rows": len(sample),
        "columns": sample.X.shape[1],
        "categorical_columns": [sample.X.columns[index] for index in sample.categorical],
        **run,
        "notes": problem.notes,
        "contenders": [_figures(result) for result in finished],
        "failures": {result.entry.name: result.failure for result in results if result.failure},
        "skipped": [result.entry.name for result in results if result.skipped],
        "warnings": {result.entry.name: result.warning for result in results if result.warning},
        "verdict": judge(finished),
        "winner": finished[0].entry.name if finished else None,
        "code": recipe.source(problem.source.call(), sample) if recipe else None,
    }


def table_rows(summary: Summary) -> list[list[str]]:
    """The table of figures as text, headings first."""
    metric = summary["metric"]
    rows = [["Contender", metric[0].upper() + metric[1:], "± folds", "Fit (s)", "Rounds", "Leaves"]]
    # Every loss gets the decimals that show four digits of the best, so that the column lines up.
    best = summary["contenders"][0]["loss"]
    decimals = max(3 - math.floor(math.log10(best)), 0) if best > 1e-9 else 12
    for figures in summary["contenders"]:
        losses = [f"{figures[name]:,.{decimals}f}" for name in ("loss", "loss_std")]
        counts = ["" if count is None else f"{count:,}" for count in (figures["rounds"], figures["leaves"])]
        rows.append([figures["name"], *losses, f"{figures['fit_seconds']:.2f}", *counts])
    return rows
