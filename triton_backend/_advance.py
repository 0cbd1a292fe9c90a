"""Adding a round's trees to the margins, and finding the largest derivatives of the next round."""

import triton
import triton.language as tl

from triton_backend import _layout as layout
from triton_backend._launch import Launch, kernel
from triton_backend._losses import GIVEN, SOFTMAX, weighted_derivatives
from triton_backend._workspace import Workspace

_BLOCK = 1024


@triton.jit
def _raise_peak(peak: tl.tensor, values: tl.tensor) -> None:
    """Magnitudes are ordered like their bits, and NaN comes last. Few programs need the atomic."""
    largest = tl.max(values.to(tl.int64, bitcast=True) & 0x7FFFFFFFFFFFFFFF)
    if largest > tl.load(peak):
        tl.atomic_max(peak, largest, sem="relaxed")


@triton.jit
def _log_sum_exp(margins: tl.tensor, row_capacity: tl.tensor, n_outputs: tl.tensor) -> tl.tensor:
    largest = tl.load(margins)
    for output in range(1, n_outputs):
        largest = tl.maximum(largest, tl.load(margins + output * row_capacity))
    total = tl.zeros_like(largest)
    for output in range(n_outputs):
        total += tl.exp(tl.load(margins + output * row_capacity) - largest)
    return largest + tl.log(total)


@kernel
def advance_kernel(
    margins: tl.tensor,
    normalizers: tl.tensor,
    places: tl.tensor,
    outputs: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    trees: tl.tensor,
    settings: tl.tensor,
    row_capacity: tl.int64,
    n_train: tl.int32,
    n_outputs: tl.int32,
    n_places: tl.int32,
    LOSS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    margins += rows
    margin = tl.zeros([BLOCK], tl.float64)
    for output in range(n_outputs):
        place = tl.load(places + output * row_capacity + rows).to(tl.int32) & (layout.OUT_OF_BAG - 1)
        margin = tl.load(margins + output * row_capacity) + tl.load(outputs + output * n_places + place)
        tl.store(margins + output * row_capacity, margin)
    if LOSS == SOFTMAX:
        tl.debug_barrier()
        normalizer = _log_sum_exp(margins, row_capacity, n_outputs)
        tl.store(normalizers + rows, normalizer)
    if LOSS != GIVEN:
        for output in range(n_outputs):
            if LOSS == SOFTMAX:
                margin = tl.load(margins + output * row_capacity) - normalizer
            index = tl.cast(output, tl.int32)
            gradient, hessian = weighted_derivatives(
                margin, index, rows, rows < n_train, y, weights, settings, LOSS
            )
            tree = layout.tree_of(trees, index, n_places)
            _raise_peak(tree + layout.GRADIENT_PEAK, gradient)
            _raise_peak(tree + layout.HESSIAN_PEAK, hessian)


def advance_margins(space: Workspace) -> Launch:
    growth = space.growth
    arrays = space.margins, space.normalizers, growth.places, space.outputs, *space.targets[0], growth.trees
    sizes = growth.row_capacity, space.n_train, growth.n_outputs, growth.n_places
    arguments = *arrays, growth.settings, *sizes, space.loss_code, _BLOCK
    return Launch(advance_kernel, (growth.row_capacity // _BLOCK, 1, 1), arguments, 8)
