"""Random choices as hashes, so that every backend and thread count makes the same ones.

A choice is `draw(key, index) < cutoff(rate)`. Keys chain: `draw(round_key(seed, round), purpose)` is a
key again. native/core/hash.h is the C copy.
"""

import numpy as np
from numpy.typing import ArrayLike


def draw(key: ArrayLike, index: ArrayLike) -> np.ndarray:
    """A uniform uint32 for each index. The mixing constants are those of MurmurHash3's finaliser."""
    with np.errstate(over="ignore"):
        bits = np.asarray(index).astype(np.uint32) * np.uint32(0x9E3779B9) + np.asarray(key).astype(np.uint32)
        bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)
        return bits ^ (bits >> 16)


def round_key(seed: int, round_index: int) -> int:
    return int(draw(draw(seed % 2**32, 1), round_index + 1))


def cutoff(rate: float) -> int:
    """Draws below this are chosen. It is 2^32 at rate 1, so it needs 64 bits."""
    return int(rate * 2**32)


def in_bag(seed: int, round_index: int, index: ArrayLike, rate: float) -> np.ndarray:
    """Whether rows are in a round's bag. `index` counts only the rows of positive weight."""
    return draw(round_key(seed, round_index), index) < np.int64(cutoff(rate))
