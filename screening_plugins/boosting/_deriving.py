"""Selects derived columns: quick trees show what is left to explain, and which of the candidates they use."""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations, compress, islice
from typing import NamedTuple

import numpy as np

from screening_plugins.boosting._quick_trees import QuickTrees, extended, sampled
from screening_plugins.data import Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import cross_fitting_parts
from screening_plugins.features._candidates import (
    calendar_parts,
    count_values,
    distinct,
    linear_directions,
    rising,
    row_counts,
)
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
from screening_plugins.losses import Loss
from screening_plugins.native._common import count_threads

KINDS = ("arithmetic", "linear", "calendar")
MOST_OPERANDS, MOST_DATES, MOST_SOURCES = 48, 6, 4
N_PASSES, N_WINNERS = 3, 12
N_LEADERS = 8  # the columns whose every formula is ranked, as it may matter in only a part of the table
LEAST_GAIN = 0.2  # of the best in its pass
LEAST_SHARE = 0.03  # of the most that any of the kept columns gains
COMPARED_ROWS = 1000
RESIDUAL_TREES = {"n_rounds": 60, "max_depth": 3}
RANKING_TREES = {"n_rounds": 40, "max_depth": 4, "colsample_bynode": 0.3}


class Selection(NamedTuple):
    expressions: list[Expression]  # in the order in which they were chosen
    searches: list[Search]


@dataclass(frozen=True)
class ExpressionLearner:
    loss: Loss
    most_columns: int = 18
    kinds: Collection[str] = KINDS
    constraints: Constraints = Constraints()  # noqa: RUF009 (a tuple)
    n_jobs: int | None = None
    seed: int = 0
    deadline: float = math.inf  # on the clock of time.monotonic

    @property
    def trees(self) -> QuickTrees:
        return QuickTrees(self.loss, self.n_jobs, self.seed, self.deadline)

    def select(self, data: Dataset) -> Selection:
        """Forward selection, a few columns a pass, until a search finds no more than noise would.

        Every row has positive weight.
        """
        data, kept, searches = sampled(data, MOST_ROWS, self.seed), list[Expression](), list[Search]()
        table, order = data.table, np.random.default_rng(self.seed).permutation(len(data.y))
        margins, gains = self._out_of_fold(data)
        numbers, singles = self._operands(data, gains)
        leaders = [one for one in numbers if count_values(one.values(table)) > 2]
        own, pool = [*sorted(leaders, key=lambda one: one.value), *singles], list[Expression]()
        while (
            own
            and len(searches) < N_PASSES
            and len(kept) < self.most_columns
            and time.monotonic() < self.deadline
        ):
            operands = [*own, *(one for one in kept if len(one.sources) < MOST_SOURCES and one not in own)]
            values = np.array([one.values(table)[order] for one in operands])
            if kept:
                margins, _ = self._out_of_fold(extended(data, kept))
            gradients, hessians = self.loss.gradients(margins, data.y, data.weights)
            found, search = search_pairs(
                operands,
                values,
                self._pairs(operands),
                list(map(operands.index, singles)),
                Residuals(gradients[:, order], hessians[:, order]),
                N_WINNERS,
                lambda one: one not in kept and self.constraints.allow(one),
                count_threads(self.n_jobs),
            )
            searches.append(search)
            if not found:
                break
            if not kept:
                top = sorted(map(operands.index, leaders[:N_LEADERS]))
                pairs = np.take(top, self._pairs([operands[index] for index in top])).astype(np.intp)
                found += [*singles, *(spelt(one, operands) for one in formulas_of(values, pairs))]
                if "linear" in self.kinds and len(numbers) > 2:
                    found += linear_directions(numbers, data, self.loss)
            pool = list(filter(self.constraints.allow, dict.fromkeys([*pool, *found])))
            room = min(math.ceil(self.most_columns / N_PASSES), self.most_columns - len(kept))
            ranked = self._ranked(extended(data, kept), margins, pool, table)
            if not (best := list(islice(distinct(ranked, kept, table.take(order[:COMPARED_ROWS])), room))):
                break
            pool = [one for one in pool if one not in best]
            kept.extend(rising(one, data, self.loss) for one in best)
        shares = self.trees.shares(extended(data, kept))[table.n_columns :] if kept else np.zeros(0)
        return Selection(list(compress(kept, shares > LEAST_SHARE * shares.max(initial=0))), searches)

    def _out_of_fold(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Each row's margins from trees that did not see it, and each column's gain."""
        halves = cross_fitting_parts(data.units, len(data.y), self.seed) % 2
        margins = data.start_margins(self.loss.base_score(data.y, data.weights, data.offsets))
        gains = np.zeros(data.table.n_columns)
        for half in np.unique(halves) if np.ptp(halves) else ():
            fit = self.trees.fit(data.take(np.flatnonzero(halves != half)), **RESIDUAL_TREES)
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
        singles = calendar_parts(dates, data.table) if "calendar" in self.kinds else []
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

    def _ranked(
        self, data: Dataset, margins: np.ndarray, pool: list[Expression], table: Table
    ) -> list[Expression]:
        """By what they gain on top of `margins`, so that none ranks high for repeating what trees can do."""
        wide = data.table.with_columns([""] * len(pool), [one.values(table) for one in pool])
        fit = self.trees.fit(data._replace(table=wide, offsets=margins), **RANKING_TREES)
        gains = fit.gains[data.table.n_columns :]
        return [
            pool[index]
            for index in np.argsort(-gains, kind="stable")
            if gains[index] > LEAST_GAIN * gains.max()
        ]
