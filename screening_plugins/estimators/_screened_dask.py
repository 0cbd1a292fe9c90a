"""The rows of `Screened`, as a host's Dask estimator takes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import getitem
from typing import Any

import numpy as np

from screening_plugins._extras import require
from screening_plugins.data import _dask, read_weights
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._remote_table import Partition, Partitions
from screening_plugins.data._splits import draw_folds
from screening_plugins.hosts._units import HELD_OUT, TRAINS, MarkedUnits, marked


def host_collections(
    source: Partitions, train: Dataset, convert: Callable[[Any, Any], Any], *, has_classes: bool, seed: int
) -> tuple[Any, Any, Dataset, Any]:
    """X, y, `train` with weights and units for the cluster, and the offsets.

    `convert` turns a partition's X and y into the host's. `train` has the rows that the client knows.
    """
    client, units, each = source.client, train.units, [() for _ in source.firsts[1:]]
    limits, roles = None, np.zeros(len(train.y), np.uint8)
    if units.codes is not None:
        fold = draw_folds(units, train.y, train.weights, classes=has_classes, seed=seed, enough=0)[0]
        roles[fold.train], roles[fold.held_out] = TRAINS, HELD_OUT
        limits, units = source.fold_limits(source.numbers[fold.train]), MarkedUnits.of(fold, units.size)
        each = [(rows, roles[some]) for some, rows in source.divide(source.numbers)]  # type: ignore[misc]
    blocks = source.submit(partial(_host_rows, convert, limits), each)
    # Rows are dealt out in turn. Sorted ones would leave some worker none to train on, or none to hold out;
    # and LightGBM finds each column's bins on one worker alone.
    workers = list(client.nthreads())
    pieces = [client.map(_every, blocks, first=k, step=len(workers), pure=False) for k in range(len(workers))]
    blocks = [
        client.submit(_joined, own, workers=[worker], allow_other_workers=True, pure=False)
        for own, worker in zip(pieces, workers, strict=True)
    ]
    found = _dask.gather(client, client.map(_HostRows.outline, blocks, pure=False))
    blocks = [(block, size) for block, (size, _) in zip(blocks, found, strict=True) if size]
    X, y, weights, offsets = (_collection(blocks, index, one) for index, one in enumerate(found[0][1]))
    return X, y, train._replace(weights=weights, units=units), offsets


@dataclass(frozen=True)
class _HostRows:
    parts: list[Any]  # X, y, weights and offsets

    def __getitem__(self, index: int) -> Any:
        return self.parts[index]

    def __sizeof__(self) -> int:
        return 8 * self.parts[0].size

    def take(self, rows: Any) -> _HostRows:
        return _HostRows([one if one is None else getattr(one, "iloc", one)[rows] for one in self.parts])

    def outline(self) -> tuple[int, list[Any]]:
        return len(self.parts[1]), self.take(np.arange(0)).parts


def _host_rows(convert: Callable[[Any, Any], Any], limits: Any, part: Partition, known: Any) -> _HostRows:
    weights, offsets = read_weights(part.per_row["sample_weight"], len(part)), part.per_row["offset"]
    if limits is not None:
        roles = TRAINS * part.within(limits)
        roles[known[0]] = known[1]
        weights = marked(np.ones(len(part)) if weights is None else weights, roles)
    return _HostRows(
        [*convert(part.X, part.per_row["y"]), weights, offsets if offsets is None else np.asarray(offsets)]
    )


def _every(block: _HostRows, first: int, step: int) -> _HostRows:
    return block.take(slice(first, None, step))


def _joined(blocks: Sequence[_HostRows]) -> _HostRows:
    return _HostRows([_dask.join(parts) for parts in zip(*(block.parts for block in blocks), strict=True)])


def _collection(blocks: Sequence[tuple[Any, int]], index: int, empty: Any) -> Any:
    if empty is None:
        return None
    dask, array = require("dask"), require("dask.array", "dask")
    parts = [dask.delayed(getitem)(block, index) for block, _ in blocks]
    if isinstance(empty, np.ndarray):
        shapes = ((size, *empty.shape[1:]) for _, size in blocks)
        return array.concatenate([*map(partial(array.from_delayed, meta=empty), parts, shapes)])
    with dask.config.set({"dataframe.convert-string": False}):
        return require("dask.dataframe", "dask").from_delayed(parts, meta=empty, verify_meta=False)
