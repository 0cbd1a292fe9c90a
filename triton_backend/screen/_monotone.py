"""The copy of `engines._numpy_constraints.clamp_outputs`, for a heap with a lane a place."""

import triton
import triton.language as tl

from triton_backend.screen import _heap as heap


@triton.jit
def _clip(values: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, low), high)


@triton.jit
def clamp_outputs(outputs: tl.tensor, directions: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    """Each constrained split gets a pivot, and its two subtrees must stay on either side of it."""
    places = tl.arange(0, outputs.shape[0])
    left, right = heap.of_child(outputs, 0), heap.of_child(outputs, 1)
    lower, upper = tl.where(directions > 0, left, right), tl.where(directions > 0, right, left)
    # 1 for a child that must stay above its parent's pivot, and -1 for one that must stay below.
    side = heap.of_parent(directions) * (2 * (places & 1) - 1)
    ceiling = tl.full(outputs.shape, float("inf"), tl.float64)
    floor = -ceiling
    for _ in range(max_depth):
        low, high = _clip(lower, floor, ceiling), _clip(upper, floor, ceiling)
        pivot = heap.of_parent(tl.where(low <= high, (low + high) / 2, _clip(outputs, high, low)))
        floor = tl.where(side > 0, pivot, heap.of_parent(floor))
        ceiling = tl.where(side < 0, pivot, heap.of_parent(ceiling))
    return _clip(outputs, floor, ceiling)
