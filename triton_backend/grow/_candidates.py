"""What the search and the choice of a split share: a node's histogram, and the order of its bins.

_numpy_splitting.py is the specification. A candidate is a position in that order, plus N_BINS if the
missing values go left.
"""

import triton
import triton.language as tl

from triton_backend.runtime import _layout as layout
from triton_backend.runtime._layout import N_BINS

_CHUNK = tl.constexpr(16)


@triton.jit
def load_histogram(slot: tl.tensor) -> tl.tuple:
    """One feature's counts, gradients and hessians."""
    counts = slot + tl.arange(0, N_BINS)
    return tl.load(counts), tl.load(counts + N_BINS), tl.load(counts + 2 * N_BINS)


@triton.jit
def as_floats(tree: tl.tensor, histogram: tl.tuple) -> tl.tuple:
    return (
        histogram[0].to(tl.float64),
        histogram[1].to(tl.float64) * layout.load_float(tree + layout.GRADIENT_UNIT),
        histogram[2].to(tl.float64) * layout.load_float(tree + layout.HESSIAN_UNIT),
    )


@triton.jit
def best_candidate(missing_right: tl.tensor, missing_left: tl.tensor) -> tl.tuple:
    """The highest of the gains in both directions, and the lowest candidate that has it."""
    gains = tl.maximum(missing_right, missing_left)
    candidates = tl.arange(0, N_BINS) + tl.where(missing_left > missing_right, N_BINS, 0)
    best = tl.max(gains)
    return best, tl.min(tl.where(gains == best, candidates, 2 * N_BINS))


@triton.jit
def level_positions(histogram: tl.tuple, node: tl.tuple, n_bins: tl.tensor, settings: tl.tensor) -> tl.tensor:
    """Each level's rank by smoothed mean gradient, from 1; and 0 for those pooled with the missing values."""
    bins, smoothing = tl.arange(0, N_BINS), tl.load(settings + layout.CATEGORY_SMOOTHING)
    is_sorted = (
        (bins > 0) & (histogram[0] >= tl.load(settings + layout.MIN_CATEGORY_ROWS)) & (histogram[2] > 0)
    )
    means = (histogram[1] + smoothing * (node[1] / node[2])) / (histogram[2] + smoothing)
    means = tl.where(is_sorted, means, float("inf"))
    ranks = tl.zeros([N_BINS], tl.int32)
    for first in range(0, n_bins, _CHUNK):
        others = first + tl.arange(0, _CHUNK)
        other_means, own_means = tl.gather(means, others, 0)[None, :], means[:, None]
        ahead = (other_means < own_means) | ((other_means == own_means) & (others[None, :] <= bins[:, None]))
        ranks += tl.sum(ahead.to(tl.int32), 1)
    return tl.where(is_sorted, ranks, 0)


@triton.jit
def by_position(histogram: tl.tuple, positions: tl.tensor, n_bins: tl.tensor) -> tl.tuple:
    """The histogram in the order of `positions`, with zeros at position 0 and past the last."""
    bins = tl.arange(0, N_BINS)
    sources = tl.zeros([N_BINS], tl.int32)
    for first in range(0, n_bins, _CHUNK):
        others = first + tl.arange(0, _CHUNK)
        lands_here = tl.gather(positions, others, 0)[None, :] == bins[:, None]
        sources += tl.sum(tl.where(lands_here, others[None, :], 0), 1)
    sources = tl.where(bins > 0, sources, 0)
    return (
        tl.where(sources > 0, tl.gather(histogram[0], sources, 0), 0),
        tl.where(sources > 0, tl.gather(histogram[1], sources, 0), 0),
        tl.where(sources > 0, tl.gather(histogram[2], sources, 0), 0),
    )
