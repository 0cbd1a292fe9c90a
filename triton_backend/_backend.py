"""The backend that `device="cuda"` selects."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from screening_plugins.engines._protocol import Dataset, Job
from screening_plugins.losses import Loss
from screening_plugins.tables._bins import Bins
from screening_plugins.tables._table import Table
from screening_plugins.trees._forest import Forest
from triton_backend import _edges, _predict, _reading
from triton_backend._card import explaining_memory, find_device
from triton_backend._launch import INTERPRETED
from triton_backend._layout import MAX_DEPTH
from triton_backend._session import TritonSession


class TritonEngine:
    """Binning, whole rounds and prediction on one card. engines/_numpy.py is its specification."""

    def __init__(self, device: str = "cuda") -> None:
        self.device = find_device(device)
        self.reader = _reading.DeviceReader(self.device)

    def find_base_margin(self, train: Dataset, loss: Loss) -> np.ndarray:
        with self._working():
            return _reading.find_base_margin(train, loss)

    def find_bins(self, table: Table, max_bins: int) -> Bins:
        with self._working():
            return _edges.find_bins(table, max_bins, self.device)

    @contextmanager
    def start(self, job: Job) -> Iterator[TritonSession]:
        if job.settings.max_depth > MAX_DEPTH:
            raise ValueError(
                f"max_depth is {job.settings.max_depth}, and the limit on a GPU is {MAX_DEPTH}. Lower it, or "
                "use device='cpu'."
            )
        with self._working():
            yield TritonSession(job, self.device)

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        with self._working():
            return _predict.predict(forest, table, self.device)

    @contextmanager
    def _working(self) -> Iterator[None]:
        # The interpreter computes with NumPy, which would warn about values that kernels mask away.
        with (
            explaining_memory(),
            np.errstate(all="ignore") if INTERPRETED else torch.cuda.device(self.device),
        ):
            yield
