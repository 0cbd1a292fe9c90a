"""A fit in progress: one round is recorded once, replayed many times, and read back in batches."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from threading import Event

import numpy as np

from screening_plugins.boosting.engines._protocol import Batch, Job
from triton_backend.grow._choose import choose_splits
from triton_backend.grow._histogram import build_histograms
from triton_backend.grow._partition import partition_rows
from triton_backend.grow._pool import pool_gains
from triton_backend.grow._search import search_splits
from triton_backend.losses._advance import advance_margins
from triton_backend.losses._evaluate import evaluate_loss
from triton_backend.losses._gradients import round_gradients
from triton_backend.losses._units import choose_units
from triton_backend.runtime._gpu import Queue, working_on
from triton_backend.runtime._graph import CudaGraph
from triton_backend.runtime._launch import INTERPRETED, Launch, run_each
from triton_backend.runtime._reading import on_host
from triton_backend.runtime._transfer import start_download, to_device
from triton_backend.runtime._workspace import Workspace
from triton_backend.screen._leaves import sum_leaves
from triton_backend.screen._results import read_batch
from triton_backend.screen._screen import screen_trees

_RUNS_AHEAD = not INTERPRETED


def plan_trees(space: Workspace) -> list[Launch]:
    """From derivatives in the last round's units to screened trees."""
    launches = [choose_units(space), round_gradients(space, repeats=True)]
    for growth in space.growth.groups():
        for depth in range(growth.max_depth):
            launches += build_histograms(growth, depth), search_splits(growth, depth)
            if growth.oblivious:
                launches.append(pool_gains(growth, depth))
            launches += choose_splits(growth, depth), partition_rows(growth, depth)
    if len(space.leaf_sums):
        launches.append(sum_leaves(space))
    return [*launches, screen_trees(space)]


def plan_rounds(space: Workspace) -> tuple[list[Launch], list[Launch]]:
    """What runs once before the first round, and each round's launches."""
    if space.given is not None:
        return [], [round_gradients(space), *plan_trees(space), advance_margins(space)]
    training_loss, *evaluations = (
        evaluate_loss(space.margins[:, rows], targets, space.n_started, totals)
        for rows, targets, totals in zip(
            space.spans, space.targets, [space.train_totals, *space.totals], strict=True
        )
    )
    between = [round_gradients(space)]
    if space.has_scale:
        between.insert(0, training_loss)
    if space.has_scale or space.normalizers is not None:
        between.insert(0, advance_margins(space))
    return between, [*plan_trees(space), *between, *evaluations]


class TritonSession:
    """Each session has a stream of its own, so the pilots of a small table share the GPU."""

    def __init__(self, job: Job, space: Workspace, cancelled: Event) -> None:
        self.cancelled = cancelled
        self.job, self.space, self.queue = job, space, Queue(space.device)
        if space.given is not None:
            self.job = job._replace(train=on_host(job.train), evaluations=list(map(on_host, job.evaluations)))
        self.n_started = self.n_returned = job.first_round
        self.downloads: deque[Callable[[], list[np.ndarray]]] = deque()
        self.unread: list[np.ndarray] = [np.zeros(0)]
        # Whoever watches an evaluation set asks for few rounds at a time, and nearly always for more.
        self.n_ahead = len(space.results) if _RUNS_AHEAD and job.evaluations and space.given is None else 0
        first, each = plan_rounds(space)
        self.round = CudaGraph(each)
        run_each(first)
        self.queue.follow_caller()

    def run(self, n_rounds: int) -> Batch:
        """The next batch is started before this one is unpacked, so the GPU does not wait for the host."""
        if self.cancelled.is_set():
            raise CancelledError
        with working_on(self.space.device), self.queue.active():
            wanted, most_batches = self.n_returned + n_rounds, 2 if self.space.given is None else 1
            while self.n_started < wanted + self.n_ahead and len(self.downloads) < most_batches:
                self._start_batch(self.n_ahead or wanted - self.n_started)
            if not len(self.unread[0]):
                self.unread = self.downloads.popleft()()
            results, figures, *totals = (array[:n_rounds] for array in self.unread)
            self.unread = [array[n_rounds:] for array in self.unread]
            self.n_returned += len(results)
            return read_batch(results, figures, self._losses(totals, len(results)))

    def close(self) -> None:
        """The memory is free for the caller's next work, which will wait for any rounds that ran ahead."""
        self.queue.lead_caller()
        self.round.close()
        del self.space, self.round

    def _start_batch(self, most_rounds: int) -> None:
        space, first = self.space, self.n_started % len(self.space.results)
        size = min(most_rounds, len(space.results) - first)
        if space.given is not None:
            self._upload_derivatives()
        self.round.run(size)
        self.n_started += size
        by_round = space.results, space.figures, *space.totals
        self.downloads.append(start_download(*(array[first : first + size] for array in by_round)))

    def _host_margins(self, index: int) -> np.ndarray:
        return self.space.margins[:, self.space.spans[index]].cpu().numpy()

    def _upload_derivatives(self) -> None:
        """A custom loss is Python code, so each round's margins visit the host."""
        space, train = self.space, self.job.train
        derivatives = np.stack(self.job.loss.gradients(self._host_margins(0), train.y, train.weights), axis=1)
        space.given[:, :, : space.n_train] = to_device(derivatives, space.device)  # type: ignore[index]

    def _losses(self, totals: list[np.ndarray], n_rounds: int) -> np.ndarray:
        if self.space.given is None:
            losses = [one.mean_losses(some) for one, some in zip(self.space.targets[1:], totals, strict=True)]
            return np.reshape(losses, (-1, n_rounds)).T
        numbered = enumerate(self.job.evaluations, 1)
        return np.array(
            [[self.job.loss.mean(self._host_margins(i), data.y, data.weights) for i, data in numbered]]
        )
