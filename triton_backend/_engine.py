"""The engine that `device="cuda"` selects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from threading import Event, Lock
from typing import Any

import numpy as np

from screening_plugins._threads import Threads
from screening_plugins.boosting.engines._protocol import Job
from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._table import Table
from screening_plugins.features._protocol import Column
from screening_plugins.losses import Loss
from screening_plugins.native._common import count_threads
from screening_plugins.trees._forest import Forest
from triton_backend._first_fit import compile_ahead
from triton_backend._session import TritonSession
from triton_backend.binning import _edges
from triton_backend.binning._binning import DeviceBinner
from triton_backend.predict import _predict, _stages
from triton_backend.predict._outputs import DeviceMargins, with_features
from triton_backend.runtime import _reading
from triton_backend.runtime._gpu import Queue, find_device, working_on
from triton_backend.runtime._launch import INTERPRETED, start_compilers
from triton_backend.runtime._layout import MAX_DEPTH, MAX_FEATURES
from triton_backend.runtime._transfer import to_device
from triton_backend.runtime._workspace import Workspace

_MOST_THREADS = 8


class TritonEngine:
    """Binning, whole rounds and prediction on one GPU. boosting/engines/_numpy.py is its specification."""

    runs_ahead = True

    def __init__(self, device: str = "cuda", n_jobs: int | None = None) -> None:
        self._n_jobs, self._cancelled, self._starting = n_jobs, Event(), Lock()
        self.device = find_device(device)
        if not INTERPRETED:
            start_compilers()
        self.reader, self._binner = _reading.DeviceReader(self.device), DeviceBinner(self.device)

    @cached_property
    def n_threads(self) -> int:
        return count_threads(self._n_jobs)

    @cached_property
    def _threads(self) -> Threads:
        return Threads(min(self.n_threads, _MOST_THREADS))

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Each job's session has a stream of its own, and its thread mostly waits."""
        caller = Queue(self.device, is_new=False)

        def job(item: Any) -> Any:
            with caller.active():
                return function(item)

        return self._threads.map(job, items, self._cancelled.set)

    def prepare(self, table: Table, loss: Loss) -> None:
        with working_on(self.device):
            compile_ahead(table, loss, self.device)

    def find_base_margin(self, train: Dataset, loss: Loss) -> np.ndarray:
        with working_on(self.device):
            return _reading.find_base_margin(train, loss)

    def find_bins(self, table: Table, max_bins: int) -> Bins:
        with working_on(self.device):
            return _edges.find_bins(table, max_bins, self.device)

    @contextmanager
    def start(self, job: Job) -> Iterator[TritonSession]:
        _check_support(job)
        with working_on(self.device), self._starting:
            space = Workspace(job, *self._binner.stack(job.bins, [job.train, *job.evaluations]))
            session = TritonSession(job, space, self._cancelled)
        del space
        try:
            yield session
        finally:
            session.close()

    def evaluate(self, forest: Forest, data: Dataset, loss: Loss) -> np.ndarray:
        with working_on(self.device):
            return _stages.evaluate(forest, data, loss, self.device)

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        with working_on(self.device):
            return _predict.predict(forest, table, self.device).cpu().numpy()

    def predict_in_place(
        self,
        forest: Forest,
        table: Table,
        columns: Sequence[Column],
        copies: Sequence[int],
        offsets: np.ndarray | None,
    ) -> DeviceMargins:
        """For a table on the GPU. The forest's features are its own, the learned ones and the copies."""
        with working_on(self.device):
            margins = _predict.predict(
                forest, with_features(table, columns, copies, self.device), self.device
            )
            return DeviceMargins(
                margins if offsets is None else margins + to_device(offsets, self.device), table
            )


def _check_support(job: Job) -> None:
    if job.settings.max_depth > MAX_DEPTH:
        raise ValueError(
            f"max_depth is {job.settings.max_depth}, and the limit on a GPU is {MAX_DEPTH}. Lower it, or "
            "use device='cpu'."
        )
    if len(job.bins) > MAX_FEATURES:
        raise ValueError(
            f"X has {len(job.bins):,} columns, and the limit on a GPU is {MAX_FEATURES:,}. Use device='cpu'."
        )
    if not job.loss.is_sum_over_rows:
        raise ValueError("Ranking does not run on a GPU. Use device='cpu'.")
