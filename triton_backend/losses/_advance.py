"""Adding a round's trees to the margins, where the derivatives need more than one margin.

That is so for softmax, quantiles and a loss on the host. Otherwise the gradients kernel adds the tree itself.
"""

import triton.language as tl

from triton_backend.losses._formulas import log_sum_exp
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._launch import Launch, await_previous, kernel
from triton_backend.runtime._workspace import Workspace

_BLOCK = 512


@kernel
def advance_kernel(
    margins: tl.tensor,
    normalizers: tl.tensor,
    places: tl.tensor,
    outputs: tl.tensor,
    row_capacity: tl.int64,
    n_outputs: tl.int32,
    n_places: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    await_previous()
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    margins += rows
    for output in range(n_outputs):
        added = layout.leaf_output(
            outputs + output * n_places, tl.load(places + output * row_capacity + rows), places
        )
        tl.store(margins + output * row_capacity, tl.load(margins + output * row_capacity) + added)
    if normalizers is not None:
        tl.debug_barrier()
        tl.store(normalizers + rows, log_sum_exp(margins, row_capacity, n_outputs))


def advance_margins(space: Workspace) -> Launch:
    growth = space.growth
    arrays = space.margins, space.normalizers, growth.places, space.outputs
    arguments = *arrays, growth.row_capacity, growth.n_outputs, growth.n_places, _BLOCK
    return Launch(advance_kernel, (growth.row_capacity // _BLOCK, 1, 1), arguments, 8)
