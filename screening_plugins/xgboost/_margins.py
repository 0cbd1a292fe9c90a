"""Running margins of the screened model, which XGBoost reads in place of a matrix's base margin."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np
import xgboost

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


def predict_margins(booster: xgboost.Booster, matrix: xgboost.DMatrix) -> np.ndarray:
    """Float32, (n_rows, n_outputs). For a matrix that the booster has just seen, a copy of its cache."""
    return booster.predict(matrix, output_margin=True, strict_shape=True, validate_features=False)
