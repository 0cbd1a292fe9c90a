"""Values to bins, packed eight to a word: the copy of `data._bins.apply_bins`."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl

from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._table import Table
from triton_backend.runtime._launch import Launch, count_bytes, is_given, kernel
from triton_backend.runtime._layout import N_BINS
from triton_backend.runtime._transfer import as_matrix, is_in_place, row_blocks, to_device

_BLOCK = 256
_COPIED_SHARE = 1 / 16  # of the GPU's memory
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
    picks: tl.tensor,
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
    matrix += tl.where(is_given(picks), tl.load(picks + rows, valid & is_given(picks), 0), rows) * row_stride
    word = tl.zeros([BLOCK], tl.int64)
    for feature in range(word_index * 8, tl.minimum(word_index * 8 + 8, n_features)):
        values = tl.load(matrix + feature * feature_stride, valid).to(tl.float64)
        found = _find_bin(values, edges + feature * N_BINS, tl.load(categorical + feature) != 0)
        word |= found.to(tl.int64) << (feature % 8 * 8)
        tl.store(columns + feature * column_stride + rows, found, valid & is_given(columns))
    tl.store(words + rows * n_words + word_index, word, valid)


def empty_words(n_rows: int, n_features: int, device: torch.device) -> torch.Tensor:
    """Rows are padded to 1, 2 or a multiple of 4 words: histograms read them in whole sectors."""
    n_words = triton.cdiv(n_features, 8)
    return torch.empty(
        (n_rows, n_words if n_words < 3 else triton.cdiv(n_words, 4) * 4), dtype=torch.int64, device=device
    )


def upload_bins(bins: Bins, table: Table, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Each feature's edges, and whether it is categorical. The padding, NaN, is below no value."""
    edges = np.append(bins.edges, np.nan)
    if table.device is not None:  # it holds the categories themselves, which ascend like their codes
        for feature, categories in table.schema.categories.items():
            own = edges[bins.offsets[feature] : bins.offsets[feature + 1]]
            own[:] = np.array(categories, np.float64)[own.astype(np.intp)]
    order, offsets = to_device(np.append(_HEAP_ORDER, bins.offsets), device).tensor_split([N_BINS.value])
    places = offsets[:-1, None] + order
    by_feature = to_device(edges, device)[places.where(places < offsets[1:, None], -1)]
    return by_feature, to_device(bins.categorical.view(np.uint8), device)


def bin_matrix(
    matrix: torch.Tensor,
    bins: tuple[torch.Tensor, ...],
    words: torch.Tensor,
    columns: torch.Tensor | None = None,
    picks: torch.Tensor | None = None,
) -> Launch:
    """`columns`, stored column by column, gets a second copy of the bins. `picks` are the rows to bin."""
    columns = words.new_empty((0, 0), dtype=torch.uint8) if columns is None else columns
    arrays = matrix, words.new_empty(0) if picks is None else picks, *bins, words, columns
    sizes = len(words), matrix.shape[1], words.shape[1], *matrix.stride(), columns.stride(1)
    grid = triton.cdiv(len(words), _BLOCK) * words.shape[1], 1, 1
    return Launch(binning_kernel, grid, (*arrays, *sizes, _BLOCK))


def bin_rows(bins: Bins, table: Table, words: torch.Tensor, columns: torch.Tensor | None = None) -> None:
    uploaded = upload_bins(bins, table, words.device)
    for rows, matrix in row_blocks(table, words.device):
        bin_matrix(matrix, uploaded, words[rows], None if columns is None else columns[rows]).run()


class DeviceBinner:
    """Bins the rows of a fit's sessions. A host table that folds are drawn from is uploaded only once."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._shared: tuple[Bins, Table, torch.Tensor] | None = None

    def stack(self, bins: Bins, datasets: Sequence[Dataset]) -> tuple[torch.Tensor, torch.Tensor]:
        """The datasets' rows in turn: as words, and as bytes in the layout that suits partitioning.

        A level reads one bin of each row, which takes far fewer sectors from columns than from rows. A huge
        table does without that copy, which doubles the memory.
        """
        sizes, columns = [len(data.y) for data in datasets], None
        words = empty_words(sum(sizes), len(bins), self.device)
        if len(bins) * len(words) <= _COPIED_SHARE * count_bytes(self.device):
            columns = torch.empty((len(bins), len(words)), dtype=torch.uint8, device=self.device).T
        for data, size, stop in zip(datasets, sizes, np.cumsum(sizes), strict=True):
            rows = slice(stop - size, stop)
            self._fill(bins, data, words[rows], None if columns is None else columns[rows])
        return words, words.view(torch.uint8)[:, : len(bins)] if columns is None else columns

    def _fill(self, bins: Bins, data: Dataset, words: torch.Tensor, columns: torch.Tensor | None) -> None:
        table, shared = data.table, self._shared
        is_shared = shared is not None and shared[0] is bins and shared[1] is table
        if data.rows is None and not is_shared:
            bin_rows(bins, table, words, columns)
            return
        picks = None if data.rows is None else to_device(data.rows, self.device).long()
        if is_in_place(table):  # binning it again is as quick as copying its bins, and takes no memory
            uploaded = upload_bins(bins, table, self.device)
            bin_matrix(as_matrix(table, self.device), uploaded, words, columns, picks).run()
            return
        if shared is None or not is_shared:
            shared = bins, table, empty_words(table.n_rows, len(bins), self.device)
            bin_rows(*shared)
            self._shared = shared
        if picks is None:
            words.copy_(shared[2])
        else:
            torch.index_select(shared[2], 0, picks, out=words)
        if columns is not None:
            columns.copy_(words.view(torch.uint8)[:, : len(bins)])
