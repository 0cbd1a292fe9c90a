"""The total loss of some rows, in parts: float atomics would add in an order that changes between runs."""

import torch
import triton
import triton.language as tl

from triton_backend.losses._formulas import formula_of, log_sum_exp
from triton_backend.losses._targets import Targets
from triton_backend.runtime._launch import Launch, await_previous, is_given, kernel

_BLOCK = 256


@kernel
def evaluate_kernel(
    margins: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    constants: tl.tensor,
    n_started: tl.tensor,
    totals: tl.tensor,
    output_stride: tl.int64,
    y_stride: tl.int64,
    n_outputs: tl.int32,
    n_rows: tl.int64,
    n_slots: tl.int32,
    n_parts: tl.int32,
    FORMULA: tl.constexpr,
    SOFTMAX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    await_previous()
    output, total = tl.program_id(1), tl.zeros([BLOCK], tl.float64)
    parameter = tl.load(constants + 3 * output)
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, n_rows, tl.num_programs(0) * BLOCK):
        lanes = start + tl.arange(0, BLOCK).to(tl.int64)
        rows = tl.minimum(lanes, n_rows - 1)
        target = tl.load(y + output * y_stride + rows)
        if SOFTMAX:
            margin = tl.load(margins + target.to(tl.int64) * output_stride + rows)
            margin -= log_sum_exp(margins + rows, output_stride, n_outputs)
            target = tl.full([BLOCK], 1, tl.float64)
        else:
            margin = tl.load(margins + output * output_stride + rows)
        values = FORMULA(margin, target, parameter, parameter)[0]
        total += tl.where(lanes < n_rows, values * tl.load(weights + rows, is_given(weights), 1), 0)
    slot = (tl.load(n_started) - 1) % n_slots * tl.num_programs(1) + output
    tl.store(totals + slot * n_parts + tl.program_id(0), tl.sum(total))


def evaluate_loss(
    margins: torch.Tensor, targets: Targets, n_started: torch.Tensor, totals: torch.Tensor
) -> Launch:
    """Rounds, which `n_started` counts, take the slots of `totals` in turn."""
    n_slots, n_losses, n_parts = totals.shape
    arrays = margins, targets.y, targets.weights, targets.constants, n_started, totals
    sizes = margins.stride(0), targets.y.stride(0), *margins.shape, n_slots, n_parts
    constants = formula_of(targets.loss), targets.loss.couples_outputs, _BLOCK
    n_programs = min(triton.cdiv(margins.shape[1], _BLOCK), n_parts)
    return Launch(evaluate_kernel, (n_programs, n_losses, 1), (*arrays, *sizes, *constants), 8)
