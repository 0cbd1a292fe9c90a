"""Which backend does the work."""

from __future__ import annotations

from screening_plugins.core._extras import require
from screening_plugins.trainer._backend import Backend
from screening_plugins.trainer._c_backend import CBackend


def choose_backend(device: str, n_jobs: int | None) -> Backend:
    if device == "cpu":
        return CBackend(n_jobs)
    if isinstance(device, str) and device.partition(":")[0] == "cuda":
        return require("triton_backend", "triton").TritonBackend(device)
    raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
