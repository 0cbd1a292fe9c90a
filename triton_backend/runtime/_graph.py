"""A round's launches as one CUDA graph, which the host starts with one call.

This speaks to the driver itself: torch's graphs take milliseconds more to make, for a memory pool and random
states that these kernels do not use.
"""

import ctypes
import threading
from collections.abc import Sequence
from concurrent.futures import wait
from ctypes import byref, c_uint64, c_void_p
from functools import cache
from typing import Any

import torch

from triton_backend.runtime._launch import INTERPRETED, Launch, enqueue, load_ahead, run_each

_THREAD_LOCAL, _OUT_OF_MEMORY = 1, 2  # as in cuda.h
_CAPTURING = threading.Lock()


@cache
def _driver() -> Any:
    """Its calls keep the GIL, since they take less time than to win that back."""
    return ctypes.PyDLL("libcuda.so.1")


def _check(status: int) -> None:
    if status:
        kind = torch.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"A CUDA graph failed with the driver's error {status}.")


class Graph:
    """On the current GPU. The interpreter just runs the launches."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self._launches = launches  # which keep their tensors alive
        if INTERPRETED:
            return
        graph, self._executable = c_void_p(), c_void_p()
        wait(loaded := load_ahead(launches, torch.cuda.current_device()))
        # torch deals streams from a pool for each priority. No session's comes from this one.
        stream = torch.cuda.Stream(priority=-1).cuda_stream
        with _CAPTURING:
            _check(_driver().cuStreamBeginCapture_v2(c_void_p(stream), _THREAD_LOCAL))
            try:
                enqueue(launches, loaded, stream)
            finally:
                status = _driver().cuStreamEndCapture(c_void_p(stream), byref(graph))
        status = status or _driver().cuGraphInstantiateWithFlags(byref(self._executable), graph, c_uint64(0))
        _driver().cuGraphDestroy(graph)
        _check(status)

    def run(self, times: int) -> None:
        if INTERPRETED:
            return run_each([*self._launches] * times)
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        for _ in range(times):
            _check(_driver().cuGraphLaunch(self._executable, stream))

    def close(self) -> None:
        """Rounds that are queued still run."""
        if not INTERPRETED:
            _driver().cuGraphExecDestroy(self._executable)
