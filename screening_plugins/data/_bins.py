"""Columns to byte bins. This is the specification; the C and GPU binners are tested against it.

Bin 0 holds the missing values. Bin b > 0 of a numeric feature holds edges[b - 2] < x <= edges[b - 1], and its
last edge is infinite. Bin b > 0 of a categorical feature holds the code edges[b - 1]; a code without a bin,
because it is unseen or not among the most frequent, counts as missing.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from screening_plugins._sampling import draw
from screening_plugins.data._edges import place_edges
from screening_plugins.data._schema import Schema
from screening_plugins.data._table import Table

MAX_BINS = 255
SAMPLE_ROWS = 2**16
HEAVY_PASSES = 4
MAX_COLUMNS = 2**24
_DRAWS = draw(0, np.arange(SAMPLE_ROWS))
_ENTRIES_AT_ONCE = 2**16
_COLUMNS_AT_ONCE = 16  # a cache line of a row-major float32 matrix

Cuts = tuple[np.ndarray, np.ndarray, np.ndarray]  # each one's feature, and the values below and above it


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
    starts = np.arange(0, SAMPLE_ROWS * n_rows, n_rows) // SAMPLE_ROWS
    return starts + _DRAWS[:SAMPLE_ROWS] % (n_rows // SAMPLE_ROWS)


def check_width(table: Table) -> None:
    if table.n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {table.n_columns:,} columns, past the limit of {MAX_COLUMNS:,}: even an empty one takes "
            "memory. Hash into fewer columns, or drop the empty ones."
        )


def find_bins(table: Table, max_bins: int) -> Bins:
    """Numeric edges come from the sampled rows and the column's extremes, category counts from all rows."""
    if table.sparse is not None:
        return _with_cuts(_sparse_cuts(table.csc, max_bins), np.zeros(table.n_columns, bool))
    return bins_of_samples(_samples(table), table.schema, max_bins)


def bins_of_samples(samples: Iterable[np.ndarray], schema: Schema, max_bins: int) -> Bins:
    categorical = np.array([schema.is_categorical(feature) for feature in range(schema.n_columns)])
    levels, pairs = {}, []
    for feature, sample in enumerate(samples):
        if categorical[feature]:
            levels[feature] = category_edges(sample, max_bins)
        pairs.append(np.zeros((2, 0)) if categorical[feature] else _cuts(sample, max_bins))
    features = np.repeat(np.arange(len(pairs)), [pair.shape[1] for pair in pairs])
    below, above = np.concatenate(pairs, axis=1)
    numeric = _with_cuts([(features, below, above)], categorical)
    edges = [
        levels[feature] if feature in levels else numeric.edges_of(feature) for feature in range(len(pairs))
    ]
    return Bins.from_edges(edges, categorical.tolist())


def _with_cuts(groups: Iterable[Cuts], categorical: np.ndarray) -> Bins:
    """Numeric bins. Features with about as many cuts have their edges placed together."""
    n_edges, found = np.ones(len(categorical), np.int64), []
    for features, below, above in groups:
        edges, (_, starts, counts) = np.empty(len(features)), np.unique(features, True, return_counts=True)
        widths = 2 ** np.ceil(np.log2(counts)).astype(np.int64)
        for width in np.unique(widths):
            places = starts[widths == width, None] + np.arange(width)
            is_cut = np.arange(width) < counts[widths == width, None]
            sides = (np.where(is_cut, side.take(places, mode="clip"), np.nan) for side in (below, above))
            edges[places[is_cut]] = place_edges(*sides)[is_cut]
        np.add.at(n_edges, features[~np.isnan(edges)], 1)
        found.append(edges[~np.isnan(edges)])
    offsets, is_finite = np.append(0, np.cumsum(n_edges)), np.ones(n_edges.sum(), bool)
    is_finite[offsets[1:] - 1] = False
    edges = np.full(offsets[-1], np.inf)
    edges[is_finite] = np.concatenate(found)
    return Bins(edges, offsets, categorical)


def category_edges(codes: np.ndarray, max_bins: int) -> np.ndarray:
    return frequent_codes(np.bincount(codes[codes >= 0]), max_bins)


def frequent_codes(counts: np.ndarray, max_bins: int) -> np.ndarray:
    """The most frequent codes, the lower code winning a tie, in ascending order."""
    return np.sort(np.argsort(-counts, kind="stable")[: min(max_bins, np.count_nonzero(counts))])


def numeric_edges(sample: np.ndarray, max_bins: int) -> np.ndarray:
    edges = place_edges(*_cuts(sample, max_bins))
    return np.append(edges[~np.isnan(edges)], np.inf)


def _cuts(sample: np.ndarray, max_bins: int) -> np.ndarray:
    """The values below and above each cut."""
    values = np.sort(sample)
    values = values[: len(values) - np.count_nonzero(np.isnan(values))]
    ends = np.flatnonzero(values[1:] != values[:-1])  # the last copy of each value but the largest
    if len(ends) >= max_bins:
        ends = ends[_choose_cuts(np.diff(ends, prepend=-1, append=len(values) - 1), max_bins)]
    return np.array([values[ends], values[ends + 1]], np.float64)


def _sparse_cuts(matrix: Any, max_bins: int) -> Iterator[Cuts]:
    """What `_cuts` finds in the dense columns, for some consecutive features at a time."""
    rows = sample_rows(matrix.shape[0])
    marks = np.searchsorted(matrix.indptr, np.arange(_ENTRIES_AT_ONCE, matrix.nnz, _ENTRIES_AT_ONCE))
    for first, last in pairwise(np.unique([0, *marks, matrix.shape[1]])):
        features, values, counts = _distinct_values(_sparse_sample(matrix[:, first:last], rows))
        is_cut = np.append(features[1:] == features[:-1], False)
        starts = np.searchsorted(features, np.arange(last - first + 1))
        for feature in np.flatnonzero(np.diff(starts) > max_bins):
            start, end = starts[feature : feature + 2]
            is_cut[start : end - 1] = _choose_cuts(counts[start:end], max_bins)
        cuts = np.flatnonzero(is_cut)
        yield features[cuts] + first, values[cuts], values[cuts + 1]


def _sparse_sample(columns: Any, rows: np.ndarray) -> Any:
    if len(rows) == columns.shape[0]:
        return columns
    extremes = columns.nanmin(axis=0), columns.nanmax(axis=0)
    return scipy.sparse.vstack([columns[rows], *(row.reshape(1, -1) for row in extremes)], format="csc")


def _distinct_values(columns: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's column, value and number of rows, in order. Absent entries count, and NaN does not."""
    n_stored = np.diff(columns.indptr)
    used = np.flatnonzero(n_stored)
    features = np.concatenate([np.repeat(used, n_stored[used]), used])
    values = np.concatenate([columns.data, np.zeros(len(used))])
    counts = np.concatenate([np.ones(columns.nnz, np.int64), columns.shape[0] - n_stored[used]])
    order = np.lexsort((values, features))
    order = order[(counts[order] > 0) & ~np.isnan(values[order])]
    features, values = features[order], values[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (features[1:] != features[:-1]) | (values[1:] != values[:-1])
    return features[is_new], values[is_new], np.add.reduceat(counts[order], np.flatnonzero(is_new))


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
