"""The checker's two walks over the conjunctions that could break a claim."""

import itertools
import math
from collections.abc import Iterator
from operator import attrgetter

import numpy as np
from scipy import sparse

from screening_plugins.conjunctions._checker._claim import Claim, Spelling
from screening_plugins.conjunctions._matrix import CodedGates, Gates

BLOCK_SIZE = 2**16
MAX_DENSE_CELLS = 2**24
# Past these counts of column tuples or of conjunctions, it pays to rule gates out and join small columns.
MANY_TUPLES, MANY_TERMS = 2000, 10**8


def has_rival(claim: Claim, gates: Gates) -> bool:
    """Either walk is complete on any gates; the certificate's method only tells which is faster."""
    if claim.is_broken_by((), claim.total_gradient, claim.total_hessian):
        return True
    if not claim.found.degree or not gates.n_gates:
        return False
    if isinstance(gates, CodedGates):
        return _walk_columns(claim, gates)
    if claim.found.method == "histogram" and claim.found.optimal:
        return _walk_columns(claim, _group_neighbours(gates.by_gate()))
    return _walk_prefixes(claim, (), claim.order, gates.by_row[claim.order].tocsc(), np.arange(gates.n_gates))


def _walk_prefixes(
    claim: Claim, prefix: Spelling, rows: np.ndarray, matrix: sparse.csc_array, gates: np.ndarray
) -> bool:
    """`matrix` is the prefix's rows, in the claim's order, by the gates that may follow it."""
    degree, weights = len(prefix) + 1, [values[rows] for values in claim.weights]
    singles = [(*prefix, gate) for gate in gates.tolist()]
    if claim.is_broken_in([singles], [matrix.T @ values for values in weights], degree):
        return True
    if degree == claim.found.degree:
        return False
    # A gate that drops no row only lengthens a conjunction.
    useful = claim.reaches(rows[matrix.indices], matrix.indptr, degree + 1) & (
        np.diff(matrix.indptr) < len(rows)
    )
    matrix, gates = matrix[:, np.flatnonzero(useful)], gates[useful]
    if degree + 1 == claim.found.degree and len(gates) * max(len(rows), len(gates)) <= MAX_DENSE_CELLS:
        dense = matrix.toarray().astype(np.float64)
        axes: list[list[Spelling]] = [
            [(*prefix, gate) for gate in gates.tolist()],
            [(gate,) for gate in gates.tolist()],
        ]
        return claim.is_broken_in(axes, [(dense.T * values) @ dense for values in weights], degree + 1)
    by_row = matrix.tocsr()
    for place, gate in enumerate(gates[:-1].tolist()):
        inside = matrix.indices[matrix.indptr[place] : matrix.indptr[place + 1]]
        later = by_row[inside]
        columns = np.unique(later.indices[later.indices > place])
        if _walk_prefixes(claim, (*prefix, gate), rows[inside], later[:, columns].tocsc(), gates[columns]):
            return True
    return False


def _group_neighbours(by_gate: np.ndarray) -> CodedGates:
    """Successive gates share a column for as long as they leave it few codes."""
    columns: list[np.ndarray] = []
    members: list[np.ndarray] = []
    for gate in by_gate:
        refined = 2 * columns[-1] + gate if columns else gate
        used = np.flatnonzero(np.bincount(refined))
        if columns and len(used) <= min(max(members[-1].shape[1] + 1, 8), 32):
            columns[-1] = np.searchsorted(used, np.arange(64)).astype(np.uint8)[refined]
            members[-1] = np.vstack([members[-1][:, used // 2], used % 2 == 1])
        else:
            columns.append(gate.astype(np.uint8))
            members.append(np.array([[False, True]]))
    return CodedGates(np.array(columns), members)


class _Column:
    """`terms[m]` lists conjunctions of m + 1 gates and their codes, but for those an earlier one has."""

    def __init__(
        self, codes: np.ndarray, gates: dict[Spelling, np.ndarray], n_codes: int, longest: int
    ) -> None:
        self.codes, self.n_codes = codes, n_codes
        self.terms: list[tuple[list[Spelling], np.ndarray]] = []
        latest: dict[Spelling, np.ndarray] = {(): np.ones(n_codes, dtype=bool)}
        seen = {latest[()].tobytes(), bytes(n_codes)}
        while latest and len(self.terms) < longest:
            shorter, latest = latest, {}
            for (spelling, held), (gate, holds) in itertools.product(shorter.items(), gates.items()):
                if gate > spelling[-1:] and (common := held & holds).tobytes() not in seen:
                    seen.add(common.tobytes())
                    latest[spelling + gate] = common
            if latest:
                self.terms.append((list(latest), np.array(list(latest.values()), np.float64)))


def _join_small_columns(gates: CodedGates, degree: int) -> CodedGates:
    """Neighbours share a column while histograms stay about as large as the table is long."""
    limit = min((2 * gates.n_rows) ** (1 / degree), 32)
    columns, members = [gates.codes[0]], [gates.members[0]]
    for codes, sets in zip(gates.codes[1:], gates.members[1:], strict=True):
        before, after = members[-1].shape[1], sets.shape[1]
        if before * after <= limit:
            columns[-1] = columns[-1] * after + codes
            members[-1] = np.vstack([members[-1].repeat(after, axis=1), np.tile(sets, before)])
        else:
            columns.append(codes)
            members.append(sets)
    return CodedGates(np.array(columns), members)


def _list_heads(columns: list[_Column], size: int, start: int = 0) -> Iterator[list[tuple[int, int]]]:
    """Every way to take `size` gates: pairs of a column and how many of them are from it."""
    if not size:
        yield []
        return
    for index in range(start, len(columns)):
        for taken in range(1, min(size, len(columns[index].terms)) + 1):
            yield from ([(index, taken), *rest] for rest in _list_heads(columns, size - taken, index + 1))


def _walk_columns(claim: Claim, gates: CodedGates) -> bool:
    found, alive = claim.found, np.ones(gates.n_gates, dtype=bool)
    if math.comb(len(gates.codes), found.degree) > MANY_TUPLES:
        gates = _join_small_columns(gates, found.degree)
    for degree in range(1, found.degree + 1):
        many = (
            math.comb(len(gates.codes), degree) > MANY_TUPLES or math.comb(gates.n_gates, degree) > MANY_TERMS
        )
        # An open bound is too high for most gates to reach, and only that spared the search from trying them.
        if degree > 3 or many or not found.optimal:
            for gate in np.flatnonzero(alive).tolist():
                rows = claim.order[gates.support([gate])[claim.order]]
                alive[gate] = claim.reaches(rows, np.array([0, len(rows)]), degree)[0]
        columns = []
        for codes, sets, first in zip(gates.codes, gates.members, gates.first_gates.tolist(), strict=False):
            usable: dict[Spelling, np.ndarray] = {
                (gate,): holds for gate, holds in enumerate(sets, first) if alive[gate]
            }
            column = _Column(codes, usable, sets.shape[1], max(degree - 1, 1))
            columns += [column] if column.terms else []
        if any(_extend_head(claim, columns, head, degree) for head in _list_heads(columns, degree - 1)):
            return True
    return False


def _sum_tails(
    claim: Claim, head: list[_Column], tails: list[_Column]
) -> Iterator[tuple[list[Spelling], np.ndarray]]:
    """For each tail column, its gates and their sums, shaped (weights x cells of the head, gates)."""
    cells, n_cells = np.zeros(len(claim.gradients), np.intp), 1
    for column in head:
        cells, n_cells = cells * column.n_codes + column.codes, n_cells * column.n_codes
    for n_codes, alike in itertools.groupby(sorted(tails, key=attrgetter("n_codes")), attrgetter("n_codes")):
        firsts = cells * n_codes
        for tail in alike:
            places, (gates, matrix) = firsts + tail.codes, tail.terms[0]
            counts = np.array([np.bincount(places, values, n_cells * n_codes) for values in claim.weights])
            yield gates, counts.reshape(-1, n_codes) @ matrix.T


def _extend_head(claim: Claim, columns: list[_Column], head: list[tuple[int, int]], degree: int) -> bool:
    """Looks at each conjunction of the head with one more gate, from its last column or a later one."""
    tails = columns[head[-1][0] if head else 0 :]
    axes = [columns[index].terms[taken - 1] for index, taken in head]
    n_heads = math.prod(max(matrix.shape) for _, matrix in axes)
    last_gates, parts = [], []
    for count, (gates, part) in enumerate(_sum_tails(claim, [columns[i] for i, _ in head], tails), 1):
        last_gates += gates
        parts.append(part)
        if len(last_gates) * n_heads < BLOCK_SIZE and count < len(tails):
            continue
        sums, n_slices = np.hstack(parts), len(claim.weights)
        for _, matrix in axes:
            sums = matrix @ sums.reshape(n_slices, matrix.shape[1], -1)
            n_slices *= len(matrix)
        spellings = [*(names for names, _ in axes), last_gates]
        if claim.is_broken_in(spellings, list(sums.reshape(-1, *map(len, spellings))), degree):
            return True
        last_gates, parts = [], []
    return False
