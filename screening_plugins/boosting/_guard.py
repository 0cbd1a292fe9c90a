"""Decides how many derived columns to keep, on rows that their selection never saw."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from screening_plugins.boosting._deriving import ExpressionLearner, Selection
from screening_plugins.boosting._quick_trees import extended, sampled
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import draw_folds
from screening_plugins.features._expression import Expression
from screening_plugins.selection._paired import paired_gain

MOST_ROWS, ENOUGH = 20_000, 2000
FEW, ROUNDS = 4, 300
N_ERRORS = 1.0


class HeldOutGain(NamedTuple):
    """The mean loss of boosted trees on held-out rows. The figures are NaN if nothing was tried."""

    loss_without: float = math.nan
    loss_with: float = math.nan  # the number of columns that did best
    standard_error: float = math.nan  # of the difference


def guarded(learner: ExpressionLearner, data: Dataset) -> tuple[Selection, HeldOutGain]:
    """Each fold selects its own columns, and trees are fitted with none of them, a few, and all."""
    data, loss = sampled(data, MOST_ROWS, learner.seed), learner.loss
    selection = learner.select(data)
    counts = sorted({0, min(FEW, len(selection.expressions)), len(selection.expressions)})
    folds = draw_folds(
        data.units, data.y, data.weights, classes=loss.n_classes > 0, seed=learner.seed, enough=ENOUGH
    )
    if not selection.expressions or not folds:
        return Selection([], [], selection.searches), HeldOutGain()

    def losses(columns: list[Expression], train: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        wide = extended(data, columns)
        test = wide.take(held_out)
        fit = learner.trees.fit(wide.take(train), ROUNDS, test, max_depth=6)
        return loss.deviances(test.with_offsets(fit.margins.take(held_out, axis=1)), test.y)

    by_fold = []
    for fold in folds:
        own = learner.select(data.take(fold.train)).expressions
        by_fold.append([losses(own[:count], fold.train, fold.held_out) for count in counts])
    scored, by_count = data.take(np.concatenate([fold.held_out for fold in folds])), np.hstack(by_fold)
    means = np.average(by_count, axis=1, weights=scored.weights)
    best = 1 + int(means[1:].argmin())
    gain = paired_gain(by_count[0] - by_count[best], scored.weights, scored.units.codes)
    count = counts[best] * gain.exceeds(N_ERRORS)
    kept = Selection(selection.expressions[:count], selection.shares[:count], selection.searches)
    return kept, HeldOutGain(float(means[0]), float(means[best]), gain.standard_error)
