"""Finding rows that are copies of each other, as a join, a bootstrap or oversampling leaves them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins.data._table import Table
from screening_plugins.data._targets import on_host

# A sample of this many times the root of the row count holds about 20 twins for each 1% of repeated rows.
SAMPLE_PER_ROOT, FEWEST_SAMPLED_TWINS = 64, 10
OVER_CHANCE = 1.5  # copies make at least so many times the equal pairs that independent columns would
MIN_AGREEMENT = 0.5  # Cohen's kappa between the labels of equal rows


def find_repeats(table: Table, y: np.ndarray, keys: Sequence[np.ndarray] = ()) -> np.ndarray | None:
    """A number for each row that equal rows share; or None if the table holds no copies.

    Equal rows are no copies if the columns have so few values that rows coincide by chance. That is decided
    for the table as a whole. `y` has a label, or a row of them, for each row. Rows whose `keys` differ, such
    as their group or time, are never equal.
    """
    n_sampled = int(SAMPLE_PER_ROOT * math.sqrt(table.n_rows))
    sample = np.arange(table.n_rows)
    if 2 * n_sampled < table.n_rows:
        sample = np.sort(np.random.default_rng(0).choice(table.n_rows, n_sampled, replace=False))
        if np.count_nonzero(_has_twin(hash_rows(table, keys, sample))) < 2 * FEWEST_SAMPLED_TWINS:
            return None
    hashes = hash_rows(table, keys, np.arange(table.n_rows))
    _, codes = np.unique(hashes, return_inverse=True)
    if codes.max() + 1 == table.n_rows:
        return None
    return codes if are_copies(codes, on_host(y, "y"), _chance_of_equal_rows(table, keys, sample)) else None


def are_copies(codes: np.ndarray, y: np.ndarray, chance: float = 0.0) -> bool:
    """Whether the rows that share a code are copies. `chance` is that of two independent rows being equal."""
    n_rows, sizes = len(codes), np.bincount(codes)
    pairs = sizes * (sizes - 1.0)
    is_lookup_table = len(sizes) ** 2 < n_rows
    if is_lookup_table or pairs.sum() <= OVER_CHANCE * chance * n_rows * (n_rows - 1):
        return False
    labels = refine(np.zeros(n_rows, np.int64), np.reshape(y, (n_rows, -1)).T)
    _, first, alike = np.unique(refine(codes, [labels]), return_index=True, return_counts=True)
    agreeing = np.bincount(codes[first], alike * (alike - 1.0))
    disagreement = 1 - np.mean(agreeing[sizes > 1] / pairs[sizes > 1])
    return bool(disagreement <= (1 - MIN_AGREEMENT) * (1 - _chance_of_equal_values(labels)))


def refine(codes: np.ndarray, columns: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Numbers from 0 that rows share only if they share their code and their value in each column."""
    hashes = codes.astype(np.uint64)
    for column in columns:
        hashes = _mix(_mix(hashes) + _bits(column))
    return np.unique(hashes, return_inverse=True)[1]


def hash_rows(table: Table, keys: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
    """A uint64 for each of `rows`, equal for equal rows. A row is read only until it has no twin."""
    hashes = np.zeros(len(rows), np.uint64)
    for key in keys:
        hashes = _mix(hashes + _bits(key[rows]))
    if table.sparse is not None:
        matrix = table.sparse.tocsr()[rows]
        cells = _mix(_mix(matrix.indices.astype(np.uint64)) + _bits(matrix.data)) * (matrix.data != 0)
        running = np.concatenate([np.zeros(1, np.uint64), np.cumsum(cells)])
        return hashes + np.diff(running[matrix.indptr])
    unsettled = np.arange(len(rows))
    for index in range(table.n_columns):
        hashes[unsettled] = _mix(hashes[unsettled] + _bits(_cells(table, index, rows[unsettled])))
        if index & (index + 1) == 0 and index:  # after 2, 4, 8... columns
            unsettled = unsettled[_has_twin(hashes[unsettled])]
            if not len(unsettled):
                break
    return hashes


def _cells(table: Table, index: int, rows: np.ndarray) -> np.ndarray:
    return table.column(index)[rows] if table.device is None else on_host(table.device[:, index][rows], "X")


def _has_twin(hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)
    return np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])


def _bits(values: np.ndarray) -> np.ndarray:
    """Equal for equal numbers: -0.0 is 0.0, and all NaNs are one."""
    return np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0).view(np.uint64)


def _mix(bits: np.ndarray) -> np.ndarray:
    """One step of SplitMix64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def _chance_of_equal_values(values: np.ndarray) -> float:
    return float(np.sum((np.unique(values, return_counts=True)[1] / len(values)) ** 2))


def chances_of_equal_cells(matrix: Any) -> np.ndarray:
    """For each column of a CSR matrix, the chance that two of its rows agree there."""
    matrix.eliminate_zeros()
    n_rows, n_columns = matrix.shape
    _, first, counts = np.unique(refine(matrix.indices, [matrix.data]), return_index=True, return_counts=True)
    shares, columns = counts / n_rows, matrix.indices[first]
    return np.bincount(columns, shares**2, n_columns) + (1 - np.bincount(columns, shares, n_columns)) ** 2


def _chance_of_equal_rows(table: Table, keys: Sequence[np.ndarray], sample: np.ndarray) -> float:
    """If the columns were independent."""
    chance = math.prod(_chance_of_equal_values(key[sample]) for key in keys)
    if table.sparse is not None:
        return chance * float(np.prod(chances_of_equal_cells(table.sparse.tocsr()[sample])))
    for index in range(table.n_columns):
        chance *= _chance_of_equal_values(_cells(table, index, sample))
        if chance * table.n_rows**2 < 1:
            return 0.0
    return chance
