"""The copy of native/hosts, and a walk down the trees. Most programs take a block of rows."""

import triton
import triton.language as tl

from screening_plugins.trees._tree import LEAF
from triton_backend.losses._formulas import log_sum_exp
from triton_backend.runtime._launch import is_given, kernel
from triton_backend.runtime._layout import draw, truth

BLOCK, MOST_COPIES = 1024, 256
_BLOCK, _MOST_COPIES, _LEAF = tl.constexpr(BLOCK), tl.constexpr(MOST_COPIES), tl.constexpr(LEAF)


@triton.jit
def _block_of_rows(n_rows: tl.tensor) -> tl.tuple:
    """Lanes beyond the last row repeat it, so that only stores need the mask."""
    lanes = tl.program_id(0).to(tl.int64) * _BLOCK + tl.arange(0, _BLOCK)
    return tl.minimum(lanes, n_rows - 1), lanes < n_rows


@triton.jit
def _largest(values: tl.tensor) -> tl.tensor:
    """The bits of the largest float32 magnitude. NaN comes last."""
    return tl.max(values.to(tl.int32, bitcast=True) & 0x7FFFFFFF).to(tl.int64)


@kernel
def host_gradients_kernel(
    margins: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    held_out_weights: tl.tensor,
    constants: tl.tensor,
    derivatives: tl.tensor,
    peaks: tl.tensor,
    loss_parts: tl.tensor,
    n_rows: tl.int64,
    FORMULA: tl.constexpr,
    SOFTMAX: tl.constexpr,
) -> None:
    rows, is_row = _block_of_rows(n_rows)
    output, n_outputs = tl.program_id(1), tl.num_programs(1)
    places = output * n_rows + rows
    margin, targets = tl.load(margins + places), rows if SOFTMAX else places
    target = tl.load(y + targets).to(tl.float64)
    if SOFTMAX:
        margin -= log_sum_exp(margins + rows, n_rows, n_outputs)
        target = (target == output.to(tl.float64)).to(tl.float64)
    parameter = tl.load(constants)
    value, gradient, hessian, bounded = FORMULA(margin, target, parameter, parameter)
    hessian = tl.where(tl.load(constants + 2) != 0, bounded, hessian) * tl.load(constants + 1)
    weight = tl.load(weights + targets, is_row & is_given(weights), 1).to(tl.float64)
    gradient, hessian = (gradient * weight).to(tl.float32), (hessian * weight).to(tl.float32)
    tl.store(derivatives + places, gradient, is_row)
    tl.store(derivatives + n_outputs * n_rows + places, hessian, is_row)
    tl.atomic_max(peaks + 2 * output, _largest(tl.where(is_row, gradient, 0)), sem="relaxed")
    tl.atomic_max(peaks + 2 * output + 1, _largest(tl.where(is_row, hessian, 0)), sem="relaxed")
    weight = tl.load(held_out_weights + targets, is_row & is_given(held_out_weights), 0).to(tl.float64)
    total = tl.sum(tl.where(weight != 0, value * weight, 0))
    tl.store(loss_parts + output * tl.num_programs(0) + tl.program_id(0), total)


@kernel
def host_bag_kernel(
    derivatives: tl.tensor,
    positions: tl.tensor,
    in_bag: tl.tensor,
    bagged: tl.tensor,
    n_rows: tl.int64,
    key: tl.int64,
    cutoff: tl.int64,
    scale: tl.float32,
) -> None:
    rows, is_row = _block_of_rows(n_rows)
    position = tl.load(positions + rows)
    is_drawn = (position >= 0) & (draw(tl.cast(key, tl.int64), position).to(tl.int64) < cutoff)
    tl.store(in_bag + rows, is_drawn.to(tl.int8), is_row & truth(tl.program_id(1) == 0))
    places = tl.program_id(1) * n_rows + rows
    tl.store(bagged + places, tl.load(derivatives + places, is_drawn, 0) * scale, is_row)
    places += tl.num_programs(1) * n_rows
    tl.store(bagged + places, tl.load(derivatives + places, is_drawn, 0), is_row)


@kernel
def host_leaves_kernel(
    before: tl.tensor,
    after: tl.tensor,
    tables: tl.tensor,
    leaves: tl.tensor,
    in_doubt: tl.tensor,
    n_rows: tl.int64,
    n_halvings: tl.int32,
) -> None:
    """A tree's table has four rows: bounds, steps and nodes in order of step; and its two limits."""
    rows, is_row = _block_of_rows(n_rows)
    tree, width = tl.program_id(1), 1 << n_halvings
    table, places = tables + tree * 4 * width, rows * tl.num_programs(1) + tree
    score = tl.load(before + places).to(tl.float64)
    change, rank = tl.load(after + places).to(tl.float64) - score, tl.zeros([_BLOCK], tl.int32)
    for halving in range(n_halvings):
        stride = width >> (halving + 1)
        rank += tl.where(change > tl.load(table + rank + stride - 1), stride, 0)
    tolerance, largest_score = tl.load(table + 3 * width), tl.load(table + 3 * width + 1)
    error = tl.abs(change - tl.load(table + width + rank))
    is_clear = (tl.abs(score) <= largest_score) & (error <= tolerance)
    tl.store(in_doubt + tl.zeros([_BLOCK], tl.int32), 1, ~is_clear)
    tl.store(leaves + tree * n_rows + rows, tl.load(table + 2 * width + rank).to(tl.int32), is_row)


@kernel
def host_walk_kernel(
    bins: tl.tensor,
    trees: tl.tensor,
    leaves: tl.tensor,
    n_rows: tl.int64,
    n_nodes: tl.int32,
    n_words: tl.int32,
) -> None:
    """`trees` lists each node's feature, left child, right child and set; each tree's root; and the sets.

    A set has a bit for each bin that goes right.
    """
    rows, is_row = _block_of_rows(n_rows)
    tree, sets = tl.program_id(1), trees + 4 * n_nodes + tl.num_programs(1)
    nodes, node = trees + tl.load(trees + 4 * n_nodes + tree), tl.zeros([_BLOCK], tl.int32)
    moves = tl.load(nodes + n_nodes + node) != _LEAF
    while tl.max(moves.to(tl.int32)) != 0:
        row_bin = tl.load(bins + tl.load(nodes + node) * n_rows + rows, moves, 0).to(tl.int32)
        word = tl.load(sets + (tl.load(nodes + 3 * n_nodes + node) * n_words + (row_bin >> 5)), moves, 0)
        node = tl.load(nodes + ((1 + (word >> (row_bin & 31) & 1)) * n_nodes + node), moves, node)
        moves = tl.load(nodes + n_nodes + node) != _LEAF
    tl.store(leaves + tree * n_rows + rows, node, is_row)


@triton.jit
def _add_rounded(cells: tl.tensor, values: tl.tensor, is_row: tl.tensor) -> None:
    tl.atomic_add(cells, tl.floor(values + 0.5).to(tl.int64), is_row, sem="relaxed")


@triton.jit
def _peak(peaks: tl.tensor) -> tl.tensor:
    peak = tl.load(peaks).to(tl.int32).to(tl.float32, bitcast=True).to(tl.float64)
    return tl.where(peak == 0, 1, peak)


@kernel
def host_sums_kernel(
    derivatives: tl.tensor,
    in_bag: tl.tensor,
    leaves: tl.tensor,
    peaks: tl.tensor,
    cells: tl.tensor,
    n_rows: tl.int64,
    n_outputs: tl.int32,
    width: tl.int32,
    n_copies: tl.int32,
    units: tl.int64,
) -> None:
    """Integers, in which the peak is `units`. `cells` is (n_trees, width, 2, 4, n_copies): lanes differ."""
    rows, is_row = _block_of_rows(n_rows)
    tree = tl.program_id(1)
    output, scale = tree // (tl.num_programs(1) // n_outputs), tl.cast(units, tl.float64)
    node = tree * width + tl.load(leaves + tree * n_rows + rows)
    cell = cells + (2 * node + tl.load(in_bag + rows)) * 4 * n_copies + (rows & (n_copies - 1))
    gradient = tl.load(derivatives + output * n_rows + rows).to(tl.float64) / _peak(peaks + 2 * output)
    hessian = tl.load(derivatives + (n_outputs + output) * n_rows + rows).to(tl.float64)
    tl.atomic_add(cell, 1, is_row, sem="relaxed")
    _add_rounded(cell + n_copies, gradient * scale, is_row)
    _add_rounded(cell + 2 * n_copies, hessian / _peak(peaks + 2 * output + 1) * scale, is_row)
    _add_rounded(cell + 3 * n_copies, gradient * gradient * scale, is_row)


@kernel
def host_totals_kernel(
    cells: tl.tensor,
    peaks: tl.tensor,
    totals: tl.tensor,
    n_outputs: tl.int32,
    n_copies: tl.int32,
    units: tl.int64,
) -> None:
    """A node's sums in true units: the bag's four, then the others' gradient and hessian. Leaves zeros."""
    node, fields = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.arange(0, 8)
    copies, peaks = (
        tl.arange(0, _MOST_COPIES)[None, :],
        peaks + 2 * (tl.program_id(1) // (tl.num_programs(1) // n_outputs)),
    )
    cells += (node * 8 + fields[:, None]) * n_copies + copies
    sums = tl.sum(tl.load(cells, copies < n_copies, 0), 1).to(tl.float64)
    tl.debug_barrier()
    tl.store(cells, 0, copies < n_copies)
    gradient, hessian, kind = _peak(peaks), _peak(peaks + 1), fields & 3
    peak = tl.where(kind == 1, gradient, tl.where(kind == 2, hessian, gradient * gradient))
    sums = tl.where(kind == 0, sums, sums * (peak / tl.cast(units, tl.float64)))
    tl.store(
        totals + node * 6 + tl.where(fields >= 4, fields - 4, fields + 3), sums, (fields != 0) & (fields != 3)
    )


@kernel
def host_steps_kernel(
    leaves: tl.tensor, steps: tl.tensor, margins: tl.tensor, n_rows: tl.int64, n_parallel: tl.int32
) -> None:
    """`steps` lists each tree's root, and then each node's step."""
    rows, is_row = _block_of_rows(n_rows)
    places = tl.program_id(1) * n_rows + rows
    margin = tl.load(margins + places)
    for member in range(n_parallel):
        tree = tl.program_id(1) * n_parallel + member
        root = tl.load(steps + tree).to(tl.int32) + tl.num_programs(1) * n_parallel
        margin += tl.load(steps + root + tl.load(leaves + tree * n_rows + rows))
    tl.store(margins + places, margin, is_row)
