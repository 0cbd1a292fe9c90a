"""The start of a round: derivatives rounded to integers, the bag, and every row back at the root."""

import triton
import triton.language as tl

from screening_plugins.engines._protocol import MAX_GRADIENT, MIN_EXPONENT
from triton_backend import _layout as layout
from triton_backend._launch import Launch, count_processors, kernel
from triton_backend._losses import GIVEN, SOFTMAX, weighted_derivatives
from triton_backend._workspace import Workspace

_BLOCK = 512
_PROGRAMS_A_PROCESSOR = 8
_MIN_PEAK, _MAX_PEAK = tl.constexpr(2.0**MIN_EXPONENT), tl.constexpr(MAX_GRADIENT)
# Adding this rounds half to even, and leaves the integer in the low bits.
_ROUNDER = tl.constexpr(1.5 * 2.0**52)


@triton.jit
def _unit(peak: tl.tensor, settings: tl.tensor) -> tl.tensor:
    """The least power of two that leaves the peak under 2^bits of it."""
    exponent = layout.at_least(layout.load_float(peak), _MIN_PEAK).to(tl.int64, bitcast=True) >> 52
    exponent += 1 - tl.load(settings + layout.UNIT_BITS).to(tl.int64)
    return (exponent << 52).to(tl.float64, bitcast=True)


@triton.jit
def _in_units(values: tl.tensor, unit: tl.tensor) -> tl.tensor:
    """Diverged values become 0, so that later kernels stay in bounds until the host sees the peak."""
    scaled = tl.where(tl.abs(values) <= _MAX_PEAK, values * (1 / unit), 0)
    return (scaled + _ROUNDER).to(tl.int64, bitcast=True).to(tl.int32).to(tl.int64)


@kernel
def gradients_kernel(
    margins: tl.tensor,
    normalizers: tl.tensor,
    given: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    pairs: tl.tensor,
    places: tl.tensor,
    trees: tl.tensor,
    settings: tl.tensor,
    clock: tl.tensor,
    row_capacity: tl.int64,
    n_train: tl.int32,
    n_rows: tl.int64,
    n_places: tl.int32,
    LOSS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    output = tl.program_id(1)
    tree, first = layout.tree_of(trees, output, n_places), output * row_capacity
    gradient_unit = _unit(tree + layout.GRADIENT_PEAK, settings)
    hessian_unit = _unit(tree + layout.HESSIAN_PEAK, settings)
    key = layout.draw(layout.draw(tl.load(settings + layout.SEED).to(tl.int64), 1), tl.load(clock) + 1)
    cutoff = tl.load(settings + layout.BAG_CUTOFF).to(tl.int64)
    if tl.program_id(0) == 0:
        tl.store(tree + layout.KEY, layout.draw(key, -1 - output).to(tl.int64))
        layout.store_float(tree + layout.GRADIENT_UNIT, gradient_unit)
        layout.store_float(tree + layout.HESSIAN_UNIT, hessian_unit)

    zeros = tl.zeros([BLOCK], tl.int64)
    counts, gradients, hessians, high_squares, low_squares = zeros, zeros, zeros, zeros, zeros
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, n_rows, tl.num_programs(0) * BLOCK):
        rows = start + tl.arange(0, BLOCK).to(tl.int64)
        trains = rows < n_train
        if LOSS == GIVEN:
            gradient = tl.load(given + 2 * first + rows)
            hessian = tl.load(given + 2 * first + row_capacity + rows)
        else:
            margin = tl.load(margins + first + rows)
            if LOSS == SOFTMAX:
                margin -= tl.load(normalizers + rows)
            gradient, hessian = weighted_derivatives(margin, output, rows, trains, y, weights, settings, LOSS)
        gradient, hessian = _in_units(gradient, gradient_unit), _in_units(hessian, hessian_unit)
        in_bag = trains & (layout.draw(key, rows).to(tl.int64) < cutoff)
        tl.store(pairs + first + rows, layout.pack_pair(gradient, hessian, in_bag))
        tl.store(places + first + rows, tl.where(in_bag, 1, 1 + layout.OUT_OF_BAG), mask=rows < n_rows)
        gradient = tl.where(in_bag, gradient, 0)
        counts += in_bag.to(tl.int64)
        gradients += gradient
        hessians += tl.where(in_bag, hessian, 0)
        high_squares += gradient * gradient >> layout.GRADIENT_BITS
        low_squares += gradient * gradient & (layout.GRADIENT_LIMIT - 1)

    root = layout.node_of(tree, 1)
    tl.atomic_add(root + layout.COUNT, tl.sum(counts), sem="relaxed")
    tl.atomic_add(root + layout.GRADIENT, tl.sum(gradients), sem="relaxed")
    tl.atomic_add(root + layout.HESSIAN, tl.sum(hessians), sem="relaxed")
    tl.atomic_add(tree + layout.HIGH_SQUARES, tl.sum(high_squares), sem="relaxed")
    tl.atomic_add(tree + layout.LOW_SQUARES, tl.sum(low_squares), sem="relaxed")


def round_gradients(space: Workspace) -> Launch:
    growth = space.growth
    resident = _PROGRAMS_A_PROCESSOR * count_processors(space.margins.device)
    n_programs = min(triton.cdiv(space.n_rows, _BLOCK), triton.cdiv(resident, growth.n_outputs))
    inputs = space.margins, space.normalizers, space.given, *space.targets[0]
    arrays = growth.pairs, growth.places, growth.trees, growth.settings, space.clock
    sizes = growth.row_capacity, space.n_train, space.n_rows, growth.n_places
    arguments = *inputs, *arrays, *sizes, space.loss_code, _BLOCK
    return Launch(gradients_kernel, (n_programs, growth.n_outputs, 1), arguments)
