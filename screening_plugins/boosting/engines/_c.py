"""The default engine: binning, whole rounds and prediction in threaded C."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from screening_plugins.boosting.engines import _c_predict
from screening_plugins.boosting.engines._c_bins import Binned, bin_table, steps
from screening_plugins.boosting.engines._protocol import (
    MAX_GRADIENT,
    MIN_EXPONENT,
    PARENT_MARGIN,
    Batch,
    Job,
    divergence_error,
    find_base_margin,
)
from screening_plugins.data._bins import Bins, find_bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._table import Table
from screening_plugins.losses import LambdaRank, Loss, Stacked
from screening_plugins.native._common import count_threads, thread_pool
from screening_plugins.native._core import Queries
from screening_plugins.native._rows import Objective, Rows
from screening_plugins.native._trainer import Trainer
from screening_plugins.trees._forest import NO_SET, NODE_DTYPES, Forest, Trees

# Python gets control back after this many rows have gone down a tree, and so can take Ctrl-C.
_WALKS_AT_ONCE = 2**24
_CELLS_OF_A_SLOW_ROUND = 2**22
# With less than this for each, more threads only get in each other's way.
_CELLS_PER_THREAD, _ROWS_PER_THREAD = 2**14, 2**12


def _c_settings(job: Job) -> dict[str, float]:
    settings = job.settings
    per_tree, per_node = settings.count_columns(len(job.bins))
    return vars(settings) | {
        "first_round": job.first_round,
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


def _rows(data: Dataset, binned: Binned, base_margin: np.ndarray, loss: Loss) -> Rows:
    margins = data.start_margins(base_margin)
    if isinstance(loss, LambdaRank):
        return Rows(binned, margins, queries=Queries(loss.queries(data.y, data.weights)))
    if loss.code is None:
        return Rows(binned, margins)
    parts, shares = (loss.parts, loss.shares) if isinstance(loss, Stacked) else ((loss,), (1.0,))
    return Rows(binned, margins, objective=Objective(parts, shares, data.y, data.weights))


class _Evaluation:
    """Rows that follow a forest round by round."""

    def __init__(self, data: Dataset, binned: Binned, base_margin: np.ndarray, loss: Loss) -> None:
        self.data, self.loss, self.rows = data, loss, _rows(data, binned, base_margin, loss)

    def add(self, trees: Trees, pool: Any) -> np.ndarray:
        """The loss after each of these rounds."""
        data, rows, losses = self.data, self.rows, np.empty(len(trees) // self.loss.n_outputs)
        for some in steps(len(losses), _WALKS_AT_ONCE // rows.margins.size if rows.objective else 1):
            sums = rows.add(trees, some, pool)
            if rows.objective:
                losses[some] = sums / rows.objective.total_weight
            elif rows.queries:
                losses[some] = rows.queries.mean_loss(rows.margins)
            else:
                losses[some] = self.loss.mean(rows.margins, data.y, data.weights)
        return losses


class CSession:
    def __init__(self, job: Job, binned: Sequence[Binned], pool: Any) -> None:
        """`binned` holds the training rows, and then each evaluation set."""
        self.job, self.pool = job, pool
        self.rows = _rows(job.train, binned[0], job.base_margin, job.loss)
        self.trainer = Trainer(job, _c_settings(job), _max_nodes(job), self.rows)
        self.evaluations = [
            _Evaluation(data, cells, job.base_margin, job.loss)
            for data, cells in zip(job.evaluations, binned[1:], strict=True)
        ]

    def run(self, n_rounds: int) -> Batch:
        job, trainer = self.job, self.trainer
        if not (self.rows.objective or self.rows.queries):
            derivatives = job.loss.gradients(self.rows.margins, job.train.y, job.train.weights)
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
        self._latest: tuple[Bins, Table, Binned] | None = None

    def _binned(self, bins: Bins, data: Dataset, pool: Any) -> Binned:
        if self._latest is None or self._latest[0] is not bins or self._latest[1] is not data.table:
            self._latest = bins, data.table, bin_table(bins, data.table, pool)
        return self._latest[2] if data.rows is None else self._latest[2].take(data.rows)

    def prepare(self, table: Table, loss: Loss) -> None:
        pass

    @contextmanager
    def start(self, job: Job) -> Iterator[CSession]:
        table = job.train.table
        row_cells = len(job.bins) if table.sparse is None else 1 + table.sparse.nnz // table.n_rows
        cells = len(job.train.y) * row_cells * job.loss.n_outputs
        with thread_pool(min(self.n_threads, 1 + cells // _CELLS_PER_THREAD)) as pool:
            session = CSession(
                job, [self._binned(job.bins, data, pool) for data in (job.train, *job.evaluations)], pool
            )
            with session.trainer.running(pool, in_own_thread=cells > _CELLS_OF_A_SLOW_ROUND):
                yield session

    def evaluate(self, forest: Forest, data: Dataset, loss: Loss) -> np.ndarray:
        with thread_pool(min(self.n_threads, 1 + len(data.y) // _ROWS_PER_THREAD)) as pool:
            binned = bin_table(forest.bins, data.own_table(), pool)
            return _Evaluation(data, binned, forest.base_margin, loss).add(forest.trees, pool)

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        return _c_predict.predict(forest, table, self.n_threads)
