"""The default engine: binning, whole rounds and prediction in threaded C."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from screening_plugins._threads import Threads, results, submit
from screening_plugins.boosting.engines import _c_predict
from screening_plugins.boosting.engines._c_bins import Binned, bin_table, steps
from screening_plugins.boosting.engines._protocol import (
    MAX_GRADIENT,
    MIN_EXPONENT,
    PARENT_MARGIN,
    Batch,
    Job,
    as_trees,
    divergence_error,
    find_base_margin,
)
from screening_plugins.data._bins import Bins, find_bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._table import Table
from screening_plugins.losses import LambdaRank, Loss
from screening_plugins.native._common import count_threads, thread_pool
from screening_plugins.native._core import Queries
from screening_plugins.native._rows import Objective, Rows
from screening_plugins.native._trainer import Trainer
from screening_plugins.trees._forest import Forest, Trees

# Python gets control back after this many rows have gone down a tree, and so can take Ctrl-C.
_WALKS_AT_ONCE = 2**24
_CELLS_OF_A_SLOW_ROUND = 2**22
# The cost of sharing a tree grows with the threads, so n of them need n squared times this much.
_CELLS_PER_THREAD, _ROWS_PER_THREAD = 2**13, 2**12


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
        leaves = min(leaves, max(job.n_rows // job.settings.min_samples_leaf, 1))
    return 2 * leaves - 1


def _rows(data: Dataset, binned: Binned, base_margin: np.ndarray, loss: Loss) -> Rows:
    margins = data.start_margins(base_margin)
    if isinstance(loss, LambdaRank):
        return Rows(binned, margins, queries=Queries(loss.queries(data.y, data.weights)))
    if loss.code is None:
        return Rows(binned, margins)
    return Rows(binned, margins, objective=Objective(loss.parts, loss.shares, data.y, data.weights))


class Evaluation:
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
    """Its state is the margins and the round, so it can change its number of threads between batches."""

    def __init__(self, job: Job, binned: Sequence[Binned], n_threads: Callable[[], int]) -> None:
        """`binned` holds the training rows, and then each evaluation set."""
        self._job, self._allowed_threads, self._n_threads = job, n_threads, 0
        self._rows = _rows(job.train, binned[0], job.base_margin, job.loss)
        self._evaluations = [
            Evaluation(data, cells, job.base_margin, job.loss)
            for data, cells in zip(job.evaluations, binned[1:], strict=True)
        ]
        table, self._resources, self._trainer = job.train.table, ExitStack(), list[Trainer]()
        row_cells = len(job.bins) if table.sparse is None else 1 + table.sparse.nnz // table.n_rows
        self._cells = len(job.train.y) * row_cells * job.loss.n_outputs

    def run(self, n_rounds: int) -> Batch:
        job, trainer = self._job, self._ready_trainer()
        if not (self._rows.objective or self._rows.queries):
            derivatives = job.loss.gradients(self._rows.margins, job.train.y, job.train.weights)
            trainer.derivatives[0], trainer.derivatives[1] = derivatives
            n_rounds = 1
        try:
            if self._cells < _CELLS_OF_A_SLOW_ROUND:
                nodes, offsets, figures = trainer.run(n_rounds)
            else:  # in a thread of its own, so that this one can take Ctrl-C
                with ThreadPoolExecutor(1) as runner:
                    ((nodes, offsets, figures),) = results(
                        [submit(runner, trainer.run, n_rounds)], [], self.cancel
                    )
        except FloatingPointError:
            raise divergence_error() from None
        self._job, trees = job._replace(first_round=job.first_round + len(figures)), as_trees(nodes, offsets)
        columns = {name: figures[name] for name in figures.dtype.fields or ()}
        losses = np.reshape([one.add(trees, self._pool) for one in self._evaluations], (-1, len(figures)))
        return Batch(
            trees, **columns, losses=losses.T, margins=[one.rows.margins for one in self._evaluations]
        )

    def cancel(self) -> None:
        for trainer in self._trainer[:]:
            trainer.cancel()

    def close(self) -> None:
        self._trainer.clear()
        self._resources.close()

    def _ready_trainer(self) -> Trainer:
        n_threads = min(self._allowed_threads(), max(math.isqrt(self._cells // _CELLS_PER_THREAD), 1))
        if not self._n_threads <= n_threads < 2 * self._n_threads:
            self.close()
            self._n_threads, self._pool = n_threads, self._resources.enter_context(thread_pool(n_threads))
            job = self._job
            self._trainer.append(Trainer(job, _c_settings(job), _max_nodes(job), self._rows, self._pool))
        return self._trainer[0]


@dataclass(frozen=True, eq=False)
class _SharedBins:
    sources: tuple[Any, ...]  # kept alive, since their identities are its key
    binned: Binned


class CEngine:
    runs_ahead = False
    find_base_margin = staticmethod(find_base_margin)
    find_bins = staticmethod(find_bins)

    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_threads = count_threads(n_jobs)
        self._threads, self._sessions, self._lock = Threads(self.n_threads), set[CSession](), Lock()
        # Open sessions on the same rows share their bins. Those of the latest table with folds outlive them.
        self._shared = WeakValueDictionary[tuple[int, ...], _SharedBins]()

    def prepare(self, table: Table, loss: Loss) -> None:
        pass

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return self._threads.map(function, items, self._cancel)

    @contextmanager
    def start(self, job: Job) -> Iterator[CSession]:
        with self._lock:
            shared = [self._binned(job.bins, data.table, data.rows) for data in (job.train, *job.evaluations)]
        session = CSession(job, [one.binned for one in shared], self._share)
        self._sessions.add(session)
        try:
            yield session
        finally:
            self._sessions.remove(session)
            session.close()

    def evaluate(self, forest: Forest, data: Dataset, loss: Loss) -> np.ndarray:
        with thread_pool(min(self._share(), 1 + len(data.y) // _ROWS_PER_THREAD)) as pool:
            binned = bin_table(forest.bins, data.own_table(), pool)
            return Evaluation(data, binned, forest.base_margin, loss).add(forest.trees, pool)

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        return _c_predict.predict(forest, table, self._share())

    def _binned(self, bins: Bins, table: Table, rows: np.ndarray | None) -> _SharedBins:
        if (found := self._shared.get(key := (id(bins), id(table), id(rows)))) is None:
            if rows is None:
                with thread_pool(min(self._share(), 1 + table.n_rows // _ROWS_PER_THREAD)) as pool:
                    binned = bin_table(bins, table, pool)
            else:
                self._latest = self._binned(bins, table, None)
                binned = self._latest.binned.take(rows)
            found = self._shared[key] = _SharedBins((bins, table, rows), binned)
        return found

    def _share(self) -> int:
        return self._threads.share

    def _cancel(self) -> None:
        for session in self._sessions.copy():
            session.cancel()
