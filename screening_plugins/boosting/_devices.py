"""Which engine does the work."""

from __future__ import annotations

from typing import Any

from screening_plugins import data
from screening_plugins._extras import require
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.boosting.engines._protocol import Engine
from screening_plugins.data._reading import is_on_device


def choose_engine(device: str, n_jobs: int | None) -> Engine:
    if device == "cpu":
        return CEngine(n_jobs)
    if isinstance(device, str) and device.partition(":")[0] == "cuda":
        return require("triton_backend", "triton").TritonEngine(device, n_jobs)
    raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")


def engine_beside(table: data.Table) -> Any:
    """That of the GPU which holds the table."""
    return choose_engine(f"cuda:{table.device.__dlpack_device__()[1]}", None)


def choose_reader(X: Any, device: str) -> Any:
    """What reads targets, labels and weights: `data`, or for a table in GPU memory its twin on the GPU."""
    if device == "cpu" or not is_on_device(X.device if isinstance(X, data.Table) else X):
        return data
    backend: Any = choose_engine(device, None)
    return backend.reader
