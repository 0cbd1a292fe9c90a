"""Histograms of a level's listed rows, summed in shared memory.

A program takes 32 features and an equal share of the list, whichever nodes that covers. Each (bin, feature)
has three 32-bit cells: the low words of the gradient and hessian sums, and a tally that holds the count and
the carries out of those two. So exact 64-bit sums cost three atomic additions a value.
"""

import triton
import triton.language as tl

from triton_backend.runtime import _cells
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, count_processors, kernel
from triton_backend.runtime._workspace import Growth

_LANES = tl.constexpr(1024)
_PLANE = tl.constexpr(256 * 32)
_NO_NODE = tl.constexpr(2**62)
# A tally has 14 bits of count, then 9 of gradient carries, then 9 of hessian carries. A cell gains at most
# 256 rows a step. Emptying it every 56 steps if it has 2,048 keeps it under 2^14 rows and 2^9 carries.
_GRADIENT_CARRY, _HESSIAN_CARRY = tl.constexpr(2**14), tl.constexpr(2**23)
_STEPS_BETWEEN_FLUSHES, _MOST_LEFT = tl.constexpr(56), tl.constexpr(2048)


@triton.jit
def _add_word(cells: tl.tensor, word: tl.tensor, pair: tl.tensor, is_listed: tl.tensor) -> None:
    """Add each lane's row to the bins of the eight features in its word.

    Every four lanes start at a new byte, so a warp touches each of the 32 banks once, whatever the bins.
    """
    gradient, hessian, in_bag = layout.unpack_pair(pair)
    in_bag = tl.where(is_listed, in_bag, 0)
    gradient, hessian = gradient * in_bag, hessian * in_bag
    lane = tl.arange(0, _LANES)
    turn = (lane >> 2) & 7
    shift = (turn * 8).to(tl.uint64)
    word = word.to(tl.uint64, bitcast=True)
    word = word >> shift | word << ((64 - shift) & 63)
    for byte in tl.static_range(8):
        column = _cells.at(cells, (lane & 3) * 8 + ((turn + byte) & 7))
        cell = _cells.in_row(column, (word >> (byte // 4 * 32)).to(tl.uint32), byte % 4)
        gradient_wraps = _cells.add(cell, _PLANE, gradient) > ~gradient
        hessian_wraps = _cells.add(cell, 2 * _PLANE, hessian) > ~hessian
        tally = tl.where(hessian_wraps, in_bag + _HESSIAN_CARRY, in_bag)
        _cells.add(cell, 0, tl.where(gradient_wraps, tally + _GRADIENT_CARRY, tally))


@triton.jit
def _take_sums(cells: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    tally = _cells.take(cells, index, mask).to(tl.int64)
    count, carries = tally & (_GRADIENT_CARRY - 1), tally // _GRADIENT_CARRY
    gradient = _cells.take(cells, index + _PLANE, mask).to(tl.int64) + ((carries & 511) << 32)
    hessian = _cells.take(cells, index + 2 * _PLANE, mask).to(tl.int64) + (carries >> 9 << 32)
    return count, gradient - (count << layout.GRADIENT_BITS), hessian


@triton.jit
def _add_sums(target: tl.tensor, sums: tl.tuple, mask: tl.tensor) -> None:
    for part in tl.static_range(3):
        tl.atomic_add(target + part * layout.N_BINS, sums[part], mask, "relaxed")


@triton.jit
def _flush_fullest(cells: tl.tensor, histogram: tl.tensor, width: tl.tensor, n_features: tl.tensor) -> None:
    """`histogram` is that of the program's first feature. A feature has one column in every `width`."""
    lane = tl.arange(0, _LANES)
    feature = lane & (width - 1)
    for first in range(0, _PLANE, _LANES):
        moves = _cells.read(cells, first + lane) & (_GRADIENT_CARRY - 1) >= _MOST_LEFT
        target = histogram + feature * layout.HISTOGRAM_SIZE + ((first + lane) >> 5)
        _add_sums(target, _take_sums(cells, first + lane, moves), moves & (feature < n_features))


@triton.jit
def _flush_all(cells: tl.tensor, histogram: tl.tensor, width: tl.tensor, n_features: tl.tensor) -> None:
    """Each bin's row of cells is first rotated, so that a warp finds 32 bins of a feature in 32 banks."""
    lane = tl.arange(0, _LANES)
    for first in tl.static_range(0, 3 * _PLANE, _LANES):
        values = _cells.read(cells, first + lane)
        _cells.sync_warp()
        _cells.write(cells, first + ((lane & -32) | ((lane + (lane >> 5)) & 31)), values)
    tl.debug_barrier()
    bins = lane & (layout.N_BINS - 1)
    for turn in range(width // 4):
        # Programs start at different features, since atomics on one address wait for each other.
        feature = ((turn + tl.program_id(1)) * 4 + (lane >> 8)) & (width - 1)
        zeros = tl.zeros([_LANES], tl.int64)
        count, gradient, hessian = zeros, zeros, zeros
        for column in range(0, 32, width):
            sums = _take_sums(cells, bins * 32 + ((column + feature + bins) & 31), lane >= 0)
            count, gradient, hessian = count + sums[0], gradient + sums[1], hessian + sums[2]
        target = histogram + feature * layout.HISTOGRAM_SIZE + bins
        _add_sums(target, (count, gradient, hessian), (count > 0) & (feature < n_features))


@triton.jit
def _steps_of(node: tl.tensor, step: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Where a node's list starts and stops; and the same in steps, which the gaps keep apart."""
    start = tl.load(node + layout.LIST_START, mask, 0).to(tl.uint32)
    stop = tl.load(node + layout.LIST_STOP, mask, 0).to(tl.uint32)
    first = tl.cdiv(start, step)
    return start, stop, first.to(tl.int32), (first + tl.cdiv(stop - start, step)).to(tl.int32)


@triton.jit
def _position(time: tl.tensor, deal: tl.tuple) -> tl.tensor:
    """Where in the list a program reads at its step number `time`.

    A node's steps are dealt out by their time, and then by program. So all programs sweep the table together,
    and the rows beside those that one of them fetches are in the cache when another needs them.
    """
    start, step, n_shares, n_before, first_time, last_time = deal
    n_earlier = n_shares * time + tl.minimum(last_time, time) - tl.minimum(first_time, time + 1)
    return start + (n_earlier + n_before).to(tl.uint32) * step


@triton.jit
def _listed_rows(listed: tl.tensor, positions: tl.tensor, last: tl.tensor, depth: tl.tensor) -> tl.tensor:
    """The rows at some positions of the list, the last one repeated. The root's list is not written out."""
    positions = tl.minimum(positions, last)
    return tl.load(listed + positions.to(tl.int64), layout.truth(depth > 0), positions).to(tl.uint32)


@triton.jit
def _load_rows(words: tl.tensor, pairs: tl.tensor, rows: tl.tensor, n_words: tl.tensor) -> tl.tuple:
    return tl.load(words + rows.to(tl.int64) * n_words, cache_modifier=".cg"), tl.load(
        pairs + rows.to(tl.int64)
    )


@triton.jit
def _add_rows(
    cells: tl.tensor,
    histogram: tl.tensor,
    arrays: tl.tuple,
    span: tl.tuple,
    deal: tl.tuple,
    n_words: tl.tensor,
    n_features: tl.tensor,
    depth: tl.tensor,
) -> None:
    """Reads run ahead of the additions: the list by two steps, and the rows by one."""
    words, pairs, listed = arrays
    time, end, last = span
    row_words, n_words = tl.minimum(n_words, 4), n_words.to(tl.uint32).to(tl.int64)
    lane_row = (tl.arange(0, _LANES) // row_words).to(tl.uint32)
    position, next_position = _position(time, deal), _position(time + 1, deal)
    rows = _listed_rows(listed, lane_row + position, last, depth)
    next_rows = _listed_rows(listed, lane_row + next_position, last, depth)
    word, pair = _load_rows(words, pairs, rows, n_words)
    while time < end:
        for _ in range(tl.minimum(end - time, _STEPS_BETWEEN_FLUSHES)):
            next_word, next_pair = _load_rows(words, pairs, next_rows, n_words)
            later_position = _position(time + 2, deal)
            next_rows = _listed_rows(listed, lane_row + later_position, last, depth)
            _cells.sync_warp()  # or the assembler would put off these loads until after the additions
            _add_word(cells, word, pair, lane_row <= last - position)
            position, next_position = next_position, later_position
            word, pair, time = next_word, next_pair, time + 1
        tl.debug_barrier()
        if time < end:
            _flush_fullest(cells, histogram, row_words * 8, n_features)
        else:
            _flush_all(cells, histogram, row_words * 8, n_features)
        tl.debug_barrier()


@kernel
def histogram_kernel(
    words: tl.tensor,
    pairs: tl.tensor,
    listed: tl.tensor,
    trees: tl.tensor,
    histograms: tl.tensor,
    stand_in: tl.tensor,
    row_capacity: tl.int64,
    list_capacity: tl.int64,
    n_words: tl.int32,
    n_features: tl.int32,
    n_places: tl.int32,
    depth: tl.int32,
    PARENTS: tl.constexpr,
) -> None:
    group, share, output = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    tree, first_parent = layout.tree_of(trees, output, n_places), (1 << depth) >> 1
    parents = first_parent + tl.arange(0, PARENTS)
    # A row of fewer than four words leaves lanes for further rows, which get cells of their own.
    lane, row_words = tl.arange(0, _LANES), tl.minimum(n_words, 4)
    step = tl.full([], _LANES, tl.uint32) // row_words.to(tl.uint32)
    ends = _steps_of(layout.node_of(tree, parents), step, parents < (1 << depth))[3]
    n_steps = tl.max(ends)
    share_size = tl.cdiv(n_steps, tl.num_programs(1))
    time, end = tl.zeros([], tl.int32), tl.minimum(share_size, n_steps - share * share_size)
    if end <= 0:
        return
    words += group * 4 + lane % row_words
    arrays = words, pairs + output * row_capacity, listed + output * list_capacity

    cells = _cells.open_many(stand_in)
    for first_cell in range(0, 3 * _PLANE, _LANES):
        _cells.write(cells, first_cell + lane, tl.zeros([_LANES], tl.uint32))
    tl.debug_barrier()
    while time < end:
        # The first node whose steps end after this one.
        ranked = tl.where(share * share_size + time < ends, ends.to(tl.int64) << 16 | parents, _NO_NODE)
        parent = tl.min(ranked).to(tl.int32) & 0xFFFF
        start, stop, first, last = _steps_of(layout.node_of(tree, parent), step, layout.truth(parent >= 0))
        time, node_end = (
            tl.maximum(time, first - share * share_size),
            tl.minimum(last - share * share_size, end),
        )
        n_shares = last // share_size - first // share_size
        deal = start, step, n_shares, share - first // share_size, first % share_size, last % share_size
        slot = parent + layout.FIRST_BUILT
        histogram = layout.histogram_of(histograms, output, slot, group * 32, n_places, n_features)
        if time < node_end:
            span = time, node_end, stop - 1
            _add_rows(cells, histogram, arrays, span, deal, n_words, n_features - group * 32, depth)
        time = node_end


def build_histograms(growth: Growth, depth: int) -> Launch:
    """Add the rows listed by each parent of a level to that parent's slot, which must hold zeros."""
    n_words = growth.words.shape[1]
    n_groups, n_cells = triton.cdiv(n_words, 4), 3 * _PLANE.value
    n_shares = _count_shares(n_groups * growth.n_outputs, count_processors(growth.words.device))
    arrays = growth.words, growth.pairs, growth.listed, growth.trees, growth.histograms
    sizes = growth.row_capacity, growth.listed.shape[1], n_words, growth.n_features, growth.n_places, depth
    arguments = *arrays, _cells.stand_in(n_cells), *sizes, _LANES.value
    return Launch(histogram_kernel, (n_groups, n_shares, growth.n_outputs), arguments, 32, 4 * n_cells)


def _count_shares(n_lists: int, n_processors: int) -> int:
    """The fewest that keep nine processors in ten busy. Each runs one program at a time."""
    n_shares = max(n_processors // n_lists, 1)
    while -n_shares * n_lists % n_processors > n_shares * n_lists / 9:
        n_shares += 1
    return n_shares
