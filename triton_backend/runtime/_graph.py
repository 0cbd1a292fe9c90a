"""A round's launches as one CUDA graph, which the host starts with one call.

This speaks to the driver itself: torch's graphs take milliseconds more to make, for a memory pool and random
states that these kernels do not use.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import wait
from ctypes import byref, c_uint64, c_void_p

import torch

from triton_backend.runtime._driver import check, driver
from triton_backend.runtime._launch import INTERPRETED, Launch, enqueue, load_ahead, run_each

_THREAD_LOCAL = 1  # as in cuda.h
_CAPTURING = threading.Lock()


class CudaGraph:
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
            check(driver().cuStreamBeginCapture_v2(c_void_p(stream), _THREAD_LOCAL))
            try:
                enqueue(launches, loaded, stream)
            finally:
                status = driver().cuStreamEndCapture(c_void_p(stream), byref(graph))
        status = status or driver().cuGraphInstantiateWithFlags(byref(self._executable), graph, c_uint64(0))
        driver().cuGraphDestroy(graph)
        check(status)

    def run(self, times: int) -> None:
        if INTERPRETED:
            return run_each([*self._launches] * times)
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        for _ in range(times):
            check(driver().cuGraphLaunch(self._executable, stream))

    def close(self) -> None:
        """Rounds that are queued still run."""
        if not INTERPRETED:
            driver().cuGraphExecDestroy(self._executable)
