"""Sending every row one level down, and listing the rows whose histograms the next level builds.

Rows stay where they are, each with its place, so that all passes over them read memory in order. Only the
bag's rows in the smaller child of each split are listed. Their order varies from run to run; integer sums
do not. The list holds their derivatives too, which spares the histogram half of its scattered reads.
"""

import triton
import triton.language as tl

from triton_backend.runtime import _cells, _loads
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, kernel
from triton_backend.runtime._workspace import Growth

_N_WARPS = 8
_THREADS = tl.constexpr(32 * _N_WARPS)
_N_NODES = tl.constexpr(2**layout.MAX_DEPTH // 4)  # of the last level that lists rows
_N_CELLS = _N_NODES + 32  # and a spare one for each lane of a warp


@triton.jit
def _reserve(cells: tl.tensor, first_node: tl.tensor, n_nodes: tl.tensor, index: tl.tensor) -> tl.tensor:
    """A free position in the list of each row's node, at one global atomic a program and node."""
    _cells.empty(cells, _N_NODES, _THREADS)
    tl.debug_barrier()
    rank = _cells.add(cells, index, tl.full(index.shape, 1, tl.uint32))
    tl.debug_barrier()
    for first in range(0, n_nodes, _THREADS):
        nodes = first + tl.arange(0, _THREADS)
        n_rows = _cells.read(cells, nodes).to(tl.int64)
        cursors = first_node + nodes * layout.RECORD_SIZE + layout.LIST_CURSOR
        start = tl.atomic_add(cursors, n_rows, mask=n_rows > 0, sem="relaxed")
        _cells.write(cells, nodes, start.to(tl.uint32))
    tl.debug_barrier()
    return _cells.read(cells, index) + rank


@kernel
def partition_kernel(
    bins: tl.tensor,
    places: tl.tensor,
    pairs: tl.tensor,
    listed: tl.tensor,
    listed_pairs: tl.tensor,
    trees: tl.tensor,
    routes: tl.tensor,
    sets: tl.tensor,
    stand_in: tl.tensor,
    row_capacity: tl.int64,
    list_capacity: tl.int64,
    stride: tl.int32,
    n_places: tl.int32,
    depth: tl.int32,
    has_categories: tl.int32,
    BY_COLUMN: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    await_previous()
    output, first_row, lane = tl.program_id(1), tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    places, routes = places + (output * row_capacity + first_row), routes + output * n_places
    entry, out_of_bag = _loads.read_small(places + lane, True), layout.out_of_bag(places).to(tl.uint32)
    _cells.sync_warp()  # or the assembler would put off some reads until others have come back
    place = layout.place_of(entry, places)
    route = tl.load(routes + place).to(tl.uint32)
    _cells.sync_warp()
    moves, feature = route != 0, route >> layout.FEATURE_SHIFT  # counted from 1
    if BY_COLUMN:
        cells = bins + (first_row - stride) + lane + feature.to(tl.int64) * stride.to(tl.uint32).to(tl.int64)
    else:
        cells = bins + (first_row * stride - 1) + (lane * stride + feature.to(tl.int32))
    row_bin = _loads.read_small(cells, moves)
    if has_categories != 0:
        sets += output * n_places * layout.SET_WORDS
        word = tl.load(sets + (place * layout.SET_WORDS + (row_bin >> 5 & 7))).to(tl.uint32)
        side = ~(word >> (row_bin & 31)) & 1
    else:
        is_above = row_bin > (route >> layout.THRESHOLD_SHIFT & 255)
        side = tl.where(row_bin == 0, route >> layout.MISSING_SHIFT & 1, is_above.to(tl.uint32))
    tl.store(places + lane, entry + place + side, mask=moves)
    if (4 << depth) < n_places:
        # Rows that are not listed are counted too, in spare cells, which is quicker than to branch.
        is_listed = moves & (((entry & out_of_bag) | (side ^ route) & 1) == 0)
        index = tl.where(is_listed, place.to(tl.int32) - (1 << depth), (lane & 31) + _N_NODES)
        pairs += output * row_capacity + first_row
        pair = tl.load(pairs + lane, is_listed, eviction_policy="evict_first")
        first_node = layout.node_of(layout.tree_of(trees, output, n_places), 1 << depth)
        positions = _reserve(_cells.open_few(stand_in, _N_CELLS), first_node, 1 << depth, index)
        tl.store(listed + output * list_capacity + positions, first_row.to(tl.int32) + lane, index < _N_NODES)
        tl.store(listed_pairs + output * list_capacity + positions, pair, index < _N_NODES)


def partition_rows(growth: Growth, depth: int) -> Launch:
    by_column, block = growth.bins.stride(0) == 1, 2048 if growth.is_large else 1024
    rows, lists = (growth.bins, growth.places, growth.pairs), (growth.listed, growth.listed_pairs)
    arrays = *rows, *lists, growth.trees, growth.routes, growth.sets, _cells.stand_in(_N_CELLS.value)
    sizes = growth.row_capacity, growth.listed.shape[1], growth.bins.stride(int(by_column)), growth.n_places
    arguments = *arrays, *sizes, depth, int(growth.has_categories), by_column, block
    return Launch(partition_kernel, (growth.row_capacity // block, growth.n_outputs, 1), arguments, _N_WARPS)
