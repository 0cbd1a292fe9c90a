"""The conjunction search in C. Every call is short, so that Python sees Ctrl-C between them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import pointer

MAX_DEGREE: int = lib.SP_MAX_DEGREE


def _sums(pairs: np.ndarray | None) -> Any:
    return ffi.NULL if pairs is None else ffi.from_buffer("sp_sums[]", pairs)


def _fields(arrays: Any) -> dict[str, Any]:
    """A struct's initializer from a named tuple, which must outlive the struct."""
    items = arrays._asdict().items()
    return {name: pointer(value) if isinstance(value, np.ndarray) else value for name, value in items}


class Ranked(NamedTuple):
    conjunction: tuple[int, ...]
    output: int
    sum_gradients: int
    sum_hessians: int


class Query:
    """Integer residuals, (n_outputs, n_rows, 2), and the best candidates that engines have found for them."""

    def __init__(
        self, pool: Any, residuals: np.ndarray, totals: np.ndarray, penalty: int, capacity: int
    ) -> None:
        self.residuals, self.totals, self.penalty, self.capacity = residuals, totals, penalty, capacity
        self.n_outputs = len(totals)
        self.n_threads: int = lib.sp_pool_size(pool)
        self._sizes = ffi.new("int32_t[]", 1 + self.n_threads)
        self._rankings = ffi.new("sp_candidate[]", (1 + self.n_threads) * capacity)
        data = [residuals.shape[1], self.n_outputs, _sums(residuals), _sums(totals), penalty]
        self.struct = ffi.new("sp_query *", [pool, *data, capacity, self._sizes, self._rankings])
        lib.sp_query_start(self.struct)

    def ranked(self) -> list[Ranked]:
        """The candidates with a positive score, best first."""
        return [
            Ranked(
                tuple(entry.gates[0 : entry.degree]), entry.output, entry.sums.gradient, entry.sums.hessian
            )
            for entry in self._rankings[0 : self._sizes[0]]
        ]


def enumerate_extensions(query: Query, bits: np.ndarray, prefixes: np.ndarray) -> None:
    scratch = np.empty((query.n_threads, bits.shape[1]), np.uint64)
    lib.sp_enumerate(
        query.struct, pointer(bits), *bits.shape, pointer(prefixes), *prefixes.shape, pointer(scratch)
    )


class ActiveGates(NamedTuple):
    n_gates: int
    starts: np.ndarray
    gates: np.ndarray


class IncidenceIndex:
    """Room for an index with at most `n_terms[d]` terms and exactly `n_postings[d]` postings of degree d."""

    def __init__(self, active: ActiveGates, n_terms: Sequence[int], n_postings: Sequence[int]) -> None:
        self._active = active
        self._counts = np.zeros((2, active.n_gates), np.int32)
        self._arrays = [
            {
                "parents": np.zeros(terms, np.int32),
                "gates": np.zeros(terms, np.int32),
                "child_starts": np.zeros(parents + 1, np.int32),
                "row_starts": np.zeros(terms + 1, np.int32),
                "rows": np.zeros(postings, np.int32),
            }
            for parents, terms, postings in zip([0, *n_terms], n_terms, n_postings, strict=False)
        ]
        root = self._arrays[0]
        root["gates"][0], root["row_starts"][1], root["rows"][:] = -1, n_postings[0], np.arange(n_postings[0])
        self._levels = ffi.new(
            "sp_index_level[]", [{name: pointer(a) for name, a in level.items()} for level in self._arrays]
        )
        self._levels[0].n_terms = 1

    def row_starts(self, degree: int) -> np.ndarray:
        return self._arrays[degree]["row_starts"][: self._levels[degree].n_terms + 1]

    def child_starts(self, degree: int) -> np.ndarray:
        """Where the children of each term of `degree - 1` begin among the terms of `degree`."""
        return self._arrays[degree]["child_starts"][: self._levels[degree - 1].n_terms + 1]

    def extend(self, degree: int, first: int, last: int) -> None:
        active = ffi.new("sp_active_gates *", _fields(self._active))
        lib.sp_index_extend(active, self._levels, degree, first, last, *map(pointer, self._counts))

    def scan(self, query: Query, degree: int, first: int, last: int) -> None:
        lib.sp_index_scan(query.struct, self._levels, degree, first, last)


class PrefixReport(NamedTuple):
    work: int
    n_scored: int
    n_postings: int
    settled: bool
    bound: float
    mass: int
    cost: int


def search_prefixes(
    query: Query,
    active: ActiveGates,
    gate_starts: np.ndarray,
    gate_rows: np.ndarray,
    degree: int,
    budget: int,
) -> PrefixReport:
    rows = ffi.new("sp_active_gates *", _fields(active))
    search = lib.sp_prefix_create(query.struct, rows, pointer(gate_starts), pointer(gate_rows), degree)
    if search == ffi.NULL:
        raise MemoryError("No memory is left to start the prefix search.")
    try:
        while status := lib.sp_prefix_advance(search, budget):
            if status < 0:
                raise MemoryError("The prefix search ran out of memory: lower its budget.")
        report = lib.sp_prefix_summarize(search)
        return PrefixReport(*(getattr(report, name) for name in PrefixReport._fields))
    finally:
        lib.sp_prefix_destroy(search)


class Terms(NamedTuple):
    column_starts: np.ndarray
    gates: np.ndarray
    edge_starts: np.ndarray
    edge_codes: np.ndarray
    edge_signs: np.ndarray


def _tuples(n_codes: np.ndarray, tuples: np.ndarray, cell_starts: np.ndarray | None) -> Any:
    return ffi.new("sp_tuples *", [pointer(n_codes), pointer(tuples), *tuples.shape, pointer(cell_starts)])


def sum_histograms(
    residuals: np.ndarray, codes: np.ndarray, n_codes: np.ndarray, tuples: np.ndarray, cell_starts: np.ndarray
) -> np.ndarray:
    """The histograms of these rows, end to end; they add over blocks of rows."""
    stored, listed = np.zeros((cell_starts[-1], 2), np.int64), _tuples(n_codes, tuples, cell_starts)
    lib.sp_histograms_add(listed, pointer(codes), _sums(residuals), *residuals.shape[:2], _sums(stored))
    return stored


def score_histograms(
    query: Query,
    n_codes: np.ndarray,
    tuples: np.ndarray,
    terms: Sequence[Terms],
    volume: int,
    best: np.ndarray | None,
    *,
    codes: np.ndarray | None = None,
    cell_starts: np.ndarray | None = None,
    stored: np.ndarray | None = None,
) -> None:
    """Rank each tuple's best conjunction, either from the rows' codes or from stored histograms."""
    scratch = np.empty((query.n_threads, 3, volume, 2), np.int64)
    lib.sp_histograms_score(
        query.struct,
        _tuples(n_codes, tuples, cell_starts),
        ffi.new("sp_terms[]", [_fields(sized) for sized in terms]),
        pointer(codes),
        _sums(stored),
        _sums(scratch),
        volume,
        pointer(best),
    )


def assign_columns(by_gate: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Codes, the number of codes in each column, and each gate's column, for a (n_gates, n_rows) matrix."""
    n_gates, n_rows = by_gate.shape
    codes, n_codes = np.zeros((n_gates, n_rows), np.uint8), np.zeros(n_gates, np.int32)
    columns, n_columns = np.empty(n_gates, np.int32), 0
    holds, state = pointer(by_gate), (pointer(codes), pointer(n_codes))
    for gate in range(n_gates):
        columns[gate] = column = lib.sp_assign_column(holds + gate * n_rows, n_rows, *state, n_columns)
        n_columns = max(n_columns, column + 1)
    return codes[:n_columns], n_codes[:n_columns], columns
