"""What the rounds leave on the device, as the arrays of a `Batch`."""

import numpy as np

from screening_plugins.boosting.engines._protocol import Batch, as_trees, divergence_error
from screening_plugins.trees._forest import Trees
from triton_backend.runtime import _layout as layout


def read_batch(results: np.ndarray, figures: np.ndarray, losses: np.ndarray) -> Batch:
    """Each array has a row for each round."""
    proposed, kept, passing, candidates, diverged = figures.sum(axis=1).T
    if diverged.any():
        raise divergence_error()
    trees = read_trees(results, figures[..., layout.KEPT.value].ravel())
    return Batch(trees, proposed, kept, passing / np.maximum(candidates, 1), losses)


def read_trees(results: np.ndarray, n_splits: np.ndarray) -> Trees:
    """Each tree has the same room, and its nodes come first."""
    sizes, offsets = 2 * n_splits + 1, np.zeros(len(n_splits) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    rows = np.flatnonzero(np.arange(results.shape[-2]) < sizes[:, None])
    return as_trees(results.reshape(-1, results.shape[-1]).take(rows, 0).view(layout.NODE)[:, 0], offsets)
