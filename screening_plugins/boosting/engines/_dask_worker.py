"""A Dask worker's part in a fit: it holds some rows' bins, and runs the C trainer in step with its peers."""

import asyncio
import itertools
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from screening_plugins._extras import require
from screening_plugins.boosting.engines._c import CSession
from screening_plugins.boosting.engines._protocol import Batch, Job
from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.native._rows import Binned
from screening_plugins.native._trainer import Peers

SMALL_MESSAGE = 2**12  # values; these go whole to every peer, which saves a step
PROBE_SECONDS = 5


@dataclass(frozen=True)
class BinnedRows:
    """A partition's training rows."""

    bins: np.ndarray  # (n_features, n_rows)
    y: np.ndarray
    weights: np.ndarray | None
    offsets: np.ndarray | None

    def __len__(self) -> int:
        return len(self.y)

    def __sizeof__(self) -> int:
        return self.bins.nbytes + self.y.nbytes


class AllReduce:
    """One session's sums over all peers. `senders[rank]` reaches that peer's `receive`."""

    def __init__(self, senders: Sequence[Callable[..., Any]], rank: int) -> None:
        self._senders, self._rank, self._loop = senders, rank, asyncio.get_running_loop()
        self._steps, self._closed, self._posts = itertools.count(), self._loop.create_future(), set[Any]()
        self._inbox = defaultdict[tuple[int, int], asyncio.Future[np.ndarray]](self._loop.create_future)

    def __call__(self, values: np.ndarray, operation: np.ufunc) -> None:
        """In place, from the trainer's thread. A long array is cut up, and each peer adds one piece."""
        n_peers = len(self._senders)
        if n_peers == 1:
            return
        own = values.copy()  # a peer in this process gets the very array
        is_whole = n_peers == 2 or len(values) <= SMALL_MESSAGE
        first, *others = self._swap([own] * n_peers if is_whole else np.array_split(own, n_peers))
        total = operation(first, others[0], out=values if is_whole else None)
        for part in others[1:]:
            operation(total, part, out=total)
        if not is_whole:
            np.concatenate(self._swap([total] * n_peers), out=values)

    def receive(self, step: int, rank: int, values: np.ndarray) -> None:
        self._inbox[step, rank].set_result(values)

    def close(self, reason: BaseException | None = None) -> None:
        if not self._closed.done():
            self._closed.set_result(reason)

    def _swap(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each peer gets its part. Returns what each had for this one."""
        return asyncio.run_coroutine_threadsafe(self._exchange(parts), self._loop).result()

    async def _exchange(self, parts: Sequence[np.ndarray]) -> list[np.ndarray]:
        step, ranks = next(self._steps), range(len(parts))
        for rank, part in enumerate(parts):
            (self.receive if rank == self._rank else partial(self._post, rank))(step, self._rank, part)
        for rank in ranks:
            while not (wanted := self._inbox[step, rank]).done():
                either = wanted, self._closed
                done, _ = await asyncio.wait(either, timeout=PROBE_SECONDS, return_when="FIRST_COMPLETED")
                if self._closed.done():
                    raise RuntimeError("The fit was stopped.") from self._closed.result()
                if not done:  # if the client is gone too, nothing else would tell that the peer has died
                    self._post(rank)
        return [np.frombuffer(self._inbox.pop((step, rank)).result(), parts[0].dtype) for rank in ranks]

    def _post(self, rank: int, *message: Any) -> None:
        """The reply is not waited for. If it is an error, the session ends."""

        def settle(task: asyncio.Task[None]) -> None:
            self._posts.remove(task)
            if task.cancelled() or task.exception():
                self.close(None if task.cancelled() else task.exception())

        self._posts.add(task := self._loop.create_task(self._senders[rank](*message)))
        task.add_done_callback(settle)


class Peer:
    """A Dask actor. Its methods run in the worker's event loop, so that it can be reached while it trains."""

    def __init__(self, blocks: Sequence[BinnedRows], firsts: Sequence[int], n_rows: int) -> None:
        """`firsts` has the place of each block's first row among the `n_rows` of all peers."""
        if arrow := sys.modules.get("pyarrow"):  # it keeps the memory of the partitions that it has read
            arrow.default_memory_pool().release_unused()
        bins, y, weights, offsets = (
            None if parts[0] is None else np.concatenate(parts, axis=axis)
            for *parts, axis in zip(*(vars(block).values() for block in blocks), (1, 0, 0, 1), strict=True)
        )
        assert bins is not None and y is not None
        self._binned, self._n_rows = Binned(bins), n_rows
        self._data = Dataset(Table(Schema(len(bins)), len(y)), y, weights, offsets)
        stretches = zip(firsts, map(len, blocks), strict=True)
        self._numbers = np.concatenate([np.arange(at, at + size, dtype=np.uint32) for at, size in stretches])
        self._sessions: dict[int, tuple[CSession, AllReduce, threading.Lock]] = {}

    async def start(self, key: int, job: Job, places: Sequence[tuple[str, str]], rank: int) -> None:
        """`places` has each peer's worker and its key there."""
        worker = require("distributed", "dask").get_worker()
        add = AllReduce([partial(_send, worker.rpc(address), peer, key) for address, peer in places], rank)
        job = job._replace(train=self._data, peers=Peers(self._n_rows, self._numbers, add))
        session = await asyncio.to_thread(CSession, job, [self._binned], lambda: worker.state.nthreads)
        self._sessions[key] = session, add, threading.Lock()

    async def receive(self, key: int, *message: Any) -> None:
        add = self._sessions[key][1]
        if message:
            add.receive(*message)

    async def run(self, key: int, n_rounds: int, reports: bool) -> Batch | None:
        """Every peer grows the same trees, so only one reports them."""
        session, _, lock = self._sessions[key]
        batch = await asyncio.to_thread(_holding, lock, session.run, n_rounds)
        return batch if reports else None

    async def stop(self, key: int) -> None:
        if key in self._sessions:
            session, add, lock = self._sessions.pop(key)
            session.cancel()
            add.close()
            await asyncio.to_thread(_holding, lock, session.close)


async def _send(worker: Any, peer: str, *message: Any) -> None:
    """What an actor's handle would do, without the client that one opens on every worker."""
    arguments = [_packed(one) if isinstance(one, np.ndarray) else one for one in message]
    reply = await worker.actor_execute(actor=peer, function="receive", args=arguments)
    if reply["status"] != "OK":
        raise RuntimeError("The fit was stopped.") from reply["exception"]


def _packed(values: np.ndarray) -> Any:
    """Dask's serialiser copies nothing, but takes longer to set up than a short array takes to copy."""
    if len(values) <= SMALL_MESSAGE:
        return values.tobytes()
    return require("distributed.protocol", "dask").to_serialize(values)


def _holding(lock: threading.Lock, function: Callable[..., Any], *arguments: Any) -> Any:
    with lock:
        try:
            return function(*arguments)
        except CancelledError:  # which would cancel the coroutine, and so leave the call unanswered
            raise RuntimeError("The fit was stopped.") from None
