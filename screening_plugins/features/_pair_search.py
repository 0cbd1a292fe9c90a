"""The search for sums, differences, products and ratios of two operands that explain a model's gradients.

A formula's rows are cut into cells at its quantiles. Its score is the sum of G² / V over the cells, less one
for each, where G sums the gradients and V their variances: on noise, a chi-squared less its mean.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from screening_plugins.features._expression import Expression
from screening_plugins.native._features import (
    FORMULA,
    MOST_OUTPUTS,
    N_CELLS,
    PRODUCT,
    RATIO,
    SUM,
    FormulaRows,
)

MOST_ROWS, SCALE = 2**14, 2**8  # the variances then sum to about 2^30
ALPHA = 0.01  # the chance that anything stands out on noise
MOST_WINNERS, SHORTLIST = 12, 200  # later winners come from the best of the first scoring
SAME_UNIT = 10  # operands whose spreads differ by more than this factor are added only after scaling
NEARLY_ONE = 1.3  # a factor below this is left out
LEAST_LIFT = 0.25  # of the critical value: how far a formula must score above its operands


class Search(NamedTuple):
    """One pass. It scored every one of its candidates on all of its rows, and skipped none."""

    n_rows: int
    n_operands: int
    n_candidates: int
    best_score: float
    critical_value: float  # on noise, the best of that many exceeds it with a chance of at most ALPHA


class Residuals:
    """Gradients and their variances, (n_outputs, n_rows), as whole numbers. The rows are in random order."""

    def __init__(
        self, gradients: np.ndarray, hessians: np.ndarray, clusters: np.ndarray | None = None
    ) -> None:
        self._clusters = None if clusters is None else np.unique(clusters, return_inverse=True)[1]
        outputs = np.argsort(-hessians.sum(axis=1), kind="stable")[:MOST_OUTPUTS]
        gradients, hessians = gradients[outputs], _shares(np.maximum(hessians[outputs], 0))
        gradients = gradients / np.maximum(np.abs(gradients).max(axis=1, keepdims=True), np.finfo(float).tiny)
        gradients -= hessians * gradients.mean(axis=1, keepdims=True)
        spread = np.sqrt(np.mean(gradients**2, axis=1, keepdims=True))
        # Squares alone would overrate a cell with no rare event, and hessians alone a cell with an outlier.
        self.variances = np.ceil((_shares(gradients**2) + hessians) * SCALE**2 / 2)
        self.gradients, self.hessians = np.rint(gradients * SCALE / np.where(spread, spread, 1)), hessians

    def critical_value(self, n_candidates: int) -> float:
        freedom = (N_CELLS - 1) * len(self.gradients)
        return float(chdtri(freedom, ALPHA / n_candidates) - freedom)

    def explain(self, cells: np.ndarray, score: float, critical: float) -> bool:
        """Take a Newton step in each cell, unless `score` stands out only because rows err together."""
        left = self.gradients.copy()
        for gradients, hessians in zip(left, self.hessians, strict=True):
            steps = np.bincount(cells, gradients) / (np.bincount(cells, hessians) + 1)
            gradients -= np.rint(steps[cells] * hessians)
        if self._clusters is not None:
            parts, n_cells = self._clusters * N_CELLS + cells, np.count_nonzero(np.bincount(cells))
            n_parts, freedom = np.count_nonzero(np.bincount(parts)), n_cells * len(left)
            together = sum(np.sum(np.bincount(parts, one) ** 2) for one in left) * n_parts
            apart = np.sum(left**2) * (n_parts - n_cells)  # their ratio is the design effect
            if (score + freedom) * apart <= (critical + freedom) * together:
                return False
        self.gradients = left
        return True


def _shares(values: np.ndarray) -> np.ndarray:
    return values / np.maximum(values.mean(axis=1, keepdims=True), np.finfo(float).tiny)


def search_pairs(
    operands: Sequence[Expression],
    values: np.ndarray,
    pairs: np.ndarray,
    n_singles: int,
    residuals: Residuals,
    allow: Callable[[Expression], bool],
    n_threads: int,
) -> tuple[list[Expression], Search]:
    """The best formula of `pairs` or of the first `n_singles` operands, then the best on what it leaves.

    `values` has a row for each operand. A winner must stand out from noise, and from its own operands.
    """
    alone = np.array([(index, index, SUM, 0.0) for index in range(len(operands))], FORMULA)
    formulas = np.concatenate([alone[:n_singles], formulas_of(values, pairs)])
    critical, winners = residuals.critical_value(max(len(formulas), 1)), list[Expression]()

    def gains(rows: FormulaRows) -> tuple[np.ndarray, np.ndarray]:
        own, scores = np.split(rows.scores(np.append(alone, formulas), n_threads), [len(alone)])
        left, right = formulas["left"], formulas["right"]
        return scores, scores - (left != right) * np.maximum(own[left], own[right]).clip(0)

    rows = FormulaRows(values, residuals.gradients, residuals.variances)
    scores, lifts = gains(rows)
    search = Search(values.shape[1], len(operands), len(formulas), float(scores.max(initial=0)), critical)
    while len(winners) < MOST_WINNERS:
        passing = np.flatnonzero((scores > critical) & (lifts > critical * LEAST_LIFT))
        ranked = passing[np.argsort(-lifts[passing], kind="stable")]
        allowed = list(islice((one for one in ranked if allow(spelt(formulas[one], operands))), SHORTLIST))
        for place, index in enumerate(allowed):
            if residuals.explain(rows.cells(formulas[index]), scores[index], critical):
                winners.append(spelt(formulas[index], operands))
                formulas = formulas[allowed[place + 1 :]]
                break
        else:
            break
        rows = FormulaRows(values, residuals.gradients, residuals.variances)
        scores, lifts = gains(rows)
    return winners, search


def formulas_of(values: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Each pair's product and ratio, and its sum and difference: as they are, and at equal spreads."""
    left, right = pairs.T
    spreads, is_positive = np.array([spread(one) for one in values]), np.sum(values <= 0, axis=1) == 0
    with np.errstate(all="ignore"):
        ratio = spreads[left] / spreads[right]
        factor, apart = rounded(ratio), np.abs(np.log(ratio))
    is_plain, is_scaled = apart < np.log(SAME_UNIT), np.isfinite(apart) & (apart > np.log(NEARLY_ONE))
    kinds = [
        *((is_plain, left, right, SUM, sign) for sign in (-1, 1)),
        # The two ratios of positive operands order the rows alike.
        (is_positive[right] | ~is_positive[left], left, right, RATIO, 0),
        (~is_positive[right], right, left, RATIO, 0),
        (np.ones(len(pairs), bool), left, right, PRODUCT, 0),
        *((is_scaled, left, right, SUM, sign * factor) for sign in (-1, 1)),
    ]
    formulas = np.empty((len(kinds), len(pairs)), FORMULA)
    for row, (_, *fields) in zip(formulas, kinds, strict=True):
        row["left"], row["right"], row["operation"], row["factor"] = fields
    return formulas[np.array([kind[0] for kind in kinds])]


def spread(values: np.ndarray) -> float:
    """A standard deviation that outliers do not decide. It is 0 only if the values are all alike."""
    known = np.sort(values[~np.isnan(values)])
    trim = len(known) // 100
    return float(known[trim : len(known) - trim].std() or known.std()) if len(known) else 0.0


def rounded(numbers: np.ndarray) -> np.ndarray:
    """To two digits, which a person can read."""
    return np.array([float(f"{number:.2g}") for number in numbers])


def spelt(formula: np.void, operands: Sequence[Expression]) -> Expression:
    left, right, operation, factor = formula.item()
    if left == right:
        return operands[left]
    if operation == SUM:
        return Expression.weighted_sum([(1, operands[left]), (factor, operands[right])])
    return operands[left].apply("*" if operation == PRODUCT else "/", operands[right])
