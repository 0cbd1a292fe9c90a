"""Screening a grown tree: the copy of `core._rules.screen`. One program holds a whole heap, a lane a place."""

import triton
import triton.language as tl

from triton_backend import _layout as layout
from triton_backend import _rule as rule
from triton_backend._candidates import can_be_leaf
from triton_backend._launch import Launch, kernel
from triton_backend._workspace import LEAF_COPIES, Workspace

_MIN_PLACES = 512  # depths up to 8 share one compiled kernel


@triton.jit
def _of_parent(values: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.arange(0, values.shape[0]) >> 1, 0)


@triton.jit
def _of_children(values: tl.tensor) -> tl.tensor:
    """The total of a node's two children. It means nothing at a leaf."""
    left = (2 * tl.arange(0, values.shape[0])) % values.shape[0]
    return tl.gather(values, left, 0) + tl.gather(values, left + 1, 0)


@triton.jit
def _sum_up(values: tl.tensor, is_split: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    for _ in range(max_depth):
        values = tl.where(is_split, _of_children(values), values)
    return values


@triton.jit
def _sum_levels(values: tl.tensor, is_split: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    for depth in range(max_depth):
        in_level = is_split & (tl.arange(0, values.shape[0]) >> depth == 1)
        values = tl.where(in_level, tl.sum(tl.where(in_level, values, 0)), values)
    return values


@triton.jit
def _take_leaf_sums(
    sums: tl.tensor, exists: tl.tensor, n_places: tl.tensor, COPIES: tl.constexpr
) -> tl.tuple:
    """Add up the copies that `sum_leaves` filled, and empty them for the next round."""
    first, second = tl.zeros(exists.shape, tl.int64), tl.zeros(exists.shape, tl.int64)
    for copy in tl.range(COPIES, loop_unroll_factor=8):
        first += tl.load(sums + 2 * copy * n_places, exists, 0)
        second += tl.load(sums + (2 * copy + 1) * n_places, exists, 0)
    tl.debug_barrier()
    for half in range(2 * COPIES):
        tl.store(sums + half * n_places, 0, exists)
    return first, second


@triton.jit
def _newton_values(
    node: tl.tuple, exists: tl.tensor, tree: tl.tensor, settings: tl.tensor, max_depth: tl.tensor
) -> tl.tensor:
    """An oblivious level splits all of its nodes; a child that is too small keeps its parent's value."""
    weight = node[2] + tl.load(settings + layout.L2)
    values = tl.where(exists & (weight > 0), node[1] * -1 / weight, 0)
    is_own = can_be_leaf(node, tree, settings) | (tl.arange(0, exists.shape[0]) == 1)
    for _ in range(max_depth):
        values = tl.where(is_own, values, _of_parent(values))
    return values


@triton.jit
def _kept(passes: tl.tensor, is_split: tl.tensor, max_depth: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    """The learned rule keeps the ancestors of a passing split. A fixed one drops what is below a failing one."""
    keep, is_root = passes.to(tl.int32), tl.arange(0, passes.shape[0]) == 1
    for _ in range(max_depth):
        if RULE == rule.LEARNED:
            keep |= (is_split & (_of_children(keep) > 0)).to(tl.int32)
        else:
            keep = tl.where(is_root, keep, keep & _of_parent(keep))
    return keep


@triton.jit
def _outputs(
    values: tl.tensor, reached: tl.tensor, rho: tl.tensor, max_depth: tl.tensor, RULE: tl.constexpr
) -> tl.tensor:
    """Nodes below a removed split repeat its output, so that rows need not leave their grown leaves."""
    outputs, is_root = values, tl.arange(0, values.shape[0]) == 1
    shrunk = _of_parent(rho) * (values - _of_parent(values))
    for _ in range(max_depth):
        above = _of_parent(outputs)
        outputs = tl.where(reached, tl.where(is_root | (RULE != rule.LEARNED), values, above + shrunk), above)
    return outputs


@triton.jit
def _store_results(results: tl.tensor, fields: tl.tuple, sets: tl.tensor, valid: tl.tensor) -> None:
    for field in tl.static_range(layout.SET):
        tl.store(results + field, fields[field].to(tl.int64, bitcast=True), valid)
    for word in tl.static_range(layout.SET_WORDS // 2):
        tl.store(results + layout.SET + word, tl.load(sets + word, valid), valid)


@kernel
def screen_kernel(
    trees: tl.tensor,
    routes: tl.tensor,
    sets: tl.tensor,
    leaf_sums: tl.tensor,
    settings: tl.tensor,
    state: tl.tensor,
    clock: tl.tensor,
    outputs: tl.tensor,
    evidence: tl.tensor,
    results: tl.tensor,
    n_slots: tl.int32,
    max_depth: tl.int32,
    oblivious: tl.int32,
    RULE: tl.constexpr,
    COPIES: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    output, places, n_places = tl.program_id(0), tl.arange(0, PLACES), 2 << max_depth
    tree, valid = layout.tree_of(trees, output, n_places), (places > 0) & (places < n_places)
    nodes = layout.node_of(tree, tl.where(valid, places, 1))
    route = tl.load(routes + output * n_places + places, valid, 0)
    is_split, exists = route != 0, valid & ((places == 1) | (_of_parent(route) != 0))
    node, root = layout.load_sums(tree, nodes), layout.load_sums(tree, layout.node_of(tree, 1))
    left = layout.load_sums(tree, layout.node_of(tree, tl.where(is_split, 2 * places, 1)))
    gain = tl.where(is_split, layout.load_float(nodes + layout.GAIN), 0)
    values = _newton_values(node, exists, tree, settings, max_depth)

    squares, noise = tl.zeros([PLACES], tl.float64), rule.dispersion(layout.root_squares(tree), root)
    if RULE != rule.LITERAL:
        first, second = _take_leaf_sums(
            leaf_sums + output * COPIES * 2 * n_places + places, exists, n_places, COPIES
        )
    if RULE == rule.STANDARDIZED:
        high, low = _sum_up(first, is_split, max_depth), _sum_up(second, is_split, max_depth)
        squares = layout.join_squares(tree, high, low)
    pooled, size = rule.score_terms(gain, node, left, squares, settings, RULE)
    if oblivious != 0:
        pooled, size = _sum_levels(pooled, is_split, max_depth), _sum_levels(size, is_split, max_depth)
    score = tl.where(is_split, rule.normalize(pooled, size, noise, settings, RULE), 0)
    decay = rule.decay(score, state)
    rho = (1 - decay) * (1 - decay)
    keep = _kept(score > tl.load(state + rule.THRESHOLD), is_split, max_depth, RULE)
    reached = valid & ((places == 1) | (_of_parent(keep) != 0))
    added = _outputs(values, reached, rho, max_depth, RULE) * tl.load(settings + layout.LEARNING_RATE)
    tl.store(outputs + output * n_places + places, added, valid)

    if RULE == rule.LEARNED:
        held_gradient = first.to(tl.float64) * layout.load_float(tree + layout.GRADIENT_UNIT)
        held_hessian = second.to(tl.float64) * layout.load_float(tree + layout.HESSIAN_UNIT)
        after = _sum_up(held_gradient + held_hessian * added, is_split, max_depth)
        by_rho = _of_children((values - _of_parent(values)) * after)
        is_live = noise * tl.load(settings + layout.LOG_CANDIDATES) > 0
        by_score = by_rho / noise * 2 * (1 - decay) * decay / tl.load(state + rule.WIDTH)
        by_score = tl.where(is_split, tl.where(is_live, by_score, 0), 0)
        evidence += output * rule.EVIDENCE_SIZE
        tl.store(evidence + rule.MASS, tl.sum(rho))
        tl.store(evidence + rule.LIVE, is_live.to(tl.float64))
        tl.store(evidence + rule.SLOPE, -tl.sum(by_score * score))
        tl.store(evidence + rule.SLOPE + 1, -tl.sum(by_score) * tl.load(state + rule.THRESHOLD))

    role = tl.where(keep != 0, layout.SPLIT, tl.where(reached, layout.LEAF, layout.ABSENT)).to(tl.int64)
    feature, split_bin = ((route >> 1) - 1).to(tl.int64), tl.load(nodes + layout.SPLIT_BIN)
    fields = role, feature, split_bin, node[0].to(tl.int64), added, gain, rho, node[2]
    slot = tl.load(clock) % n_slots * tl.num_programs(0) + output
    own_sets = sets + (output * n_places + places) * (layout.SET_WORDS // 2)
    _store_results(results + (slot * n_places + places) * layout.RESULT_SIZE, fields, own_sets, valid)
    tl.store(tree + layout.N_PROPOSED, tl.sum(is_split.to(tl.int64)))
    tl.store(nodes + layout.LEVEL_ROWS, 0, valid)


def screen_trees(space: Workspace) -> Launch:
    growth = space.growth
    sets = growth.sets.view(space.results.dtype)
    inputs = growth.trees, growth.routes, sets, space.leaf_sums, growth.settings, growth.state, space.clock
    sizes = len(space.results), growth.max_depth, int(growth.all_gains is not None)
    n_lanes = max(growth.n_places, _MIN_PLACES)
    results = space.outputs, space.evidence, space.results
    arguments = *inputs, *results, *sizes, growth.rule_kind, LEAF_COPIES, n_lanes
    return Launch(screen_kernel, (growth.n_outputs, 1, 1), arguments, min(n_lanes // 32, 32))
