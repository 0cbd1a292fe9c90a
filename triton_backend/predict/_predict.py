"""A forest's margins. Each lane takes a row through one output's trees in order, as the CPU does."""

from collections.abc import Iterator

import torch
import triton
import triton.language as tl

from screening_plugins.data._table import Table
from screening_plugins.trees._forest import Forest
from triton_backend.binning._binning import bin_matrix, empty_words, upload_bins
from triton_backend.predict._nodes import FEATURE_SHIFT, HAS_SET, MISSING_RIGHT, DeviceNodes, upload_nodes
from triton_backend.runtime import _cells
from triton_backend.runtime._launch import Launch, is_given, kernel
from triton_backend.runtime._layout import SET_WORDS
from triton_backend.runtime._transfer import row_blocks, to_device

_BLOCK = 256
_STAGED_CELLS = 8, 32  # a row of so many times four features is first copied to shared memory
_WALKS_AT_ONCE = 2**34  # rows times trees, after which Python can take Ctrl-C
_CELLS_AT_ONCE = 2**28


@kernel
def predict_kernel(
    quads: tl.tensor,
    roots: tl.tensor,
    depths: tl.tensor,
    links: tl.tensor,
    values: tl.tensor,
    set_numbers: tl.tensor,
    sets: tl.tensor,
    margins: tl.tensor,
    stand_in: tl.tensor,
    n_rows: tl.int32,
    n_quads: tl.int32,
    output_stride: tl.int64,
    first_tree: tl.int32,
    last_tree: tl.int32,
    STAGED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    output, lane = tl.program_id(1), tl.arange(0, BLOCK)
    rows = tl.program_id(0) * BLOCK + lane
    quads += tl.minimum(rows, n_rows - 1).to(tl.int64) * n_quads
    if STAGED:  # a lane reads only its own cells, which lie in one bank
        cells = _cells.open_few(stand_in, STAGED * BLOCK)
        for index in range(n_quads):
            _cells.write(cells, index * BLOCK + lane, tl.load(quads + index).to(tl.uint32, bitcast=True))
    margins += output * output_stride + rows
    margin = tl.load(margins, rows < n_rows)
    for tree in range(first_tree + output, last_tree, tl.num_programs(1)):
        node = tl.zeros([BLOCK], tl.int32) + tl.load(roots + tree)
        for _ in range(tl.load(depths + tree)):
            link = tl.load(links + node)
            test = (link >> 32).to(tl.int32)
            if STAGED:
                quad = _cells.read(cells, (test >> (FEATURE_SHIFT + 2)) * BLOCK + lane).to(tl.int32)
            else:
                quad = tl.load(quads + (test >> (FEATURE_SHIFT + 2)))
            row_bin = quad >> (test >> (FEATURE_SHIFT - 3) & 24) & 255
            goes_right = (row_bin > (test & 255)) | ((row_bin == 0) & (test & MISSING_RIGHT != 0))
            if is_given(set_numbers):
                has_set = test & HAS_SET != 0
                word = tl.load(sets + (tl.load(set_numbers + node, has_set, 0) * SET_WORDS + (row_bin >> 5)))
                goes_right = tl.where(has_set, word >> (row_bin & 31) & 1 == 0, goes_right)
            node = link.to(tl.int32) + goes_right.to(tl.int32)
        margin += tl.load(values + node)
    tl.store(margins, margin, rows < n_rows)


def add_trees(words: torch.Tensor, nodes: DeviceNodes, trees: range, margins: torch.Tensor) -> Launch:
    """`trees` are those of whole rounds."""
    quads = words.view(torch.int32)
    staged = next((n_cells for n_cells in _STAGED_CELLS if quads.shape[1] <= n_cells), 0)
    sizes = *quads.shape, margins.stride(0), trees.start, trees.stop
    arguments = quads, *nodes, margins, _cells.stand_in(staged * _BLOCK), *sizes, staged, _BLOCK
    return Launch(predict_kernel, (triton.cdiv(len(words), _BLOCK), len(margins), 1), arguments, _BLOCK // 32)


def binned_blocks(forest: Forest, table: Table, device: torch.device) -> Iterator[tuple[slice, torch.Tensor]]:
    """Some consecutive rows at a time, and their bins."""
    bins, first = upload_bins(forest.bins, table, device), 0
    step = max(min(_WALKS_AT_ONCE // max(len(forest.trees), 1), _CELLS_AT_ONCE // table.n_columns), 1)
    for matrix in (part for _, block in row_blocks(table, device) for part in block.split(step)):
        words = empty_words(len(matrix), table.n_columns, device)
        bin_matrix(matrix, bins, words).run()
        yield slice(first, first + len(matrix)), words
        first += len(matrix)


def predict(forest: Forest, table: Table, device: torch.device) -> torch.Tensor:
    nodes = upload_nodes(forest, device)
    margins = to_device(forest.base_margin, device)[:, None].repeat(1, table.n_rows)
    for rows, words in binned_blocks(forest, table, device):
        add_trees(words, nodes, range(len(forest.trees)), margins[:, rows]).run()
    return margins
