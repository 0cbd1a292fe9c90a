"""A forest's margins on the CPU. Only the features that the trees split on are read."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from screening_plugins.data._bins import Bins
from screening_plugins.data._table import Table
from screening_plugins.native._common import count_threads, thread_pool
from screening_plugins.native._predict import BLOCK_ROWS, FEW_ROWS, NO_POOL, FewRowsPredictor, Predictor
from screening_plugins.native._trainer import Binner
from screening_plugins.trees._forest import Forest, Trees
from screening_plugins.trees._tree import LEAF

# Python gets control back after about this much work for each thread, and so can take Ctrl-C.
_CELLS_AT_ONCE, _WALKS_AT_ONCE = 2**20, 2**25
_CACHE_LINE = 64
_ROUNDS_BINNED_AT_ONCE = 32


class _UsedFeatures:
    """The features that some trees split on, numbered anew."""

    def __init__(self, trees: Trees, bins: Bins) -> None:
        used = np.bincount(trees.feature[trees.left != LEAF], minlength=len(bins)) > 0
        used[0] |= not used.any()  # so that the binned table has a shape
        self.features = np.flatnonzero(used)
        self.places = np.where(used, np.cumsum(used, dtype=np.int32) - 1, -1)
        n_edges = np.diff(bins.offsets)
        offsets = np.concatenate([[0], np.cumsum(n_edges[used])])
        self.bins = Bins(bins.edges[np.repeat(used, n_edges)], offsets, bins.categorical[used])
        self.binner = Binner(self.bins, NO_POOL)
        self.bins_of_zero = np.empty((len(self.features), 1), np.uint8)
        self.binner.dense(np.zeros((1, len(self.features))), 0, self.bins_of_zero)

    def renumbered(self, trees: Trees) -> Trees:
        return replace(trees, feature=self.places[trees.feature])

    def bin(self, table: Table, rows: slice, pool: Any) -> np.ndarray:
        n_rows = rows.stop - rows.start
        # Whole blocks, and one line more, so that the features spread over the cache's sets.
        width = n_rows if n_rows <= FEW_ROWS else -(-n_rows // BLOCK_ROWS) * BLOCK_ROWS + _CACHE_LINE
        binned = self.bins_of_zero.repeat(width, axis=1)
        binner = self.binner if pool is NO_POOL else Binner(self.bins, pool)
        if table.sparse is None:
            binner.dense(self.values(table, rows), 0, binned)
            return binned
        starts = table.csr.indptr[rows.start : rows.stop + 1]
        entries = slice(starts[0], starts[-1])
        places, row = self.places[table.csr.indices[entries]], np.repeat(np.arange(n_rows), np.diff(starts))
        used = np.flatnonzero(places >= 0)
        binner.entries(row[used], places[used], table.csr.data[entries][used], binned)
        return binned

    def values(self, table: Table, rows: slice) -> np.ndarray:
        if table.matrix is not None:
            values = table.matrix[rows]
            return values if len(self.features) == table.n_columns else values[:, self.features]
        assert table.stored is not None
        return np.array([table.stored[feature][rows] for feature in self.features.tolist()], np.float64).T


class _Prepared:
    """A forest, laid out for prediction."""

    def __init__(self, forest: Forest) -> None:
        self.used = _UsedFeatures(forest.trees, forest.bins)
        self.predictor = Predictor(self.used.renumbered(forest.trees), forest.n_outputs)

    @cached_property
    def _for_few(self) -> FewRowsPredictor:
        return FewRowsPredictor(self.predictor, len(self.used.features))

    def add_to_few(self, table: Table, margins: np.ndarray) -> None:
        if table.matrix is None:
            values = np.ascontiguousarray(self.used.values(table, slice(None)))
        else:
            values = table.matrix.take(self.used.features, 1)
        self._for_few.add(self.used.binner.few_rows(values), margins)


# Beside the forest and not in it, so that a fitted model holds only plain arrays.
_PREPARED: WeakKeyDictionary[Forest, _Prepared] = WeakKeyDictionary()


def _steps(length: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, length)) for first in range(0, length, step)]


def _threads(n_jobs: int | None, n_rows: int) -> tuple[int, AbstractContextManager[Any]]:
    """Counting the cores takes longer than predicting a few rows."""
    if n_rows <= BLOCK_ROWS:
        return 1, nullcontext(NO_POOL)
    n_threads = min(count_threads(n_jobs), -(-n_rows // BLOCK_ROWS))
    return n_threads, thread_pool(n_threads)


def _start(forest: Forest, table: Table) -> np.ndarray:
    if table.n_columns != len(forest.bins):
        raise ValueError(f"X has {table.n_columns} features, but the model has bins for {len(forest.bins)}.")
    return forest.base_margin[:, None].repeat(table.n_rows, axis=1)


def predict(forest: Forest, table: Table, n_jobs: int | None) -> np.ndarray:
    """Margins, shaped (n_outputs, n_rows): the base margin, plus each tree in turn."""
    margins, prepared = _start(forest, table), _PREPARED.get(forest)
    if prepared is None:
        prepared = _PREPARED[forest] = _Prepared(forest)
    if table.n_rows <= FEW_ROWS and table.sparse is None:
        prepared.add_to_few(table, margins)
        return margins
    used, (n_threads, threads) = prepared.used, _threads(n_jobs, table.n_rows)
    thread_rows = min(_CELLS_AT_ONCE // len(used.features), _WALKS_AT_ONCE // (len(forest.trees) or 1))
    with threads as pool:
        for rows in _steps(table.n_rows, max(thread_rows // BLOCK_ROWS, 1) * BLOCK_ROWS * n_threads):
            prepared.predictor.add(used.bin(table, rows, pool), margins[:, rows], pool)
    return margins


def staged_margins(forest: Forest, table: Table) -> Iterator[np.ndarray]:
    """What `predict` gives after each round, each in an array of its own."""
    margins, n_outputs = _start(forest, table), forest.n_outputs
    for some in _steps(len(forest.trees), _ROUNDS_BINNED_AT_ONCE * n_outputs):
        trees = forest.trees.take(np.arange(some.start, some.stop))
        used = _UsedFeatures(trees, forest.bins)
        trees, binned = used.renumbered(trees), used.bin(table, slice(0, table.n_rows), NO_POOL)
        for one_round in _steps(len(trees) // n_outputs, 1):
            Predictor(trees, n_outputs, one_round).add(binned, margins)
            yield margins.copy()
