"""Between rounds: the last tree is added, derivatives become integers, and rows go back to the root.

The units depend on the largest derivatives, which only this pass finds. So it rounds to the last round's
units, and is repeated in the few rounds in which they change.
"""

import triton
import triton.language as tl

from screening_plugins.boosting.engines._protocol import MAX_GRADIENT
from triton_backend.losses._formulas import formula_of, residual_scale
from triton_backend.losses._targets import LOSS_PARTS
from triton_backend.runtime import _cells, _loads
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, count_processors, is_given, kernel
from triton_backend.runtime._workspace import Workspace

_BLOCK, _N_WARPS, _PROGRAMS_A_PROCESSOR = 256, 8, 4
_MAX_PEAK, _LOSS_PARTS = tl.constexpr(MAX_GRADIENT), tl.constexpr(LOSS_PARTS)
# Adding this rounds half to even, and leaves the integer in the low bits.
_ROUNDER = tl.constexpr(1.5 * 2.0**52)


@triton.jit
def _in_units(values: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """Diverged values become 0, so that later kernels stay in bounds until the host sees the peak."""
    scaled = tl.where(tl.abs(values) <= _MAX_PEAK, values * scale, 0)
    return (scaled + _ROUNDER).to(tl.int64, bitcast=True).to(tl.int32).to(tl.int64)


@triton.jit
def _magnitude(values: tl.tensor) -> tl.tensor:
    """Magnitudes are ordered like their bits, and NaN comes last."""
    return values.to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF


@triton.jit
def _derivatives(
    margin: tl.tensor,
    y: tl.tensor,
    weight: tl.tensor,
    loss: tl.tuple,
    settings: tl.tensor,
    FORMULA: tl.constexpr,
) -> tl.tuple:
    _, gradient, hessian, bounded = FORMULA(margin, y, loss[0], loss[1])
    hessian = tl.where(tl.load(settings + layout.BOUNDED) != 0, bounded, hessian)
    return gradient * weight, hessian * tl.load(settings + layout.HESSIAN_SCALE) * weight


@triton.jit
def _parameter_and_scale(constants: tl.tensor, totals: tl.tensor, n_parts: tl.tensor) -> tl.tuple:
    parts = tl.arange(0, _LOSS_PARTS)
    total = tl.sum(tl.load(totals + tl.program_id(1) * n_parts + parts, parts < n_parts, 0))
    return tl.load(constants), residual_scale(
        tl.minimum(total * tl.load(constants + 1), tl.load(constants + 2))
    )


@kernel
def gradients_kernel(
    margins: tl.tensor,
    normalizers: tl.tensor,
    given: tl.tensor,
    outputs: tl.tensor,
    y: tl.tensor,
    y_bytes: tl.tensor,
    fits_bytes: tl.tensor,
    weights: tl.tensor,
    constants: tl.tensor,
    totals: tl.tensor,
    pairs: tl.tensor,
    places: tl.tensor,
    trees: tl.tensor,
    settings: tl.tensor,
    row_capacity: tl.int64,
    n_train: tl.int64,
    n_rows: tl.int64,
    y_stride: tl.int64,
    constants_stride: tl.int32,
    n_parts: tl.int32,
    n_places: tl.int32,
    repeats: tl.int32,
    adds_tree: tl.int32,
    FORMULA: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    await_previous()
    output = tl.program_id(1)
    tree, first = layout.tree_of(trees, output, n_places), output * row_capacity
    if (repeats != 0) & (tl.load(tree + layout.UNITS_CHANGED) == 0):
        return
    gradient_scale = 1 / layout.load_float(tree + layout.GRADIENT_UNIT)
    hessian_scale = 1 / layout.load_float(tree + layout.HESSIAN_UNIT)
    round_number = tl.load(tree + layout.N_STARTED) + 1 - repeats
    key = layout.draw(layout.draw(tl.load(settings + layout.SEED).to(tl.int64), 1), round_number)
    cutoff = tl.load(settings + layout.BAG_CUTOFF).to(tl.int64)
    if tl.program_id(0) == 0:
        tl.store(tree + layout.KEY, layout.draw(key, -1 - output).to(tl.int64))
    loss = _parameter_and_scale(constants + output * constants_stride, totals, n_parts)
    y, y_bytes = y + output * y_stride, y_bytes + output * y_stride
    as_bytes = layout.truth(tl.load(fits_bytes) != 0)

    zeros = tl.zeros([BLOCK], tl.int64)
    gradient_peak, hessian_peak, counts = zeros, zeros, tl.zeros([BLOCK], tl.int32)
    gradients, hessians, high_squares, low_squares = zeros, zeros, zeros, zeros
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, n_rows, tl.num_programs(0) * BLOCK):
        rows = start + tl.arange(0, BLOCK).to(tl.int64)
        trains = rows < n_train
        if given is not None:
            gradient = tl.load(given + 2 * first + rows)
            hessian = tl.load(given + 2 * first + row_capacity + rows)
        else:
            margin, target = tl.load(margins + first + rows), tl.load(y + rows, trains & ~as_bytes, 0)
            byte = _loads.read_small(y_bytes + rows, trains & as_bytes)
            entry = tl.load(places + first + rows, layout.truth((adds_tree != 0) & (normalizers is None)), 0)
            weight = tl.load(weights + rows, trains & is_given(weights), 1)
            _cells.sync_warp()  # or the assembler would put off some reads until others have come back
            target = tl.where(as_bytes, byte.to(tl.float64), target)
            if normalizers is not None:
                margin -= tl.load(normalizers + rows)
                target = (target == output.to(tl.float64)).to(tl.float64)
            elif adds_tree != 0:
                margin += layout.leaf_output(outputs + output * n_places, entry, places)
                tl.store(margins + first + rows, margin)
            gradient, hessian = _derivatives(margin, target, weight, loss, settings, FORMULA)
        gradient, hessian = tl.where(trains, gradient, 0), tl.where(trains, layout.at_least(hessian, 0), 0)
        gradient_peak = tl.maximum(gradient_peak, _magnitude(gradient))
        hessian_peak = tl.maximum(hessian_peak, _magnitude(hessian))
        gradient, hessian = _in_units(gradient, gradient_scale), _in_units(hessian, hessian_scale)
        in_bag = trains & (layout.draw(key, rows).to(tl.int64) < cutoff)
        tl.store(pairs + first + rows, layout.pack_pair(gradient, hessian, in_bag))
        tl.store(
            places + first + rows, tl.where(in_bag, 1, 1 + layout.out_of_bag(places)), mask=rows < n_rows
        )
        gradient = tl.where(in_bag, gradient, 0)
        counts += in_bag.to(tl.int32)
        gradients += gradient
        hessians += tl.where(in_bag, hessian, 0)
        high_squares += gradient * gradient >> layout.GRADIENT_BITS
        low_squares += gradient * gradient & (layout.GRADIENT_LIMIT - 1)

    root = layout.node_of(tree, 1)
    tl.atomic_max(tree + layout.GRADIENT_PEAK, tl.max(gradient_peak), sem="relaxed")
    tl.atomic_max(tree + layout.HESSIAN_PEAK, tl.max(hessian_peak), sem="relaxed")
    tl.atomic_add(root + layout.COUNT, tl.sum(counts).to(tl.int64), sem="relaxed")
    tl.atomic_add(root + layout.GRADIENT, tl.sum(gradients), sem="relaxed")
    tl.atomic_add(root + layout.HESSIAN, tl.sum(hessians), sem="relaxed")
    tl.atomic_add(tree + layout.HIGH_SQUARES, tl.sum(high_squares), sem="relaxed")
    tl.atomic_add(tree + layout.LOW_SQUARES, tl.sum(low_squares), sem="relaxed")


def round_gradients(space: Workspace, *, repeats: bool = False) -> Launch:
    """The pass that `repeats` follows `choose_units`, and does nothing unless the units have changed."""
    growth = space.growth
    resident = _PROGRAMS_A_PROCESSOR * count_processors(space.device)
    n_programs = min(triton.cdiv(space.n_rows, _BLOCK), triton.cdiv(resident, growth.n_outputs))
    train, totals = space.targets[0], space.train_totals
    inputs = (
        space.margins,
        space.normalizers,
        space.given,
        space.outputs,
        train.y,
        *train.as_bytes,
        train.weights,
    )
    arrays = train.constants, totals, growth.pairs, growth.places, growth.trees, growth.settings
    sizes = growth.row_capacity, space.n_train, space.n_rows, train.y.stride(0), train.constants.stride(0)
    flags = int(repeats), int(not repeats and not space.has_scale)
    arguments = (
        *inputs,
        *arrays,
        *sizes,
        totals.shape[2],
        growth.n_places,
        *flags,
        formula_of(space.loss),
        _BLOCK,
    )
    return Launch(gradients_kernel, (n_programs, growth.n_outputs, 1), arguments, _N_WARPS)
