"""Selects derived columns: quick trees show what is left to explain, and which of the candidates they use."""

from __future__ import annotations

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.boosting._quick_trees import QuickTrees, extended, sampled
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import cross_fitting_parts
from screening_plugins.features._candidates import (
    calendar_parts,
    count_values,
    distinct,
    linear_directions,
    rising,
    strongest_columns,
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
N_PASSES, PER_PASS = 3, 6
MOST_COLUMNS = 4  # in one formula
N_INNER = 5  # the columns whose formulas are operands, whether or not they help alone
N_LEADERS = 8  # the columns whose every formula is ranked, as it may matter in only a part of the table
LEAST_GAIN = 0.2  # of the best in its pass
LEAST_SHARE = 0.03  # of the most that a kept column gains, for one that won no search
# If the first pass finds nothing, it is repeated with the trees' margins shrunk to this share. Many splits
# can mimic a ratio so closely that what they leave looks like noise, although the ratio does better.
SHRUNK = 0.7
COMPARED_ROWS = 1000
RESIDUAL_TREES: dict[str, Any] = {"n_rounds": 60, "max_depth": 3}
RANKING_TREES: dict[str, Any] = {"n_rounds": 40, "max_depth": 4, "colsample_bynode": 0.3, "binned_rows": 1000}


class Selection(NamedTuple):
    expressions: list[Expression]  # the one that trees gain most from comes first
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
        """A few columns a pass, until a search finds no more than noise would. The weights are positive."""
        state = _ForwardSelection(self, sampled(data, MOST_ROWS, self.seed, self.loss.n_classes))
        for _ in range(max(N_PASSES, math.ceil(self.most_columns / PER_PASS)) if self.most_columns else 0):
            if time.monotonic() >= self.deadline or not state.add():
                break
        return Selection(state.used()[: self.most_columns], state.searches)


class _ForwardSelection:
    def __init__(self, learner: ExpressionLearner, data: Dataset) -> None:
        self.learner, self.data, self.loss = learner, data, learner.loss
        self.kept, self.searches = list[Expression](), list[Search]()
        self._pool, self._winners = list[Expression](), set[Expression]()
        self._order = np.random.default_rng(learner.seed).permutation(len(data.y))
        self._shuffled = data.table.take(self._order)
        self._start = data.start_margins(self.loss.base_score(data.y, data.weights, data.offsets))
        self._margins, gains = self._out_of_fold()
        numbers, dates = strongest_columns(data.table, gains)
        self._numbers, self._amounts = numbers, [one for one in numbers if self._count_values(one) > 2]
        parts = calendar_parts(dates, data.table) if "calendar" in learner.kinds else []
        self._calendar = [one for one in parts if self._count_values(one) > 1]

    def add(self) -> bool:
        """One pass. Returns whether it added anything."""
        margins = self._out_of_fold()[0] if self.kept else self._margins
        found = self._search(margins)
        if not found and not self.kept:
            found = self._search(margins := self._start + SHRUNK * (margins - self._start))
        if not found:
            return False
        self._winners.update(found)
        offered = dict.fromkeys([*self._pool, *found, *self._unscored()])
        pool = [one for one in offered if one not in self.kept and self.learner.constraints.allow(one)]
        compared = self._shuffled.take(np.arange(min(len(self._order), COMPARED_ROWS)))
        ranked = self._ranked(pool, margins)
        # A long direction must be the best of all.
        ranked[1:] = [one for one in ranked[1:] if one.n_columns <= MOST_COLUMNS]
        best = list(islice(distinct(ranked, self.kept, compared), PER_PASS))
        self._pool = pool
        self.kept += best
        return bool(best)

    def used(self) -> list[Expression]:
        if not self.kept:
            return []
        shares = self.learner.trees.shares(extended(self.data, self.kept))[-len(self.kept) :]
        return [
            rising(one, self.data, self.loss)
            for one, share in sorted(zip(self.kept, shares, strict=True), key=lambda pair: -pair[1])
            if one in self._winners or share > LEAST_SHARE * shares.max()
        ]

    def _count_values(self, expression: Expression) -> int:
        return count_values(expression.values(self.data.table))

    def _out_of_fold(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's margins from trees that did not see it, and each column's gain."""
        data = extended(self.data, self.kept)
        halves = cross_fitting_parts(data.units, len(data.y), self.learner.seed) % 2
        margins, gains = self._start.copy(), np.zeros(data.table.n_columns)
        for is_held in (halves == 0, halves == 1) if np.ptp(halves) else ():
            fit = self.learner.trees.fit(data.take(np.flatnonzero(~is_held)), **RESIDUAL_TREES)
            margins[:, is_held] = data.with_offsets(fit.margins)[:, is_held]
            gains += fit.gains
        return margins, gains

    def _search(self, margins: np.ndarray) -> list[Expression]:
        """After the first pass, the operands include the kept columns and plain formulas of others."""
        kept = [one for one in self.kept if one.n_columns < MOST_COLUMNS and one not in self._calendar]
        main = [*self._calendar, *kept, *sorted(self._amounts, key=lambda one: one.value)]
        inner = self._formulas(N_INNER, scaled=False) if self.kept else []
        if not (operands := list(dict.fromkeys([*main, *inner]))):
            return []
        outer = list(map(operands.index, self._amounts[:N_LEADERS]))
        listed = [*combinations(range(len(main)), 2), *product(range(len(main), len(operands)), outer)]
        sizes = np.array([one.n_columns for one in operands])
        pairs = np.array(listed if "arithmetic" in self.learner.kinds else [], np.intp).reshape(-1, 2)
        gradients, hessians = self.loss.gradients(margins, self.data.y, self.data.weights)
        found, search = search_pairs(
            operands,
            np.array([one.values(self._shuffled) for one in operands]),
            pairs[sizes[pairs].sum(axis=1) <= MOST_COLUMNS],
            len(self._calendar),
            Residuals(
                gradients[:, self._order], hessians[:, self._order], self.data.units.take(self._order).codes
            ),
            lambda one: one not in self.kept and self.learner.constraints.allow(one),
            count_threads(self.learner.n_jobs),
        )
        self.searches.append(search)
        return found

    def _formulas(self, n_columns: int, scaled: bool = True) -> list[Expression]:
        """Of each pair among the strongest columns."""
        columns = sorted(self._amounts[:n_columns], key=lambda one: one.value)
        if len(columns) < 2 or "arithmetic" not in self.learner.kinds:
            return []
        values = np.array([one.values(self.data.table) for one in columns])
        formulas = formulas_of(values, np.array(list(combinations(range(len(columns)), 2))))
        return [spelt(one, columns) for one in formulas if scaled or one["factor"] in (-1, 0, 1)]

    def _unscored(self) -> list[Expression]:
        """Candidates that trees rank beside the search's winners."""
        if not self.kept:
            return [*self._calendar, *self._formulas(N_LEADERS)]
        # Offered any sooner, a direction would crowd out short formulas that do better.
        return self._directions

    @cached_property
    def _directions(self) -> list[Expression]:
        is_wanted = "linear" in self.learner.kinds and len(self._numbers) > 2
        return linear_directions(self._numbers, self.data, self.loss) if is_wanted else []

    def _ranked(self, pool: list[Expression], margins: np.ndarray) -> list[Expression]:
        """By what they gain on top of `margins`, so that none ranks high for repeating what trees can do."""
        wide = extended(self.data, [*self.kept, *pool])._replace(offsets=margins)
        gains = self.learner.trees.fit(wide, **RANKING_TREES).gains[-len(pool) :]
        order = np.argsort(-gains, kind="stable")
        return [pool[index] for index in order if gains[index] > LEAST_GAIN * gains.max()]
