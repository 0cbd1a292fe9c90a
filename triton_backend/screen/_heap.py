"""Walks over a tree that one program holds whole, with a lane for each place."""

import triton
import triton.language as tl

from triton_backend.runtime import _layout as layout


@triton.jit
def of_parent(values: tl.tensor) -> tl.tensor:
    return tl.gather(values, tl.arange(0, values.shape[0]) >> 1, 0)


@triton.jit
def of_child(values: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    """It means nothing at a leaf."""
    return tl.gather(values, (2 * tl.arange(0, values.shape[0]) + SIDE) % values.shape[0], 0)


@triton.jit
def of_children(values: tl.tensor) -> tl.tensor:
    return of_child(values, 0) + of_child(values, 1)


@triton.jit
def sum_levels(values: tl.tensor, is_split: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    """Give every split the total of its level."""
    for depth in range(max_depth):
        in_level = is_split & (tl.arange(0, values.shape[0]) >> depth == 1)
        values = tl.where(in_level, tl.sum(tl.where(in_level, values, 0)), values)
    return values


@triton.jit
def sum_leaves_below(by_leaf: tl.tensor, valid: tl.tensor, max_depth: tl.tensor) -> tl.tensor:
    """Give every node the total of the leaves below it. `by_leaf` is indexed by `layout.first_leaf`."""
    places = tl.where(valid, tl.arange(0, valid.shape[0]), 1)
    running = tl.cumsum(by_leaf, 0)
    last = (layout.first_leaf(places + 1, max_depth) - 1) & ((1 << max_depth) - 1)
    return tl.gather(running, last, 0) - tl.gather(running - by_leaf, layout.first_leaf(places, max_depth), 0)
