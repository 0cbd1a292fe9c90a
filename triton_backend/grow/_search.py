"""The split search, a program for each node and feature: subtraction, scan, gains and their maximum.

At the root it also screens every candidate, for the acceptance rate. Gains repeat the operations of
boosting/engines/_numpy_splitting.py in the same order, so they are equal to the last bit.
"""

import triton
import triton.language as tl

from screening_plugins.boosting.engines._protocol import PARENT_MARGIN
from triton_backend.grow import _candidates as candidates
from triton_backend.grow._columns import find_rank, is_sampled, shares_group
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, is_given, kernel
from triton_backend.runtime._layout import N_BINS, by_bin
from triton_backend.runtime._workspace import Growth
from triton_backend.screen import _rule as rule

_PARENT_MARGIN = tl.constexpr(PARENT_MARGIN)
_MANY_SEARCHES = 64  # of a node. So many gain from leaner programs, more of which run at once.


@triton.jit
def _store_histogram(slot: tl.tensor, histogram: tl.tuple, PACKED: tl.constexpr) -> None:
    for part in tl.static_range(1 if PACKED else 0, 3):
        tl.store(by_bin(slot + part * N_BINS), histogram[part])


@triton.jit
def _take_histogram(
    first_slot: tl.tensor,
    stride: tl.tensor,
    slot: tl.tensor,
    place: tl.tensor,
    has_next: tl.tensor,
    ROOT: tl.constexpr,
    PACKED: tl.constexpr,
) -> tl.tuple:
    """A node's histogram. If a level follows, it is left in its slot, and its smaller child's is emptied."""
    zeros, built_slot = tl.zeros([N_BINS], tl.int64), (place >> 1) + layout.FIRST_BUILT
    if ROOT:
        histogram = candidates.load_histogram(first_slot + built_slot * stride, PACKED)
    else:
        histogram = candidates.node_histogram(first_slot, stride, slot, place, place > 1, PACKED)
    tl.debug_barrier()
    if (has_next | (place == 1)) & (slot != built_slot):
        _store_histogram(first_slot + slot * stride, histogram, PACKED)
    if ROOT:
        _store_histogram(first_slot + built_slot * stride, (zeros, zeros, zeros), PACKED)
    if has_next:
        _store_histogram(first_slot + (place + layout.FIRST_BUILT) * stride, (zeros, zeros, zeros), PACKED)
    return candidates.unpacked(histogram, PACKED)


@triton.jit
def _gains(
    left: tl.tuple,
    node: tl.tuple,
    allowed: tl.tensor,
    penalty: tl.tensor,
    direction: tl.tensor,
    tree: tl.tensor,
    settings: tl.tensor,
) -> tl.tuple:
    """Each candidate's gain, which is 0 where it cannot be used, and whether it can."""
    right, l2 = rule.other_side(node, left), tl.load(settings + layout.L2)
    left_weight, right_weight = left[2] + l2, right[2] + l2
    score = (left[1] * left[1] * right_weight + right[1] * right[1] * left_weight) / (
        left_weight * right_weight
    )
    gain = score - (node[1] * node[1] / (node[2] + l2) * _PARENT_MARGIN + penalty)
    allowed &= direction * (left[1] * right_weight - right[1] * left_weight) >= 0
    usable = allowed & layout.can_be_leaf(left, tree, settings) & layout.can_be_leaf(right, tree, settings)
    return tl.where(usable, gain, 0), usable


@triton.jit
def _screen_candidates(
    gain: tl.tensor,
    usable: tl.tensor,
    left: tl.tuple,
    tree: tl.tensor,
    settings: tl.tensor,
) -> None:
    scores = rule.root_scores(gain, layout.load_root(tree), left, settings)
    passes = usable & (scores > tl.load(settings + layout.THRESHOLD))
    counts = tl.sum(passes.to(tl.int32) << 16 | usable.to(tl.int32)).to(tl.int64)
    tl.atomic_add(tree + layout.N_PASSING, counts >> 16, sem="relaxed")
    tl.atomic_add(tree + layout.N_CANDIDATES, counts & 0xFFFF, sem="relaxed")


@triton.jit
def _search(
    histogram: tl.tuple,
    level_counts: tl.tensor,
    description: tl.tensor,
    shift: tl.tensor,
    place: tl.tensor,
    tree: tl.tensor,
    settings: tl.tensor,
    SORTS: tl.constexpr,
    ROOT: tl.constexpr,
) -> tl.tuple:
    """The gains at each position with the missing values on the right, and with them on the left."""
    bins, kind, n_bins = (
        tl.arange(0, N_BINS),
        tl.load(description + layout.KIND),
        tl.load(description + layout.SIZE),
    )
    direction = tl.load(description + layout.DIRECTION).to(tl.float64)
    node, penalty = layout.load_sums(tree, layout.node_of(tree, place)), tl.zeros([], tl.float64)
    present = (
        tl.where(bins > 0, histogram[0], 0),
        tl.where(bins > 0, histogram[1], 0),
        tl.where(bins > 0, histogram[2], 0),
    )
    has_missing = tl.sum(tl.where(bins == 0, level_counts, 0)) > 0
    if SORTS:  # noqa: SIM102 (the outer test is made when compiling)
        if kind == layout.SORTED_LEVELS:
            positions = candidates.level_positions(histogram, node, n_bins, settings)
            present = candidates.by_position(histogram, positions, n_bins)
            has_missing = tl.sum(present[0]) < node[0]
            n_bins = tl.max(positions) + 1
            noise = tl.load(settings + layout.CATEGORY_PENALTY) * rule.dispersion(layout.load_root(tree))
            penalty = noise * tl.maximum(n_bins - 3, 0).to(tl.float64)

    alone = kind == layout.ONE_AGAINST_REST
    allowed = (bins < n_bins) & (bins >= tl.where(alone, 0, 1))
    stride = tl.load(description + layout.STRIDE)
    allowed &= ((bins + (shift % stride.to(tl.uint32)).to(tl.int32)) % stride == 0) | (bins == n_bins - 1)
    left = (
        tl.where(alone, histogram[0], tl.cumsum(present[0], 0)),
        tl.where(alone, histogram[1], tl.cumsum(present[1], 0)),
        tl.where(alone, histogram[2], tl.cumsum(present[2], 0)),
    )
    missing_right, usable = _gains(left, node, allowed, penalty, direction, tree, settings)
    if ROOT:
        _screen_candidates(missing_right, usable, left, tree, settings)
    missing_left = tl.zeros([N_BINS], tl.float64)
    if has_missing & (kind != layout.ONE_AGAINST_REST):
        missing = rule.other_side(node, (tl.sum(present[0]), tl.sum(present[1]), tl.sum(present[2])))
        left = left[0] + missing[0], left[1] + missing[1], left[2] + missing[2]
        missing_left, usable = _gains(left, node, allowed, penalty, direction, tree, settings)
        if ROOT:
            _screen_candidates(missing_left, usable, left, tree, settings)
    return missing_right, missing_left


@kernel
def search_kernel(
    histograms: tl.tensor,
    trees: tl.tensor,
    routes: tl.tensor,
    features: tl.tensor,
    ranks: tl.tensor,
    members: tl.tensor,
    settings: tl.tensor,
    best_gains: tl.tensor,
    best_candidates: tl.tensor,
    all_gains: tl.tensor,
    n_features: tl.int32,
    n_groups: tl.int32,
    n_places: tl.int32,
    depth: tl.int32,
    SORTS: tl.constexpr,
    ROOT: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    await_previous()
    # Siblings are neighbours, since both read the smaller one's histogram.
    feature, index, output = (
        tl.program_id(0) >> depth,
        tl.program_id(0) & ((1 << depth) - 1),
        tl.program_id(1),
    )
    place = (1 << depth) + index
    tree, routes = layout.tree_of(trees, output, n_places), routes + output * n_places
    first_slot = layout.histogram_of(histograms, output, 0, feature, n_places, n_features)
    slot_stride = n_features.to(tl.int64) * layout.HISTOGRAM_SIZE
    slot, key = tl.load(layout.node_of(tree, place) + layout.SLOT), tl.load(tree + layout.KEY)
    exists = (depth == 0) | (tl.load(routes + (place >> 1)) != 0)
    ranks += output * n_features + feature
    rank = tl.load(ranks)
    if ROOT:
        rank = find_rank(feature, n_features, key, settings)
        tl.store(ranks, rank)
    key_place = tl.where(is_given(all_gains), 1 << depth, place)  # an oblivious level shares one key
    is_tried = is_sampled(rank, key, key_place, settings)
    missing_right, missing_left = tl.zeros([N_BINS], tl.float64), tl.zeros([N_BINS], tl.float64)
    has_next = 4 << depth < n_places
    if exists & (is_tried | has_next | (depth == 0)):  # or nothing will read its histogram
        histogram = _take_histogram(first_slot, slot_stride, slot, place, has_next, ROOT, PACKED)
        level_counts = histogram[0]
        if is_given(all_gains):  # an oblivious level's counts add up to the root's
            kept_root = first_slot + layout.KEPT_ROOT * slot_stride
            if ROOT:
                tl.store(by_bin(kept_root), level_counts)
            else:
                level_counts = tl.load(by_bin(kept_root))
        if is_tried & shares_group(feature, place, depth, routes, members, n_groups):
            floats = candidates.as_floats(tree, histogram)
            description = features + feature * layout.FEATURE_SIZE
            shift = layout.draw(layout.draw(key, key_place), feature)
            missing_right, missing_left = _search(
                floats, level_counts.to(tl.int32), description, shift, place, tree, settings, SORTS, ROOT
            )

    entry = layout.entry_of(output, index, feature, n_places, n_features)
    if not is_given(all_gains):
        gain, candidate = candidates.best_candidate(missing_right, missing_left)
        tl.store(best_gains + entry, gain)
        tl.store(best_candidates + entry, candidate)
    else:
        tl.store(by_bin(all_gains + entry * 2 * N_BINS), missing_right)
        tl.store(by_bin(all_gains + (entry * 2 + 1) * N_BINS), missing_left)


def search_splits(growth: Growth, depth: int) -> Launch:
    """Also empties the slots that the next level will build."""
    inputs = growth.histograms, growth.trees, growth.routes, growth.features, growth.ranks, growth.members
    results = growth.best_gains, growth.best_candidates, growth.all_gains
    arguments = (
        *inputs,
        growth.settings,
        *results,
        *growth.members.shape,
        growth.n_places,
        depth,
        growth.sorts,
        depth == 0,
        growth.is_packed,
    )
    launch = Launch(search_kernel, (growth.n_features << depth, growth.n_outputs, 1), arguments)
    is_wide = depth and growth.n_features * growth.n_outputs >= _MANY_SEARCHES and not growth.sorts
    return launch._replace(n_warps=2, n_registers=80) if is_wide else launch
