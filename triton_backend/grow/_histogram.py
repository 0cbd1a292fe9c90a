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
# 256 rows a step. Emptying it every 32 steps if it has 8,192 keeps it under 2^14 rows and 2^9 carries.
_GRADIENT_CARRY, _HESSIAN_CARRY = tl.constexpr(14), tl.constexpr(23)
_STEPS_BETWEEN_FLUSHES, _HALF_FULL = tl.constexpr(32), tl.constexpr(8192)


@triton.jit
def _add_word(cells: tl.tensor, word: tl.tensor, pair: tl.tensor) -> None:
    """Add each lane's row to the bins of the eight features in its word.

    Every four lanes start at a new byte, so a warp touches each of the 32 banks once, whatever the bins.
    """
    gradient, hessian, in_bag = layout.unpack_pair(pair)
    gradient, hessian = gradient * in_bag, hessian * in_bag
    lane = tl.arange(0, _LANES)
    turn = (lane >> 2) & 7
    shift = (turn * 8).to(tl.uint64)
    word = word.to(tl.uint64, bitcast=True)
    word = word >> shift | word << ((64 - shift) & 63)
    for byte in tl.static_range(8):
        index = ((word >> (byte * 8)).to(tl.int32) & 255) * 32 + ((lane & 3) * 8 + ((turn + byte) & 7))
        gradient_wraps = _cells.add(cells, index + _PLANE, gradient) + gradient < gradient
        hessian_wraps = _cells.add(cells, index + 2 * _PLANE, hessian) + hessian < hessian
        carries = (
            gradient_wraps.to(tl.uint32) << _GRADIENT_CARRY | hessian_wraps.to(tl.uint32) << _HESSIAN_CARRY
        )
        _cells.add(cells, index, in_bag | carries)


@triton.jit
def _flush(
    cells: tl.tensor, histogram: tl.tensor, least_count: tl.tensor, width: tl.tensor, n_features: tl.tensor
) -> None:
    """Move the cells of at least `least_count` rows into the histogram of the program's first feature."""
    tl.debug_barrier()
    lane = tl.arange(0, _LANES)
    # Four lanes take neighbouring bins, which fill one sector of device memory. Where a feature has several
    # columns of cells, they take different ones, which lie in different banks.
    column = ((lane >> 2) + (lane & 3) * width) & 31
    feature = column & (width - 1)
    for turn in range(layout.N_BINS // 32):
        # Programs start at different bins, since atomics on one address wait for each other.
        bins = (turn + tl.program_id(1)) % (layout.N_BINS // 32) * 32 + (lane >> 7) * 4 + (lane & 3)
        index = bins * 32 + column
        count = (_cells.read(cells, index) & (2 * _HALF_FULL - 1)).to(tl.int64)
        moves = count >= least_count
        carries = (_cells.take(cells, index, moves) >> _GRADIENT_CARRY).to(tl.int64)
        gradient = _cells.take(cells, index + _PLANE, moves).to(tl.int64) + ((carries & 511) << 32)
        hessian = _cells.take(cells, index + 2 * _PLANE, moves).to(tl.int64) + (carries >> 9 << 32)
        target, moves = histogram + feature * layout.HISTOGRAM_SIZE + bins, moves & (feature < n_features)
        tl.atomic_add(target, count, mask=moves, sem="relaxed")
        tl.atomic_add(target + layout.N_BINS, gradient - (count << layout.GRADIENT_BITS), moves, "relaxed")
        tl.atomic_add(target + 2 * layout.N_BINS, hessian, mask=moves, sem="relaxed")
    tl.debug_barrier()


@triton.jit
def _listed_rows(listed: tl.tensor, positions: tl.tensor, stop: tl.tensor, depth: tl.tensor) -> tl.tensor:
    """The rows at some positions of the list, and -1 past its end. The root's list is not written out."""
    rows = tl.load(listed + positions, mask=positions < tl.where(depth > 0, stop, 0), other=-1)
    return tl.where(positions < tl.where(depth > 0, 0, stop), positions.to(tl.int32), rows)


@triton.jit
def _load_rows(words: tl.tensor, pairs: tl.tensor, rows: tl.tensor, n_words: tl.tensor) -> tl.tuple:
    word = tl.load(words + rows.to(tl.int64) * n_words, mask=rows >= 0, other=0)
    return word, tl.load(pairs + rows, mask=rows >= 0, other=0)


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
    stops = tl.load(layout.node_of(tree, parents) + layout.LIST_STOP, mask=parents < (1 << depth), other=0)
    n_listed = tl.load(layout.node_of(tree, first_parent) + layout.LIST_SIZE)

    # A row of fewer than four words leaves lanes for further rows, which get cells of their own.
    lane, row_words = tl.arange(0, _LANES), tl.minimum(n_words, 4)
    step, lane_row = _LANES // row_words, lane // row_words
    words += group * 4 + lane % row_words
    pairs += output * row_capacity
    listed += output * list_capacity
    share_size = tl.cdiv(tl.cdiv(n_listed, step), tl.num_programs(1)) * step
    position = share * share_size
    end = tl.minimum(position + share_size, n_listed)

    cells = _cells.open_many(stand_in)
    for first_cell in range(0, 3 * _PLANE, _LANES):
        _cells.write(cells, first_cell + lane, tl.zeros([_LANES], tl.uint32))
    tl.debug_barrier()
    while position < end:
        # The first node whose rows end after this position.
        parent = tl.min(tl.where(position < stops, stops << 16 | parents, _NO_NODE)).to(tl.int32) & 0xFFFF
        position = tl.maximum(position, tl.load(layout.node_of(tree, parent) + layout.LIST_START))
        stop = tl.minimum(tl.load(layout.node_of(tree, parent) + layout.LIST_STOP), end)
        slot = parent + layout.FIRST_BUILT
        histogram = layout.histogram_of(histograms, output, slot, group * 32, n_places, n_features)
        # Loads run ahead of the additions: the list by two steps, and the rows by one.
        rows = _listed_rows(listed, position + lane_row, stop, depth)
        word, pair = _load_rows(words, pairs, rows, n_words)
        rows = _listed_rows(listed, position + step + lane_row, stop, depth)
        n_steps = 0
        while position < stop:
            next_word, next_pair = _load_rows(words, pairs, rows, n_words)
            rows = _listed_rows(listed, position + 2 * step + lane_row, stop, depth)
            _add_word(cells, word, pair)
            word, pair, position, n_steps = next_word, next_pair, position + step, n_steps + 1
            if (position >= stop) | (n_steps % _STEPS_BETWEEN_FLUSHES == 0):
                least_count = tl.where(position >= stop, 1, _HALF_FULL)
                _flush(cells, histogram, least_count, row_words * 8, n_features - group * 32)
        position = stop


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
