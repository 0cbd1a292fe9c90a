"""Driving XGBoost's boosters and matrices.

What runs in every round calls the C interface, since on a small table the Python methods take longer
than growing a tree.
"""

import ctypes
import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xgboost

_MARGINS = json.dumps(
    {"type": 1, "training": False, "iteration_begin": 0, "iteration_end": 0, "strict_shape": True}
).encode()
# Fits in several threads may share a matrix, and must not see each other's margins in it.
_LOCKS: WeakKeyDictionary[xgboost.DMatrix, threading.RLock] = WeakKeyDictionary()


@contextmanager
def base_margin(matrix: xgboost.DMatrix, margins: np.ndarray | None) -> Iterator[None]:
    """Lend a matrix these margins, or leave it its own if None. Its own come back whatever happens."""
    with _LOCKS.setdefault(matrix, threading.RLock()):
        if margins is None or not matrix.num_row():
            yield
            return
        own = np.array(matrix.get_base_margin())
        try:
            matrix.set_base_margin(margins)
            yield
        finally:
            matrix.set_base_margin(own.reshape(matrix.num_row(), -1) if own.size else own)


def load(booster: xgboost.Booster, model: bytearray, config: str) -> xgboost.Booster:
    """Replace a booster's model. Loading one resets the training parameters, so they are loaded after it."""
    booster.load_model(model)
    booster.load_config(config)
    return booster


def _call(name: str, booster: xgboost.Booster, matrix: xgboost.DMatrix, *arguments: Any) -> None:
    xgboost.core._check_call(getattr(xgboost.core._LIB, name)(booster.handle, matrix.handle, *arguments))


def boost(booster: xgboost.Booster, matrix: xgboost.DMatrix, iteration: int, derivatives: np.ndarray) -> None:
    """Grow a round from gradients and hessians, together of shape (2, n_outputs, n_rows)."""
    interfaces = (json.dumps(values.T.__array_interface__).encode() for values in derivatives)
    _call("XGBoosterTrainOneIter", booster, matrix, iteration, *interfaces)


def predict_margins(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> np.ndarray:
    """Float32, (n_rows, n_outputs). For a matrix that the booster has just seen, a copy of its cache."""
    shape, n_dimensions, values = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_uint64(), ctypes.c_void_p()
    _call(
        "XGBoosterPredictFromDMatrix",
        booster,
        matrix,
        _MARGINS,
        *map(ctypes.byref, (shape, n_dimensions, values)),
    )
    margins = np.empty(shape[: n_dimensions.value], np.float32)
    ctypes.memmove(margins.ctypes.data, values, margins.nbytes)
    return margins
