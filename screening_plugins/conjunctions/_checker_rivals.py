"""The checker's hunt for a conjunction that breaks a claim, in NumPy. Sums are integers held in doubles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np
from scipy import sparse

from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._matrix import CodedGates, Gates

Spelling = tuple[int, ...]
BLOCK_SIZE = 2**17
MAX_DENSE_CELLS = 2**24


class Claim:
    """What a certificate says about one output, in integer units. `penalty` is None but for the Newton score."""

    def __init__(
        self,
        found: Certificate,
        output: int,
        gradients: np.ndarray,
        hessians: np.ndarray,
        penalty: int | None,
        bound: Fraction,
    ) -> None:
        self.found, self.output, self.penalty, self.bound = found, output, penalty, bound
        self.order = np.argsort(gradients / hessians)
        self.gradients, self.hessians = gradients, hessians
        self.total_gradient, self.total_hessian = int(gradients.sum()), int(hessians.sum())

    def score(self, gradient: float, hessian: float, degree: int) -> Fraction:
        """Exact, and signed."""
        if self.penalty is None:
            return Fraction(int(gradient), 1 + degree)
        share = Fraction(int(hessian), self.total_hessian)
        centred = int(gradient) - share * self.total_gradient
        return centred * abs(centred) / (int(hessian) * (1 - share) + self.penalty)

    def score_rows(self, rows: np.ndarray) -> Fraction:
        return self.score(self.gradients[rows].sum(), self.hessians[rows].sum(), len(self.found.conjunction))

    def is_broken_by(self, gates: Sequence[int], gradient: float, hessian: float) -> bool:
        rival, winner = sorted(set(gates)), list(self.found.conjunction)
        score = abs(self.score(gradient, hessian, len(rival)))
        comes_first = (len(rival), rival, self.output) < (len(winner), winner, self.found.output)
        return score > self.bound or (score == self.bound and self.found.optimal and comes_first)

    def suspects(self, gradients: np.ndarray, hessians: np.ndarray, degree: int) -> np.ndarray:
        """Flat indices of the sums that could break the claim, with `degree` gates or more."""
        gradients, hessians = gradients.ravel(), hessians.ravel()
        if self.penalty is None:
            level = min(self.bound * (1 + degree), Fraction(2**53))
            ties_count = self.found.optimal and 0 < degree <= len(self.found.conjunction)
            return np.flatnonzero(
                np.abs(gradients) >= (math.ceil(level) if ties_count else math.floor(level) + 1)
            )
        # Centring a sum, and sorting rows by a rounded ratio, together err by less than 5.
        centred = np.abs(gradients - self.total_gradient / self.total_hessian * hessians) + 5
        level = float(min(self.bound, Fraction(2**128))) * (1 - 1e-13)
        spread = hessians * (self.total_hessian - hessians)
        near = np.flatnonzero(
            centred * centred >= spread * (level / self.total_hessian) + level * self.penalty
        )
        # A score of exactly zero breaks nothing. The products wrap, but differ by less than 2^64 if it is small.
        left = gradients[near].astype(np.int64) * self.total_hessian
        return near[(centred[near] > 10) | (left != hessians[near].astype(np.int64) * self.total_gradient)]

    def reaches(self, rows: np.ndarray, starts: np.ndarray, degree: int) -> np.ndarray:
        """Which of some lists of rows, each in `order`, hold a subset that could break the claim.

        Either score is quasi-convex in the sums, so the best subset is a head or a tail of such a list.
        """
        owners = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        heads, tails = [], []
        for values in (self.gradients, self.hessians):
            # Running sums may wrap around, but their differences within a list do not.
            running = np.append(0, values[rows].astype(np.int64).cumsum())
            heads.append((running[1:] - running[starts[:-1]][owners]).astype(np.float64))
            tails.append((running[starts[1:]][owners] - running[:-1]).astype(np.float64))
        alive = np.zeros(len(starts) - 1, dtype=bool)
        for gradients, hessians in (heads, tails):
            alive[owners[self.suspects(gradients, hessians, degree)]] = True
        return alive

    def is_broken_in(
        self, axes: Sequence[Sequence[Spelling]], sums: Sequence[np.ndarray], degree: int
    ) -> bool:
        """`sums` has an axis for each list of spellings, and an entry is the conjunction of one from each."""
        gradients, hessians = sums[0], sums[-1]
        return any(
            self.is_broken_by(
                [gate for axis, i in zip(axes, place, strict=True) for gate in axis[i]],
                gradients[place],
                hessians[place],
            )
            for place in zip(
                *np.unravel_index(self.suspects(gradients, hessians, degree), gradients.shape), strict=True
            )
        )

    @property
    def weights(self) -> list[np.ndarray]:
        """The values that a score needs summed."""
        return [self.gradients] if self.penalty is None else [self.gradients, self.hessians]


def has_rival(claim: Claim, gates: Gates) -> bool:
    """Either walk is complete on any gates; the method that the certificate names only tells which is faster."""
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
        axes = [[(*prefix, gate) for gate in gates.tolist()], [(gate,) for gate in gates.tolist()]]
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
    """`terms[m]` maps a conjunction of m of the column's gates to its codes, if no earlier one has the same."""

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


def _list_heads(columns: list[_Column], size: int, start: int = 0) -> Iterator[list[tuple[int, int]]]:
    """Every way to take `size` gates: pairs of a column and how many of them are from it."""
    if not size:
        yield []
    for index in range(start, len(columns)):
        for taken in range(1, min(size, len(columns[index].terms)) + 1):
            yield from ([(index, taken), *rest] for rest in _list_heads(columns, size - taken, index + 1))


def _walk_columns(claim: Claim, gates: CodedGates) -> bool:
    alive = np.ones(gates.n_gates, dtype=bool)
    for degree in range(1, claim.found.degree + 1):
        # Ruling gates out pays only where the search will have done it too.
        if not claim.found.optimal or degree > 3 or math.comb(len(gates.codes), degree) > 2000:
            for gate in np.flatnonzero(alive).tolist():
                rows = claim.order[gates.support([gate])[claim.order]]
                alive[gate] = claim.reaches(rows, np.array([0, len(rows)]), degree)[0]
        columns = [
            _Column(
                codes,
                {(i,): s for i, s in enumerate(sets, first) if alive[i]},
                sets.shape[1],
                max(degree - 1, 1),
            )
            for codes, sets, first in zip(
                gates.codes, gates.members, gates.first_gates.tolist(), strict=False
            )
        ]
        columns = [column for column in columns if column.terms]
        if any(_extend_head(claim, columns, head, degree) for head in _list_heads(columns, degree - 1)):
            return True
    return False


def _extend_head(claim: Claim, columns: list[_Column], head: list[tuple[int, int]], degree: int) -> bool:
    """Looks at each conjunction of the head with one more gate, from its last column or a later one."""
    cells, shape = np.zeros(len(claim.gradients), np.intp), [columns[index].n_codes for index, _ in head]
    for index, _ in head:
        cells = cells * columns[index].n_codes + columns[index].codes
    n_cells, axes = math.prod(shape), [columns[index].terms[taken - 1] for index, taken in head]
    n_heads = math.prod(max(matrix.shape) for _, matrix in axes)
    tails = columns[head[-1][0] if head else 0 :]
    last_gates: list[Spelling] = []
    parts = []
    for tail in tails:
        index = tail.codes * np.intp(n_cells) + cells
        counts = [np.bincount(index, values, tail.n_codes * n_cells) for values in claim.weights]
        parts.append(tail.terms[0][1] @ np.reshape(counts, (-1, tail.n_codes, n_cells)))
        last_gates += tail.terms[0][0]
        if len(last_gates) * n_heads < BLOCK_SIZE and tail is not tails[-1]:
            continue
        sums = np.concatenate(parts, axis=1).reshape(-1, len(last_gates), *shape)
        for _, matrix in axes:
            sums = np.tensordot(sums, matrix, (2, 1))
        if claim.is_broken_in([last_gates, *(spellings for spellings, _ in axes)], list(sums), degree):
            return True
        last_gates, parts = [], []
    return False
