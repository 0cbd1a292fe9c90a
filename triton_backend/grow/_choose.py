"""Each node's split: the best candidate becomes a set of bins, two children and room in the list."""

import triton
import triton.language as tl

from triton_backend.grow import _candidates as candidates
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, is_given, kernel
from triton_backend.runtime._layout import N_BINS, SET_WORDS
from triton_backend.runtime._workspace import Growth


@triton.jit
def _best_feature(gains: tl.tensor, n_features: tl.tensor) -> tl.tuple:
    """The highest gain, and the lowest feature that has it. A gain of 0 means that there is no split."""
    best, features = tl.zeros([N_BINS], tl.float64), tl.zeros([N_BINS], tl.int32)
    for first in range(0, n_features, N_BINS):
        some = first + tl.arange(0, N_BINS)
        gain = tl.load(gains + some, mask=some < n_features, other=0)
        best, features = tl.maximum(gain, best), tl.where(gain > best, some, features)
    highest = tl.max(best)
    return highest, tl.min(tl.where(best == highest, features, n_features))


@triton.jit
def _bins_going_left(
    candidate: tl.tensor, positions: tl.tensor, level_counts: tl.tensor, kind: tl.tensor, n_bins: tl.tensor
) -> tl.tuple:
    """A Boolean for each bin, and the bin of a numeric threshold."""
    position = candidate % N_BINS
    n_missing = tl.sum(tl.where(positions == 0, level_counts, 0))
    surplus = tl.sum(tl.where(positions <= position, level_counts, -level_counts))
    missing_left = tl.where(n_missing > 0, candidate >= N_BINS, surplus > 0)
    is_numeric = kind == layout.THRESHOLDS
    # Past the highest filled bin, a threshold parts the missing values from all others.
    if is_numeric & (position >= tl.max(tl.where(level_counts > 0, positions, 0))):
        position = n_bins - 1
    in_order = tl.where(positions == 0, missing_left, positions <= position)
    goes_left = tl.where(kind == layout.ONE_AGAINST_REST, positions == position, in_order)
    return goes_left, tl.where(is_numeric, position, 0)


@triton.jit
def _make_children(tree: tl.tensor, place: tl.tensor, histogram: tl.tuple, goes_left: tl.tensor) -> tl.tuple:
    """Record the children's sums and slots. Return the smaller one's side and count."""
    node, left = layout.node_of(tree, place), layout.node_of(tree, 2 * place)
    n_left = tl.sum(tl.where(goes_left, histogram[0], 0))
    sums = n_left, tl.sum(tl.where(goes_left, histogram[1], 0)), tl.sum(tl.where(goes_left, histogram[2], 0))
    for part in tl.static_range(3):
        tl.store(left + layout.COUNT + part, sums[part])
        tl.store(
            left + layout.RECORD_SIZE + layout.COUNT + part, tl.load(node + layout.COUNT + part) - sums[part]
        )
    n_right = tl.load(node + layout.COUNT) - n_left
    smaller = (n_right < n_left).to(tl.int32)
    tl.store(left + smaller * layout.RECORD_SIZE + layout.SLOT, place + layout.FIRST_BUILT)
    tl.store(left + (1 - smaller) * layout.RECORD_SIZE + layout.SLOT, tl.load(node + layout.SLOT))
    return smaller, tl.minimum(n_left, n_right)


@kernel
def choose_kernel(
    histograms: tl.tensor,
    best_gains: tl.tensor,
    best_candidates: tl.tensor,
    all_gains: tl.tensor,
    features: tl.tensor,
    settings: tl.tensor,
    trees: tl.tensor,
    routes: tl.tensor,
    sets: tl.tensor,
    n_features: tl.int32,
    n_places: tl.int32,
    depth: tl.int32,
    SORTS: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    await_previous()
    index, output = tl.program_id(0), tl.program_id(1)
    tree, routes = layout.tree_of(trees, output, n_places), routes + output * n_places
    place, bins = (1 << depth) + index, tl.arange(0, N_BINS)
    node = layout.node_of(tree, place)
    slot = tl.load(node + layout.SLOT)
    own_entries = layout.entry_of(output, index, 0, n_places, n_features)
    entries = layout.entry_of(output, tl.where(is_given(all_gains), 0, index), 0, n_places, n_features)
    gain, feature = _best_feature(best_gains + entries, n_features)
    route, n_listed, start = tl.zeros([], tl.int32), tl.zeros([], tl.int64), tl.zeros([], tl.int64)
    if gain > 0:
        candidate = tl.load(best_candidates + entries + feature)
        description = features + feature * layout.FEATURE_SIZE
        kind, n_bins = tl.load(description + layout.KIND), tl.load(description + layout.SIZE)
        first_slot = layout.histogram_of(histograms, output, 0, feature, n_places, n_features)
        slot_stride = n_features.to(tl.int64) * layout.HISTOGRAM_SIZE
        is_pending = (depth > 0) & (4 << depth == n_places)  # the search stores nothing at the last level
        stored = candidates.node_histogram(first_slot, slot_stride, slot, place, is_pending, PACKED)
        histogram = candidates.unpacked(stored, PACKED)
        positions, level_counts = bins, histogram[0]
        if is_given(all_gains):
            level_counts = tl.load(layout.by_bin(first_slot + layout.KEPT_ROOT * slot_stride))
            gain = tl.load(all_gains + (own_entries + feature) * 2 * N_BINS + candidate)
        if SORTS:  # noqa: SIM102 (the outer test is made when compiling)
            if kind == layout.SORTED_LEVELS:
                floats = candidates.as_floats(tree, histogram)
                positions = candidates.level_positions(floats, layout.load_sums(tree, node), n_bins, settings)
        goes_left, split_bin = _bins_going_left(candidate, positions, level_counts.to(tl.int32), kind, n_bins)
        words = tl.sum(tl.reshape(goes_left.to(tl.int32) << (bins & 31), [SET_WORDS, 32]), 1)
        tl.store(sets + (output * n_places + place) * SET_WORDS + tl.arange(0, SET_WORDS), words)
        layout.store_float(node + layout.GAIN, gain)
        smaller, n_listed = _make_children(tree, place, histogram, goes_left)
        missing_right = tl.sum(((bins == 0) & ~goes_left).to(tl.int32))
        route = (feature + 1) << layout.FEATURE_SHIFT | split_bin << layout.THRESHOLD_SHIFT
        route |= missing_right << layout.MISSING_SHIFT | smaller
        if n_listed > 0:
            list_size = layout.node_of(tree, 1 << depth) + layout.LIST_SIZE
            start = tl.atomic_add(list_size, n_listed + layout.LIST_GAP, sem="relaxed") + layout.LIST_GAP
    tl.store(routes + place, route)
    tl.store(node + layout.LIST_START, start)
    tl.store(node + layout.LIST_CURSOR, start)
    tl.store(node + layout.LIST_STOP, start + n_listed)


def choose_splits(growth: Growth, depth: int) -> Launch:
    found = growth.histograms, growth.best_gains, growth.best_candidates, growth.all_gains
    arrays = growth.features, growth.settings, growth.trees, growth.routes, growth.sets
    arguments = *found, *arrays, growth.n_features, growth.n_places, depth, growth.sorts, growth.is_packed
    n_warps = 4 if growth.sorts or growth.n_features > N_BINS.value else 1
    return Launch(choose_kernel, (2**depth, growth.n_outputs, 1), arguments, n_warps)
