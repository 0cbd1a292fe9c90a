"""Decides how many derived columns to keep, on rows that their selection never saw."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.boosting._deriving import MOST_COLUMNS, ExpressionLearner, Selection
from screening_plugins.boosting._quick_trees import extended, sampled
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import draw_folds
from screening_plugins.features._expression import Expression
from screening_plugins.selection._paired import paired_gain

MOST_ROWS, ENOUGH = 20_000, 2000
FEW = 4
# Like CatBoost's trees, which gain least from derived columns.
JUDGE: dict[str, Any] = {
    "n_rounds": 500,
    "rate": 0.1,
    "oblivious": True,
    "max_depth": 6,
    "min_samples_leaf": 1,
    "max_bins": 255,
    "n_thresholds": 8,
}
# Gains, in standard errors: over no columns, over the short ones, and beyond which no more folds are fitted.
NEEDED, NEEDED_BY_LONG, DECISIVE = 1.0, 2.0, 3.0


class HeldOutGain(NamedTuple):
    """The mean loss of boosted trees on held-out rows. The figures are NaN if nothing was tried."""

    loss_without: float = math.nan
    loss_with: float = math.nan
    standard_error: float = math.nan  # of the difference


def guarded(learner: ExpressionLearner, data: Dataset) -> tuple[Selection, HeldOutGain]:
    """The first fold's columns. Each fold selects its own, and trees judge some choices among them."""
    data, loss = sampled(data, MOST_ROWS, learner.seed, learner.loss.n_classes), learner.loss
    folds = draw_folds(
        data.units, data.y, data.weights, classes=loss.n_classes > 0, seed=learner.seed, enough=ENOUGH
    )
    expressions, searches = learner.select(data.take(folds[0].train)) if folds else ([], [])
    if not expressions:
        return Selection([], searches), HeldOutGain()
    by_fold = []
    for number, fold in enumerate(folds, 1):
        tried = _choices(expressions if number == 1 else learner.select(data.take(fold.train)).expressions)
        results = {
            columns: learner.trees.losses(extended(data, columns), fold.train, fold.held_out, **JUDGE)
            for columns in set(tried)
        }
        by_fold.append([results[columns] for columns in tried])
        scored = data.take(np.concatenate([one.held_out for one in folds[:number]]))
        losses, rows = np.hstack(by_fold), (scored.weights, scored.units.codes)
        best = 2 if paired_gain(losses[1] - losses[2], *rows).exceeds(0) else 1
        best = 3 if paired_gain(losses[best] - losses[3], *rows).exceeds(NEEDED_BY_LONG) else best
        gain = paired_gain(losses[0] - losses[best], *rows)
        if gain.exceeds(DECISIVE) or not gain.exceeds(-DECISIVE):
            break
    before = float(np.average(losses[0], weights=scored.weights))
    kept = list(_choices(expressions)[best]) if gain.exceeds(NEEDED) else []
    return Selection(kept, searches), HeldOutGain(before, before - gain.mean, gain.standard_error)


def _choices(expressions: list[Expression]) -> list[tuple[Expression, ...]]:
    """None; a few short ones; all short ones; all. A long one speeds quick trees, and may harm others."""
    short = tuple(one for one in expressions if one.n_columns <= MOST_COLUMNS)
    return [(), short[:FEW], short, tuple(expressions)]
