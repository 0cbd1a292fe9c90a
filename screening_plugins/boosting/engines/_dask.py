"""The C engine on a Dask cluster. Workers grow the trees; held-out rows and samples are the client's."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from screening_plugins.boosting.engines import _c_predict
from screening_plugins.boosting.engines._c import CEngine, Evaluation
from screening_plugins.boosting.engines._c_bins import bin_table
from screening_plugins.boosting.engines._dask_worker import BinnedRows, Peer
from screening_plugins.boosting.engines._protocol import Batch, Job
from screening_plugins.data import Table, _dask
from screening_plugins.data._bins import SAMPLE_ROWS, Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._remote_table import FEW_ROWS, Partition, Partitions, RemoteTable
from screening_plugins.features._protocol import Column
from screening_plugins.native._common import thread_pool
from screening_plugins.trees._forest import Forest

LEAST_SHARE = 1 / 8  # a job on less of the rows and of their weight is on a sample, and runs on the client
POLL_SECONDS, STOP_SECONDS = 0.25, 0.5

Reader = Callable[[Partition], Dataset]


class DaskEngine(CEngine):
    """For `train`, whose table is remote. `read` gives a partition's rows in the same form."""

    def __init__(self, train: Dataset, read: Reader, n_jobs: int | None) -> None:
        super().__init__(n_jobs)
        self._train, self._read = train, read
        self._teams: dict[tuple[int, ...], Team] = {}
        self._fetched: dict[tuple[int, int], tuple[Dataset, Table]] = {}

    def close(self) -> None:
        while self._teams:
            self._teams.popitem()[1].close()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]  # each has the whole cluster

    def find_bins(self, table: Table, max_bins: int) -> Bins:
        is_large = isinstance(table, RemoteTable) and table.n_rows > SAMPLE_ROWS
        return table.find_bins(max_bins) if is_large else super().find_bins(table, max_bins)  # type: ignore[attr-defined]

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        if not isinstance(table, RemoteTable) or table.n_rows <= FEW_ROWS:
            return super().predict(forest, table)
        own = table.stored
        added = [[values[some] for values in own.added] for some, _ in own.source.divide(own.numbers)]
        return np.hstack(own.gather(_predict, forest, each=added))

    @contextmanager
    def start(self, job: Job) -> Iterator[Any]:
        job = job._replace(evaluations=[self._on_client(data) for data in job.evaluations])
        if not self._needs_cluster(job.train):
            with super().start(job._replace(train=self._on_client(job.train))) as session:
                yield session
            return
        # The sessions on a set of rows share its bins, which stay until another set needs the room.
        if (team := self._teams.get(key := (id(job.bins), id(job.train.table), id(job.train.rows)))) is None:
            for idle in [key for key, other in self._teams.items() if not other.sessions]:
                self._teams.pop(idle).close()
            team = self._teams[key] = Team(job, self._read)
        with team.start(job) as run, thread_pool(self.n_threads) as pool:
            yield DaskSession(job, run, pool)

    def _needs_cluster(self, data: Dataset) -> bool:
        if not isinstance(data.table, RemoteTable):
            return False
        if len(data.y) <= SAMPLE_ROWS and not data.table.stored.source.is_sampled:
            return False
        share = max(len(data.y) / len(self._train.y), _weight(data) / _weight(self._train))
        return share >= LEAST_SHARE

    def _on_client(self, data: Dataset) -> Dataset:
        if not isinstance(data.table, RemoteTable):
            return data
        if (key := (id(data.table), id(data.rows))) not in self._fetched:
            own = data.own_table()
            self._fetched[key] = data, Table(own.schema, own.n_rows, stored=list(own.stored))  # type: ignore[arg-type]
        return data._replace(table=self._fetched[key][1], rows=None)


class DaskSession:
    def __init__(self, job: Job, run: Callable[[int], Batch], pool: Any) -> None:
        self._run, self._pool = run, pool
        self._evaluations = [
            Evaluation(data, bin_table(job.bins, data.own_table(), pool), job.base_margin, job.loss)
            for data in job.evaluations
        ]

    def run(self, n_rounds: int) -> Batch:
        batch = self._run(n_rounds)
        losses = np.reshape(
            [one.add(batch.trees, self._pool) for one in self._evaluations], (-1, len(batch.kept))
        )
        return batch._replace(losses=losses.T, margins=[one.rows.margins for one in self._evaluations])


class Team:
    """A `Peer` on each worker, which together hold a job's training rows."""

    def __init__(self, job: Job, read: Reader) -> None:
        assert isinstance(job.train.table, RemoteTable)
        source = job.train.table.stored.source
        self._job, client = job, source.client  # kept alive, since its parts' identities are this one's key
        self._keys, self.sessions = itertools.count(), set[int]()
        rows, numbers = job.train.rows, job.train.table.stored.numbers
        recipe = _Recipe(
            read, job.bins, job.columns, {} if rows is None else source.fold_limits(numbers[rows])
        )
        blocks = source.submit(partial(_bin_partition, recipe), list(_selections(source, job.train)))
        sizes = _dask.gather(client, client.map(len, blocks, pure=False))
        firsts, threads = np.cumsum([0, *sizes]).tolist(), client.nthreads()
        holders = client.who_has(blocks)
        shares = _assign(sizes, [holders[block.key] for block in blocks], threads)
        self._client, self._workers = client, list(shares)
        self._futures = [
            client.submit(
                Peer,
                [blocks[index] for index in own],
                [firsts[index] for index in own],
                firsts[-1],
                workers=[worker],
                actor=True,
                pure=False,
            )
            for worker, own in shares.items()
        ]
        self._peers = _dask.gather(client, self._futures, self._workers)

    @contextmanager
    def start(self, job: Job) -> Iterator[Callable[[int], Batch]]:
        key, peers = next(self._keys), self._peers
        job = job._replace(train=None, evaluations=(), columns=())  # type: ignore[arg-type]
        places = [(worker, future.key) for worker, future in zip(self._workers, self._futures, strict=True)]
        self.sessions.add(key)
        try:
            self._call(lambda rank: peers[rank].start(key, job, places, rank))
            yield lambda n_rounds: self._call(lambda rank: peers[rank].run(key, n_rounds, rank == 0))[0]
        finally:
            self._stop(key)

    def close(self) -> None:
        for key in list(self.sessions):
            self._stop(key)
        self._client.cancel(self._futures)

    def _stop(self, key: int) -> None:
        if key not in self.sessions:
            return
        self.sessions.remove(key)
        for peer in self._peers:
            with suppress(OSError, RuntimeError):  # it is lost, or slow to answer
                peer.stop(key).result(STOP_SECONDS)

    def _call(self, method: Callable[[int], Any]) -> list[Any]:
        """Call every peer. One that fails leaves the others waiting for it, so all are watched."""
        try:
            calls = [method(rank) for rank in range(len(self._peers))]
            while waiting := [call for call in calls if not call.done()]:
                try:
                    waiting[0].result(POLL_SECONDS)
                except TimeoutError:
                    _dask.check_workers(self._client, self._workers)
                    [call.result() for call in calls if call.done()]
            return [call.result() for call in calls]
        except (OSError, RuntimeError) as error:
            _dask.check_workers(self._client, self._workers)
            raise RuntimeError(f"A Dask worker was lost, or failed: {error}") from error


def _assign(sizes: Sequence[int], holders: Sequence[Any], threads: dict[str, int]) -> dict[str, list[int]]:
    """The blocks of each worker that gets any. One stays where it is, unless that worker has its share."""
    room = {worker: sum(sizes) * count / sum(threads.values()) for worker, count in threads.items()}
    shares: dict[str, list[int]] = {}
    for index in np.argsort(np.negative(sizes), kind="stable")[: np.count_nonzero(sizes)].tolist():
        fitting = (worker for worker in holders[index] if room.get(worker, 0) >= sizes[index])
        worker = next(fitting, None) or max(room, key=room.__getitem__)
        room[worker] -= sizes[index]
        shares.setdefault(worker, []).append(index)
    return shares


@dataclass(frozen=True)
class _Recipe:
    read: Reader
    bins: Bins
    columns: Sequence[Column]
    limits: dict[str, Any]


@dataclass(frozen=True)
class _Selection:
    """What the client has decided for a partition. Rows are counted from its first."""

    rows: np.ndarray  # those that train, among the ones that the client knows
    weights: np.ndarray | None  # theirs, since copies may have been merged
    learned: list[np.ndarray]  # their values in the learned columns, which keep their own targets out
    known: np.ndarray | None  # None if the client knows all rows


def _selections(source: Partitions, train: Dataset) -> Iterator[_Selection]:
    assert isinstance(train.table, RemoteTable)
    own, chosen = train.table.stored, slice(None) if train.rows is None else train.rows
    learned = [values[chosen] for values in own.added]
    known = (
        (rows for _, rows in source.divide(source.numbers)) if source.is_sampled else itertools.repeat(None)
    )
    for some, rows in source.divide(own.numbers[chosen]):
        weights = None if train.weights is None else train.weights[some]
        yield _Selection(rows, weights, [values[some] for values in learned], next(known))


def _bin_partition(recipe: _Recipe, part: Partition, chosen: _Selection) -> BinnedRows:
    data, trains = recipe.read(part), np.zeros(len(part), bool)
    if chosen.known is not None:
        trains = part.within(recipe.limits) & (data.weights is None or data.weights > 0)
        trains[chosen.known] = False
    trains[chosen.rows] = True
    if chosen.weights is not None:
        data = data._replace(weights=np.ones(len(part)) if data.weights is None else data.weights.copy())
        data.weights[chosen.rows] = chosen.weights  # type: ignore[index]
    learned = [np.array(column.values(data.table), np.float64) for column in recipe.columns]
    for values, known in zip(learned, chosen.learned, strict=True):
        values[chosen.rows] = known
    with thread_pool(1) as pool:
        binned = bin_table(recipe.bins, data.table.with_columns([""] * len(learned), learned), pool)
    data = data.take(rows := np.flatnonzero(trains))
    return BinnedRows(
        binned.dense if trains.all() else binned.take(rows).dense, data.y, data.weights, data.offsets
    )


def _predict(table: Table, forest: Forest, added: Sequence[np.ndarray]) -> np.ndarray:
    return _c_predict.predict(forest, table.with_columns([""] * len(added), added), 1)


def _weight(data: Dataset) -> float:
    return len(data.y) if data.weights is None else float(data.weights.sum())
