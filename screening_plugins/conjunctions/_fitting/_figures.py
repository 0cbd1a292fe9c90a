"""The rows that each rule covers, and their mean target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from screening_plugins._files import checked_array
from screening_plugins.conjunctions._fitting._rows import Problem, RowBlock
from screening_plugins.conjunctions._fitting._sums import exact_step, on_grid
from screening_plugins.conjunctions._rule import Term, rule_column


class Figures(NamedTuple):
    """For each term, the constant first. A mean is NaN where it is not known, as for a term with no rows."""

    rows: np.ndarray
    means: np.ndarray  # (n_terms, n_outputs): of y, or the share of the second class, or of each class

    @classmethod
    def from_json(cls, content: dict[str, Any], n_terms: int) -> Figures:
        return cls(
            checked_array(content["rows"], "rows", int, (n_terms,), low=-1),
            checked_array(content["means"], "means", float, (n_terms, None), finite=False),
        )

    def only(self, is_known: Sequence[bool]) -> Figures:
        """The other terms get -1 rows."""
        return Figures(np.where(is_known, self.rows, -1), np.where(np.c_[is_known], self.means, np.nan))


def measure_figures(problem: Problem, terms: Sequence[Term], part: str = "all") -> Figures:
    """Under the user's weights, without those of the classes. A count is given per unit of exposure."""
    n_classes = 0 if problem.classes is None else len(problem.classes)
    rows = problem.rows.map(_as_rates) if problem.has_log_link else problem.rows
    peaks = rows.gather(lambda one: [one.given_weights.max(), np.abs(one.given_weights * one.y).max()])
    steps = [exact_step(problem.n_rows * largest) for largest in np.max(peaks, axis=0)]
    sums = rows.sum(_sum_terms, terms, part, n_classes, steps)
    with np.errstate(invalid="ignore"):
        return Figures(sums[:, 0].astype(np.int64), sums[:, 2:] / sums[:, 1:2])


def _as_rates(rows: RowBlock) -> RowBlock:
    exposures = 1.0 if rows.offsets is None else np.exp(rows.offsets[0])
    return replace(rows, y=rows.y / exposures, given_weights=rows.given_weights * exposures)


def _sum_terms(
    rows: RowBlock, terms: Sequence[Term], part: str, n_classes: int, steps: list[float]
) -> np.ndarray:
    weights, amounts = on_grid(rows.given_weights, steps[0]), on_grid(rows.given_weights * rows.y, steps[1])
    sums = []
    for term in terms:
        holds = rule_column(term, rows.table) & rows.parts[part]
        if n_classes:
            totals = np.bincount(rows.y[holds].astype(np.intp), weights[holds], n_classes)
            totals = totals[1:] if n_classes == 2 else totals
        else:
            totals = amounts[holds].sum(keepdims=True)
        sums.append([np.count_nonzero(holds), weights[holds].sum(), *totals])
    return np.array(sums)
