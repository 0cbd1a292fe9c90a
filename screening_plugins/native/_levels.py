"""The wrapper for the random effects of a category's levels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins.native._binding import ffi, lib
from screening_plugins.native._common import Record, pointer, struct


class Backfit(NamedTuple):
    steps: list[np.ndarray]  # for each effect: 0 for a missing level, and then one for each level
    scores: list[float]
    residuals: np.ndarray


def backfit(
    effects: Sequence[Record], gradients: np.ndarray, hessians: np.ndarray, counted: np.ndarray
) -> Backfit:
    """The derivatives are float32, and `counted` is Boolean."""
    steps, residuals = [np.zeros(one.n_levels + 1, np.float32) for one in effects], np.empty_like(gradients)
    each = [
        struct("sp_effect", one, steps=own, z=0, factors=pointer(one.factors))
        for one, own in zip(effects, steps, strict=True)
    ]
    structs = ffi.new("sp_effect[]", [one[0] for one in each])
    sums = np.empty(lib.SP_SUMS_PER_LEVEL * max(map(len, steps)))
    rows = map(pointer, (gradients, hessians, counted))
    lib.sp_backfit(len(gradients), *rows, len(effects), structs, pointer(residuals), pointer(sums))
    return Backfit(steps, [one.z for one in structs], residuals)
