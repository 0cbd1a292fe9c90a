"""The columns that the histogram engine works on, and the conjunctions inside each of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins.conjunctions._matrix import CodedGates, Gates
from screening_plugins.native._search import Terms, assign_columns

# A column whose conjunctions of some size take more trials than this is left out at that size.
_MAX_TRIALS = 300_000
# Packing columns narrows the pool, which takes one candidate a tuple, so a cheap search does without it.
_PACKING_WORK = 100_000_000
_MAX_PACKED_CODES = 32


class Column(NamedTuple):
    gates: np.ndarray
    members: np.ndarray  # (gates, codes)


def describe_columns(gates: CodedGates) -> list[Column]:
    starts = zip(gates.first_gates, gates.members, strict=False)
    return [Column(np.arange(first, first + len(members)), members) for first, members in starts]


def find_columns(gates: Gates) -> tuple[np.ndarray, list[Column]]:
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
        columns.append(Column(own, members[:, order]))
    return codes.copy(), columns


def count_row_work(n_columns: int, n_rows: int, degree: int) -> int:
    return n_rows * math.comb(n_columns + degree, degree)


class Packing:
    """Joins columns of few codes, so that one pass over the rows serves several of their tuples."""

    def __init__(self, columns: Sequence[Column], n_rows: int, degree: int) -> None:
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
    def _join(parts: list[Column]) -> Column:
        if len(parts) == 1:
            return parts[0]
        digits = np.indices([part.members.shape[1] for part in parts]).reshape(len(parts), -1)
        gates = np.concatenate([part.gates for part in parts])
        members = np.concatenate([part.members[:, codes] for part, codes in zip(parts, digits, strict=True)])
        return Column(np.sort(gates), members[np.argsort(gates)])

    def apply(self, codes: np.ndarray) -> np.ndarray:
        packed = codes[[group[0] for group in self._groups]]
        for column, group in zip(packed, self._groups, strict=True):
            for index in group[1:]:
                column *= self._n_codes[index]
                column += codes[index]
        return packed


class _Spellings:
    """The distinct sets of codes that one column's gates can spell, each by its fewest and earliest gates."""

    def __init__(self, members: np.ndarray) -> None:
        packed = np.packbits(members, axis=1, bitorder="little")
        self._gates = [int.from_bytes(row.tobytes(), "little") for row in packed]
        everything = (1 << members.shape[1]) - 1
        self._seen = {0, everything}
        self.latest: dict[int, tuple[int, ...]] = {everything: ()}
        self.overflowed = False

    def grow(self) -> None:
        """Move on to one more gate. The first spelling of a set always extends the first spelling of another."""
        shorter, self.latest = self.latest, {}
        self.overflowed |= len(shorter) * len(self._gates) > _MAX_TRIALS
        for codes, spelling in () if self.overflowed else shorter.items():
            for gate in range(spelling[-1] + 1 if spelling else 0, len(self._gates)):
                common = codes & self._gates[gate]
                if common not in self._seen:
                    self._seen.add(common)
                    self.latest[common] = (*spelling, gate)


class TermTables:
    """Each column's terms, size by size, worked out when a search first gets that far."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        # Columns with the same sets, as quantile thresholds often have, share the work.
        keys = [(column.members.shape, column.members.tobytes()) for column in columns]
        self._distinct = {key: _Spellings(column.members) for key, column in zip(keys, columns, strict=True)}
        self._spellings = [self._distinct[key] for key in keys]
        self.tables: list[Terms] = []
        # counts[size, column] is infinite where there are too many to list.
        self.counts = np.ones((1, len(columns)))

    def extend_to(self, size: int) -> None:
        while len(self.tables) < size:
            for spellings in self._distinct.values():
                spellings.grow()
            counts = [math.inf if each.overflowed else len(each.latest) for each in self._spellings]
            self.counts = np.vstack([self.counts, counts])
            self.tables.append(self._tabulate(len(self.tables) + 1))

    def _tabulate(self, size: int) -> Terms:
        # One spare byte ends even a set that holds the last possible code.
        n_bytes = max(column.members.shape[1] for column in self._columns) // 8 + 1
        sets = b"".join(
            codes.to_bytes(n_bytes, "little") for each in self._spellings for codes in each.latest
        )
        bits = np.unpackbits(np.frombuffer(sets, np.uint8).reshape(-1, n_bytes), axis=1, bitorder="little")
        signs = -np.diff(bits.view(np.int8), axis=1)
        terms, codes = np.nonzero(signs)
        gates = [
            column.gates[np.array(list(each.latest.values()), np.intp).reshape(-1, size)]
            for column, each in zip(self._columns, self._spellings, strict=True)
        ]
        return Terms(
            column_starts=np.cumsum([0, *map(len, gates)], dtype=np.int32),
            gates=np.concatenate(gates, dtype=np.int32),
            edge_starts=np.searchsorted(terms, np.arange(len(bits) + 1)).astype(np.int32),
            edge_codes=codes.astype(np.int32),
            edge_signs=signs[terms, codes].astype(np.float64),
        )
