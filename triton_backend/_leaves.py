"""The two sums over each leaf's rows that a rule needs and histograms do not hold.

For the learned rule they are the gradient and hessian of the rows out of the bag. For the standardised rule
they are the high and low halves of the bag's squared gradients.
"""

import triton.language as tl

from triton_backend import _layout as layout
from triton_backend._launch import Launch, kernel
from triton_backend._rule import LEARNED
from triton_backend._workspace import LEAF_COPIES, Workspace

_BLOCK = 1024


@kernel
def leaves_kernel(
    pairs: tl.tensor,
    places: tl.tensor,
    leaf_sums: tl.tensor,
    row_capacity: tl.int64,
    n_train: tl.int32,
    n_places: tl.int32,
    RULE: tl.constexpr,
    COPIES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    output, rows = tl.program_id(1), tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    place = tl.load(places + output * row_capacity + rows).to(tl.int32) & (layout.OUT_OF_BAG - 1)
    shifted, hessian, in_bag = layout.unpack_pair(tl.load(pairs + output * row_capacity + rows))
    gradient = shifted.to(tl.int64) - layout.GRADIENT_LIMIT
    if RULE == LEARNED:
        counts, first, second = (in_bag == 0) & (rows < n_train), gradient, hessian.to(tl.int64)
    else:
        counts, first = in_bag != 0, gradient * gradient >> layout.GRADIENT_BITS
        second = gradient * gradient & (layout.GRADIENT_LIMIT - 1)
    # Atomics on one address wait for each other, so a large leaf's rows are spread over several copies.
    target = leaf_sums + (output * COPIES + rows % COPIES) * 2 * n_places + place
    tl.atomic_add(target, first, mask=counts, sem="relaxed")
    tl.atomic_add(target + n_places, second, mask=counts, sem="relaxed")


def sum_leaves(space: Workspace) -> Launch:
    growth = space.growth
    sizes = growth.row_capacity, space.n_train, growth.n_places
    arguments = growth.pairs, growth.places, space.leaf_sums, *sizes, growth.rule_kind, LEAF_COPIES, _BLOCK
    return Launch(leaves_kernel, (-(-space.n_train // _BLOCK), growth.n_outputs, 1), arguments, 8)
