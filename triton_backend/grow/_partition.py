"""Sending every row one level down, and listing the rows whose histograms the next level builds.

Rows stay where they are, each with its place, so that all passes over them read memory in order. Only the
bag's rows in the smaller child of each split are listed. Their order varies from run to run; integer sums
do not.
"""

import triton
import triton.language as tl

from triton_backend.runtime import _cells
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, kernel
from triton_backend.runtime._workspace import Growth

_BLOCK, _N_WARPS = 2048, 8
_THREADS = tl.constexpr(32 * _N_WARPS)
_N_CELLS = tl.constexpr(2**layout.MAX_DEPTH // 4)  # the nodes of the last level that lists rows


@triton.jit
def _reserve(
    cells: tl.tensor, tree: tl.tensor, first_place: tl.tensor, places: tl.tensor, wanted: tl.tensor
) -> tl.tensor:
    """A free position in its node's list for each wanted row, at one global atomic a program and node."""
    lane = tl.arange(0, _THREADS)
    for first in range(0, first_place, _THREADS):
        _cells.write(cells, first + lane, tl.zeros([_THREADS], tl.uint32))
    tl.debug_barrier()
    index = tl.where(wanted, places - first_place, 0)
    rank = _cells.add_where(cells, index, tl.full(index.shape, 1, tl.uint32), wanted)
    tl.debug_barrier()
    for first in range(0, first_place, _THREADS):
        n_rows = _cells.read(cells, first + lane).to(tl.int64)
        cursors = layout.node_of(tree, first_place + first + lane) + layout.LIST_CURSOR
        start = tl.atomic_add(cursors, n_rows, mask=n_rows > 0, sem="relaxed")
        _cells.write(cells, first + lane, start.to(tl.uint32))
    tl.debug_barrier()
    return _cells.read(cells, index) + rank


@kernel
def partition_kernel(
    bins: tl.tensor,
    places: tl.tensor,
    listed: tl.tensor,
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
    output, first_row, lane = tl.program_id(1), tl.program_id(0).to(tl.int64) * BLOCK, tl.arange(0, BLOCK)
    places, routes = places + (output * row_capacity + first_row) + lane, routes + output * n_places
    state = tl.load(places).to(tl.int32)
    place = state & (layout.OUT_OF_BAG - 1)
    route = tl.load(routes + place)
    moves, feature = route != 0, layout.feature_of(route).to(tl.uint32).to(tl.int64)
    if BY_COLUMN:
        cells = bins + first_row + lane + feature * stride.to(tl.uint32).to(tl.int64)
    else:
        cells = bins + first_row * stride + (lane * stride + feature.to(tl.int32))
    row_bin = tl.load(cells, moves, 0).to(tl.int32)
    if has_categories != 0:
        word = tl.load(sets + ((output * n_places + place) * layout.SET_WORDS + (row_bin >> 5)))
        side = ~(word >> (row_bin & 31)) & 1
    else:
        is_above = row_bin > (route >> layout.THRESHOLD_SHIFT & 255)
        side = tl.where(row_bin == 0, route >> layout.MISSING_SHIFT & 1, is_above.to(tl.int32))
    tl.store(places, state + place + side, mask=moves)
    if (4 << depth) < n_places:
        wanted = moves & (state < layout.OUT_OF_BAG) & (side == (route & 1))
        tree = layout.tree_of(trees, output, n_places)
        positions = _reserve(_cells.open_few(stand_in, _N_CELLS), tree, 1 << depth, place, wanted)
        tl.store(listed + output * list_capacity + positions, first_row.to(tl.int32) + lane, mask=wanted)


def partition_rows(growth: Growth, depth: int) -> Launch:
    by_column = growth.bins.stride(0) == 1
    arrays = growth.bins, growth.places, growth.listed, growth.trees, growth.routes, growth.sets
    sizes = (
        growth.row_capacity,
        growth.listed.shape[1],
        growth.bins.stride(int(by_column)),
        growth.n_places,
        depth,
    )
    arguments = (
        *arrays,
        _cells.stand_in(_N_CELLS.value),
        *sizes,
        int(growth.has_categories),
        by_column,
        _BLOCK,
    )
    return Launch(partition_kernel, (growth.row_capacity // _BLOCK, growth.n_outputs, 1), arguments, _N_WARPS)
