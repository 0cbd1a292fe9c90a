"""Screening a grown tree: the copy of `screening._rules.screen`. A program holds a heap, a lane a place."""

import triton
import triton.language as tl

from screening_plugins.screening import _rules
from screening_plugins.trees._tree import LEAF
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, is_given, kernel
from triton_backend.runtime._workspace import Workspace
from triton_backend.screen import _heap as heap
from triton_backend.screen import _rule as rule
from triton_backend.screen._monotone import clamp_outputs

_LEAF = tl.constexpr(LEAF)
_MIN_LANES = 512  # depths up to 8 share one compiled kernel


@triton.jit
def _take_leaf_sums(tree: tl.tensor, sums: tl.tensor, valid: tl.tensor, max_depth: tl.tensor) -> tl.tuple:
    """Each node's squares, and its gradient and hessian out of the bag. Leaves zeros for the next round."""
    leaves = tl.arange(0, valid.shape[0])
    is_leaf = is_given(sums) & (leaves < 1 << max_depth)
    sums += ((tl.program_id(0) << max_depth) + leaves) * layout.LEAF_SIZE
    high = heap.sum_leaves_below(tl.load(sums, is_leaf, 0), valid, max_depth)
    low = heap.sum_leaves_below(tl.load(sums + 1, is_leaf, 0), valid, max_depth)
    gradient = heap.sum_leaves_below(tl.load(sums + 2, is_leaf, 0), valid, max_depth).to(tl.float64)
    hessian = heap.sum_leaves_below(tl.load(sums + 3, is_leaf, 0), valid, max_depth).to(tl.float64)
    tl.debug_barrier()
    for field in tl.static_range(layout.LEAF_SIZE):
        tl.store(sums + field, 0, is_leaf)
    gradient *= layout.load_float(tree + layout.GRADIENT_UNIT)
    hessian *= layout.load_float(tree + layout.HESSIAN_UNIT)
    return layout.join_squares(tree, high, low), (gradient, hessian)


@triton.jit
def _newton_values(
    node: tl.tuple, exists: tl.tensor, tree: tl.tensor, settings: tl.tensor, max_depth: tl.tensor
) -> tl.tensor:
    """An oblivious level splits all of its nodes; a child that is too small keeps its parent's value."""
    weight = node[2] + tl.load(settings + layout.L2)
    values = tl.where(exists & (weight > 0), node[1] * -1 / weight, 0)
    is_own = layout.can_be_leaf(node, tree, settings) | (tl.arange(0, exists.shape[0]) == 1)
    for _ in range(max_depth):
        values = tl.where(is_own, values, heap.of_parent(values))
    return values


@triton.jit
def _refitted(values: tl.tensor, node: tl.tuple, out_of_bag: tl.tuple, settings: tl.tensor) -> tl.tensor:
    weight = node[2] + out_of_bag[1] + tl.load(settings + layout.LAM)
    refits = layout.truth(tl.load(settings + layout.REFIT) != 0) & (node[2] > 0) & (weight > 0)
    return tl.where(refits, (node[1] + out_of_bag[0]) * -1 / weight, values)


@triton.jit
def _scores(
    gain: tl.tensor,
    node: tl.tuple,
    left: tl.tuple,
    is_split: tl.tensor,
    settings: tl.tensor,
    max_depth: tl.tensor,
    oblivious: tl.tensor,
) -> tl.tensor:
    right = rule.other_side(node, left)
    left = left[0], left[1], left[2], heap.of_child(node[3], 0)
    right = right[0], right[1], right[2], heap.of_child(node[3], 1)
    gain, size = rule.score_terms(gain, node, left, right, settings)
    if oblivious != 0:
        gain, size = heap.sum_levels(gain, is_split, max_depth), heap.sum_levels(size, is_split, max_depth)
    return tl.where(is_split, rule.normalize(gain, size, settings), 0)


@triton.jit
def _kept(passes: tl.tensor, is_split: tl.tensor, settings: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    """Welch's rule keeps a passing split's ancestors. A fixed one drops what is below a failing split."""
    keep, is_root = passes.to(tl.int32), tl.arange(0, passes.shape[0]) == 1
    keeps_ancestors = tl.load(settings + layout.RULE) == _rules.WELCH
    for _ in range(max_depth):
        if keeps_ancestors:
            keep |= (is_split & (heap.of_children(keep) > 0)).to(tl.int32)
        else:
            keep = tl.where(is_root, keep, keep & heap.of_parent(keep))
    return keep


@triton.jit
def _outputs(
    values: tl.tensor, reached: tl.tensor, rho: tl.tensor, settings: tl.tensor, max_depth: tl.tensor
) -> tl.tensor:
    """Nodes below a removed split repeat its output, so that rows need not leave their grown leaves."""
    rate = tl.load(settings + layout.LEARNING_RATE)
    longest = tl.load(settings + layout.MAX_STEP) / rate
    values = layout.at_most(layout.at_least(values, -longest), longest)
    outputs, is_whole = (
        values,
        (tl.arange(0, values.shape[0]) == 1) | layout.truth(tl.load(settings + layout.HARD) != 0),
    )
    shrunk = heap.of_parent(rho) * (values - heap.of_parent(values))
    for _ in range(max_depth):
        above = heap.of_parent(outputs)
        outputs = tl.where(reached, tl.where(is_whole, values, above + shrunk), above)
    return layout.at_most(layout.at_least(outputs, -longest), longest) * rate


@triton.jit
def _end_round(tree: tl.tensor, figures: tl.tensor, n_proposed: tl.tensor, n_kept: tl.tensor) -> None:
    """Report the tree's figures, and empty what the next round adds to."""
    tl.store(figures + layout.PROPOSED, n_proposed)
    tl.store(figures + layout.KEPT, n_kept)
    tl.store(figures + layout.PASSING, tl.load(tree + layout.N_PASSING))
    tl.store(figures + layout.CANDIDATES, tl.load(tree + layout.N_CANDIDATES))
    tl.store(figures + layout.DIVERGED, 1 - tl.load(tree + layout.IN_RANGE))
    tl.debug_barrier()
    layout.clear_totals(tree)
    tl.store(tree + layout.N_PASSING, 0)
    tl.store(tree + layout.N_CANDIDATES, 0)
    tl.store(tree + layout.GRADIENT_PEAK, 0)
    tl.store(tree + layout.HESSIAN_PEAK, 0)


@triton.jit
def _store_nodes(
    results: tl.tensor,
    floats: tl.tuple,
    integers: tl.tuple,
    sets: tl.tensor,
    has_set: tl.tensor,
    reached: tl.tensor,
) -> None:
    """As records of `layout.NODE`. The order of places is already breadth first."""
    results += (tl.cumsum(reached.to(tl.int32), 0) - 1) * layout.NODE_SIZE
    for word in tl.static_range(4):
        tl.store(results + word, floats[word].to(tl.int64, bitcast=True), reached)
        tl.store(results + 6 + word, tl.load(sets + word, has_set), has_set)
    for word in tl.static_range(2):
        low, high = integers[2 * word].to(tl.uint32), integers[2 * word + 1].to(tl.int64)
        tl.store(results + 4 + word, low.to(tl.int64) | high << 32, reached)


@kernel
def screen_kernel(
    trees: tl.tensor,
    routes: tl.tensor,
    sets: tl.tensor,
    leaf_sums: tl.tensor,
    features: tl.tensor,
    settings: tl.tensor,
    outputs: tl.tensor,
    results: tl.tensor,
    figures: tl.tensor,
    n_slots: tl.int32,
    max_depth: tl.int32,
    oblivious: tl.int32,
    MONOTONE: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    await_previous()
    output, places, n_places = tl.program_id(0), tl.arange(0, PLACES), 2 << max_depth
    tree, valid = layout.tree_of(trees, output, n_places), (places > 0) & (places < n_places)
    nodes = layout.node_of(tree, tl.where(valid, places, 1))
    route = tl.load(routes + output * n_places + places, valid, 0)
    is_split, exists = route != 0, valid & ((places == 1) | (heap.of_parent(route) != 0))
    squares, out_of_bag = _take_leaf_sums(tree, leaf_sums, valid, max_depth)
    count, gradient, hessian = layout.load_sums(tree, nodes)
    node = count, gradient, hessian, squares
    left = layout.load_sums(tree, layout.node_of(tree, tl.where(is_split, 2 * places, 1)))
    gain = tl.where(is_split, layout.load_float(nodes + layout.GAIN), 0)

    score = _scores(gain, node, left, is_split, settings, max_depth, oblivious)
    rho = rule.relevance(score, settings)
    keep = _kept(is_split & (score > tl.load(settings + layout.THRESHOLD)), is_split, settings, max_depth)
    reached = valid & ((places == 1) | (heap.of_parent(keep) != 0))
    values = _refitted(_newton_values(node, exists, tree, settings, max_depth), node, out_of_bag, settings)
    added = _outputs(values, reached, rho, settings, max_depth)
    if MONOTONE:
        directions = tl.load(
            features + layout.feature_of(route) * layout.FEATURE_SIZE + layout.DIRECTION, is_split, 0
        )
        added = clamp_outputs(added, directions, max_depth)
    tl.store(outputs + output * n_places + places, added, valid)

    is_kept, feature = keep != 0, tl.where(keep != 0, layout.feature_of(route), 0)
    has_set = is_kept & (tl.load(features + feature * layout.FEATURE_SIZE + layout.KIND) != layout.THRESHOLDS)
    flags = (route >> layout.THRESHOLD_SHIFT & 255) | (~route >> layout.MISSING_SHIFT & 1) << 8
    flags = tl.where(is_kept, flags | has_set.to(tl.int32) << 16, 0)
    integers = tl.where(is_kept, 2 * tl.cumsum(keep, 0) - 1, _LEAF), feature, count.to(tl.int32), flags
    floats = added, tl.where(is_kept, gain, 0), tl.where(is_kept, rho, 0), hessian
    slot = (tl.load(tree + layout.N_STARTED) - 1) % n_slots * tl.num_programs(0) + output
    own_sets = sets + (output * n_places + places) * (layout.SET_WORDS // 2)
    _store_nodes(results + slot * layout.NODE_SIZE * n_places, floats, integers, own_sets, has_set, reached)
    tl.store(nodes + layout.LIST_SIZE, 0, valid)
    _end_round(tree, figures + slot * layout.N_FIGURES, tl.sum(is_split.to(tl.int64)), tl.sum(keep))


def screen_trees(space: Workspace) -> Launch:
    growth, n_lanes = space.growth, max(space.growth.n_places, _MIN_LANES)
    sets = growth.sets.view(space.results.dtype)
    inputs = growth.trees, growth.routes, sets, space.leaf_sums, growth.features, growth.settings
    sizes = len(space.results), growth.max_depth, int(growth.oblivious)
    arguments = *inputs, space.outputs, space.results, space.figures, *sizes, growth.monotone, n_lanes
    return Launch(screen_kernel, (growth.n_outputs, 1, 1), arguments, min(n_lanes // 32, 32))
