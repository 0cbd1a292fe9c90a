"""What every wrapper needs: checked pointers, structs and a pool of threads."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from joblib import cpu_count
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from screening_plugins.native._binding import ffi, lib

# An object of a higher layer, such as a loss or some trees. This layer knows it only by the fields of its
# struct in an api.h, which its attributes are named after.
Record = Any

# In a job that runs beside others: how many threads it may use just now. It raises once the job is cancelled.
JOB_SHARE = ContextVar[Callable[[], int]]("JOB_SHARE")

_C_TYPES = {
    np.dtype(np.bool_): "uint8_t[]",
    np.dtype(np.float32): "float[]",
    np.dtype(np.float64): "double[]",
} | {np.dtype(f"{sign}int{bits}"): f"{sign}int{bits}_t[]" for sign in ("", "u") for bits in (8, 16, 32, 64)}


def pointer(array: np.ndarray | None) -> Any:
    """Point at a C-contiguous array. The pointer has the array's type, so cffi refuses a wrong dtype."""
    return ffi.NULL if array is None else ffi.from_buffer(_C_TYPES[array.dtype], array)


def struct(name: str, record: Record, **others: Any) -> Any:
    """A struct of the record's attributes, and `others`. It does not keep the record's arrays alive."""
    values = (others[key] if key in others else getattr(record, key) for key, _ in ffi.typeof(name).fields)
    return ffi.new(f"{name} *", [pointer(one) if isinstance(one, np.ndarray) else one for one in values])


@cache
def _openmp() -> ThreadpoolController:
    """The OpenMP that scikit-learn has loaded. Looking for it takes milliseconds, so it is done once."""
    return ThreadpoolController().select(user_api="openmp")


def _thread_limit() -> int:
    """Every core, unless OMP_NUM_THREADS, `threadpool_limits` or joblib's `parallel_config` allows fewer."""
    variable = os.environ.get("OMP_NUM_THREADS", "")  # joblib and Dask set it in their workers
    limits = [int(variable) if variable.isdecimal() else cpu_count()]
    limits += [library["num_threads"] for library in _openmp().info()]
    if (configured := get_active_backend()[1]) is not None:
        limits.append(configured if configured > 0 else cpu_count() + 1 + configured)
    return max(min(limits), 1)


def count_threads(n_jobs: int | None) -> int:
    """A positive count is obeyed. None and -1 mean all that the limits allow, and -2 one fewer.

    A job gets its share of the fit's count. The caller's limits would not reach its thread otherwise.
    """
    if share := JOB_SHARE.get(None):
        return min(n_jobs, share()) if n_jobs and n_jobs > 0 else share()
    if n_jobs is None:
        return _thread_limit()
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise ValueError(f"n_jobs={n_jobs!r} has no meaning: give a count, or None or -1 for every core.")
    return int(min(n_jobs, cpu_count() * 4) if n_jobs > 0 else max(_thread_limit() + 1 + n_jobs, 1))


@contextmanager
def thread_pool(n_threads: int) -> Iterator[Any]:
    """Threads that live for one job, so that concurrent fits and forked processes share nothing."""
    pool = lib.sp_pool_create(n_threads)
    if pool == ffi.NULL:
        raise MemoryError("No memory is left for a thread pool.")
    try:
        yield pool
    finally:
        lib.sp_pool_destroy(pool)
