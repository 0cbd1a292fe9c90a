"""Columns to byte bins. This is the specification; the C and GPU binners are tested against it.

Bin 0 holds the missing values. Bin b > 0 of a numeric feature holds edges[b - 2] < x <= edges[b - 1], and its
last edge is infinite. Bin b > 0 of a categorical feature holds the code edges[b - 1]; a code without a bin,
because it is unseen or not among the most frequent, counts as missing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from screening_plugins.common._sampling import draw
from screening_plugins.tables._edges import place_edges
from screening_plugins.tables._table import Table

MAX_BINS = 255
SAMPLE_ROWS = 2**16
HEAVY_PASSES = 4
MAX_SPARSE_CELLS = 2**31
_COLUMNS_AT_ONCE = 16  # a cache line of a row-major float32 matrix


@dataclass(frozen=True)
class Bins:
    edges: np.ndarray  # float64: each feature's, ascending, end to end
    offsets: np.ndarray  # int64: feature f has edges[offsets[f]:offsets[f + 1]]
    categorical: np.ndarray  # Boolean

    @classmethod
    def from_edges(cls, edges: Sequence[np.ndarray], categorical: Sequence[bool]) -> "Bins":
        offsets = np.cumsum([0, *map(len, edges)], dtype=np.int64)
        return cls(np.concatenate(edges, dtype=np.float64), offsets, np.array(categorical, bool))

    def __len__(self) -> int:
        return len(self.categorical)

    def edges_of(self, feature: int) -> np.ndarray:
        return self.edges[self.offsets[feature] : self.offsets[feature + 1]]

    @property
    def sizes(self) -> np.ndarray:
        """Each feature's number of bins, bin 0 included."""
        return np.diff(self.offsets) + 1

    @property
    def n_candidates(self) -> int:
        """What the learned rule calls m. A feature of one value may still part it from the missing rows."""
        return 1 + int(np.maximum(self.sizes - 2, 1).sum())

    def check(self) -> None:
        """Raise ValueError unless these are bins, as those read from a file may not be."""
        arrays = self.edges, self.offsets, self.categorical
        layout = [(array.dtype, array.ndim) for array in arrays]
        if layout != [(np.float64, 1), (np.int64, 1), (np.bool_, 1)] or len(self.offsets) != len(self) + 1:
            raise ValueError("The model is damaged: its bins do not fit its features.")
        n_edges = self.sizes - 1
        counts_fit = np.all((n_edges >= ~self.categorical) & (n_edges <= MAX_BINS))
        if not (counts_fit and self.offsets[0] == 0 and self.offsets[-1] == len(self.edges)):
            raise ValueError("The model is damaged: a feature has too few or too many bins.")
        feature = np.repeat(np.arange(len(self)), n_edges)
        ascending = (self.edges[1:] > self.edges[:-1]) | (feature[1:] != feature[:-1])
        if not (ascending.all() and np.all(self.edges[self.offsets[1:][~self.categorical] - 1] == np.inf)):
            raise ValueError("The model is damaged: a feature's bin edges are out of order.")


def sample_rows(n_rows: int) -> np.ndarray:
    """One row from each of SAMPLE_ROWS equal stretches, so that neither order nor period can bias edges."""
    if n_rows <= SAMPLE_ROWS:
        return np.arange(n_rows)
    index = np.arange(SAMPLE_ROWS)
    return index * n_rows // SAMPLE_ROWS + draw(0, index) % (n_rows // SAMPLE_ROWS)


def find_bins(table: Table, max_bins: int) -> Bins:
    """Numeric edges come from the sampled rows and the column's extremes, category counts from all rows."""
    if table.sparse is not None and table.n_rows * table.n_columns > MAX_SPARSE_CELLS:
        raise ValueError(
            f"A sparse matrix of {table.n_rows:,} x {table.n_columns:,} is past the limit of "
            f"{MAX_SPARSE_CELLS:,} cells, as training takes two bytes a cell, zeros included. Drop its "
            "rarest columns."
        )
    categorical = [table.schema.is_categorical(feature) for feature in range(table.n_columns)]
    edges = [
        (category_edges if is_categorical else numeric_edges)(sample, max_bins)
        for sample, is_categorical in zip(_samples(table), categorical, strict=True)
    ]
    return Bins.from_edges(edges, categorical)


def category_edges(codes: np.ndarray, max_bins: int) -> np.ndarray:
    return frequent_codes(np.bincount(codes[codes >= 0]), max_bins)


def frequent_codes(counts: np.ndarray, max_bins: int) -> np.ndarray:
    """The most frequent codes, the lower code winning a tie, in ascending order."""
    return np.sort(np.argsort(-counts, kind="stable")[: min(max_bins, np.count_nonzero(counts))])


def numeric_edges(sample: np.ndarray, max_bins: int) -> np.ndarray:
    values = np.sort(sample)
    values = values[: len(values) - np.count_nonzero(np.isnan(values))]
    ends = np.flatnonzero(values[1:] != values[:-1])  # the last copy of each value but the largest
    if len(ends) >= max_bins:
        ends = ends[_choose_cuts(np.diff(ends, prepend=-1, append=len(values) - 1), max_bins)]
    edges = place_edges(values[ends].astype(np.float64), values[ends + 1].astype(np.float64))
    return np.append(edges[~np.isnan(edges)], np.inf)


def _choose_cuts(counts: np.ndarray, max_bins: int) -> np.ndarray:
    """Whether to cut after each distinct value but the last.

    A value that would fill more than two bins gets one to itself, and the other values share the remaining
    cuts by quantile. Each heavy value takes at most two cuts, so some always remain.
    """
    light = counts.copy()
    for _ in range(HEAVY_PASSES):
        spare_bins = max_bins - 2 * (len(light) - np.count_nonzero(light))
        limit = 2 * light.sum() // spare_bins
        if light.max() <= limit:
            break
        light[light > limit] = 0
    heavy = light == 0
    forced = heavy[:-1] | heavy[1:]
    running = np.cumsum(light)
    # A value belongs to the quantile that its middle row falls in.
    quantile = (2 * running - light) * (max_bins - np.count_nonzero(forced)) // (2 * running[-1])
    return forced | (quantile[1:] != quantile[:-1])


def _samples(table: Table) -> Iterator[np.ndarray]:
    """If rows are left out, the extremes join the sample: the only 1 in a column of zeros gets its bin."""
    rows, matrix = sample_rows(table.n_rows), table.matrix
    if matrix is not None and len(rows) < table.n_rows:
        extremes = np.stack([np.fmin.reduce(matrix), np.fmax.reduce(matrix)])
        for first in range(0, table.n_columns, _COLUMNS_AT_ONCE):
            some = slice(first, first + _COLUMNS_AT_ONCE)
            yield from np.concatenate([matrix[rows, some], extremes[:, some]]).T
        return
    for feature in range(table.n_columns):
        column = table.column(feature)
        if len(rows) == table.n_rows or table.schema.is_categorical(feature):
            yield column
        else:
            yield np.append(column[rows], [np.fmin.reduce(column), np.fmax.reduce(column)])


def bin_column(bins: Bins, feature: int, values: np.ndarray) -> np.ndarray:
    edges, values = bins.edges_of(feature), values.astype(np.float64)
    found = np.isin(values, edges) if bins.categorical[feature] else ~np.isnan(values)
    return np.where(found, np.searchsorted(edges, values) + 1, 0).astype(np.uint8)


def apply_bins(bins: Bins, table: Table) -> np.ndarray:
    """The bins of all cells, as uint8 of shape (n_features, n_rows)."""
    return np.stack([bin_column(bins, feature, table.column(feature)) for feature in range(len(bins))])
