"""All that a run found, as plain data. The terminal, the JSON file and the page each show this."""

import math
from collections.abc import Sequence
from typing import Any

from ._contenders import CONSTANT
from ._diagnostics import calibration, important_columns
from ._inspect import read_history, read_pilot_curve, read_rules
from ._problem import TableProblem
from ._recipe import ModelRecipe
from ._results import Contest, Result, cross_validate
from ._verdict import amount, difference, judge

FORMAT_VERSION = 1
TOP_RULES = 10
Summary = dict[str, Any]


def describe(problem: TableProblem, contest: Contest | None) -> str:
    """What is predicted, and how that is tested."""
    sample, source = (contest or problem).sample, problem.source
    task = f"{len(problem.classes)} classes" if problem.classes else "counts" if sample.counts else "numbers"
    target = f"{problem.target!r} ({task})" + (f" per {source.exposure!r}" if source.exposure else "")
    weighted = f", weighted by {source.weight!r}" if source.weight else ""
    asked = f"Predicting {target} from {sample.X.shape[1]:,} columns and {len(sample):,} rows{weighted}."
    if contest is None:
        return asked
    n_folds = len(contest.folds)
    tests = [f"new values of {source.group!r}"] if source.group else []
    tests += [f"a later {source.time!r}"] if source.time else []
    folds = f"{n_folds} folds" if n_folds > 1 else "One fold"
    folds += f", {'each ' * (n_folds > 1)}tested on {' at '.join(tests)}" if tests else " of shuffled rows"
    return f"{asked} {folds}."


def _code(recipe: ModelRecipe, problem: TableProblem) -> str:
    return recipe.source(problem.source.call(), "predict_proba" if problem.classes else "predict")


def _figures(result: Result, best: Result, problem: TableProblem, contest: Contest) -> dict[str, Any]:
    gap = difference(result, best)
    behind = amount(gap.change, best, contest.metric) + (" (noise)" if gap.outcome == "tie" else "")
    return {
        "name": result.name,
        "ours": result.entry.ours,
        "loss": result.loss,
        "score": contest.metric.score(result.loss),
        "loss_std": result.loss_std,
        "noise": gap.noise,
        "behind": "" if result is best else behind,
        "fit_seconds": result.fit_seconds,
        "rounds": result.n_rounds,
        "leaves": result.n_leaves,
        "fold_losses": result.losses,
        "fold_seconds": result.seconds,
        "history": read_history(result.model),
        "pilot_curve": read_pilot_curve(result.model),
        "rules": read_rules(result.model)[:TOP_RULES],
        "features": [{"expression": text, "folds": count} for text, count in result.derived.most_common()],
        "code": result.recipe and _code(result.recipe, problem),
    }


def _about_the_winner(
    problem: TableProblem, contest: Contest, ranked: list[Result], explain: bool
) -> Summary:
    if not ranked or (recipe := ranked[0].recipe) is None:
        return {"winner": None, "code": None, "calibration": [], "important_columns": []}
    models, (_, test) = [result.model for result in ranked], contest.folds[0].samples(contest.sample)
    explain = explain and ranked[0].entry is not CONSTANT
    return {
        "winner": ranked[0].name,
        "code": _code(recipe, problem),
        "calibration": calibration(ranked[0].outcomes) if explain else [],
        "important_columns": important_columns(recipe, models, test, contest.metric) if explain else [],
    }


def summarize(
    problem: TableProblem, contest: Contest, results: Sequence[Result], run: Summary, explain: bool
) -> Summary:
    ranked = sorted((result for result in results if result.losses), key=lambda result: result.loss)
    constant = next((one for one in ranked if one.entry is CONSTANT), None) or cross_validate(
        CONSTANT, contest
    )
    sample = contest.sample
    return {
        "format_version": FORMAT_VERSION,
        "table": problem.name,
        "target": problem.target,
        **{role: getattr(problem.source, role) for role in ("group", "time", "weight", "exposure")},
        "description": describe(problem, contest),
        "task": sample.task,
        "classes": problem.classes,
        "metric": contest.metric.label,
        "higher_is_better": contest.metric.higher_is_better,
        "rows": len(sample),
        "rows_read": len(problem.sample),
        "columns": sample.X.shape[1],
        "categorical_columns": [sample.X.columns[index] for index in sample.categorical],
        "folds": len(contest.folds),
        "threads": contest.options.threads,
        **run,
        "notes": problem.notes,
        "constant_loss": constant.loss,
        "contenders": [_figures(result, ranked[0], problem, contest) for result in ranked],
        "failures": {result.name: result.failure for result in results if result.failure},
        "skipped": [result.name for result in results if result.skipped],
        "warnings": {result.name: result.warning for result in results if result.warning},
        "verdict": judge(ranked, constant, contest.metric),
        **_about_the_winner(problem, contest, ranked, explain),
    }


def shortfalls(summary: Summary) -> list[str]:
    """Whatever kept the run from being complete."""
    lines, limit = [], f"--minutes {summary['minutes']:g}"
    if summary["interrupted"]:
        lines.append("Interrupted. Only the contenders that had finished are shown.")
    if summary["rows"] < summary["rows_read"]:
        lines.append(
            f"{limit} allowed only a random {summary['rows']:,} of the {summary['rows_read']:,} rows."
        )
    if summary["skipped"]:
        lines.append(f"Skipped as too slow for {limit}: {'; '.join(summary['skipped'])}.")
    lines += [f"{name} failed. {failure}" for name, failure in summary["failures"].items()]
    return lines + [f"{name}: {warning}" for name, warning in summary["warnings"].items()]


def decimals_for(value: float, digits: int) -> int:
    return max(digits - 1 - math.floor(math.log10(max(value, 1e-9))), 0)


def table_rows(summary: Summary) -> list[list[str]]:
    """The table of figures as text, headings first."""
    metric = summary["metric"].removeprefix("Poisson ")  # to fit in 80 columns
    rows = [["Contender", metric[0].upper() + metric[1:], "Behind by", "Fit (s)", "Rounds", "Leaves"]]
    # Every score gets the decimals that show four digits of the best, so that the column lines up.
    best = summary["contenders"][0]["score"]
    decimals = 4 if summary["higher_is_better"] else decimals_for(best, 4)
    for figures in summary["contenders"]:
        counts = ["" if count is None else f"{count:,}" for count in (figures["rounds"], figures["leaves"])]
        score, seconds = f"{figures['score']:,.{decimals}f}", f"{figures['fit_seconds']:.2f}"
        rows.append([figures["name"], score, figures["behind"], seconds, *counts])
    return rows
