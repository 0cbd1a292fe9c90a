"""Which random effects the levels of a category have: on which outputs, and along which other columns."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from screening_plugins._sampling import cutoff, draw
from screening_plugins._threads import Threads
from screening_plugins.data import Table
from screening_plugins.data._bins import Bins, bin_column, find_bins
from screening_plugins.data._dataset import host_table
from screening_plugins.native._levels import backfit

# Slopes are searched for on a sample of about this many rows, from at least this many levels.
SEARCH_ROWS, SEARCH_LEVELS = 20_000, 256
N_CELLS = 16  # a slope runs along any function of a column's value that is constant on this many bins
MOST_SLOPES = 24
CRITICAL_EXCESS = 3.0  # of an eigenvalue, over the largest that noise would have
_TINY = 1e-100


class Effect(NamedTuple):
    """Each level of a column has a number of its own, which times a row's factor adds to an output."""

    column: int
    output: int
    n_levels: int
    codes: np.ndarray
    factors: np.ndarray | None = None  # float32; None for an intercept


def find_effects(
    table: Table,
    columns: Sequence[int],
    gradients: np.ndarray,
    hessians: np.ndarray,
    threads: Threads,
    deadline: float,
) -> list[Effect]:
    """Where the levels differ by more than chance. The search for slopes ends at the deadline."""
    codes = {column: np.ascontiguousarray(table.column(column)) for column in columns}
    by_output = [
        [Effect(column, output, len(table.schema.categories[column]), codes[column]) for column in columns]
        for output in range(len(gradients))
    ]

    # A doubtful intercept costs little, so this is half of the largest score that noise would have.
    critical_value = math.sqrt(math.log(len(columns) * len(gradients)) / 2)

    def fit(output: int) -> tuple[list[Effect], np.ndarray]:
        """Nested columns hide each other's spread, and a strong one a weak one's: so each has two chances."""
        own, rows = by_output[output], (gradients[output], hessians[output], np.ones(table.n_rows, bool))
        found = backfit(own, *rows)
        return [
            one
            for one, score in zip(own, found.scores, strict=True)
            if score > critical_value or backfit([one], *rows).scores[0] > critical_value
        ], found.residuals

    kept, residuals = zip(*threads.map(fit, range(len(gradients))), strict=True)
    others = [column for column in range(table.n_columns) if column not in codes]

    def search(intercept: Effect) -> list[_Slope]:
        return list(_slopes(table, intercept, others, residuals, hessians, deadline))

    slopes = [slope for found in threads.map(search, by_output[0]) for slope in found]
    strongest = sorted(slopes, key=lambda slope: -slope.excess)[:MOST_SLOPES]
    return [*chain(*kept), *threads.map(lambda slope: slope.on(table), strongest)]


class _Slope(NamedTuple):
    excess: float
    intercept: Effect  # of the same column and output
    along: int  # the other column
    bins: Bins
    by_bin: np.ndarray

    def on(self, table: Table) -> Effect:
        cells = bin_column(self.bins, self.along, table.column(self.along))
        return self.intercept._replace(factors=self.by_bin.astype(np.float32)[cells])


def _slopes(
    table: Table,
    intercept: Effect,
    others: Sequence[int],
    residuals: Sequence[np.ndarray],
    hessians: np.ndarray,
    deadline: float,
) -> Iterator[_Slope]:
    if not others or time.monotonic() >= deadline or len(rows := _sample(intercept)) < SEARCH_LEVELS:
        return
    sample, levels = host_table(table.take(rows)), np.unique(intercept.codes[rows], return_inverse=True)[1]
    derivatives = [
        (own[rows].astype(float), hessians[k, rows].astype(float)) for k, own in enumerate(residuals)
    ]
    bins = find_bins(sample, N_CELLS)
    for along in others:
        if time.monotonic() >= deadline:
            return
        cells = bin_column(bins, along, sample.column(along)).astype(np.intp)
        for output, pair in enumerate(derivatives):
            for excess, by_bin in _shapes(levels, cells, int(bins.sizes[along]), *pair):
                yield _Slope(excess, intercept._replace(output=output), along, bins, by_bin)


def _sample(effect: Effect) -> np.ndarray:
    """Only pairs of rows of one level tell anything, so levels are left out before rows are."""
    counts = np.bincount(effect.codes + 1, minlength=effect.n_levels + 1)[1:]
    counts[counts < 2] = 0
    share = max(SEARCH_ROWS / max(counts.sum(), 1), SEARCH_LEVELS / max(int(np.count_nonzero(counts)), 1))
    is_kept = (counts > 0) & (draw(0, np.arange(len(counts))) < np.int64(cutoff(min(share, 1))))
    rows: np.ndarray = np.flatnonzero(np.append(is_kept, False)[effect.codes])
    return rows[draw(1, rows) < np.int64(cutoff(min(SEARCH_ROWS / max(len(rows), 1), 1)))]


def _shapes(
    levels: np.ndarray, cells: np.ndarray, n_cells: int, gradients: np.ndarray, hessians: np.ndarray
) -> Iterator[tuple[float, np.ndarray]]:
    """The principal components of how the levels' gradients differ between cells, if they are no noise.

    The covariance of two cells over the levels, without each row's product with itself, is put in standard
    errors. Noise then gives a Wigner matrix, whose eigenvalues end near twice the root of its size.
    """
    weights = np.bincount(cells, hessians, n_cells) + _TINY
    gradients = gradients - hessians * (np.bincount(cells, gradients, n_cells) / weights)[cells]
    counts, places = np.bincount(levels), levels * n_cells + cells
    # Each level counts in proportion to its rows, and not to their pairs.
    scaled = gradients / np.sqrt(counts)[levels]
    sums, squares = (
        np.bincount(places, part, len(counts) * n_cells).reshape(-1, n_cells) for part in (scaled, scaled**2)
    )
    variances = squares.sum(axis=0)
    scores = (sums.T @ sums - np.diag(variances)) / (np.sqrt(squares.T @ squares) + _TINY)
    # What adding a constant to a level's rows does to the scores. That is the intercept's part.
    units = np.divide(weights, np.sqrt(variances), out=np.zeros(n_cells), where=variances > 0)
    rest = np.eye(n_cells) - np.outer(units, units) / (units @ units + _TINY)
    values, vectors = np.linalg.eigh(rest @ scores @ rest)
    for excess, vector in zip(values - 2 * math.sqrt(n_cells), vectors.T, strict=True):
        if excess > CRITICAL_EXCESS:
            shape = np.divide(vector, units, out=np.zeros(n_cells), where=units > 0)
            shape -= np.average(shape, weights=weights)
            yield excess, shape / (np.abs(shape).max() or 1)
