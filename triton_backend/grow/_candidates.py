"""What the search and the choice of a split share: a node's histogram, and the order of its bins.

_numpy_splitting.py is the specification. A candidate is a position in that order, plus N_BINS if the
missing values go left.
"""

import triton
import triton.language as tl

from triton_backend.runtime import _layout as layout
from triton_backend.runtime._layout import N_BINS, by_bin

_CHUNK = tl.constexpr(16)


@triton.jit
def load_histogram(slot: tl.tensor, PACKED: tl.constexpr) -> tl.tuple:
    """One feature's counts, gradients and hessians, as they are stored."""
    counts = tl.zeros([N_BINS], tl.int64) if PACKED else tl.load(by_bin(slot))
    return counts, tl.load(by_bin(slot + N_BINS)), tl.load(by_bin(slot + 2 * N_BINS))


@triton.jit
def node_histogram(
    first_slot: tl.tensor,
    stride: tl.tensor,
    slot: tl.tensor,
    place: tl.tensor,
    is_pending: tl.tensor,
    PACKED: tl.constexpr,
) -> tl.tuple:
    """While the subtraction `is_pending`, a larger child's slot holds its parent's histogram."""
    histogram, built_slot = (
        load_histogram(first_slot + slot * stride, PACKED),
        (place >> 1) + layout.FIRST_BUILT,
    )
    if is_pending & (slot != built_slot):
        sibling = load_histogram(first_slot + built_slot * stride, PACKED)
        histogram = histogram[0] - sibling[0], histogram[1] - sibling[1], histogram[2] - sibling[2]
    return histogram


@triton.jit
def unpacked(histogram: tl.tuple, PACKED: tl.constexpr) -> tl.tuple:
    if PACKED:
        counts = (histogram[2].to(tl.uint64, bitcast=True) >> layout.COUNT_SHIFT).to(tl.int64)
        histogram = counts, histogram[1], histogram[2] - (counts << layout.COUNT_SHIFT)
    return histogram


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
