"""The columns that the histogram engine works on, and the conjunctions inside each of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins.conjunctions._matrix import CodedGates, Gates
from screening_plugins.native._search import Terms, assign_columns

# A column whose conjunctions of some size take more than its share of the trials is left out at that size.
_MAX_TRIALS, _TRIALS_A_COLUMN = 3_000_000, (1024, 300_000)
# Packing columns narrows the pool, which takes one candidate a tuple, so a cheap search does without it.
_PACKING_WORK = 100_000_000
_MAX_PACKED_CODES = 32


class CodedColumn(NamedTuple):
    gates: np.ndarray
    members: np.ndarray  # (gates, codes)


def describe_columns(gates: CodedGates) -> list[CodedColumn]:
    starts = zip(gates.first_gates, gates.members, strict=False)
    return [CodedColumn(np.arange(first, first + len(members)), members) for first, members in starts]


def find_columns(gates: Gates) -> tuple[np.ndarray, list[CodedColumn]]:
    """Codes and columns, recovered from nested and exclusive gates if the matrix is plain."""
    if isinstance(gates, CodedGates):
        return gates.codes, describe_columns(gates)
    by_gate, rows = gates.by_gate(), np.arange(gates.n_rows)
    codes, n_codes, assigned = assign_columns(by_gate)
    columns = []
    for index, column in enumerate(codes):
        own, examples = np.flatnonzero(assigned == index), np.empty(n_codes[index], np.intp)
        examples[column] = rows
        members = by_gate[own[:, None], examples]
        # Sorted codes make thresholds ranges, which are the cheapest sets to sum.
        order = np.lexsort(members)
        column[:] = np.argsort(order).astype(np.uint8).take(column)
        columns.append(CodedColumn(own, members[:, order]))
    return codes.copy(), columns


def count_row_work(n_columns: int, n_rows: int, degree: int) -> int:
    return n_rows * math.comb(n_columns + degree, degree)


class Packing:
    """Joins columns of few codes, so that one pass over the rows serves several of their tuples."""

    def __init__(self, columns: Sequence[CodedColumn], n_rows: int, degree: int) -> None:
        self._n_codes = [column.members.shape[1] for column in columns]
        costly = count_row_work(len(columns), n_rows, degree) > _PACKING_WORK
        # Past this, a histogram would have many more cells than there are rows.
        limit = min((2 * n_rows) ** (1 / max(degree, 2)), _MAX_PACKED_CODES) if costly else 0
        self._groups: list[list[int]] = []
        packed = math.inf
        for index in sorted(range(len(columns)), key=lambda index: -self._n_codes[index]):
            if not columns[index].members.any():
                continue
            packed *= self._n_codes[index]
            if packed > limit:
                self._groups.append([])
                packed = self._n_codes[index]
            self._groups[-1].append(index)
        self.columns = [self._join([columns[index] for index in group]) for group in self._groups]

    @staticmethod
    def _join(parts: list[CodedColumn]) -> CodedColumn:
        if len(parts) == 1:
            return parts[0]
        digits = np.indices([part.members.shape[1] for part in parts]).reshape(len(parts), -1)
        gates = np.concatenate([part.gates for part in parts])
        members = np.concatenate([part.members[:, codes] for part, codes in zip(parts, digits, strict=True)])
        return CodedColumn(np.sort(gates), members[np.argsort(gates)])

    def apply(self, codes: np.ndarray) -> np.ndarray:
        packed = codes[[group[0] for group in self._groups]]
        for column, group in zip(packed, self._groups, strict=True):
            for index in group[1:]:
                column *= self._n_codes[index]
                column += codes[index]
        return packed


def count_up_to(stops: np.ndarray | int, counts: np.ndarray) -> np.ndarray:
    """The ranges of `counts` integers that end before `stops`, one after another."""
    return np.arange(counts.sum()) + np.repeat(stops - counts.cumsum(), counts)


class TermTables:
    """Each column's terms, size by size, worked out when a search first gets that far.

    A term is a set of codes that the column's gates can spell, kept once, by its fewest and earliest gates.
    That spelling always extends the spelling of a shorter term.
    """

    def __init__(self, columns: Sequence[CodedColumn]) -> None:
        lengths = [len(column.gates) for column in columns]
        self._stops = np.cumsum(lengths, dtype=np.intp)
        self._gates = np.concatenate(
            [np.empty(0, int), *(column.gates for column in columns)], dtype=np.int32
        )
        n_codes = np.array([column.members.shape[1] for column in columns], np.intp)
        # The spare bit ends even a set that holds the last code.
        self._width = n_codes.max(initial=0) + 1
        members = np.zeros((len(self._gates), self._width), dtype=bool)
        for column, stop in zip(columns, self._stops, strict=True):
            members[stop - len(column.gates) : stop, : column.members.shape[1]] = column.members
        self._sets = _pack(members)
        # The latest terms, to begin with one a column that holds every code, and all the terms so far.
        self._owners, self._latest = np.arange(len(columns)), _pack(np.arange(self._width) < n_codes[:, None])
        self._spellings, self._next_gates = np.empty((len(columns), 0), np.int32), self._stops - lengths
        self._seen = np.column_stack([self._latest, self._owners.astype(np.uint64)])
        self.tables: list[Terms] = []
        # counts[size, column] is infinite where there are too many to list.
        self.counts = np.ones((1, len(columns)))

    def extend_to(self, size: int) -> None:
        n_columns = len(self._stops)
        while len(self.tables) < size:
            n_trials = (self._stops[self._owners] - self._next_gates).astype(np.intp)
            limit = np.clip(_MAX_TRIALS // n_columns, *_TRIALS_A_COLUMN)
            too_many = np.isinf(self.counts[-1]) | (np.bincount(self._owners, n_trials, n_columns) > limit)
            self._grow(np.where(too_many[self._owners], 0, n_trials))
            counts = np.bincount(self._owners, minlength=n_columns)
            self.counts = np.vstack([self.counts, np.where(too_many, np.inf, counts)])
            self.tables.append(self._tabulate(counts))

    def _grow(self, n_trials: np.ndarray) -> None:
        parents = np.repeat(np.arange(len(n_trials)), n_trials)
        gates = count_up_to(self._stops[self._owners], n_trials)
        sets = self._latest[parents] & self._sets[gates]
        tried = np.flatnonzero(sets.any(axis=1))
        keys = np.vstack(
            [self._seen, np.column_stack([sets[tried], self._owners[parents[tried]].astype(np.uint64)])]
        )
        # The sort is stable, so the first of equal keys is an older term, or else the earliest spelling.
        order, is_first = np.lexsort(keys.T), np.ones(len(keys), dtype=bool)
        is_first[order[1:]] = np.diff(keys[order], axis=0).any(axis=1)
        kept = tried[is_first[len(self._seen) :]]
        self._seen, self._latest, self._owners = keys[is_first], sets[kept], self._owners[parents[kept]]
        self._spellings = np.column_stack([self._spellings[parents[kept]], self._gates[gates[kept]]])
        self._next_gates = gates[kept] + 1

    def _tabulate(self, counts: np.ndarray) -> Terms:
        bits = np.unpackbits(self._latest.view(np.uint8), axis=1, count=self._width)
        # An edge is a code whose membership differs from the next code's.
        edges = np.flatnonzero(bits[:, :-1] != bits[:, 1:])
        terms, codes = np.divmod(edges, self._width - 1)
        return Terms(
            column_starts=np.append(0, counts).cumsum(dtype=np.int32),
            gates=self._spellings,
            edge_starts=np.append(0, np.bincount(terms)).cumsum(dtype=np.int32),
            edge_codes=codes.astype(np.int32),
            edge_signs=2.0 * bits[terms, codes] - 1,
        )


def _pack(members: np.ndarray) -> np.ndarray:
    words = np.zeros((len(members), -(-members.shape[1] // 64)), np.uint64)
    packed = np.packbits(members, axis=1)
    words.view(np.uint8)[:, : packed.shape[1]] = packed
    return words
