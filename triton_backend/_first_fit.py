"""A process's first fit: its kernels are compiled all at once, instead of each when it is first needed."""

from dataclasses import replace

import numpy as np
import torch

from screening_plugins.boosting.engines._protocol import Job, TreeSettings
from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._table import Table
from screening_plugins.losses import Loss
from screening_plugins.screening._rules import ScreeningRule
from triton_backend._session import plan_rounds
from triton_backend.binning import _binning, _cuts, _extremes
from triton_backend.predict import _nodes, _predict
from triton_backend.runtime._launch import INTERPRETED, Launch, load_ahead
from triton_backend.runtime._layout import PACKED_ROWS
from triton_backend.runtime._transfer import as_floats, as_matrix
from triton_backend.runtime._workspace import Workspace, is_large

_PREPARED: set[tuple] = set()


def compile_ahead(table: Table, loss: Loss, device: torch.device) -> None:
    """It returns at once. A kernel that this leaves out is compiled when it is needed."""
    size = is_large(table.n_rows, loss), table.n_rows < PACKED_ROWS
    kind = device, type(loss), loss.code, bool(table.schema.categories), size
    if not INTERPRETED and table.sparse is None and kind not in _PREPARED:
        _PREPARED.add(kind)
        load_ahead(usual_launches(table, loss, device), device.index)


def usual_launches(table: Table, loss: Loss, device: torch.device) -> list[Launch]:
    """Those of a default fit on such a table, planned for one row."""
    matrix, (*_, last) = as_matrix(table.take(slice(1)), device), [None, *table.schema.categories]
    bins = Bins.from_edges(
        [np.arange(9.0)] * table.n_columns, [column == last for column in range(table.n_columns)]
    )
    words, cells = (
        _binning.empty_words(1, len(bins), device),
        torch.empty((len(bins), 1), dtype=torch.uint8, device=device).T,
    )
    edges, rows = cells.double(), Dataset(table, np.zeros(1))
    nodes = _nodes.DeviceNodes(*(cells.to(dtype) for dtype in _nodes.DTYPES))
    launches = [
        _cuts.cut_sample(as_floats(matrix), 2, edges),
        _extremes.scan_extremes(matrix)[0],
        _binning.bin_matrix(matrix, (edges, cells), words),
        _predict.add_trees(words, nodes, range(1), edges),
    ]
    for settings in TreeSettings(max_depth=1, oblivious=True), TreeSettings(max_depth=2):
        job = Job(rows, [rows], bins, np.zeros(loss.n_outputs), loss, ScreeningRule.welch(1, 2), settings)
        space = Workspace(job, words, cells)
        launches += plan_rounds(space)[1]
    space.growth = replace(
        space.growth, is_large=is_large(table.n_rows, loss), is_packed=table.n_rows < PACKED_ROWS
    )
    return launches + plan_rounds(space)[1]
