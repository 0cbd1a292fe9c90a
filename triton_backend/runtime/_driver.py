"""CUDA's driver, for the little that neither torch nor Triton offers."""

import ctypes
from functools import cache
from typing import Any

import torch

_OUT_OF_MEMORY = 2  # as in cuda.h


@cache
def driver() -> Any:
    """Its calls keep the GIL, since they take less time than to win that back."""
    return ctypes.PyDLL("libcuda.so.1")


def check(status: int) -> None:
    if status:
        kind = torch.OutOfMemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"CUDA's driver failed with error {status}.")
