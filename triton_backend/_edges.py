"""Bin edges, found on the device: the copy of `data._bins.find_bins`. Only the edges come back to the host."""

import numpy as np
import torch

from screening_plugins.data import _bins
from screening_plugins.data._bins import Bins
from screening_plugins.data._table import Table
from triton_backend._extremes import scan_extremes
from triton_backend._transfer import as_matrix, row_blocks, to_device

_SORTED_CELLS = 2**21  # at a time, as choosing cuts takes some 50 bytes a cell


def find_bins(table: Table, max_bins: int, device: torch.device) -> Bins:
    if table.sparse is not None:
        return _bins.find_bins(table, max_bins)  # its sample would be dense
    sample = _sample(table, device)
    step = max(_SORTED_CELLS // len(sample), 1)
    edges = [found for columns in sample.T.split(step) for found in _numeric_edges(columns, max_bins)]
    for feature in table.schema.categories:
        edges[feature] = _bins.category_edges(table.column(feature), max_bins)
    return Bins.from_edges(
        edges, [table.schema.is_categorical(feature) for feature in range(table.n_columns)]
    )


def _sample(table: Table, device: torch.device) -> torch.Tensor:
    """The sampled rows as floats; and if rows are left out, each column's extremes."""
    if table.n_rows <= _bins.SAMPLE_ROWS:
        return _as_floats(as_matrix(table, device))
    rows = _bins.sample_rows(table.n_rows)
    if table.device is None:
        sample = as_matrix(table.take(rows), device)
    else:
        sample = _as_floats(as_matrix(table, device)[to_device(rows, device)])
    return torch.cat([sample, column_extremes(table, device).to(sample.dtype)])


def _as_floats(matrix: torch.Tensor) -> torch.Tensor:
    return matrix.float() if matrix.element_size() < 4 or matrix.dtype == torch.float32 else matrix.double()


def column_extremes(table: Table, device: torch.device) -> torch.Tensor:
    """The least values in one row and the greatest in another, with NaN for a column that has none."""
    found = []
    for _, matrix in row_blocks(table, device):
        launch, parts = scan_extremes(matrix)
        launch.run()
        found.append(parts.amin(0))
    least, negated = torch.stack(found).amin(0)
    return torch.where(least <= -negated, torch.stack([least, -negated]), torch.nan)


def _numeric_edges(columns: torch.Tensor, max_bins: int) -> list[np.ndarray]:
    """Each distinct value's figures stand at every one of its copies, so that all columns have one shape."""
    is_missing = columns.isnan()
    n_present = (~is_missing).sum(1, keepdim=True, dtype=torch.int32)
    values = columns.masked_fill(is_missing, torch.inf).contiguous().sort(1).values
    position = torch.arange(1, values.shape[1] + 1, dtype=torch.int32, device=values.device)
    through = torch.searchsorted(values, values, right=True, out_int32=True).minimum(n_present)
    counts = (through - torch.searchsorted(values, values, out_int32=True)) * (position <= n_present)
    ends = ((position == through) & (position < n_present))[:, :-1]
    few_values = ends.sum(1, keepdim=True) < max_bins
    column, end = (
        (ends & (few_values | _choose_cuts(counts, position == through, ends, max_bins))).nonzero().T
    )
    found = (
        torch.stack([column, values[column, end].double(), values[column, end + 1].double()]).cpu().numpy()
    )
    stops = np.searchsorted(found[0], np.arange(len(values)), "right")
    edges = np.insert(_bins.between(found[1], found[2]), stops, np.inf)
    return np.split(edges, stops[:-1] + np.arange(1, len(stops)))


def _choose_cuts(
    counts: torch.Tensor, is_last: torch.Tensor, ends: torch.Tensor, max_bins: int
) -> torch.Tensor:
    """Whether to cut after each position, if it ends a value. `is_last` marks each value's last copy."""
    heavy = torch.zeros_like(is_last)
    for _ in range(_bins.HEAVY_PASSES):
        spare_bins = max_bins - 2 * (heavy & is_last).sum(1, keepdim=True)
        light_rows = ((counts > 0) & ~heavy).sum(1, keepdim=True)
        heavy |= counts > (2 * light_rows // spare_bins.clamp(min=1)).int()
    forced = (heavy[:, :-1] | heavy[:, 1:]) & ends
    light = counts * ~heavy
    # Only a value's first copy adds to the total, so that all of its copies fall in one quantile.
    is_first = torch.nn.functional.pad(ends, (1, 0), value=True)
    running = (light * is_first).cumsum(1, dtype=torch.int32)
    shares = (max_bins - forced.sum(1, keepdim=True)).int()
    quantile = (2 * running - light) * shares // (2 * running[:, -1:]).clamp(min=1)
    return forced | (quantile[:, 1:] != quantile[:, :-1])
