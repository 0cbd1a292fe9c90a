"""A fit in progress: one round is recorded once, replayed many times, and read back in batches."""

import numpy as np
import torch

from screening_plugins.core._tree import LEAF
from screening_plugins.trainer._backend import Batch, Job, divergence_error
from screening_plugins.trainer._forest import NO_SET, NODE_DTYPES, SET_BYTES, Trees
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
from triton_backend._screen import screen_trees
from triton_backend._search import search_splits
from triton_backend._step import end_round
from triton_backend._targets import on_host
from triton_backend._transfer import to_device
from triton_backend._workspace import Workspace

_RESULT = np.dtype(
    [(name, np.int64) for name in ("role", "feature", "split_bin", "count")]
    + [(name, np.float64) for name in ("value", "gain", "rho", "hessian")]
    + [("set", np.uint8, SET_BYTES)]
)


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
        self.run_round = record(plan_round(self.space))
        advance_margins(self.space).run()  # adds nothing yet, but finds the first round's peaks
        self.total_weights = [
            len(y) if weights is None else float(weights.sum()) for y, weights in self.space.targets[1:]
        ]

    def run(self, n_rounds: int) -> Batch:
        space, first = self.space, self.n_rounds % len(self.space.figures)
        n_rounds = min(n_rounds, len(space.figures) - first)
        if space.given is not None:
            self._upload_derivatives()
        for _ in range(n_rounds):
            self.run_round()
        self.n_rounds += n_rounds

        figures = space.figures[first : first + n_rounds].cpu().numpy().T.copy()
        finished = np.flatnonzero(figures[layout.FINISHED])
        n_rounds = finished[0] + 1 if len(finished) else n_rounds
        figures, slots = figures[:, :n_rounds], slice(first, first + n_rounds)
        if figures[layout.DIVERGED].any():
            raise divergence_error()
        trees = read_trees(space.results[slots].flatten(0, 1), self.job.bins.categorical)
        return Batch(
            trees,
            proposed=figures[layout.PROPOSED].astype(np.int64),
            kept=(np.diff(trees.offsets) // 2).reshape(n_rounds, -1).sum(axis=1),
            threshold=figures[layout.THRESHOLD],
            width=figures[layout.WIDTH],
            accept_rate=figures[layout.ACCEPT_RATE],
            losses=self._losses(slots),
            finished=len(finished) > 0,
        )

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

    def _losses(self, slots: slice) -> np.ndarray:
        if self.space.given is None:
            return self.space.loss_parts[slots].cpu().numpy().sum(axis=2) / self.total_weights
        numbered = enumerate(self.job.evaluations, 1)
        return np.array(
            [[self.job.loss.mean(self._host_margins(i), data.y, data.weights) for i, data in numbered]]
        )


def read_trees(results: torch.Tensor, categorical: np.ndarray) -> Trees:
    """Heaps of screened nodes to packed trees. A heap's order is already breadth first."""
    heaps = results.cpu().numpy().view(_RESULT)[..., 0]
    reached = heaps["role"] != layout.ABSENT.value
    nodes, sizes = heaps[reached], reached.sum(axis=1)
    is_split = nodes["role"] == layout.SPLIT.value
    earlier_splits = np.repeat(np.cumsum(sizes // 2) - sizes // 2, sizes)
    has_set = is_split & categorical[np.where(is_split, nodes["feature"], 0)]
    arrays = {
        "left": np.where(is_split, 2 * (np.cumsum(is_split) - earlier_splits) - 1, LEAF),
        "missing_left": is_split & nodes["set"][:, 0],
        "category_set": np.where(has_set, np.cumsum(has_set) - 1, NO_SET),
        **{name: np.where(is_split, nodes[name], 0) for name in ("feature", "split_bin", "gain", "rho")},
        **{name: nodes[name] for name in ("value", "count", "hessian")},
    }
    return Trees(
        offsets=np.concatenate([[0], np.cumsum(sizes)]),
        category_sets=nodes["set"][has_set],
        **{name: arrays[name].astype(dtype) for name, dtype in NODE_DTYPES.items()},
    )
