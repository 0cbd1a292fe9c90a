"""The default backend: binning, whole rounds and prediction in threaded C."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from screening_plugins.engines import _c_predict
from screening_plugins.engines._protocol import (
    MAX_GRADIENT,
    MIN_EXPONENT,
    PARENT_MARGIN,
    Batch,
    Job,
    divergence_error,
    find_base_margin,
)
from screening_plugins.native._common import count_threads, thread_pool
from screening_plugins.native._predict import Predictor
from screening_plugins.native._trainer import Binner, Trainer
from screening_plugins.tables._bins import Bins, find_bins
from screening_plugins.tables._table import Table
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, Forest, Trees

# Python gets control back after about this much work, and so can take Ctrl-C.
_CELLS_AT_ONCE = 2**22
# With less than this for each, more threads only get in each other's way.
_CELLS_PER_THREAD = 2**14


def _steps(length: int, step: int) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(first, min(first + step, length)) for first in range(0, length, step))


def bin_table(bins: Bins, table: Table, pool: Any) -> np.ndarray:
    """The C copy of `apply_bins`."""
    if table.n_columns != len(bins):
        raise ValueError(f"X has {table.n_columns} features, but the model has bins for {len(bins)}.")
    binner, binned = Binner(bins, pool), np.empty((len(bins), table.n_rows), np.uint8)
    if table.matrix is not None:
        for rows in _steps(table.n_rows, _CELLS_AT_ONCE // len(bins)):
            binner.dense(table.matrix[rows], 0, binned[:, rows])
    elif table.sparse is not None:
        binner.dense(np.zeros((1, len(bins))), 0, binned)
        binned[:] = binned[:, :1].copy()
        stored = table.sparse.tocoo(copy=False)
        for some in _steps(stored.nnz, _CELLS_AT_ONCE // 16):
            binner.entries(stored.row[some], stored.col[some], stored.data[some], binned)
    else:
        for feature in range(len(bins)):
            binner.dense(table.column(feature)[:, None], feature, binned)
    return binned


def _c_settings(job: Job) -> dict[str, float]:
    settings = job.settings
    per_tree, per_node = settings.count_columns(len(job.bins))
    return vars(settings) | {
        "bag_rate": settings.bag_rate,
        "columns_per_tree": per_tree,
        "columns_per_node": per_node,
        "gradient_bits": job.gradient_bits,
        "max_gradient": MAX_GRADIENT,
        "min_magnitude": 2.0**MIN_EXPONENT,
        "parent_margin": PARENT_MARGIN,
    }


def _max_nodes(job: Job) -> int:
    leaves = 2**job.settings.max_depth
    if not job.settings.oblivious:
        leaves = min(leaves, max(len(job.train.y) // job.settings.min_samples_leaf, 1))
    return 2 * leaves - 1


def _as_trees(nodes: np.ndarray, offsets: np.ndarray) -> Trees:
    arrays = {name: nodes[name].copy() for name in NODE_DTYPES if name != "category_set"}
    has_set = nodes["categorical"].copy()
    category_set = np.where(has_set, np.cumsum(has_set, dtype=np.int32) - 1, NO_SET)
    return Trees(offsets=offsets, category_set=category_set, category_sets=nodes["set"][has_set], **arrays)


class CSession:
    def __init__(self, job: Job, pool: Any) -> None:
        self.job, self.pool = job, pool
        binned = bin_table(job.bins, job.train.table, pool)
        self.trainer = Trainer(job, _c_settings(job), _max_nodes(job), binned)
        self.evaluations = [
            (data, bin_table(job.bins, data.table, pool), data.start_margins(job.base_margin))
            for data in job.evaluations
        ]

    def run(self, n_rounds: int) -> Batch:
        job, trainer = self.job, self.trainer
        if job.loss.code is None:
            derivatives = job.loss.gradients(trainer.margins, job.train.y, job.train.weights)
            trainer.derivatives[0], trainer.derivatives[1] = derivatives
            n_rounds = 1
        try:
            nodes, offsets, figures = trainer.run(n_rounds)
        except FloatingPointError:
            raise divergence_error() from None
        trees = _as_trees(nodes, offsets)
        columns = {name: figures[name] for name in figures.dtype.fields or ()}
        return Batch(trees, **columns, losses=self._losses(trees), finished=job.rule.finished)

    def _losses(self, trees: Trees) -> np.ndarray:
        loss = self.job.loss
        predictor = Predictor(trees, loss.n_outputs)
        losses = np.empty((len(trees) // loss.n_outputs, len(self.evaluations)))
        for index, (data, binned, margins) in enumerate(self.evaluations):
            for round_index, one_round in enumerate(_steps(len(trees), loss.n_outputs)):
                predictor.add(one_round, binned, margins, self.pool)
                losses[round_index, index] = loss.mean(margins, data.y, data.weights)
        return losses


class CEngine:
    find_base_margin = staticmethod(find_base_margin)
    find_bins = staticmethod(find_bins)

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_threads = count_threads(n_jobs)

    @contextmanager
    def start(self, job: Job) -> Iterator[CSession]:
        cells = len(job.train.y) * len(job.bins) * job.loss.n_outputs
        with thread_pool(min(self.n_threads, 1 + cells // _CELLS_PER_THREAD)) as pool:
            session = CSession(job, pool)
            with session.trainer.running(pool):
                yield session

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        return _c_predict.predict(forest, table, self.n_threads)
