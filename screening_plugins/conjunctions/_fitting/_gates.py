"""Chooses the gates: the conditions that conjunctions are made of.

Blocks first propose values, then count their rows against all the proposals. Neither step depends on how
the rows are divided, so a cluster chooses the gates that one machine does.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from screening_plugins._sampling import in_bag
from screening_plugins.conjunctions._fitting._rows import Problem, RowBlock
from screening_plugins.conjunctions._fitting._thresholds import Values, spread_thresholds
from screening_plugins.conjunctions._limits import MAX_GATES
from screening_plugins.conjunctions._rule import (
    MISSING,
    PRESENT,
    Condition,
    Term,
    as_term,
    level_condition,
    make_condition,
)
from screening_plugins.data import Schema, Table

MAX_BINS = 127  # twice as many categories, the rest and the missing must fit a byte
_SAMPLED_ROWS = 2048
_FEW_VALUES = 256
_FEW_CATEGORIES = 32
# A table with more columns, and at most this share of non-zero cells, is treated as a sparse one.
_WIDE_COLUMNS, _SPARSE_SHARE = 40, 0.15


@dataclass(frozen=True, eq=False)
class GateSet:
    """Gates in column order. If `sparse`, few hold in any row. `values` describes the numeric columns."""

    schema: Schema
    conditions: list[Condition]
    sparse: bool
    two_valued_columns: frozenset[int]
    complete_columns: frozenset[int]
    values: dict[int, Values]
    n_rows: int

    def spell(self, conditions: Iterable[Condition]) -> Term:
        """The same training rows in fewer words: `x == 2` for a range of one value, and sets of levels."""
        by_column = groupby(as_term(conditions), lambda condition: condition.column)
        return tuple(part for column, group in by_column for part in self._merge(column, list(group)))

    def smaller_side(self, term: Term) -> Term:
        """A lone condition says as much as its opposite, and reads better as the exception."""
        if len(term) != 1 or self.sparse:
            return term
        (condition,), values = term, self.values.get(term[0].column)
        is_larger = condition._excludes or condition.operator == PRESENT
        if values and values.n_present == self.n_rows and condition.operator in ("<=", ">"):
            share = values.at_most[np.searchsorted(values.known, condition.value, "right") - 1] / self.n_rows
            is_larger = share > 1 / 2 if condition.operator == "<=" else share < 1 / 3
        return (condition._opposite(),) if is_larger else term

    def _merge(self, column: int, group: list[Condition]) -> list[Condition]:
        operators = [condition.operator for condition in group]
        if operators == [">", "<="]:
            value = self.values[column].only_whole_number(group[0].value, group[1].value)
            if value is not None and column not in self.schema.times:
                return [make_condition(self.schema, column, "==", value)]
        elif operators == ["in"] or all(condition._excludes for condition in group):
            return [self._fewest_levels(column, group)]
        return group

    def _fewest_levels(self, column: int, group: list[Condition]) -> Condition:
        """Where nothing is missing, to be in some levels is to be in none of the others."""
        categories, excludes = self.schema.categories[column], group[0]._excludes
        named = {categories.index(level) for condition in group for level in condition._levels}
        if column in self.complete_columns and len(categories) / 2 < len(named) < len(categories):
            named, excludes = set(range(len(categories))) - named, not excludes
        return level_condition(self.schema, column, named, excludes)


class _Proposal(NamedTuple):
    sampled: np.ndarray
    distinct: np.ndarray | None


class _Census(NamedTuple):
    """Of one column: the rows up to each proposed value, the next larger value, and totals."""

    at_most: np.ndarray
    following: np.ndarray
    present: int
    zeros: int


def choose_gates(problem: Problem, max_bins: int | None, negations: bool | str) -> GateSet:
    schema, n_rows = problem.schema, problem.n_rows
    if schema.n_columns > MAX_GATES:
        raise ValueError(f"X has {schema.n_columns:,} columns, and the limit is {MAX_GATES:,} gates.")
    columns = np.unique(np.concatenate(problem.rows.gather(_stored_columns))).tolist()
    by_block = problem.rows.gather(_propose, columns, min(_SAMPLED_ROWS / n_rows, 1.0))
    proposed = [_merge_proposals(parts) for parts in zip(*by_block, strict=True)]
    by_block = problem.rows.gather(_count, columns, proposed)
    censuses = [_merge_censuses(parts) for parts in zip(*by_block, strict=True)]

    share_of_zeros = sum(census.zeros for census in censuses) / (n_rows * schema.n_columns)
    mostly_zero = schema.n_columns > _WIDE_COLUMNS and share_of_zeros >= 1 - _SPARSE_SHARE
    is_sparse = mostly_zero or any(problem.rows.gather(lambda one: one.table.sparse is not None))
    sparse = is_sparse if negations == "auto" else not negations
    n_bins = max_bins or _affordable_bins(schema.n_columns)

    conditions, two_valued, numeric = [], set(), {}
    for column, values, census in zip(columns, proposed, censuses, strict=True):
        has_missing = 0 < census.present < n_rows
        if schema.is_categorical(column):
            conditions += _category_gates(schema, column, values, census, n_bins, sparse, has_missing)
        else:
            numeric[column] = Values(values, census.following, census.at_most, census.present)
            conditions += _threshold_gates(schema, column, numeric[column], n_bins, sparse)
        if has_missing:
            operators = (MISSING,) if sparse else (MISSING, PRESENT)
            conditions += [make_condition(schema, column, operator) for operator in operators]
        if len(values) + has_missing == 2 and census.at_most[-1] == census.present:
            two_valued.add(column)
        if len(conditions) > MAX_GATES:
            raise ValueError(f"X gives more than {MAX_GATES:,} gates. Lower max_bins, or pass fewer columns.")
    complete = (column for column, census in zip(columns, censuses, strict=True) if census.present == n_rows)
    return GateSet(schema, conditions, sparse, frozenset(two_valued), frozenset(complete), numeric, n_rows)


def _affordable_bins(n_columns: int) -> int:
    """A query's cost is cubic in both columns and bins."""
    return 32 if n_columns <= 12 else 16 if n_columns <= 30 else 8 if n_columns <= 64 else 4


def _stored_columns(rows: RowBlock) -> np.ndarray:
    """A hashed text matrix has a million columns, nearly all of them empty."""
    table = rows.table
    return np.arange(table.n_columns) if table.sparse is None else np.flatnonzero(np.diff(table.csc.indptr))


def stored_entries(table: Table, column: int) -> tuple[np.ndarray | slice, np.ndarray]:
    """The rows and values that a column stores. In the other rows it is zero."""
    if table.sparse is None:
        return slice(None), table.column(column)
    entries = slice(*table.csc.indptr[column : column + 2])
    return table.csc.indices[entries], table.csc.data[entries]


def _present(values: np.ndarray, is_categorical: bool) -> np.ndarray:
    return values[values >= 0 if is_categorical else ~np.isnan(values)].astype(np.float64)


def _propose(rows: RowBlock, columns: list[int], rate: float) -> list[_Proposal]:
    table, sampled_rows = rows.table, in_bag(0, 0, rows.index, rate)
    proposals = []
    for column in columns:
        where, values = stored_entries(table, column)
        is_categorical = table.schema.is_categorical(column)
        distinct = np.unique(_present(values, is_categorical))
        sampled = np.unique(_present(values[sampled_rows[where]], is_categorical))
        if len(values) < table.n_rows:
            distinct, sampled = np.union1d(distinct, 0), np.union1d(sampled, 0)
        proposals.append(_Proposal(sampled, distinct if len(distinct) <= _FEW_VALUES else None))
    return proposals


def _merge_proposals(parts: tuple[_Proposal, ...]) -> np.ndarray:
    """Every value of a column that has few; otherwise those of the sampled rows."""
    complete = [part.distinct for part in parts if part.distinct is not None]
    if len(complete) == len(parts) and len(distinct := np.unique(np.concatenate(complete))) <= _FEW_VALUES:
        return distinct
    return np.unique(np.concatenate([part.sampled for part in parts]))


def _count(rows: RowBlock, columns: list[int], proposed: list[np.ndarray]) -> list[_Census]:
    table, censuses = rows.table, []
    for column, values in zip(columns, proposed, strict=True):
        (_, stored), is_categorical = stored_entries(table, column), table.schema.is_categorical(column)
        ordered = np.sort(_present(stored, is_categorical))
        unstored = table.n_rows - len(stored)
        at_most = np.searchsorted(ordered, values, "right")
        following = np.append(ordered, np.inf)[at_most]
        if unstored:
            following = np.where(values < 0, np.minimum(following, 0), following)
        zeros = 0 if is_categorical else unstored + int((ordered == 0).sum())
        at_most += unstored * (values >= 0)
        censuses.append(_Census(at_most, following, len(ordered) + unstored, zeros))
    return censuses


def _merge_censuses(parts: tuple[_Census, ...]) -> _Census:
    at_most, following, present, zeros = zip(*parts, strict=True)
    return _Census(np.sum(at_most, axis=0), np.min(following, axis=0), sum(present), sum(zeros))


def _category_gates(
    schema: Schema, column: int, codes: np.ndarray, census: _Census, n_bins: int, sparse: bool, missing: bool
) -> list[Condition]:
    if len(codes) < 2:
        return []
    counts = np.diff(census.at_most, prepend=0)
    frequent = np.arange(len(codes))
    if len(codes) > max(2 * n_bins, _FEW_CATEGORIES):
        frequent = np.sort(np.argsort(-counts, kind="stable")[: max(n_bins, _FEW_CATEGORIES)])
        # In a column of identifiers, such gates would only let a rule pick a single row.
        frequent = frequent[counts[frequent] > 1]
    tests = [("==", code) for code in codes[frequent]]
    # With two categories and nothing missing, each is the other's negation.
    if not sparse and len(codes) + missing > 2:
        # Among many, leaving out a rare one changes little, and would multiply the cost of a search.
        least = census.present / _FEW_CATEGORIES if len(codes) > _FEW_CATEGORIES else 0
        tests += [("!=", code) for code in codes[frequent[counts[frequent] >= least]]]
    categories = schema.categories[column]
    return [make_condition(schema, column, operator, categories[int(code)]) for operator, code in tests]


def _threshold_gates(
    schema: Schema, column: int, values: Values, n_bins: int, sparse: bool
) -> list[Condition]:
    thresholds = spread_thresholds(values, n_bins, schema.times.get(column)).tolist()
    is_flag = values.known.tolist() == [0, 1] and values.at_most[-1] == values.n_present
    # Gates that hold at zero would make a sparse table dense.
    tests = [(">", threshold) for threshold in thresholds if not sparse or threshold >= 0]
    tests += [("<=", threshold) for threshold in thresholds if not sparse or threshold < 0]
    return [make_condition(schema, column, operator, threshold, is_flag) for operator, threshold in tests]
