"""Bin edges, found on the device: the copy of `data._bins.find_bins`. Only the cuts reach the host."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from screening_plugins.data import _bins
from screening_plugins.data._bins import Bins
from screening_plugins.data._edges import place_edges
from screening_plugins.data._table import Table
from triton_backend.binning._cuts import cut_sample
from triton_backend.binning._extremes import scan_extremes
from triton_backend.runtime._layout import N_BINS
from triton_backend.runtime._transfer import (
    as_floats,
    as_matrix,
    category_codes,
    is_in_place,
    row_blocks,
    start_download,
    to_device,
)

_PLACERS = 3  # threads, which keep up with the GPU
_CUT_FEATURES = 128  # at a time, a program for each
_SORTED_FEATURES, _SORTED_SHARE = 16, 1 / 16  # at a time, whichever is more: sorting takes 30 bytes a cell


def find_bins(table: Table, max_bins: int, device: torch.device) -> Bins:
    if table.sparse is not None:
        return _bins.find_bins(table, max_bins)  # its sample would be dense
    edges = _numeric_edges(_sample(table, device), max_bins)
    for feature in table.schema.categories:
        edges[feature] = _bins.frequent_codes(_count_categories(table, feature, device), max_bins)
    return Bins.from_edges(edges, [table.schema.is_categorical(feature) for feature in range(len(edges))])


def _sample(table: Table, device: torch.device) -> torch.Tensor:
    """The sampled rows as floats; and if rows are left out, each column's extremes."""
    if table.n_rows <= _bins.SAMPLE_ROWS:
        return as_floats(as_matrix(table, device))
    extremes = _column_extremes(table, device)  # the GPU scans while the host draws the rows
    rows = _bins.sample_rows(table.n_rows)
    sample = (
        as_matrix(table, device)[to_device(rows, device)]
        if is_in_place(table)
        else as_matrix(table.take(rows), device)
    )
    sample = as_floats(sample)
    return torch.cat([sample, extremes.to(sample.dtype)])


def _column_extremes(table: Table, device: torch.device) -> torch.Tensor:
    """The least values in one row and the greatest in another, with NaN for a column that has none."""
    found = []
    for _, matrix in row_blocks(table, device):
        launch, parts = scan_extremes(matrix)
        launch.run()
        found.append(parts.amin(0))
    least, negated = torch.stack(found).amin(0)
    return torch.where(least <= -negated, torch.stack([least, -negated]), torch.nan)


def _numeric_edges(sample: torch.Tensor, max_bins: int) -> list[np.ndarray]:
    """The host places some features' edges while the GPU sorts the next."""
    downloads, n_sorted = [], max(_SORTED_FEATURES, math.ceil(_SORTED_SHARE * sample.shape[1]))
    for columns in sample.T.split(_CUT_FEATURES):
        sides = columns.new_full((len(columns), 2, N_BINS.value), torch.nan, dtype=torch.float64)
        cut_sample(torch.cat([_sorted_rows(few) for few in columns.split(n_sorted)]), max_bins, sides).run()
        downloads.append(start_download(sides))
    if len(downloads) == 1:
        return _placed(downloads[0])
    with ThreadPoolExecutor(min(torch.get_num_threads(), _PLACERS)) as pool:
        return [edges for some in pool.map(_placed, downloads) for edges in some]


def _placed(download: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    edges = place_edges(*download()[0].swapaxes(0, 1))
    edges[:, -1] = np.inf
    return [row[is_edge] for row, is_edge in zip(edges, ~np.isnan(edges), strict=True)]


def _sorted_rows(values: torch.Tensor) -> torch.Tensor:
    """NaN comes last. Left as it is, one whose sign bit is set would come first in a radix sort."""
    return values.nan_to_num(torch.nan, torch.inf, -torch.inf).contiguous().sort(1).values


def _count_categories(table: Table, feature: int, device: torch.device) -> np.ndarray:
    if table.device is None:
        return (to_device(table.column(feature), device) + 1).bincount()[1:].cpu().numpy()
    counts = category_codes(table, feature, device).bincount()
    return counts[: len(table.schema.categories[feature])].cpu().numpy()
