"""Where a bin edge goes between two values, so that a host which reads float32 parts them alike.

An edge is the largest float64 that rounds to some float32. Then every number, seen in training or not, lies
on the same side of it before and after rounding.
"""

import numpy as np

FLOAT32_MAX = float(np.finfo(np.float32).max)
_NOISE = 2.0**-30  # a gap this small, against the values and their range, comes from rounded arithmetic


def narrowed(values: np.ndarray | float) -> np.ndarray:
    """The nearest float32 that has a finite successor."""
    return np.clip(np.asarray(values, float), -FLOAT32_MAX, FLOAT32_MAX * (1 - 2.0**-23)).astype(np.float32)


def float32_boundary(values: np.ndarray) -> np.ndarray:
    """The largest float64 that rounds to the same float32 as each value."""
    narrow = narrowed(values)
    halfway = narrow.astype(np.float64) / 2 + np.nextafter(narrow, np.inf).astype(np.float64) / 2
    return np.where(halfway.astype(np.float32) == narrow, halfway, np.nextafter(halfway, -np.inf))


def place_edges(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The edge for each cut between two neighbouring values, or NaN if the cut is dropped.

    A feature's cuts ascend along the last axis, and may be followed by NaN. If two values round to the same
    float32, their cut moves to the nearest boundary that leaves both its bins some values. Failing that it is
    dropped, if they differ only by noise, or stays, and a model that splits there needs float64.
    """
    middle = narrowed(narrowed(below).astype(np.float64) / 2 + narrowed(above).astype(np.float64) / 2)
    edges = float32_boundary(middle)
    tight = np.nonzero((edges < below) | (edges >= above))
    if len(tight[0]):
        edges[tight] = _tight_edges(below, above, middle[tight], tight)
    edges += 0.0  # which turns -0.0 into 0.0
    edges[..., 1:][edges[..., 1:] == edges[..., :-1]] = np.nan
    return edges


def _tight_edges(
    below: np.ndarray, above: np.ndarray, middle: np.ndarray, tight: tuple[np.ndarray, ...]
) -> np.ndarray:
    """For the few cuts whose values the boundary above their middle does not part."""
    end_of_next_bin = np.concatenate([below[..., 1:], above[..., -1:]], axis=-1)[tight]
    start_of_bin = np.concatenate([below[..., :1], above[..., :-1]], axis=-1)[tight]
    with np.errstate(over="ignore"):
        spread = (np.fmax.reduce(above, axis=-1) - below[..., 0])[tight[:-1]]
        below, above = below[tight], above[tight]
        upper, lower = float32_boundary(middle), float32_boundary(np.nextafter(middle, -np.inf))
        is_noise = above - below < np.minimum(_NOISE * np.minimum(spread, np.abs(below)), 1)
    choices = [
        ((below <= lower) & (lower < above), lower),
        ((above <= upper) & (upper < end_of_next_bin), upper),
        ((start_of_bin <= lower) & (lower < below), lower),
        (is_noise, np.nan),
    ]
    conditions, edges = zip(*choices, strict=True)
    return np.select(conditions, edges, below)
