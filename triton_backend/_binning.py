"""Values to bins, packed eight to a word: the copy of `data._bins.apply_bins`."""

import numpy as np
import torch
import triton
import triton.language as tl

from screening_plugins.tables._bins import Bins
from screening_plugins.tables._table import Table
from triton_backend._launch import Launch, kernel
from triton_backend._layout import N_BINS
from triton_backend._transfer import row_blocks, to_device

_BLOCK = 256
# A feature's 255 edges as a search tree in heap order. The first steps of all lanes then share a cache line.
_HEAP_ORDER = np.concatenate(
    [[255], *(np.arange((128 >> level) - 1, 255, 256 >> level) for level in range(8))]
)


@triton.jit
def _find_bin(values: tl.tensor, edges: tl.tensor, is_categorical: tl.tensor) -> tl.tensor:
    node, above = tl.full(values.shape, 1, tl.int32), tl.full(values.shape, float("nan"), tl.float64)
    for _ in tl.static_range(8):
        edge = tl.load(edges + node)
        node, above = 2 * node + (edge < values).to(tl.int32), tl.where(edge < values, above, edge)
    return tl.where(tl.where(is_categorical, values == above, values <= above), node - (N_BINS - 1), 0)


@kernel
def binning_kernel(
    matrix: tl.tensor,
    edges: tl.tensor,
    categorical: tl.tensor,
    words: tl.tensor,
    columns: tl.tensor,
    n_rows: tl.int64,
    n_features: tl.int32,
    n_words: tl.int32,
    row_stride: tl.int64,
    feature_stride: tl.int64,
    column_stride: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    # Lanes take rows, so that a warp searches the edges of one feature at a time.
    rows = (tl.program_id(0) // n_words).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    word_index, valid = tl.program_id(0) % n_words, rows < n_rows
    word = tl.zeros([BLOCK], tl.int64)
    for feature in range(word_index * 8, tl.minimum(word_index * 8 + 8, n_features)):
        values = tl.load(matrix + rows * row_stride + feature * feature_stride, valid).to(tl.float64)
        found = _find_bin(values, edges + feature * N_BINS, tl.load(categorical + feature) != 0)
        word |= found.to(tl.int64) << (feature % 8 * 8)
        if columns is not None:
            tl.store(columns + feature * column_stride + rows, found, valid)
    tl.store(words + rows * n_words + word_index, word, valid)


def empty_words(n_rows: int, n_features: int, device: torch.device) -> torch.Tensor:
    """Rows are padded to 1, 2 or a multiple of 4 words: histograms read them in whole sectors."""
    n_words = triton.cdiv(n_features, 8)
    return torch.empty(
        (n_rows, n_words if n_words < 3 else triton.cdiv(n_words, 4) * 4), dtype=torch.int64, device=device
    )


def upload_bins(bins: Bins, table: Table, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Each feature's edges, and whether it is categorical. The padding, NaN, is below no value."""
    edges = np.full((len(bins), N_BINS.value), np.nan)
    edges[np.arange(N_BINS.value) < np.diff(bins.offsets)[:, None]] = bins.edges
    if table.device is not None:  # it holds the categories themselves, which ascend like their codes
        for feature, categories in table.schema.categories.items():
            codes = bins.edges_of(feature).astype(np.intp)
            edges[feature, : len(codes)] = np.array(categories, np.float64)[codes]
    return to_device(edges[:, _HEAP_ORDER], device), to_device(bins.categorical.view(np.uint8), device)


def bin_matrix(
    matrix: torch.Tensor, bins: tuple[torch.Tensor, ...], words: torch.Tensor, columns: torch.Tensor | None
) -> Launch:
    """`columns`, shaped like the matrix and stored column by column, gets a second copy of the bins."""
    strides = *matrix.stride(), 0 if columns is None else columns.stride(1)
    arguments = matrix, *bins, words, columns, *matrix.shape, words.shape[1], *strides, _BLOCK
    return Launch(binning_kernel, (triton.cdiv(len(matrix), _BLOCK) * words.shape[1], 1, 1), arguments)


def bin_rows(bins: Bins, table: Table, words: torch.Tensor, columns: torch.Tensor | None) -> None:
    uploaded = upload_bins(bins, table, words.device)
    for rows, matrix in row_blocks(table, words.device):
        bin_matrix(matrix, uploaded, words[rows], None if columns is None else columns[rows]).run()
