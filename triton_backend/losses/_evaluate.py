"""The total loss of some rows, in parts: float atomics would add in an order that changes between runs."""

import torch
import triton
import triton.language as tl

from screening_plugins.losses import Loss, Softmax
from triton_backend.losses._formulas import formula_of, log_sum_exp
from triton_backend.runtime._launch import Launch, is_given, kernel
from triton_backend.runtime._workspace import Targets

_BLOCK = 256


@kernel
def evaluate_kernel(
    margins: tl.tensor,
    y: tl.tensor,
    weights: tl.tensor,
    parameter: tl.tensor,
    n_started: tl.tensor,
    parts: tl.tensor,
    output_stride: tl.int64,
    n_outputs: tl.int32,
    n_rows: tl.int64,
    n_slots: tl.int32,
    slot_stride: tl.int64,
    FORMULA: tl.constexpr,
    SOFTMAX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    total = tl.zeros([BLOCK], tl.float64)
    for start in range(tl.program_id(0).to(tl.int64) * BLOCK, n_rows, tl.num_programs(0) * BLOCK):
        lanes = start + tl.arange(0, BLOCK).to(tl.int64)
        rows = tl.minimum(lanes, n_rows - 1)
        target = tl.load(y + rows)
        if SOFTMAX:
            margin = tl.load(margins + target.to(tl.int64) * output_stride + rows)
            margin -= log_sum_exp(margins + rows, output_stride, n_outputs)
            target = tl.full([BLOCK], 1, tl.float64)
        else:
            margin = tl.load(margins + rows)
        values = FORMULA(margin, target, tl.load(parameter))[0]
        total += tl.where(lanes < n_rows, values * tl.load(weights + rows, is_given(weights), 1), 0)
    tl.store(parts + (tl.load(n_started) - 1) % n_slots * slot_stride + tl.program_id(0), tl.sum(total))


def evaluate_loss(
    loss: Loss,
    margins: torch.Tensor,
    targets: Targets,
    parameter: torch.Tensor,
    n_started: torch.Tensor,
    parts: torch.Tensor,
) -> Launch:
    """`parts` has a row for each of some rounds, which take them in turn. `n_started` counts the rounds."""
    sizes = margins.stride(0), *margins.shape, len(parts), parts.stride(0)
    constants = formula_of(loss), isinstance(loss, Softmax), _BLOCK
    arguments = margins, *targets, parameter, n_started, parts, *sizes, *constants
    n_programs = int(min(max(triton.cdiv(margins.shape[1], _BLOCK), 1), parts.shape[1]))
    return Launch(evaluate_kernel, (n_programs, 1, 1), arguments, 8)
