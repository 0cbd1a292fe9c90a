"""What the callback takes from XGBoost beyond its documented Python interface. It holds for 3.2 to 3.5.

Beside this, _booster.py relies on the training loop calling the booster that `before_training` returns,
_format.py on the layout of a saved model, and _bins.py on the predictor taking numeric splits of categories.
What runs in every round calls the C interface, since on a small table the Python methods take longer than
growing a tree.
"""

import ctypes
import json
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xgboost

from screening_plugins._extras import release
from screening_plugins.hosts._loop import variables_of

RELEASE = release(xgboost.__version__)
REFITS_QUANTILE_LEAVES = RELEASE < (3, 4)  # replaces each leaf by a quantile of its rows' residuals
BOUNDS_HESSIANS = RELEASE >= (3, 5)  # see `Loss.bounded_hessians`
METRIC_FORMAT = "f" if RELEASE < (3, 5) else ""  # a custom metric is logged with six decimals, or with all

_ROUNDS_OF_ANOTHER_LOOP = 10_000
_MARGINS = json.dumps(
    {"type": 1, "training": False, "iteration_begin": 0, "iteration_end": 0, "strict_shape": True}
).encode()
_INTERFACE = b'{"data": [%d, true], "shape": [%d, %d], "strides": [4, %d], "typestr": "<f4", "version": 3}'
# Fits in several threads may share a matrix, and must not see each other's margins or weights in it.
_LOCKS: WeakKeyDictionary[xgboost.DMatrix, threading.RLock] = WeakKeyDictionary()


def boosters_of(model: Any) -> list[Any]:
    """`xgboost.cv` gives callbacks a pack of folds in place of a booster."""
    return [model] if isinstance(model, xgboost.Booster) else [fold.bst for fold in model.cvfolds]


def with_boosters(model: Any, boosters: list[Any]) -> Any:
    if isinstance(model, xgboost.Booster):
        return boosters[0]
    for fold, booster in zip(model.cvfolds, boosters, strict=True):
        fold.bst = booster
    return model


def read_loop() -> tuple[int, set[str]]:
    """The round limit of the `train` or `cv` under way, and the names of the parameters that it was given."""
    variables = variables_of("xgboost.training", "train", "cv")
    given = {name for name, value in dict(variables.get("params") or {}).items() if value is not None}
    return variables.get("num_boost_round", _ROUNDS_OF_ANOTHER_LOOP), given


def is_binned(matrix: xgboost.DMatrix) -> bool:
    return isinstance(matrix, xgboost.QuantileDMatrix | xgboost.ExtMemQuantileDMatrix)


@contextmanager
def lend(matrix: xgboost.DMatrix, **fields: np.ndarray | None) -> Iterator[None]:
    """Give a matrix another `base_margin` or `weight`, unless None. Its own come back whatever happens.

    No other callback uses the matrix meanwhile. A QuantileDMatrix cannot be sliced or copied.
    """
    with _LOCKS.setdefault(matrix, threading.RLock()):
        lent = {name: values for name, values in fields.items() if values is not None and len(values)}
        own = {name: np.array(matrix.get_float_info(name)) for name in lent}
        try:
            for name, values in lent.items():
                getattr(matrix, f"set_{name}")(values)
            yield
        finally:
            for name, values in own.items():
                getattr(matrix, f"set_{name}")(values.reshape(lent[name].shape) if values.size else values)


def load(booster: xgboost.Booster, model: bytearray, config: str, updater: str | None) -> xgboost.Booster:
    """Replace a booster's model. Loading one resets the training parameters, so they are loaded after it."""
    booster.load_model(model)
    booster.load_config(config)
    return configure(booster, updater)


def build_alone(build: Callable[[], xgboost.Booster]) -> xgboost.Booster:
    """For what only one worker may ask for, such as a checkpoint.

    From 3.5, loading a model waits for all the workers. A new thread is no member of their group.
    """
    if not xgboost.collective.is_distributed():
        return build()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(build).result()


def on_all_workers(holds: bool) -> bool:
    """Loading a model shares a seed among the workers, so each must load one whenever another does."""
    collective = xgboost.collective
    if not collective.is_distributed():
        return holds
    return bool(collective.allreduce(np.array([holds], np.int32), collective.Op.MIN)[0])


def copy_of(booster: xgboost.Booster, updater: str | None) -> xgboost.Booster:
    """Never a new Booster: on 3.2 that would reseed the sampler that all boosters share."""
    return configure(booster.copy(), updater)


def configure(booster: xgboost.Booster, updater: str | None, **parameters: Any) -> xgboost.Booster:
    """A copy or a loaded configuration drops an updater that the user named. On 3.5, so does any change."""
    if parameters := parameters | ({"updater": updater} if updater else {}):
        booster.set_param(parameters)
    return booster


def _call(name: str, booster: xgboost.Booster, *arguments: Any) -> None:
    xgboost.core._check_call(getattr(xgboost.core._LIB, name)(booster.handle, *arguments))


def save(booster: xgboost.Booster) -> bytes:
    """`booster.save_raw("ubj")`."""
    length, data = ctypes.c_uint64(), ctypes.c_void_p()
    _call(
        "XGBoosterSaveModelToBuffer", booster, b'{"format": "ubj"}', ctypes.byref(length), ctypes.byref(data)
    )
    return ctypes.string_at(data, length.value)


def boost(booster: xgboost.Booster, matrix: xgboost.DMatrix, iteration: int, derivatives: Any) -> None:
    """Grow a round from float32 gradients and hessians, together of shape (2, n_outputs, n_rows).

    They are a C-ordered array, or a tensor on the booster's GPU that no kernel is still writing. On a
    GPU, 3.4 fails if the matrix has a base margin and the booster has not yet predicted it.
    """
    first = derivatives.ctypes.data if isinstance(derivatives, np.ndarray) else derivatives.data_ptr()
    _, n_outputs, n_rows = derivatives.shape
    addresses = first, first + 4 * n_outputs * n_rows
    interfaces = (_INTERFACE % (address, n_rows, n_outputs, 4 * n_rows) for address in addresses)
    _call("XGBoosterTrainOneIter", booster, matrix.handle, iteration, *interfaces)


def predict_margins(
    booster: xgboost.Booster, matrix: xgboost.DMatrix, copy: Callable[[np.ndarray], Any] = np.copy
) -> Any:
    """Float32, (n_rows, n_outputs). For a matrix that the booster has just seen, a `copy` of its cache."""
    shape, n_dimensions, values = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_uint64(), ctypes.c_void_p()
    results = map(ctypes.byref, (shape, n_dimensions, values))
    _call("XGBoosterPredictFromDMatrix", booster, matrix.handle, _MARGINS, *results)
    sizes = shape[: n_dimensions.value]
    if not (size := math.prod(sizes)):
        return copy(np.empty(sizes, np.float32))
    buffer: Any = (ctypes.c_float * size).from_address(values.value or 0)
    return copy(np.ndarray(sizes, np.float32, buffer))
