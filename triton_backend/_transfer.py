"""Arrays and tables as tensors on a device. What is there already is used where it lies."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from screening_plugins.data._table import Table, exact_float_type

_BLOCK_CELLS = 2**22  # a host table goes up in blocks, and never exists on the device as floats
_EXACT_CODES = 2**24  # float32 tells this many categories apart


def as_tensor(values: Any) -> torch.Tensor:
    """A torch or CuPy array as a tensor over the same memory."""
    if isinstance(values, torch.Tensor):
        return values.detach()
    if min(values.__cuda_array_interface__.get("strides") or [0]) < 0:
        values = values.copy()  # a tensor cannot run backwards
    return torch.as_tensor(values)


def to_device(values: Any, device: torch.device) -> torch.Tensor:
    if not isinstance(values, np.ndarray):
        return as_tensor(values).to(device).contiguous()
    staging = _staging(values.shape, values.dtype, device)
    staging.numpy()[...] = values
    return staging.to(device, non_blocking=True)


def _staging(shape: tuple[int, ...], dtype: np.dtype, device: torch.device) -> torch.Tensor:
    """Pinned memory uploads several times faster, and while the host fills the next block."""
    return torch.empty(shape, dtype=getattr(torch, dtype.name), pin_memory=device.type == "cuda")


def as_matrix(table: Table, device: torch.device) -> torch.Tensor:
    """A whole table as real numbers, with NaN for missing ones and categories as their codes."""
    if table.device is not None:
        matrix = as_tensor(table.device)
        if matrix.is_complex():
            raise ValueError("Complex data not supported, but X is complex.")
        return matrix.to(device)
    if table.sparse is not None:
        return to_device(table.sparse.toarray(), device)
    if table.matrix is not None and not table.matrix.flags.f_contiguous:
        return to_device(table.matrix, device)
    columns = [table.column(feature) for feature in range(table.n_columns)]
    staging = _staging((table.n_columns, table.n_rows), _common_type(table, columns), device)
    np.stack(columns, out=staging.numpy(), casting="unsafe")
    return staging.to(device, non_blocking=True).T


def _common_type(table: Table, columns: list[np.ndarray]) -> np.dtype:
    categories = table.schema.categories
    numeric = {
        exact_float_type(values.dtype) for index, values in enumerate(columns) if index not in categories
    }
    many_levels = max(map(len, categories.values()), default=0) > _EXACT_CODES
    return np.result_type(np.float64 if many_levels else np.float32, *numeric)


def row_blocks(table: Table, device: torch.device) -> Iterator[tuple[slice, torch.Tensor]]:
    step = max(table.n_rows if table.device is not None else _BLOCK_CELLS // table.n_columns, 1)
    if table.sparse is not None:
        table = Table(table.schema, table.n_rows, sparse=table.sparse.tocsr())
    for first in range(0, table.n_rows, step):
        rows = slice(first, min(first + step, table.n_rows))
        yield rows, as_matrix(table if step >= table.n_rows else table.take(rows), device)
