"""A table's gates, in the forms that the search takes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import scipy.sparse

from screening_plugins.conjunctions._fitting._gates import stored_entries
from screening_plugins.conjunctions._matrix import CodedGates, SparseGates
from screening_plugins.conjunctions._rule import MISSING, Condition
from screening_plugins.data import Table


def gate_matrix(table: Table, conditions: Sequence[Condition], sparse: bool) -> CodedGates | SparseGates:
    by_column = [list(group) for _, group in groupby(conditions, lambda condition: condition.column)]
    if sparse or not by_column:
        return _sparse_gates(table, by_column)
    codes, members = np.empty((len(by_column), table.n_rows), np.uint8), []
    for position, group in enumerate(by_column):
        code = _category_codes if table.schema.is_categorical(group[0].column) else _interval_codes
        codes[position], examples = code(table, group)
        members.append(np.array([condition._holds(examples, table.schema) for condition in group]))
    return CodedGates(codes, members)


def _interval_codes(table: Table, group: list[Condition]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and an example value for each code. The gates cannot tell apart rows of one code."""
    cuts = sorted({float(condition.value) for condition in group if condition.value is not None})
    has_missing = any(condition.operator == MISSING for condition in group)
    examples = np.array([*cuts, np.inf] + [np.nan] * has_missing)
    # NaN sorts last.
    return np.searchsorted(examples[:-1], table.column(group[0].column)), examples


def _category_codes(table: Table, group: list[Condition]) -> tuple[np.ndarray, np.ndarray]:
    categories = table.schema.categories[group[0].column]
    examples = [categories.index(condition.value) for condition in group if condition.operator == "=="]
    codes = np.zeros(len(categories) + 1, np.uint8)
    if len(examples) < len(categories):
        codes[:] = len(examples)
        examples.append(len(categories))  # stands for every category without a gate of its own
    if any(condition.operator == MISSING for condition in group):
        examples.append(-1)
    for code, example in enumerate(examples):
        if example < len(categories):
            codes[example] = code
    return codes[table.column(group[0].column)], np.array(examples)


def _sparse_gates(table: Table, by_column: list[list[Condition]]) -> SparseGates:
    all_rows, supports = np.arange(table.n_rows), []
    for group in by_column:
        where, values = stored_entries(table, group[0].column)
        supports += [all_rows[where][condition._holds(values, table.schema)] for condition in group]
    starts = np.cumsum([0, *map(len, supports)])
    rows = np.concatenate([all_rows[:0], *supports])
    shape = (table.n_rows, len(supports))
    return SparseGates(scipy.sparse.csc_array((np.ones(len(rows), bool), rows, starts), shape))
