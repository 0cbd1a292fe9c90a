"""The start of a round: the units that its derivatives are rounded to, which follow from the largest."""

import triton
import triton.language as tl

from screening_plugins.boosting.engines._protocol import MAX_GRADIENT, MIN_EXPONENT
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, kernel
from triton_backend.runtime._workspace import Workspace

_MIN_PEAK, _MAX_PEAK = tl.constexpr(2.0**MIN_EXPONENT), tl.constexpr(MAX_GRADIENT)


@triton.jit
def _unit(peak: tl.tensor, settings: tl.tensor) -> tl.tensor:
    """The bits of the least power of two that leaves the peak at most 2^bits of it."""
    exponent = (layout.at_least(peak, _MIN_PEAK).to(tl.int64, bitcast=True) - 1) >> 52
    return (exponent + 1 - tl.load(settings + layout.UNIT_BITS).to(tl.int64)) << 52


@kernel
def units_kernel(trees: tl.tensor, settings: tl.tensor, n_places: tl.int32) -> None:
    await_previous()
    tree = layout.tree_of(trees, tl.program_id(0), n_places)
    gradient_peak = layout.load_float(tree + layout.GRADIENT_PEAK)
    hessian_peak = layout.load_float(tree + layout.HESSIAN_PEAK)
    gradient_unit, hessian_unit = _unit(gradient_peak, settings), _unit(hessian_peak, settings)
    changed = gradient_unit != tl.load(tree + layout.GRADIENT_UNIT)
    changed |= hessian_unit != tl.load(tree + layout.HESSIAN_UNIT)
    n_started = tl.load(tree + layout.N_STARTED)
    tl.debug_barrier()
    tl.store(tree + layout.N_STARTED, n_started + 1)
    tl.store(
        tree + layout.IN_RANGE, ((gradient_peak <= _MAX_PEAK) & (hessian_peak <= _MAX_PEAK)).to(tl.int64)
    )
    tl.store(tree + layout.UNITS_CHANGED, changed.to(tl.int64))
    tl.store(tree + layout.GRADIENT_UNIT, gradient_unit)
    tl.store(tree + layout.HESSIAN_UNIT, hessian_unit)
    if changed:
        layout.clear_totals(tree)


def choose_units(space: Workspace) -> Launch:
    growth = space.growth
    return Launch(units_kernel, (growth.n_outputs, 1, 1), (growth.trees, growth.settings, growth.n_places), 1)
