"""Histograms of a level's listed rows, summed in shared memory.

A program takes up to 32 features and an equal share of the list, whichever nodes that covers. Each (bin,
feature) has three 32-bit cells: the low words of the gradient and hessian sums, and a tally that holds the
count and the carries out of those two. So exact 64-bit sums cost three atomic additions a value.
"""

import triton
import triton.language as tl

from triton_backend.runtime import _cells
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, count_processors, kernel
from triton_backend.runtime._workspace import Growth

_LANES = tl.constexpr(1024)
_PLANE = tl.constexpr(256 * 32)
_WARP, _NEVER = tl.constexpr(32), tl.constexpr(2**31 - 1)
# A tally has 14 bits of count, then 9 of gradient carries, then 9 of hessian carries. A cell gains at most
# 256 rows a step of 1,024 words. Emptying it every 56 of those if it has 2,048 keeps it under 2^14 rows and
# 2^9 carries.
_GRADIENT_CARRY, _HESSIAN_CARRY = tl.constexpr(2**14), tl.constexpr(2**23)
_STEPS_BETWEEN_FLUSHES, _MOST_LEFT = tl.constexpr(56), tl.constexpr(2048)
# A table this small stays in the cache. Programs then take half as many features, which halves their flushes.
_CACHED_BYTES = 2**25
# The time for one or two words of each row, over that for four.
_NARROW_COSTS = {1: 0.35, 2: 0.6}


@triton.jit
def _add_word(cells: tl.tensor, word: tl.tensor, pair: tl.tensor, is_listed: tl.tensor) -> None:
    """Add each lane's row to the bins of the eight features in its word.

    Every four lanes start at a new byte, so a warp touches each of the 32 banks once, whatever the bins.
    """
    gradient, hessian, in_bag = layout.unpack_pair(pair)
    in_bag = tl.where(is_listed, in_bag, 0)
    gradient, hessian = gradient * in_bag, hessian * in_bag
    lane = tl.arange(0, word.shape[0])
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
def _as_sums(tally: tl.tensor, gradient: tl.tensor, hessian: tl.tensor) -> tl.tuple:
    count, carries = tally & (_GRADIENT_CARRY - 1), (tally // _GRADIENT_CARRY).to(tl.int64)
    gradient = gradient.to(tl.int64) + ((carries & 511) << 32)
    return (
        count,
        gradient - (count.to(tl.int64) << layout.GRADIENT_BITS),
        hessian.to(tl.int64) + (carries >> 9 << 32),
    )


@triton.jit
def _plus(sums: tl.tuple, others: tl.tuple) -> tl.tuple:
    return sums[0] + others[0], sums[1] + others[1], sums[2] + others[2]


@triton.jit
def _add_sums(target: tl.tensor, sums: tl.tuple, mask: tl.tensor, PACKED: tl.constexpr) -> None:
    counts, hessians = sums[0].to(tl.int64), sums[2]
    if PACKED:
        hessians += counts << layout.COUNT_SHIFT
    else:
        tl.atomic_add(target, counts, mask, "relaxed")
    tl.atomic_add(target + layout.N_BINS, sums[1], mask, "relaxed")
    tl.atomic_add(target + 2 * layout.N_BINS, hessians, mask, "relaxed")


@triton.jit
def _flush_fullest(
    cells: tl.tensor, histogram: tl.tensor, width: tl.tensor, n_features: tl.tensor, PACKED: tl.constexpr
) -> None:
    """`histogram` is that of the program's first feature. A feature has one column in every `width`."""
    lane = tl.arange(0, _LANES)
    feature = lane & (width - 1)
    for first in range(0, _PLANE, _LANES):
        moves = _cells.read(cells, first + lane) & (_GRADIENT_CARRY - 1) >= _MOST_LEFT
        target = histogram + feature * layout.HISTOGRAM_SIZE + ((first + lane) >> 5)
        taken = [_cells.take(cells, first + lane + part * _PLANE, moves) for part in (0, 1, 2)]
        _add_sums(target, _as_sums(*taken), moves & (feature < n_features), PACKED)


@triton.jit
def _flush_all(
    cells: tl.tensor, histogram: tl.tensor, width: tl.tensor, n_features: tl.tensor, PACKED: tl.constexpr
) -> None:
    """A lane takes four features at one bin, and adds up their copies.

    Each bin's row of cells is first rotated, so that neighbouring lanes read different banks.
    """
    lane = tl.arange(0, _LANES)
    for first in tl.static_range(0, 3 * _PLANE, 4 * _LANES):
        values = _cells.read_four(cells, first + lane * 4)
        _cells.sync_warp()
        _cells.write_four(cells, first + ((lane & -8) | ((lane + (lane >> 3)) & 7)) * 4, values)
    tl.debug_barrier()
    bins, zeros = lane & (layout.N_BINS - 1), tl.zeros([_LANES], tl.int64)
    for first in range(0, width, 16):
        # Programs start at different features, since atomics on one address wait for each other.
        feature = (first + (tl.program_id(0) + (lane >> 8)) * 4) & (tl.maximum(width, 16) - 1)
        empty = zeros.to(tl.uint32), zeros, zeros
        totals = [empty, empty, empty, empty]
        for column in range(0, 32, width):
            cell = bins * 32 + ((column + feature + bins * 4) & 31)
            tallies, gradients, hessians = [
                _cells.read_four(cells, cell + part * _PLANE) for part in (0, 1, 2)
            ]
            totals = [_plus(totals[k], _as_sums(tallies[k], gradients[k], hessians[k])) for k in (0, 1, 2, 3)]
        target = histogram + feature * layout.HISTOGRAM_SIZE + bins
        for k in tl.static_range(4):
            is_filled = (totals[k][0] > 0) & (feature + k < tl.minimum(n_features, width))
            _add_sums(target + k * layout.HISTOGRAM_SIZE, totals[k], is_filled, PACKED)


@triton.jit
def _steps_of(node: tl.tensor, step_bits: tl.tensor) -> tl.tuple:
    """Where a node's list starts and stops; and the same in steps, which the gaps keep apart."""
    start, stop = (
        tl.load(node + layout.LIST_START).to(tl.uint32),
        tl.load(node + layout.LIST_STOP).to(tl.uint32),
    )
    spare = (1 << step_bits) - 1
    first = (start + spare) >> step_bits
    return start, stop, first.to(tl.int32), (first + ((stop - start + spare) >> step_bits)).to(tl.int32)


@triton.jit
def _next_parent(tree: tl.tensor, depth: tl.tensor, step_bits: tl.tensor, step: tl.tensor) -> tl.tensor:
    """The first whose steps end after this one; or else any. Each warp looks for itself, with no barrier."""
    best_ends, best = tl.full([_WARP], _NEVER, tl.int32), tl.full([_WARP], (1 << depth) >> 1, tl.int32)
    for first in range((1 << depth) >> 1, 1 << depth, _WARP):
        parents = tl.minimum(first + tl.arange(0, _WARP), (1 << depth) - 1)
        ends = _steps_of(layout.node_of(tree, parents), step_bits)[3]
        is_better = (step < ends) & (ends < best_ends)
        best_ends, best = tl.where(is_better, ends, best_ends), tl.where(is_better, parents, best)
    return tl.min(tl.where(best_ends == tl.min(best_ends), best, _NEVER))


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
def _listed_rows(listed: tl.tensor, positions: tl.tensor, depth: tl.tensor) -> tl.tensor:
    """The root's list is not written out."""
    return tl.load(listed + positions.to(tl.int64), layout.truth(depth > 0), positions).to(tl.uint32)


@triton.jit
def _load_rows(arrays: tl.tuple, rows: tl.tensor, positions: tl.tensor, n_words: tl.tensor) -> tl.tuple:
    word = tl.load(arrays[0] + rows.to(tl.int64) * n_words.to(tl.uint32).to(tl.int64), cache_modifier=".cg")
    return word, tl.load(arrays[1] + positions.to(tl.int64))


@triton.jit
def _add_rows(
    cells: tl.tensor,
    histogram: tl.tensor,
    arrays: tl.tuple,
    span: tl.tuple,
    deal: tl.tuple,
    sizes: tl.tuple,
    depth: tl.tensor,
    PACKED: tl.constexpr,
) -> None:
    """Reads run ahead of the additions: the list by two steps, and the rows by one."""
    time, end, last = span
    n_words, word_bits, n_features = sizes
    lane_row = (tl.arange(0, arrays[0].shape[0]) >> word_bits).to(tl.uint32)
    position, next_position = _position(time, deal), _position(time + 1, deal)
    # Past the end of the list, its last row is read again.
    first, ahead = tl.minimum(lane_row + position, last), tl.minimum(lane_row + next_position, last)
    rows, next_rows = _listed_rows(arrays[2], first, depth), _listed_rows(arrays[2], ahead, depth)
    word, pair = _load_rows(arrays, rows, first, n_words)
    while time < end:
        for _ in range(tl.minimum(end - time, _STEPS_BETWEEN_FLUSHES * _LANES // word.shape[0])):
            next_word, next_pair = _load_rows(arrays, next_rows, ahead, n_words)
            later_position = _position(time + 2, deal)
            ahead = tl.minimum(lane_row + later_position, last)
            next_rows = _listed_rows(arrays[2], ahead, depth)
            _cells.sync_warp()  # or the assembler would put off these loads until after the additions
            _add_word(cells, word, pair, lane_row <= last - position)
            position, next_position = next_position, later_position
            word, pair, time = next_word, next_pair, time + 1
        tl.debug_barrier()
        if time < end:
            _flush_fullest(cells, histogram, 8 << word_bits, n_features, PACKED)
            tl.debug_barrier()
    _flush_all(cells, histogram, 8 << word_bits, n_features, PACKED)


@kernel
def histogram_kernel(
    words: tl.tensor,
    pairs: tl.tensor,
    listed: tl.tensor,
    trees: tl.tensor,
    histograms: tl.tensor,
    stand_in: tl.tensor,
    pairs_stride: tl.int64,
    list_capacity: tl.int64,
    n_words: tl.int32,
    word_bits: tl.int32,
    last_bits: tl.int32,
    group_size: tl.int32,
    n_features: tl.int32,
    n_places: tl.int32,
    depth: tl.int32,
    READ_BITS: tl.constexpr,
    PACKED: tl.constexpr,
) -> None:
    """A step reads `2**READ_BITS` words, `2**word_bits` of each row. Under four leave cells for more rows.

    `group_size` programs share the same words. If fewer are left for the last, they take `2**last_bits`.
    """
    cells = _cells.open_many(stand_in)
    _cells.empty(cells, 3 * _PLANE, _LANES)
    await_previous()
    group, share, output = tl.program_id(0) // group_size, tl.program_id(0) % group_size, tl.program_id(1)
    first_word, n_programs = (
        group << word_bits,
        tl.minimum(tl.num_programs(0) - group * group_size, group_size),
    )
    word_bits = tl.where(n_programs < group_size, last_bits, word_bits)
    tree, step_bits = layout.tree_of(trees, output, n_places), (-word_bits + READ_BITS).to(tl.uint32)
    list_size = tl.load(layout.node_of(tree, (1 << depth) >> 1) + layout.LIST_SIZE).to(tl.uint32)
    n_steps = (list_size >> step_bits).to(tl.int32) + 2  # both ends of the last node's list are rounded up
    share_size = tl.cdiv(n_steps, n_programs)
    time, end = tl.zeros([], tl.int32), tl.minimum(share_size, n_steps - share * share_size)
    words += first_word + (tl.arange(0, 1 << READ_BITS) & ((1 << word_bits) - 1))
    arrays = words, pairs + output * pairs_stride, listed + output * list_capacity
    sizes = n_words, word_bits, n_features - first_word * 8
    while time < end:
        parent = _next_parent(tree, depth, step_bits, share * share_size + time)
        start, stop, first, last = _steps_of(layout.node_of(tree, parent), step_bits)
        time = tl.maximum(time, first - share * share_size)
        node_end = tl.minimum(last - share * share_size, end)
        if time < node_end:
            n_shares, n_before = last // share_size - first // share_size, share - first // share_size
            deal = start, 1 << step_bits, n_shares, n_before, first % share_size, last % share_size
            slot = parent + layout.FIRST_BUILT
            histogram = layout.histogram_of(histograms, output, slot, first_word * 8, n_places, n_features)
            tl.debug_barrier()
            _add_rows(cells, histogram, arrays, (time, node_end, stop - 1), deal, sizes, depth, PACKED)
            if node_end < end:
                tl.debug_barrier()
                _cells.empty(cells, 3 * _PLANE, _LANES)
        time = tl.where(time < node_end, node_end, end)


def build_histograms(growth: Growth, depth: int) -> Launch:
    """Add the rows listed by each parent of a level to that parent's slot, which must hold zeros."""
    n_words, pairs = growth.words.shape[1], growth.listed_pairs if depth else growth.pairs
    row_words = min(n_words, 2 if growth.words.nbytes <= _CACHED_BYTES else 4)
    n_groups, n_cells = triton.cdiv(growth.n_features, 8 * row_words), 3 * _PLANE.value
    n_shares = _count_shares(n_groups * growth.n_outputs, count_processors(growth.words.device))
    most_listed = (
        (growth.row_capacity + (layout.LIST_GAP.value << depth)) // 2 if depth else growth.row_capacity
    )
    n_shares = min(n_shares, most_listed * row_words // _LANES.value + 2)  # each has at least a step
    last_words = triton.cdiv(growth.n_features, 8) - (n_groups - 1) * row_words
    last_cost = _NARROW_COSTS.get(last_words, 1) if row_words == 4 and n_groups > 1 else 1
    group_size = int(n_groups * n_shares / (n_groups - 1 + last_cost))
    read_bits = 11 if growth.is_large and not depth else 10  # only the root's reads are bound by latency
    arrays = growth.words, pairs, growth.listed, growth.trees, growth.histograms, _cells.stand_in(n_cells)
    strides = pairs.shape[1], growth.listed.shape[1], n_words
    groups = row_words.bit_length() - 1, last_words // 2, group_size
    sizes = growth.n_features, growth.n_places, depth
    arguments = *arrays, *strides, *groups, *sizes, read_bits, growth.is_packed
    return Launch(histogram_kernel, (n_groups * n_shares, growth.n_outputs, 1), arguments, 32, 4 * n_cells)


def _count_shares(n_lists: int, n_processors: int) -> int:
    """The fewest that keep nine processors in ten busy. Each runs one program at a time."""
    n_shares = max(n_processors // n_lists, 1)
    while -n_shares * n_lists % n_processors > n_shares * n_lists / 9:
        n_shares += 1
    return n_shares
