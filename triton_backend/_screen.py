"""Screening a grown tree: the copy of `core._rules.screen`. A program holds a heap, a lane a place."""

import triton
import triton.language as tl

from screening_plugins.screening import _learning, _rules
from triton_backend import _heap as heap
from triton_backend import _layout as layout
from triton_backend import _rule as rule
from triton_backend._candidates import can_be_leaf
from triton_backend._launch import Launch, kernel
from triton_backend._workspace import Workspace


@triton.jit
def _take_leaf_sums(tree: tl.tensor, sums: tl.tensor, valid: tl.tensor, max_depth: tl.tensor) -> tl.tuple:
    """Each node's squares, and its held-out gradient and hessian. Leaves zeros for the next round."""
    leaves = tl.arange(0, valid.shape[0])
    sums, is_leaf = sums + layout.LEAF_SIZE * leaves, leaves < 1 << max_depth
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
    is_own = can_be_leaf(node, tree, settings) | (tl.arange(0, exists.shape[0]) == 1)
    for _ in range(max_depth):
        values = tl.where(is_own, values, heap.of_parent(values))
    return values


@triton.jit
def _refitted(
    values: tl.tensor, root: tl.tuple, node: tl.tuple, held: tl.tuple, settings: tl.tensor, state: tl.tensor
) -> tl.tensor:
    lam = tl.load(settings + layout.LAM)
    l2 = tl.maximum(lam, layout.at_most(tl.load(state + _learning.FIRST_HESSIAN), 1))
    pull = (l2 - lam) * root[1] / (root[2] + l2)
    return tl.where(node[2] > 0, (node[1] + held[0] + pull) * -1 / (node[2] + held[1] + l2), values)


@triton.jit
def _scores(
    gain: tl.tensor,
    node: tl.tuple,
    left: tl.tuple,
    is_split: tl.tensor,
    settings: tl.tensor,
    max_depth: tl.tensor,
    oblivious: tl.tensor,
    RULE: tl.constexpr,
) -> tl.tensor:
    right = rule.other_side(node, left)
    left = left[0], left[1], left[2], heap.of_child(node[3], 0)
    right = right[0], right[1], right[2], heap.of_child(node[3], 1)
    gain, size = rule.score_terms(gain, node, left, right, settings, RULE)
    if oblivious != 0:
        gain, size = heap.sum_levels(gain, is_split, max_depth), heap.sum_levels(size, is_split, max_depth)
    return tl.where(is_split, rule.normalize(gain, size, settings, RULE), 0)


@triton.jit
def _kept(passes: tl.tensor, is_split: tl.tensor, max_depth: tl.tensor, RULE: tl.constexpr) -> tl.tensor:
    """The learned rule keeps a passing split's ancestors. A fixed one drops what is below a failing split."""
    keep, is_root = passes.to(tl.int32), tl.arange(0, passes.shape[0]) == 1
    for _ in range(max_depth):
        if RULE == _rules.LEARNED:
            keep |= (is_split & (heap.of_children(keep) > 0)).to(tl.int32)
        else:
            keep = tl.where(is_root, keep, keep & heap.of_parent(keep))
    return keep


@triton.jit
def _outputs(
    values: tl.tensor, reached: tl.tensor, rho: tl.tensor, max_depth: tl.tensor, RULE: tl.constexpr
) -> tl.tensor:
    """Nodes below a removed split repeat its output, so that rows need not leave their grown leaves."""
    outputs, is_whole = values, (tl.arange(0, values.shape[0]) == 1) | (RULE != _rules.LEARNED)
    shrunk = heap.of_parent(rho) * (values - heap.of_parent(values))
    for _ in range(max_depth):
        above = heap.of_parent(outputs)
        outputs = tl.where(reached, tl.where(is_whole, values, above + shrunk), above)
    return outputs


@triton.jit
def _store_evidence(
    evidence: tl.tensor,
    root: tl.tuple,
    score: tl.tensor,
    values: tl.tensor,
    added: tl.tensor,
    held: tl.tuple,
    exists: tl.tensor,
    is_split: tl.tensor,
    settings: tl.tensor,
    state: tl.tensor,
    max_depth: tl.tensor,
) -> None:
    noise, decay = rule.dispersion(root), rule.decay(score, state)
    after = held[0] + held[1] * added
    held_gain = -tl.sum(tl.where(exists & ~is_split, (held[0] + after) / 2 * added, 0)) / noise
    by_rho = heap.of_children((values - heap.of_parent(values)) * heap.sum_up(after, is_split, max_depth))
    by_score = by_rho / noise * 2 * (1 - decay) * decay / tl.load(state + _learning.WIDTH)
    by_score, caution = tl.where(is_split, by_score, 0), tl.load(state + _learning.CAUTION)
    fields = (
        tl.full([], 1, tl.float64),
        tl.load(settings + layout.LEARNING_RATE),
        tl.sum((1 - decay) * (1 - decay)),
        held_gain,
        root[0],
        root[2],
        root[3],
        rule.scatter(root),
        -tl.sum(by_score * (score - caution)),
        -tl.sum(by_score) * (tl.load(state + _learning.THRESHOLD) - caution),
    )
    is_live = noise * tl.load(settings + layout.LOG_CANDIDATES) > 0
    for field in tl.static_range(len(fields)):
        tl.store(evidence + field, tl.where(is_live, fields[field], 0))


@triton.jit
def _store_results(results: tl.tensor, fields: tl.tuple, sets: tl.tensor, valid: tl.tensor) -> None:
    """Each field has a row of its own, so that lanes write neighbouring words."""
    for field in tl.static_range(layout.SET):
        tl.store(results + field * valid.shape[0], fields[field].to(tl.int64, bitcast=True))
    for word in tl.static_range(layout.SET_WORDS // 2):
        tl.store(results + (layout.SET + word) * valid.shape[0], tl.load(sets + word, valid, 0))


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
    PLACES: tl.constexpr,
) -> None:
    output, places, n_places = tl.program_id(0), tl.arange(0, PLACES), 2 << max_depth
    tree, valid = layout.tree_of(trees, output, n_places), (places > 0) & (places < n_places)
    nodes = layout.node_of(tree, tl.where(valid, places, 1))
    route = tl.load(routes + output * n_places + places, valid, 0)
    is_split, exists = route != 0, valid & ((places == 1) | (heap.of_parent(route) != 0))
    squares = tl.zeros([PLACES], tl.float64)
    if RULE != _rules.LITERAL:
        leaf_sums += (output << max_depth) * layout.LEAF_SIZE
        squares, held = _take_leaf_sums(tree, leaf_sums, valid, max_depth)
    count, gradient, hessian = layout.load_sums(tree, nodes)
    node = count, gradient, hessian, squares
    left = layout.load_sums(tree, layout.node_of(tree, tl.where(is_split, 2 * places, 1)))
    gain = tl.where(is_split, layout.load_float(nodes + layout.GAIN), 0)

    score = _scores(gain, node, left, is_split, settings, max_depth, oblivious, RULE)
    decay = rule.decay(score, state)
    rho = (1 - decay) * (1 - decay)
    keep = _kept(score > tl.load(state + _rules.THRESHOLD), is_split, max_depth, RULE)
    reached = valid & ((places == 1) | (heap.of_parent(keep) != 0))
    values = _newton_values(node, exists, tree, settings, max_depth)
    rate = tl.load(settings + layout.LEARNING_RATE)
    added = _outputs(values, reached, rho, max_depth, RULE) * rate
    if RULE == _rules.LEARNED:
        evidence += output * _learning.EVIDENCE_SIZE
        root = layout.load_root(tree)
        _store_evidence(
            evidence, root, score, values, added, held, exists, is_split, settings, state, max_depth
        )
        refitted = _refitted(values, root, node, held, settings, state)
        added = _outputs(refitted, reached, rho, max_depth, RULE) * rate
    tl.store(outputs + output * n_places + places, added, valid)

    role = tl.where(keep != 0, layout.SPLIT, tl.where(reached, layout.LEAF, layout.ABSENT)).to(tl.int64)
    feature, split_bin = ((route >> 1) - 1).to(tl.int64), tl.load(nodes + layout.SPLIT_BIN)
    fields = role, feature, split_bin, count.to(tl.int64), added, gain, rho, hessian
    slot = tl.load(clock) % n_slots * tl.num_programs(0) + output
    own_sets = sets + (output * n_places + places) * (layout.SET_WORDS // 2)
    _store_results(results + slot * layout.RESULT_SIZE * PLACES + places, fields, own_sets, valid)
    tl.store(tree + layout.N_PROPOSED, tl.sum(is_split.to(tl.int64)))
    tl.store(nodes + layout.LIST_SIZE, 0, valid)


def screen_trees(space: Workspace) -> Launch:
    growth, n_lanes = space.growth, space.results.shape[-1]
    sets = growth.sets.view(space.results.dtype)
    inputs = growth.trees, growth.routes, sets, space.leaf_sums, growth.settings, growth.state, space.clock
    sizes = len(space.results), growth.max_depth, int(growth.all_gains is not None)
    arguments = *inputs, space.outputs, space.evidence, space.results, *sizes, growth.rule_kind, n_lanes
    return Launch(screen_kernel, (growth.n_outputs, 1, 1), arguments, min(n_lanes // 32, 32))
