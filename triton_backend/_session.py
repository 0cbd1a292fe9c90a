"""A fit in progress: one round is recorded once, replayed many times, and read back in batches."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch

from screening_plugins.engines._protocol import Batch, Job
from triton_backend import _layout as layout
from triton_backend._advance import advance_margins
from triton_backend._choose import choose_splits
from triton_backend._evaluate import evaluate_loss
from triton_backend._gradients import round_gradients
from triton_backend._histogram import build_histograms
from triton_backend._launch import Launch, record
from triton_backend._leaves import sum_leaves
from triton_backend._partition import partition_rows
from triton_backend._pool import pool_gains
from triton_backend._reading import on_host
from triton_backend._results import read_batch
from triton_backend._screen import screen_trees
from triton_backend._search import search_splits
from triton_backend._step import end_round
from triton_backend._transfer import start_download, to_device
from triton_backend._workspace import Workspace


def plan_round(space: Workspace) -> list[Launch]:
    """Gradients, grow, screen, add to the margins, evaluate."""
    launches = [round_gradients(space)]
    for growth in space.growth.groups():
        for depth in range(growth.max_depth):
            launches += build_histograms(growth, depth), search_splits(growth, depth)
            if growth.all_gains is not None:
                launches.append(pool_gains(growth, depth))
            launches += choose_splits(growth, depth), partition_rows(growth, depth)
    if space.leaf_sums is not None:
        launches.append(sum_leaves(space))
    launches += screen_trees(space), end_round(space), advance_margins(space)
    if space.given is None:
        launches += (evaluate_loss(space, index) for index in range(len(space.spans) - 1))
    return launches


class TritonSession:
    def __init__(self, job: Job, device: torch.device) -> None:
        self.job, self.space, self.n_rounds = job, Workspace(job, device), 0
        if job.loss.code is None:
            self.job = job._replace(train=on_host(job.train), evaluations=list(map(on_host, job.evaluations)))
        self.started: deque[tuple[int, Callable[[], list[np.ndarray]]]] = deque()
        self.run_round = record(plan_round(self.space))
        advance_margins(self.space).run()  # adds nothing yet, but finds the first round's peaks
        self.total_weights = [
            len(y) if weights is None else float(weights.sum()) for y, weights in self.space.targets[1:]
        ]

    def run(self, n_rounds: int) -> Batch:
        """The next batch is started before this one is unpacked, so the card does not wait for the host."""
        n_rounds -= sum(size for size, _ in self.started)
        while n_rounds > 0 and len(self.started) < (2 if self.space.given is None else 1):
            n_rounds -= self._start_batch(n_rounds)
        results, figures, loss_parts = self.started.popleft()[1]()
        return read_batch(results, figures, self._losses(loss_parts), self.job.bins.categorical)

    def _start_batch(self, most_rounds: int) -> int:
        space, first = self.space, self.n_rounds % len(self.space.figures)
        size = min(most_rounds, len(space.figures) - first)
        if space.given is not None:
            self._upload_derivatives()
        for _ in range(size):
            self.run_round()
        self.n_rounds += size
        by_round = space.results, space.figures, space.loss_parts
        self.started.append((size, start_download(*(array[first : first + size] for array in by_round))))
        return size

    def _host_margins(self, index: int) -> np.ndarray:
        return self.space.margins[:, self.space.spans[index]].cpu().numpy()

    def _upload_derivatives(self) -> None:
        """A custom loss is Python code, so each round's margins visit the host."""
        space, train = self.space, self.job.train
        gradients, hessians = self.job.loss.gradients(self._host_margins(0), train.y, train.weights)
        derivatives = np.stack([gradients, np.maximum(hessians, 0)], axis=1)
        space.given[:, :, : space.n_train] = to_device(derivatives, space.device)  # type: ignore[index]
        peaks = np.abs(derivatives).max(axis=2).view(np.int64)
        fields = slice(layout.GRADIENT_PEAK.value, layout.HESSIAN_PEAK.value + 1)
        space.growth.trees[:, 0, fields] = to_device(peaks, space.device)

    def _losses(self, parts: np.ndarray) -> np.ndarray:
        if self.space.given is None:
            return parts.sum(axis=2) / self.total_weights
        numbered = enumerate(self.job.evaluations, 1)
        return np.array(
            [[self.job.loss.mean(self._host_margins(i), data.y, data.weights) for i, data in numbered]]
        )
