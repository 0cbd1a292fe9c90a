"""The default engine: binning, whole rounds and prediction in threaded C."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from screening_plugins.engines import _c_predict
from screening_plugins.engines._protocol import (
    MAX_GRADIENT,
    MIN_EXPONENT,
    PARENT_MARGIN,
    Batch,
    Dataset,
    Job,
    divergence_error,
    find_base_margin,
)
from screening_plugins.losses import Loss, Stacked
from screening_plugins.native._common import count_threads, thread_pool
from screening_plugins.native._predict import Predictor
from screening_plugins.native._trainer import Binner, Trainer
from screening_plugins.tables._bins import Bins, find_bins
from screening_plugins.tables._table import Table
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, Forest, Trees

# Python gets control back after about this much work, and so can take Ctrl-C.
_CELLS_AT_ONCE = 2**22
# With less than this for each, more threads only get in each other's way.
_CELLS_PER_THREAD, _ROWS_PER_THREAD = 2**14, 2**12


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
        "bag_rate": settings.subsample,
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


class _Evaluation:
    """Rows that follow a forest round by round."""

    def __init__(self, data: Dataset, binned: np.ndarray, base_margin: np.ndarray, loss: Loss) -> None:
        self.data, self.binned, self.margins, self.loss = data, binned, data.start_margins(base_margin), loss

    def add(self, trees: Trees, pool: Any) -> list[float]:
        predictor, losses = Predictor(trees, self.loss.n_outputs), []
        for one_round in _steps(len(trees), self.loss.n_outputs):
            predictor.add(one_round, self.binned, self.margins, pool)
            losses.append(self.loss.mean(self.margins, self.data.y, self.data.weights))
        return losses


class CSession:
    def __init__(self, job: Job, binned: Sequence[np.ndarray], pool: Any) -> None:
        """`binned` holds the training rows, and then each evaluation set."""
        self.job, self.pool = job, pool
        self.trainer = Trainer(job, _c_settings(job), _max_nodes(job), binned[0])
        self.evaluations = [
            _Evaluation(data, cells, job.base_margin, job.loss)
            for data, cells in zip(job.evaluations, binned[1:], strict=True)
        ]

    def run(self, n_rounds: int) -> Batch:
        job, trainer = self.job, self.trainer
        if job.loss.code is None or isinstance(job.loss, Stacked):
            derivatives = job.loss.gradients(trainer.margins, job.train.y, job.train.weights)
            trainer.derivatives[0], trainer.derivatives[1] = derivatives
            n_rounds = 1
        try:
            nodes, offsets, figures = trainer.run(n_rounds)
        except FloatingPointError:
            raise divergence_error() from None
        trees = _as_trees(nodes, offsets)
        columns = {name: figures[name] for name in figures.dtype.fields or ()}
        losses = np.reshape([one.add(trees, self.pool) for one in self.evaluations], (-1, len(figures)))
        return Batch(trees, **columns, losses=losses.T)


class CEngine:
    find_base_margin = staticmethod(find_base_margin)
    find_bins = staticmethod(find_bins)

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_threads = count_threads(n_jobs)
        self._latest: tuple[Bins, Table, np.ndarray] | None = None

    def _binned(self, bins: Bins, data: Dataset, pool: Any) -> np.ndarray:
        if self._latest is None or self._latest[0] is not bins or self._latest[1] is not data.table:
            self._latest = bins, data.table, bin_table(bins, data.table, pool)
        return self._latest[2] if data.rows is None else self._latest[2].take(data.rows, axis=1)

    @contextmanager
    def start(self, job: Job) -> Iterator[CSession]:
        cells = len(job.train.y) * len(job.bins) * job.loss.n_outputs
        with thread_pool(min(self.n_threads, 1 + cells // _CELLS_PER_THREAD)) as pool:
            session = CSession(
                job, [self._binned(job.bins, data, pool) for data in (job.train, *job.evaluations)], pool
            )
            with session.trainer.running(pool):
                yield session

    def evaluate(self, forest: Forest, data: Dataset, loss: Loss) -> np.ndarray:
        with thread_pool(min(self.n_threads, 1 + len(data.y) // _CELLS_PER_THREAD)) as pool:
            binned = bin_table(forest.bins, data.own_table(), pool)
            return np.array(_Evaluation(data, binned, forest.base_margin, loss).add(forest.trees, pool))

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        return _c_predict.predict(forest, table, self.n_threads)
