"""Which backend does the work."""

from __future__ import annotations

from typing import Any

from screening_plugins import data
from screening_plugins.core._extras import require
from screening_plugins.data._reading import is_on_device
from screening_plugins.trainer._backend import Backend
from screening_plugins.trainer._c_backend import CBackend


def choose_backend(device: str, n_jobs: int | None) -> Backend:
    if device == "cpu":
        return CBackend(n_jobs)
    if isinstance(device, str) and device.partition(":")[0] == "cuda":
        return require("triton_backend", "triton").TritonBackend(device)
    raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")


def choose_reader(X: Any, device: str) -> Any:
    """What reads targets, labels and weights: `data`, or for a table in GPU memory its twin on the card."""
    if device == "cpu" or not is_on_device(X.device if isinstance(X, data.Table) else X):
        return data
    backend: Any = choose_backend(device, None)
    return backend.reader
