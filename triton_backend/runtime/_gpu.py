"""Finding the GPU, queuing work on it, and saying what to do when it cannot serve."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np
import torch
import triton

from triton_backend.runtime._launch import INTERPRETED

_MIN_CAPABILITY = (8, 0)


def find_device(name: str) -> torch.device:
    """The GPU that "cuda" or "cuda:N" names."""
    if INTERPRETED and triton.knobs.runtime.interpret:
        message = "TRITON_INTERPRET is set, so device='cuda' runs in Triton's slow interpreter, on the CPU."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return torch.device("cpu")
    if INTERPRETED or not torch.cuda.is_available() or torch.version.cuda is None:
        raise RuntimeError(
            f"device={name!r} needs an NVIDIA GPU, but torch {torch.__version__} finds none. Check the "
            "driver and that this torch was built for CUDA, or use device='cpu'."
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


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The GPU has too little free memory for this table. Free some, lower max_depth, use fewer rows "
            "or columns, or use device='cpu'."
        ) from error


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    # The interpreter computes with NumPy, which would warn about values that kernels mask away.
    with explaining_memory(), np.errstate(all="ignore") if INTERPRETED else torch.cuda.device(device.index):
        yield


class Queue:
    """A new CUDA stream, or the caller's. The interpreter has none: it runs each kernel at once."""

    def __init__(self, device: torch.device, *, is_new: bool = True) -> None:
        find = torch.cuda.Stream if is_new else torch.cuda.current_stream
        self._stream = None if INTERPRETED else find(device)

    def active(self) -> AbstractContextManager[None]:
        return torch.cuda.stream(self._stream)

    def follow_caller(self) -> None:
        if self._stream is not None:
            self._stream.wait_stream(torch.cuda.current_stream())

    def lead_caller(self) -> None:
        if self._stream is not None:
            torch.cuda.current_stream(self._stream.device).wait_stream(self._stream)
