"""The estimators' arguments, checked. They often come out of an array or a frame of search results."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from screening_plugins.boosting.engines._protocol import MAX_COUNT


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own, and 3.0 as 3: a row of a frame holds its whole numbers as floats."""
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def is_auto(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "auto")


def count(value: Any, name: str) -> int | None:
    """None for "auto"."""
    if is_auto(value := plain(value)):
        return None
    if not isinstance(value, Integral) or not 1 <= int(value) <= MAX_COUNT:
        raise ValueError(f"{name} must be a whole number from 1 to {MAX_COUNT}, got {value!r}.")
    return int(value)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value := plain(value), int) or value not in (0, 1):
        raise ValueError(f"{name} must be True or False, got {value!r}.")
    return bool(value)


def seed(random_state: Any) -> Any:
    """A whole number stays as it is, and a source of random numbers gives one."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    value = plain(random_state)
    return value if isinstance(value, Integral) else check_random_state(value).randint(2**31)


def share(value: Any, name: str) -> float:
    if not isinstance(value := plain(value), Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1, got {value!r}.")
    return float(value)


def seconds(value: Any, name: str) -> float:
    """Infinite for None."""
    if value is None:
        return math.inf
    # As a number, a timedelta64 would count its own unit.
    if isinstance(value, np.timedelta64) or not isinstance(plain(value), Real) or not float(value) > 0:
        raise ValueError(f"{name} must be a positive number of seconds, got {value!r}.")
    return float(value)
