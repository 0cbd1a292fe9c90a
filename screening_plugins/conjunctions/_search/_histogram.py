"""The engine for ordinary tables: one integer histogram for each tuple of columns, a degree at a time.

It sees rows only through sums that add over blocks, so the rows may be here or on other machines.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from screening_plugins.conjunctions._limits import SLICE_WORK
from screening_plugins.conjunctions._matrix import Gates
from screening_plugins.conjunctions._search._bounds import Buckets, Outcome, conclude, exact_score
from screening_plugins.conjunctions._search._columns import (
    CodedColumn,
    Packing,
    TermTables,
    count_row_work,
    count_up_to,
    find_columns,
)
from screening_plugins.conjunctions._search._encoding import Encoding
from screening_plugins.conjunctions._search._sparse import cut_slices
from screening_plugins.native import _search as native

# A thread's scratch space is 48 bytes for each unit of a tuple's volume. A larger tuple is left out.
MAX_VOLUME = 2**22
# The tuples of one degree are listed in full only up to this many columns in all.
_MAX_LISTED = 6_000_000
_TUPLE_WORK, _CELL_WORK = 1000, 3
# Bounds cost about as much as this many tuples a column, so a degree with fewer goes without them.
_TUPLES_A_BOUND = 200
# Planning afresh is not worth it to drop only a few gates.
_SHARE_WORTH_KEEPING = 0.9


class TupleBatch(NamedTuple):
    """Tuples of columns, a row each and ascending, with what each of them takes for one output."""

    tuples: np.ndarray
    cells: np.ndarray
    volumes: np.ndarray
    costs: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "TupleBatch":
        return TupleBatch(*(values[rows] for values in self))


class HistogramSource(Protocol):
    def sum_buckets(self, buckets: Buckets, output: int) -> np.ndarray:
        """`Buckets.sum_by_code` over all rows."""

    def score(
        self, query: native.Query, batch: TupleBatch, terms: Sequence[native.Terms], best: np.ndarray | None
    ) -> None:
        """Rank each tuple's best conjunction, and write its score to `best`."""


@dataclass
class LocalRows:
    codes: np.ndarray
    n_codes: np.ndarray
    residuals: np.ndarray

    def sum_buckets(self, buckets: Buckets, output: int) -> np.ndarray:
        return buckets.sum_by_code(output, self.residuals[output], self.codes, self.n_codes)

    def score(
        self, query: native.Query, batch: TupleBatch, terms: Sequence[native.Terms], best: np.ndarray | None
    ) -> None:
        size = SLICE_WORK * query.n_threads // query.n_outputs
        for first, last in cut_slices(np.append(0, batch.costs.cumsum()), size):
            part, scores = batch.take(slice(first, last)), None if best is None else best[first:last]
            volume = int(part.volumes.max())
            native.score_histograms(query, self.n_codes, part.tuples, terms, volume, scores, codes=self.codes)


class Planner:
    """Lists and prices the tuples of a table's columns. It depends on no residuals, so queries share it."""

    def __init__(self, columns: Sequence[CodedColumn], n_rows: int, degree: int) -> None:
        self.columns, self.n_rows, self.degree = columns, n_rows, degree if columns else 0
        self.n_codes = np.array([column.members.shape[1] for column in columns], np.int32)
        self.terms = TermTables(columns)
        self._used = np.flatnonzero([len(column.gates) for column in columns]).astype(np.int32)
        self._listed: dict[int, TupleBatch | None] = {}

    def price(self, tuples: np.ndarray) -> TupleBatch:
        """Drops the tuples that hold no conjunction which a shorter one does not spell."""
        self.terms.extend_to(tuples.shape[1])
        cells, volumes, scored = np.ones((3, len(tuples)))
        exists, size = np.ones(len(tuples), dtype=bool), np.zeros(len(tuples), np.intp)
        following = np.column_stack([tuples[:, 1:], np.full(len(tuples), -1)])
        for column, after in zip(tuples.T, following.T, strict=True):
            size += 1
            ends = column != after
            n_terms, n_codes = np.where(ends, [self.terms.counts[size, column], self.n_codes[column]], 1)
            exists &= n_terms > 0
            cells *= n_codes
            volumes *= np.maximum(n_terms, n_codes)
            scored *= np.maximum(n_terms, 1)
            size[ends] = 0
        costs = self.n_rows + _TUPLE_WORK + _CELL_WORK * cells + scored
        # Capped where a tuple is left out anyway, so that everything fits an integer.
        sizes = (np.minimum(values[exists], 2**40).astype(np.int64) for values in (cells, volumes, costs))
        return TupleBatch(tuples[exists], *sizes)

    def keeping(self, is_kept: np.ndarray) -> "Planner":
        """A planner for the same columns with only some of the gates, which are marked column by column."""
        marks = np.split(is_kept, np.cumsum([len(column.gates) for column in self.columns])[:-1])
        columns = [
            CodedColumn(column.gates[own], column.members[own])
            for column, own in zip(self.columns, marks, strict=True)
        ]
        return Planner(columns, self.n_rows, self.degree)

    def list_all(self, degree: int) -> TupleBatch | None:
        """Every tuple, or None if there are too many to list."""
        if degree not in self._listed:
            if degree == 1:
                self._listed[degree] = self.price(self._used[:, None])
            else:
                shorter = self.list_all(degree - 1)
                self._listed[degree] = None if shorter is None else self._append_each(shorter.tuples)
        return self._listed[degree]

    def _append_each(self, tuples: np.ndarray) -> TupleBatch | None:
        counts = len(self._used) - np.searchsorted(self._used, tuples[:, -1])
        if counts.sum() * (tuples.shape[1] + 1) > _MAX_LISTED:
            return None
        last = self._used[count_up_to(len(self._used), counts)]
        return self.price(np.column_stack([np.repeat(tuples, counts, axis=0), last]))

    def list_promising(self, parents: np.ndarray, budget: int) -> TupleBatch:
        """As many extensions of the parents, which come best first, as one output can afford."""
        used, n_tuples = self._used, min(budget // (self.n_rows + _TUPLE_WORK), _MAX_LISTED // 8)
        parents = parents[: 2 * n_tuples // len(used) + 1]
        tuples = np.column_stack([np.repeat(parents, len(used), axis=0), np.tile(used, len(parents))])
        tuples.sort(axis=1)
        keys = tuples.view(f"V{tuples.strides[0]}").ravel()
        batch = self.price(tuples[np.sort(np.unique(keys, return_index=True)[1])])
        batch = batch.take(batch.volumes <= MAX_VOLUME)
        return batch.take(batch.costs.cumsum() <= budget)


class HistogramSearch:
    """One query. Each degree is searched whole if the budget allows, or else around the best of the last."""

    def __init__(
        self, planner: Planner, rows: HistogramSource, query: native.Query, encoding: Encoding
    ) -> None:
        self._planner, self._rows, self._query, self._encoding = planner, rows, query, encoding
        self._buckets = Buckets(encoding, query.totals)

    def run(self, budget: int) -> Outcome:
        highest, n_outputs = self._planner.degree, self._query.n_outputs
        left, open_bound = budget // n_outputs, Fraction(0)
        parents = np.empty((1, 0), np.int32)
        for degree in range(1, highest + 1):
            if self._bounds_pay(degree, left):
                self._drop_hopeless_gates(degree, left)
            batch = self._planner.list_all(degree)
            if batch is not None and not len(batch.tuples):
                break
            if batch is None or not _fits(batch, left):
                open_bound = max(open_bound, self._buckets.bound(self._reaches.max(), degree))
                batch = self._choose_part(batch, parents, degree, left)
            best = np.empty(len(batch.tuples)) if degree < highest else None
            self._rows.score(self._query, batch, self._planner.terms.tables, best)
            left -= int(batch.costs.sum())
            if best is None or not len(best):
                break
            parents = batch.tuples[np.argsort(-best, kind="stable")]
        return conclude(self._query, self._encoding, open_bound, (budget // n_outputs - left) * n_outputs)

    def _bounds_pay(self, degree: int, budget: int) -> bool:
        """The correlation score's bound is cheap and falls with the degree; the Newton score's is neither."""
        if degree >= 3 and not self._query.penalty:
            return True
        batch, n_columns = self._planner.list_all(degree), len(self._planner.columns)
        return batch is None or not _fits(batch, budget) or len(batch.tuples) >= _TUPLES_A_BOUND * n_columns

    def _drop_hopeless_gates(self, degree: int, budget: int) -> None:
        floor = exact_score(self._query, self._encoding, self._query.capacity - 1)
        is_kept = self._buckets.may_reach(self._reaches, degree, floor)
        if is_kept.mean() > _SHARE_WORTH_KEEPING:
            batch = self._planner.list_all(degree)
            if is_kept.all() or (batch is not None and _fits(batch, budget)):
                return
        self._planner, self._reaches = self._planner.keeping(is_kept), self._reaches[is_kept]

    def _choose_part(
        self, whole: TupleBatch | None, parents: np.ndarray, degree: int, budget: int
    ) -> TupleBatch:
        if whole is not None and _fits(small := whole.take(whole.volumes <= MAX_VOLUME), budget):
            return small
        # The gap is open either way, so later degrees get their share: the next two, as few rules are longer.
        return self._planner.list_promising(parents, budget // min(self._planner.degree - degree + 1, 3))

    @cached_property
    def _reaches(self) -> np.ndarray:
        """For each of the planner's gates, the most that a subset of its rows can reach on any output."""
        return np.asarray(np.max([self._reach(output) for output in range(self._query.n_outputs)], axis=0))

    def _reach(self, output: int) -> np.ndarray:
        sums = np.split(self._rows.sum_buckets(self._buckets, output), self._planner.n_codes.cumsum()[:-1])
        by_gate = (
            np.tensordot(column.members, by_code, 1)
            for column, by_code in zip(self._planner.columns, sums, strict=True)
        )
        return np.concatenate([self._buckets.reach(output, gates) for gates in by_gate])


def _fits(batch: TupleBatch, budget: int) -> bool:
    return bool(batch.costs.sum() <= budget and batch.volumes.max(initial=0) <= MAX_VOLUME)


class HistogramEngine:
    """The search over rows that are in this process."""

    def __init__(self, gates: Gates, degree: int) -> None:
        codes, columns = find_columns(gates)
        packing = Packing(columns, gates.n_rows, degree)
        self._codes, self._planner = packing.apply(codes), Planner(packing.columns, gates.n_rows, degree)
        self._n_gates = gates.n_gates

    def estimate_work(self, highest_degree: int) -> int:
        degree = min(self._planner.degree, highest_degree)
        row_work = count_row_work(len(self._codes), self._planner.n_rows + _TUPLE_WORK, degree)
        return row_work + math.comb(self._n_gates, degree)

    def run(self, query: native.Query, encoding: Encoding, budget: int) -> Outcome:
        rows = LocalRows(self._codes, self._planner.n_codes, query.residuals)
        return HistogramSearch(self._planner, rows, query, encoding).run(budget)
