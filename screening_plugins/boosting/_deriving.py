"""Selects derived columns: quick trees show what is left to explain, and which of the candidates they use."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np

from screening_plugins.boosting._quick_trees import QuickTrees, extended, sampled
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import cross_fitting_parts
from screening_plugins.features._candidates import calendar_parts, count_values, linear_directions, row_counts
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._expression import Expression
from screening_plugins.features._pair_search import (
    MOST_ROWS,
    Residuals,
    Search,
    formulas_of,
    search_pairs,
    spelt,
)
from screening_plugins.features._protocol import Learned
from screening_plugins.losses import Loss
from screening_plugins.native._common import count_threads

KINDS = ("arithmetic", "linear", "calendar")
MOST_OPERANDS, MOST_DATES, MOST_SOURCES = 48, 6, 4
N_PASSES, N_WINNERS, N_BASES, N_LEADERS = 2, 12, 8, 5
ROUNDS, DEPTH, RANKING_ROUNDS, RANKING_DEPTH, RANKING_COLUMNS = 60, 3, 60, 5, 0.3
N_HALVES = 2


class Selection(NamedTuple):
    expressions: list[Expression]  # the most useful first
    shares: list[float]  # of all that quick trees gained
    searches: list[Search]


@dataclass(frozen=True)
class ExpressionLearner:
    is_stable: ClassVar[bool] = False

    loss: Loss
    most_columns: int = 16
    kinds: Collection[str] = KINDS
    constraints: Constraints = Constraints()  # noqa: RUF009 (a tuple)
    n_jobs: int | None = None
    seed: int = 0

    @property
    def trees(self) -> QuickTrees:
        return QuickTrees(self.loss, self.n_jobs, self.seed)

    def learn(self, data: Dataset) -> list[Learned]:
        return [Learned(one, one.values(data.table)) for one in self.select(data).expressions]

    def select(self, data: Dataset) -> Selection:
        """Every row has positive weight. Nothing is kept unless a search finds more than noise would."""
        data, selection = sampled(data, MOST_ROWS, self.seed), Selection([], [], [])
        table, order = data.table, np.random.default_rng(self.seed).permutation(len(data.y))
        margins, gains = self._out_of_fold(data)
        numbers, singles = self._operands(data, gains)
        leaders = [one for one in numbers if count_values(one.values(table)) > 2]
        own, seen = [*sorted(leaders, key=lambda one: one.value), *singles], set[Expression]()
        for step in range(N_PASSES if own else 0):
            bases = [one for one in selection.expressions if len(one.sources) < MOST_SOURCES]
            operands = list(dict.fromkeys([*own, *bases[:N_BASES]]))
            values = np.array([one.values(table)[order] for one in operands])
            if step:
                margins, _ = self._out_of_fold(extended(data, selection.expressions))
            gradients, hessians = self.loss.gradients(margins, data.y, data.weights)
            found, search = search_pairs(
                operands,
                values,
                self._pairs(operands),
                list(map(operands.index, singles)),
                Residuals(gradients[:, order], hessians[:, order]),
                N_WINNERS,
                lambda one: one not in seen and self.constraints.allow(one),
                count_threads(self.n_jobs),
            )
            selection.searches.append(search)
            if not found:
                break
            if not step:
                top = sorted(map(operands.index, leaders[:N_LEADERS]))
                pairs = np.take(top, self._pairs([operands[index] for index in top])).astype(np.intp)
                found += [*singles, *(spelt(one, operands) for one in formulas_of(values, pairs))]
                if "linear" in self.kinds and len(numbers) > 2:
                    found += linear_directions(numbers, data, self.loss)
            seen.update(found)
            pool = list(filter(self.constraints.allow, dict.fromkeys([*selection.expressions, *found])))
            selection = Selection(*self._ranked(data, pool), selection.searches)
        return selection

    def _out_of_fold(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Each row's margins from trees that did not see it, and each column's gain."""
        halves = cross_fitting_parts(data.units, len(data.y), self.seed) % N_HALVES
        margins = data.start_margins(self.loss.base_score(data.y, data.weights, data.offsets))
        gains = np.zeros(data.table.n_columns)
        for half in np.unique(halves) if np.ptp(halves) else ():
            fit = self.trees.fit(data.take(np.flatnonzero(halves != half)), ROUNDS, max_depth=DEPTH)
            margins[:, halves == half] = data.with_offsets(fit.margins)[:, halves == half]
            gains += fit.gains
        return margins, gains

    def _operands(self, data: Dataset, gains: np.ndarray) -> tuple[list[Expression], list[Expression]]:
        """The numeric columns that the trees used most, in that order; and derived ones of no pair."""
        schema, numbers, dates = data.table.schema, list[Expression](), list[Expression]()
        for index in np.argsort(-gains, kind="stable").tolist():
            same, most = (
                (dates, MOST_DATES) if schema.times.get(index) == "datetime" else (numbers, MOST_OPERANDS)
            )
            if (
                len(same) < most
                and not schema.is_categorical(index)
                and count_values(data.table.column(index)) > 1
            ):
                same.append(Expression.column(index))
        singles = calendar_parts(sorted(dates, key=lambda one: one.value)) if "calendar" in self.kinds else []
        singles += row_counts(numbers, data.table) if "arithmetic" in self.kinds else []
        return numbers, [one for one in singles if count_values(one.values(data.table)) > 1]

    def _pairs(self, operands: list[Expression]) -> np.ndarray:
        sources = [set(one.sources) for one in operands] if "arithmetic" in self.kinds else []
        pairs = [
            (left, right)
            for (left, first), (right, second) in combinations(enumerate(sources), 2)
            if len(first) + len(second) <= MOST_SOURCES and first.isdisjoint(second)
        ]
        return np.array(pairs, np.intp).reshape(-1, 2)

    def _ranked(self, data: Dataset, pool: list[Expression]) -> tuple[list[Expression], list[float]]:
        gains = self.trees.fit(
            extended(data, pool), RANKING_ROUNDS, max_depth=RANKING_DEPTH, colsample_bynode=RANKING_COLUMNS
        ).gains
        shares = gains[data.table.n_columns :] / (gains.sum() or 1)
        kept = np.argsort(-shares, kind="stable")[: min(self.most_columns, np.count_nonzero(shares))]
        return [pool[index] for index in kept], shares[kept].tolist()
