"""Each column's least and greatest value, ignoring NaN, in one pass and without a copy."""

import torch
import triton
import triton.language as tl

from triton_backend.runtime._launch import Launch, count_processors, kernel

_ROWS, _COLUMNS = 64, 32


@kernel
def extremes_kernel(
    matrix: tl.tensor,
    parts: tl.tensor,
    n_rows: tl.int64,
    n_columns: tl.int32,
    row_stride: tl.int64,
    column_stride: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    share, columns = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    least = tl.full([COLUMNS, ROWS], float("inf"), tl.float64)
    greatest = -least
    for first in range(share.to(tl.int64) * ROWS, n_rows, tl.num_programs(1) * ROWS):
        # Past the end, the last row and column are read again, which changes no extreme.
        rows = tl.minimum(first + tl.arange(0, ROWS).to(tl.int64), n_rows - 1)
        offsets = tl.minimum(columns, n_columns - 1)[:, None] * column_stride + rows[None, :] * row_stride
        values = tl.load(matrix + offsets).to(tl.float64)
        least, greatest = (
            tl.where(values < least, values, least),
            tl.where(values > greatest, values, greatest),
        )
    parts += share.to(tl.int64) * 2 * n_columns + columns
    tl.store(parts, tl.min(least, 1), columns < n_columns)
    tl.store(parts + n_columns, -tl.max(greatest, 1), columns < n_columns)


def scan_extremes(matrix: torch.Tensor) -> tuple[Launch, torch.Tensor]:
    """A launch, and what it fills: for some shares of the rows, the least values and the negated greatest."""
    n_groups = triton.cdiv(matrix.shape[1], _COLUMNS)
    n_shares = min(
        triton.cdiv(len(matrix), _ROWS), triton.cdiv(4 * count_processors(matrix.device), n_groups)
    )
    parts = torch.empty((n_shares, 2, matrix.shape[1]), dtype=torch.float64, device=matrix.device)
    arguments = matrix, parts, *matrix.shape, *matrix.stride(), _ROWS, _COLUMNS
    return Launch(extremes_kernel, (n_groups, n_shares, 1), arguments, 8), parts
