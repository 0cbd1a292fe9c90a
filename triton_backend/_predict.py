"""A forest's margins. Each lane takes a row through one output's trees in order, as the CPU does."""

import numpy as np
import torch
import triton
import triton.language as tl

from screening_plugins.tables._table import Table
from screening_plugins.trees._forest import Forest, Trees
from screening_plugins.trees._tree import LEAF
from triton_backend._binning import bin_matrix, empty_words, upload_bins
from triton_backend._launch import Launch, kernel
from triton_backend._layout import SET_WORDS
from triton_backend._transfer import row_blocks, to_device

_BLOCK = 256
_WALKS_AT_ONCE = 2**32  # rows times trees, after which Python can take Ctrl-C
_CELLS_AT_ONCE = 2**28


@kernel
def predict_kernel(
    bins: tl.tensor,
    roots: tl.tensor,
    depths: tl.tensor,
    links: tl.tensor,
    tests: tl.tensor,
    sets: tl.tensor,
    values: tl.tensor,
    margins: tl.tensor,
    n_rows: tl.int32,
    row_stride: tl.int64,
    n_trees: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    output, rows = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    bins += tl.minimum(rows, n_rows - 1) * row_stride
    margins += output.to(tl.int64) * n_rows + rows
    margin = tl.load(margins, rows < n_rows)
    for tree in range(output, n_trees, tl.num_programs(1)):
        node = tl.zeros([BLOCK], tl.int32) + tl.load(roots + tree)
        for _ in range(tl.load(depths + tree)):
            link, test = tl.load(links + node), tl.load(tests + node)
            row_bin = tl.load(bins + (link >> 32)).to(tl.int32)
            word = tl.load(sets + ((-1 - test) * SET_WORDS + (row_bin >> 5)), test < 0, 0)
            by_threshold = tl.where(row_bin == 0, test & 1 != 0, row_bin <= test >> 1)
            goes_left = tl.where(test < 0, word >> (row_bin & 31) & 1 != 0, by_threshold)
            node = link.to(tl.int32) + tl.where(goes_left, 0, 1)
        margin += tl.load(values + node)
    tl.store(margins, margin, rows < n_rows)


def upload_trees(trees: Trees, device: torch.device) -> tuple[torch.Tensor, ...]:
    """A link is a feature and a left child. A test is 2 * split_bin + missing_left, or -1 - a category set.

    A leaf sends every bin to itself, so that a tree's rows all take the same number of steps.
    """
    is_leaf, roots = trees.left == LEAF, trees.offsets[:-1]
    left = np.where(is_leaf, np.arange(len(is_leaf)), trees.left + np.repeat(roots, np.diff(trees.offsets)))
    thresholds = np.where(is_leaf, 511, 2 * trees.split_bin.astype(np.int32) + trees.missing_left)
    tests = np.where(is_leaf | (trees.category_set < 0), thresholds, -1 - trees.category_set)
    sets = np.append(trees.category_sets.ravel().view(np.int32), np.int32(0))  # never empty
    links = trees.feature.astype(np.int64) << 32 | left
    arrays = roots.astype(np.int32), _depths(trees), links, tests, sets, trees.value
    return tuple(to_device(array, device) for array in arrays)


def _depths(trees: Trees) -> np.ndarray:
    """Breadth first, the first k levels have the root and two children for each split of the first k - 1."""
    splits_before, roots = np.concatenate([[0], np.cumsum(trees.left != LEAF)]), trees.offsets[:-1]
    depths, stops = np.zeros(len(trees), np.int32), roots + 1
    while (deeper := stops < trees.offsets[1:]).any():
        depths += deeper
        stops = roots + 1 + 2 * (splits_before[stops] - splits_before[roots])
    return depths


def add_trees(words: torch.Tensor, trees: tuple[torch.Tensor, ...], margins: torch.Tensor) -> Launch:
    bins = words.view(torch.uint8)
    arguments = bins, *trees, margins, len(bins), bins.stride(0), len(trees[0]), _BLOCK
    return Launch(predict_kernel, (triton.cdiv(len(bins), _BLOCK), len(margins), 1), arguments)


def predict(forest: Forest, table: Table, device: torch.device) -> np.ndarray:
    trees, bins = upload_trees(forest.trees, device), upload_bins(forest.bins, table, device)
    base_margin = to_device(forest.base_margin, device)[:, None]
    step = max(min(_WALKS_AT_ONCE // max(len(forest.trees), 1), _CELLS_AT_ONCE // table.n_columns), 1)
    margins, first = np.empty((forest.n_outputs, table.n_rows)), 0
    for matrix in (part for _, block in row_blocks(table, device) for part in block.split(step)):
        words, some = empty_words(len(matrix), table.n_columns, device), base_margin.repeat(1, len(matrix))
        bin_matrix(matrix, bins, words, None).run()
        add_trees(words, trees, some).run()
        torch.from_numpy(margins)[:, first : first + len(matrix)] = some
        first += len(matrix)
    return margins
