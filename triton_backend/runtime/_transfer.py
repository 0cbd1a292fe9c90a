"""Arrays and tables as tensors on a device. What is there already is used where it lies."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from screening_plugins.data._table import Table

_BLOCK_CELLS = 2**22  # a host table goes up in blocks, and never exists on the device as floats
_MAX_STAGERS = 8  # threads that copy blocks to pinned memory; one fills a tenth of the bus
_EXACT_CODES = 2**24  # float32 tells this many categories apart


def as_tensor(values: Any) -> torch.Tensor:
    """A torch or CuPy array as a tensor over the same memory. DLPack waits for the stream that filled it."""
    if isinstance(values, torch.Tensor):
        return values.detach()
    if min(values.__cuda_array_interface__.get("strides") or [0]) < 0:
        values = values.copy()  # a tensor cannot run backwards
    return torch.from_dlpack(values)


def as_floats(values: torch.Tensor) -> torch.Tensor:
    """As float32 if that holds every value of their type, and otherwise as float64."""
    return values.float() if values.element_size() < 4 or values.dtype == torch.float32 else values.double()


def to_device(values: Any, device: torch.device) -> torch.Tensor:
    if not isinstance(values, np.ndarray):
        return as_tensor(values).to(device).contiguous()
    if values.flags.behaved and values.dtype.isnative and min(values.strides, default=0) >= 0:
        staged = _pinned(values.shape, values.dtype, device).copy_(torch.from_numpy(values))  # in threads
    else:
        staged = _pinned_copy(values, device)
    return staged.to(device, non_blocking=True)


def start_download(*tensors: torch.Tensor) -> Callable[[], list[np.ndarray]]:
    """Copy tensors as the work queued so far leaves them. The result waits for no later work."""
    copies = [tensor.to("cpu", non_blocking=True, copy=True) for tensor in tensors]
    done = torch.cuda.current_stream().record_event() if tensors[0].is_cuda else None

    def finish() -> list[np.ndarray]:
        if done is not None:
            done.synchronize()
        return [copy.numpy() for copy in copies]

    return finish


def as_matrix(table: Table, device: torch.device) -> torch.Tensor:
    """A whole table as real numbers, with NaN for missing ones. A host table's categories are codes."""
    if table.device is None:
        return _staged(table, device).to(device, non_blocking=True)
    matrix = as_tensor(table.device)
    if matrix.is_complex():
        raise ValueError("Complex data not supported, but X is complex.")
    if matrix.layout != torch.strided:
        raise ValueError("X is a sparse tensor. Pass X.to_dense(), or a SciPy sparse matrix.")
    if table.stored is None:
        return matrix.to(device)
    return torch.column_stack(
        [as_floats(matrix.to(device)), *(to_device(one, device) for one in table.stored)]
    )


def category_codes(table: Table, column: int, device: torch.device) -> torch.Tensor:
    """Of a table on the GPU. A missing or unseen value gets the code after the last."""
    cells = as_tensor(table.device)[:, column].to(device, torch.float64).contiguous()
    categories = to_device(np.array([*table.schema.categories[column], np.nan], np.float64), device)
    codes = torch.searchsorted(categories[:-1], cells)
    return codes.where(categories[codes] == cells, len(categories) - 1)


def is_in_place(table: Table) -> bool:
    return table.device is not None and table.stored is None


def row_blocks(table: Table, device: torch.device) -> Iterator[tuple[slice, torch.Tensor]]:
    """A table that is one matrix on the GPU is one block."""
    step = max(table.n_rows if is_in_place(table) else _BLOCK_CELLS // table.n_columns, 1)
    blocks = [slice(first, min(first + step, table.n_rows)) for first in range(0, table.n_rows, step)]
    if len(blocks) <= 1 or table.device is not None:
        yield from ((rows, as_matrix(table.take(rows) if blocks[1:] else table, device)) for rows in blocks)
        return
    if table.sparse is not None:
        table = Table(table.schema, table.n_rows, sparse=table.sparse.tocsr())
    n_stagers = min(torch.get_num_threads(), _MAX_STAGERS)
    with ThreadPoolExecutor(n_stagers) as pool:
        for first in range(0, len(blocks), n_stagers):
            some = blocks[first : first + n_stagers]
            staged = pool.map(lambda rows: _staged(table.take(rows), device), some)
            for rows, block in zip(some, staged, strict=True):
                yield rows, block.to(device, non_blocking=True)


def _staged(table: Table, device: torch.device) -> torch.Tensor:
    """A host table in pinned memory, by rows or by columns as it came."""
    if table.sparse is not None:
        return _pinned_copy(table.sparse.toarray(), device)
    if table.matrix is not None and table.matrix.strides[0] >= table.matrix.strides[1]:
        return _pinned_copy(table.matrix, device)
    columns = [table.column(feature) for feature in range(table.n_columns)]
    staging = _pinned((table.n_columns, table.n_rows), _common_type(table, columns), device)
    np.stack(columns, out=staging.numpy(), casting="unsafe")
    return staging.T


def _common_type(table: Table, columns: list[np.ndarray]) -> np.dtype:
    categories = table.schema.categories
    numeric = {values.dtype for index, values in enumerate(columns) if index not in categories}
    many_levels = max(map(len, categories.values()), default=0) > _EXACT_CODES
    return np.result_type(np.float64 if many_levels else np.float32, *numeric)


def _pinned_copy(values: np.ndarray, device: torch.device) -> torch.Tensor:
    staging = _pinned(values.shape, values.dtype, device)
    staging.numpy()[...] = values
    return staging


def _pinned(shape: tuple[int, ...], dtype: np.dtype, device: torch.device) -> torch.Tensor:
    """Pinned memory uploads several times faster, and while the host fills the next block."""
    return torch.empty(shape, dtype=getattr(torch, dtype.name), pin_memory=device.type == "cuda")
