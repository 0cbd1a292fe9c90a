"""The backend that `device="cuda"` selects."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import triton

from screening_plugins.core._losses import Loss
from screening_plugins.data._bins import Bins
from screening_plugins.data._table import Table
from screening_plugins.trainer._backend import Dataset, Job
from screening_plugins.trainer._forest import Forest
from triton_backend import _edges, _predict, _targets
from triton_backend._launch import INTERPRETED
from triton_backend._layout import MAX_DEPTH
from triton_backend._session import TritonSession

_MIN_CAPABILITY = (8, 0)


def find_device(name: str) -> torch.device:
    """The card that "cuda" or "cuda:N" names."""
    if INTERPRETED and triton.knobs.runtime.interpret:
        message = "TRITON_INTERPRET is set, so device='cuda' runs in Triton's slow interpreter, on the CPU."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return torch.device("cpu")
    if INTERPRETED or not torch.cuda.is_available() or torch.version.cuda is None:
        raise RuntimeError(
            f"device={name!r} needs an NVIDIA GPU, but torch {torch.__version__} finds none. Check the driver "
            "and that this torch was built for CUDA, or use device='cpu'."
        )
    names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in ("cuda", *names):
        raise ValueError(f"device={name!r} is not a GPU of this machine, which has {', '.join(names)}.")
    device = torch.device(names[torch.cuda.current_device()] if name == "cuda" else name)
    if torch.cuda.get_device_capability(device) < _MIN_CAPABILITY:
        raise RuntimeError(
            f"device={name!r} needs compute capability 8.0 (Ampere) or later, which the "
            f"{torch.cuda.get_device_name(device)} lacks. Use device='cpu'."
        )
    return device


class TritonBackend:
    """Binning, whole rounds and prediction on one card. trainer/_numpy_backend.py is its specification."""

    def __init__(self, device: str = "cuda") -> None:
        self.device = find_device(device)
        self.reader = _targets.DeviceReader(self.device)

    def find_base_margin(self, train: Dataset, loss: Loss) -> np.ndarray:
        with self._working(train.table):
            return _targets.find_base_margin(train, loss)

    def find_bins(self, table: Table, max_bins: int) -> Bins:
        with self._working(table):
            return _edges.find_bins(table, max_bins, self.device)

    @contextmanager
    def start(self, job: Job) -> Iterator[TritonSession]:
        if job.settings.max_depth > MAX_DEPTH:
            raise ValueError(
                f"max_depth is {job.settings.max_depth}, and the limit on a GPU is {MAX_DEPTH}. Lower it, or "
                "use device='cpu'."
            )
        with self._working(job.train.table):
            yield TritonSession(job, self.device)

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        with self._working(table):
            return _predict.predict(forest, table, self.device)

    @contextmanager
    def _working(self, table: Table) -> Iterator[None]:
        """Make the card current, and explain a lack of memory."""
        try:
            # The interpreter computes with NumPy, which would warn about values that kernels mask away.
            with np.errstate(all="ignore") if INTERPRETED else torch.cuda.device(self.device):
                yield
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                f"{self.device} has too little free memory for {table.n_rows:,} rows of {table.n_columns:,} "
                "features. Free some, lower max_depth, use fewer rows, or use device='cpu'."
            ) from error
