"""Calling a user's objective, which takes and gives arrays with one row a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np


def call_objective(function: Callable[..., Any], margins: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Gradients and hessians shaped like the margins, and then each row's loss if the function gives it."""
    by_row = margins[0] if len(margins) == 1 else margins.T
    # Copies, since the fit goes on using these arrays whatever the function does to its arguments.
    result = function(y.copy(), by_row.copy())
    if not isinstance(result, tuple | list) or len(result) not in (2, 3):
        raise ValueError("The objective must return (gradients, hessians) or (gradients, hessians, losses).")
    parts = [np.asarray(part, np.float64) for part in result]
    for part, expected in zip(parts, (by_row.shape, by_row.shape, y.shape), strict=False):
        if part.shape != expected:
            raise ValueError(
                f"The objective returned an array of shape {part.shape}, not of shape {expected}. Gradients "
                "and hessians are shaped like the margins that it is given, and losses like y."
            )
    return [*(np.ascontiguousarray(part.T).reshape(margins.shape) for part in parts[:2]), *parts[2:]]
