"""The three engines of "Certified Candidate Search": enumeration, the indexed scan and the prefix search."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from scipy import sparse

from screening_plugins.conjunctions._limits import MAX_INDEX_BYTES, SLICE_WORK
from screening_plugins.conjunctions._matrix import Gates
from screening_plugins.conjunctions._search._bounds import Outcome, bound_all_rows, conclude
from screening_plugins.conjunctions._search._encoding import Encoding
from screening_plugins.native import _search as native

_TERM_WORK = 5


def count_postings(n_active: np.ndarray, degree: int) -> list[int]:
    """The index's postings at each degree from 0, given the number of active gates in each row."""
    rows = np.bincount(n_active)
    lengths = np.flatnonzero(rows).tolist()
    return [sum(int(rows[n]) * math.comb(n, size) for n in lengths) for size in range(degree + 1)]


def cut_slices(costs: np.ndarray, size: int) -> Iterator[tuple[int, int]]:
    """Ranges of items that each cost about `size`, or hold one item. `costs` is cumulative, from 0."""
    first = 0
    while first < len(costs) - 1:
        last = max(int(np.searchsorted(costs, int(costs[first]) + size, side="right")) - 1, first + 1)
        yield first, last
        first = last


def _list_active(matrix: sparse.csr_array) -> native.ActiveGates:
    starts, gates = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    return native.ActiveGates(matrix.shape[1], starts, gates)


class ExhaustiveEngine:
    """Scores every nominal conjunction, a degree at a time."""

    def __init__(self, gates: Gates, degree: int) -> None:
        self._degree = degree
        n_words = -(-gates.n_rows // 64)
        by_gate = gates.by_gate()
        bits = np.zeros((gates.n_gates, 8 * n_words), np.uint8)
        bits[:, : -(-gates.n_rows // 8)] = np.packbits(by_gate, axis=1, bitorder="little")
        self._bits = bits.view("<u8").astype(np.uint64, copy=False)
        self._density = np.count_nonzero(by_gate) / max(by_gate.size, 1)

    def run(self, query: native.Query, encoding: Encoding, budget: int) -> Outcome:
        (n_gates, n_words), work = self._bits.shape, 0
        for degree in range(1, self._degree + 1):
            n_rows = int(encoding.n_rows * self._density**degree)
            term_work = query.n_outputs * (_TERM_WORK + n_words + 2 * n_rows)
            prefixes = itertools.combinations(range(n_gates - 1), degree - 1)
            step = min(1 + SLICE_WORK // (term_work * n_gates), 10_000)
            while chunk := list(itertools.islice(prefixes, step)):
                batch = np.array(chunk, np.int32)
                costs = np.cumsum((n_gates - 1 - batch.max(axis=1, initial=-1).astype(np.int64)) * term_work)
                affordable = int(np.searchsorted(costs, budget - work, side="right"))
                native.enumerate_extensions(query, self._bits, batch[:affordable])
                work += int(costs[:affordable].max(initial=0))
                if affordable < len(batch):
                    return conclude(query, encoding, bound_all_rows(query, encoding, degree), work)
        return Outcome(None, work)


class ScanEngine:
    """Builds the incidence index once, and reads all of it for each query."""

    def __init__(self, gates: Gates, degree: int) -> None:
        n_active = np.diff(gates.by_row.indptr)
        self.n_postings = count_postings(n_active, degree)
        n_terms = [min(count, math.comb(gates.n_gates, size)) for size, count in enumerate(self.n_postings)]
        # A term has four 32-bit fields, and as a parent a 64-bit running cost.
        n_bytes = 4 * sum(self.n_postings) + 24 * sum(n_terms)
        if n_bytes > MAX_INDEX_BYTES:
            raise ValueError(
                f"The index of method='scan' would take {n_bytes:,} bytes; the limit is {MAX_INDEX_BYTES:,}. "
                "Use method='auto' or 'prefix', which need no index, or a lower degree."
            )
        self.index = native.IncidenceIndex(_list_active(gates.by_row), n_terms, self.n_postings)
        self._costs = [self._build_level(size, int(n_active.max())) for size in range(1, degree + 1)]

    def _build_level(self, degree: int, most_active: int) -> np.ndarray:
        """Returns the running cost of scanning the level, parent by parent."""
        parent_rows = SLICE_WORK // (10 * (most_active + 1))
        for first, last in cut_slices(self.index.row_starts(degree - 1), parent_rows):
            self.index.extend(degree, first, last)
        terms = self.index.child_starts(degree).astype(np.int64)
        return 2 * self.index.row_starts(degree)[terms] + _TERM_WORK * terms

    def run(self, query: native.Query, encoding: Encoding, budget: int) -> Outcome:
        work = 0
        for degree, costs in enumerate(self._costs, 1):
            affordable = costs[: np.searchsorted(costs, (budget - work) // query.n_outputs, side="right")]
            for first, last in cut_slices(affordable, SLICE_WORK // query.n_outputs):
                self.index.scan(query, degree, first, last)
            work += int(affordable[-1]) * query.n_outputs
            if len(affordable) < len(costs):
                return conclude(query, encoding, bound_all_rows(query, encoding, degree), work)
        return Outcome(None, work)


class PrefixEngine:
    """Expands the prefix with the largest bound until no bound can win."""

    def __init__(self, gates: Gates, degree: int) -> None:
        self._degree, self._matrix = degree, gates.by_row
        self._active = _list_active(gates.by_row)
        by_column = gates.by_row.tocsc()
        self._gate_starts = np.append(by_column.indptr.astype(np.int64), by_column.nnz + gates.n_rows)
        self._gate_rows = np.concatenate([by_column.indices, np.arange(gates.n_rows)], dtype=np.int32)

    def _sort_rows(self, residuals: np.ndarray) -> np.ndarray:
        lists = np.empty((len(residuals), len(self._gate_rows)), np.int32)
        for rows, pairs in zip(lists, residuals, strict=True):
            order = np.argsort(pairs[:, 0] / pairs[:, 1], kind="stable")
            np.concatenate([order[self._matrix[order].tocsc().indices], order], out=rows)
        return lists

    def run(self, query: native.Query, encoding: Encoding, budget: int) -> Outcome:
        rows = self._sort_rows(query.residuals) if query.penalty else self._gate_rows
        report = native.search_prefixes(query, self._active, self._gate_starts, rows, self._degree, budget)
        bound = Fraction(report.bound) if query.penalty else Fraction(report.mass, report.cost)
        return Outcome(None if report.settled else bound, report.work)
