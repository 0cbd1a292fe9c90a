"""The sums over each leaf's rows that a rule needs and histograms do not hold.

A row in the bag adds the high and low halves of its squared gradient; any other adds its gradient and
hessian. So each leaf has two tallies of two sums. A program keeps their low words and their carries in shared
memory, in as many copies as fit, since additions to one cell wait for each other.
"""

import triton
import triton.language as tl

from triton_backend.runtime import _cells
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, count_processors, kernel
from triton_backend.runtime._workspace import Workspace

_BLOCK, _N_WARPS = 2048, 16
_THREADS = tl.constexpr(32 * _N_WARPS)
_PLANE = tl.constexpr(2048)
_PROGRAMS_A_PROCESSOR = 3
_MAX_ROWS = 2**19  # a program; their carries then fit in 16 bits


@triton.jit
def _addends(pair: tl.tensor) -> tl.tuple:
    """Two values, of which only the first can be negative, and 1 for a row out of the bag."""
    shifted, hessian, in_bag = layout.unpack_pair(pair)
    gradient = shifted.to(tl.int32) - layout.GRADIENT_LIMIT
    square = gradient.to(tl.int64) * gradient.to(tl.int64)
    first = tl.where(in_bag != 0, (square >> layout.GRADIENT_BITS).to(tl.int32), gradient)
    second = tl.where(in_bag != 0, (square & (layout.GRADIENT_LIMIT - 1)).to(tl.uint32), hessian)
    return first, second, 1 - in_bag.to(tl.int32)


@triton.jit
def _add(cells: tl.tensor, index: tl.tensor, first: tl.tensor, second: tl.tensor) -> None:
    """The third plane counts the first sum's carries, less its borrows, above those of the second."""
    word = first.to(tl.uint32, bitcast=True)
    first_wraps = _cells.add(cells, index, word) + word < word
    second_wraps = _cells.add(cells, index + _PLANE, second) + second < second
    carries = ((first_wraps.to(tl.int32) + (first >> 31)) << 16) + second_wraps.to(tl.int32)
    _cells.add_where(cells, index + 2 * _PLANE, carries.to(tl.uint32, bitcast=True), carries != 0)


@triton.jit
def _flush(cells: tl.tensor, sums: tl.tensor, n_tallies: tl.tensor, n_copies: tl.tensor) -> None:
    for first_tally in range(0, n_tallies, _THREADS):
        tallies = first_tally + tl.arange(0, _THREADS)
        first, second = tl.zeros([_THREADS], tl.int64), tl.zeros([_THREADS], tl.int64)
        for copy in range(n_copies):
            index = tl.minimum(tallies, n_tallies - 1) * n_copies + ((copy + tallies) & (n_copies - 1))
            carries = _cells.read(cells, index + 2 * _PLANE).to(tl.int32, bitcast=True).to(tl.int64)
            first += _cells.read(cells, index).to(tl.int64) + (carries >> 16 << 32)
            second += _cells.read(cells, index + _PLANE).to(tl.int64) + ((carries & 0xFFFF) << 32)
        tl.atomic_add(sums + 2 * tallies, first, (tallies < n_tallies) & (first != 0), "relaxed")
        tl.atomic_add(sums + 2 * tallies + 1, second, (tallies < n_tallies) & (second != 0), "relaxed")


@kernel
def leaves_kernel(
    pairs: tl.tensor,
    places: tl.tensor,
    leaf_sums: tl.tensor,
    stand_in: tl.tensor,
    row_capacity: tl.int64,
    n_train: tl.int64,
    max_depth: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    await_previous()
    part, share, output = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    n_tallies = tl.minimum(2 << max_depth, _PLANE)
    n_copies = tl.minimum(_PLANE // n_tallies, 32)
    cells = _cells.open_few(stand_in, 3 * _PLANE)
    _cells.empty(cells, 3 * _PLANE, _THREADS)
    tl.debug_barrier()
    for start in range(share.to(tl.int64) * BLOCK, n_train, tl.num_programs(1) * BLOCK):
        rows = start + tl.arange(0, BLOCK).to(tl.int64)
        place = layout.place_of(tl.load(places + output * row_capacity + rows), places).to(tl.int32)
        first, second, is_held = _addends(tl.load(pairs + output * row_capacity + rows))
        tally = 2 * layout.first_leaf(place, max_depth) + is_held
        counts = (rows < n_train) & (tally // _PLANE == part)
        index = tally % _PLANE * n_copies + (tl.arange(0, BLOCK) & (n_copies - 1))
        _add(cells, index, tl.where(counts, first, 0), tl.where(counts, second, 0))
    tl.debug_barrier()
    _flush(cells, leaf_sums + 2 * ((output << (max_depth + 1)) + part * _PLANE), n_tallies, n_copies)


def sum_leaves(space: Workspace) -> Launch:
    """A tree with more tallies than a plane has cells is summed in parts."""
    growth, n_parts = space.growth, triton.cdiv(space.growth.n_places, _PLANE.value)
    resident = _PROGRAMS_A_PROCESSOR * count_processors(space.device) // (n_parts * growth.n_outputs)
    n_shares = min(max(resident, triton.cdiv(space.n_train, _MAX_ROWS)), triton.cdiv(space.n_train, _BLOCK))
    arrays = growth.pairs, growth.places, space.leaf_sums, _cells.stand_in(3 * _PLANE.value)
    arguments = *arrays, growth.row_capacity, space.n_train, growth.max_depth, _BLOCK
    return Launch(leaves_kernel, (n_parts, n_shares, growth.n_outputs), arguments, _N_WARPS)
