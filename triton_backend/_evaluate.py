"""An evaluation set's loss after a round. Its rows follow the training rows, and were routed with them."""

import triton
import triton.language as tl

from triton_backend import _layout as layout
from triton_backend._launch import Launch, kernel
from triton_backend._losses import SOFTMAX, loss_values
from triton_backend._workspace import LOSS_PARTS, Workspace

_BLOCK = 1024


@kernel
def evaluate_kernel(
    margins: tl.tensor,
    normalizers: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    settings: tl.tensor,
    clock: tl.tensor,
    parts: tl.tensor,
    row_capacity: tl.int64,
    first_row: tl.int64,
    n_rows: tl.int64,
    n_slots: tl.int32,
    slot_stride: tl.int32,
    LOSS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    parameter, total = tl.load(settings + layout.LOSS_PARAMETER), tl.zeros([BLOCK], tl.float64)
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, n_rows, tl.num_programs(0) * BLOCK):
        rows = start + tl.arange(0, BLOCK).to(tl.int64)
        valid = rows < n_rows
        target = tl.load(y + rows, mask=valid, other=0)
        if LOSS == SOFTMAX:
            margin = tl.load(margins + target.to(tl.int64) * row_capacity + first_row + rows, valid, 0)
            margin -= tl.load(normalizers + first_row + rows, valid, 0)
        else:
            margin = tl.load(margins + first_row + rows, valid, 0)
        values = loss_values(margin, target, parameter, LOSS)
        if weights is not None:
            values *= tl.load(weights + rows, valid, 0)
        total += tl.where(valid, values, 0)
    # Each program keeps its own part, since the order of float atomics would change the sum between runs.
    tl.store(parts + (tl.load(clock) - 1) % n_slots * slot_stride + tl.program_id(0), tl.sum(total))


def evaluate_loss(space: Workspace, index: int) -> Launch:
    """Must follow the step that ends the round."""
    rows, parts = space.spans[index + 1], space.loss_parts[:, index]
    n_rows = rows.stop - rows.start
    arrays = space.margins, space.normalizers, *space.targets[index + 1], space.growth.settings, space.clock
    sizes = space.growth.row_capacity, rows.start, n_rows, len(parts), parts.stride(0)
    n_programs = min(max(triton.cdiv(n_rows, _BLOCK), 1), LOSS_PARTS)
    return Launch(evaluate_kernel, (n_programs, 1, 1), (*arrays, parts, *sizes, space.loss_code, _BLOCK), 8)
