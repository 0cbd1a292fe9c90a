"""Values to bins, packed eight to a word: the copy of `data._bins.apply_bins`."""

import numpy as np
import torch
import triton
import triton.language as tl

from screening_plugins.data._bins import Bins
from screening_plugins.data._table import Table
from triton_backend._launch import Launch, kernel
from triton_backend._layout import N_BINS
from triton_backend._transfer import row_blocks, to_device

_BLOCK = 256


@triton.jit
def _find_bin(values: tl.tensor, edges: tl.tensor, is_categorical: tl.tensor) -> tl.tensor:
    below = tl.zeros(values.shape, tl.int32)
    for level in tl.static_range(8):
        below += tl.where(tl.load(edges + below + ((128 >> level) - 1)) < values, 128 >> level, 0)
    edge = tl.load(edges + below)
    return tl.where(tl.where(is_categorical, edge == values, values <= edge), below + 1, 0)


@kernel
def binning_kernel(
    matrix: tl.tensor,
    edges: tl.tensor,
    categorical: tl.tensor,
    words: tl.tensor,
    n_rows: tl.int64,
    n_features: tl.int32,
    n_words: tl.int32,
    row_stride: tl.int64,
    feature_stride: tl.int64,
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
    tl.store(words + rows * n_words + word_index, word, valid)


def empty_words(n_rows: int, n_features: int, device: torch.device) -> torch.Tensor:
    """Rows are padded to 1, 2 or a multiple of 4 words: histograms read them in whole sectors."""
    n_words = triton.cdiv(n_features, 8)
    return torch.empty(
        (n_rows, n_words if n_words < 3 else triton.cdiv(n_words, 4) * 4), dtype=torch.int64, device=device
    )


def bin_matrix(
    matrix: torch.Tensor, edges: torch.Tensor, categorical: torch.Tensor, words: torch.Tensor
) -> Launch:
    arguments = matrix, edges, categorical, words, *matrix.shape, words.shape[1], *matrix.stride(), _BLOCK
    return Launch(binning_kernel, (triton.cdiv(len(matrix), _BLOCK) * words.shape[1], 1, 1), arguments)


def upload_bins(bins: Bins, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Each feature's edges, padded with infinity, and whether it is categorical."""
    edges = np.full((len(bins), N_BINS.value), np.inf)
    edges[np.arange(N_BINS.value) < np.diff(bins.offsets)[:, None]] = bins.edges
    return to_device(edges, device), to_device(bins.categorical.view(np.uint8), device)


def bin_rows(bins: Bins, table: Table, words: torch.Tensor) -> None:
    edges, categorical = upload_bins(bins, words.device)
    for rows, matrix in row_blocks(table, words.device):
        bin_matrix(matrix, edges, categorical, words[rows]).run()
