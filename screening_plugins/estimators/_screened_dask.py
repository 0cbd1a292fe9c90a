"""The rows of `Screened`, as a host's Dask estimator takes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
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
    found = _dask.gather(client, client.map(_outline, blocks, pure=False))
    blocks = [(block, size) for block, (size, _) in zip(blocks, found, strict=True) if size]
    X, y, weights, offsets = (_collection(blocks, index, one) for index, one in enumerate(found[0][1]))
    return X, y, train._replace(weights=weights, units=units), offsets


def _host_rows(convert: Callable[[Any, Any], Any], limits: Any, part: Partition, known: Any) -> Partition:
    weights, offsets = read_weights(part.per_row["sample_weight"], len(part)), part.per_row["offset"]
    if limits is not None:
        roles = TRAINS * part.within(limits)
        roles[known[0]] = known[1]
        weights = marked(np.ones(len(part)) if weights is None else weights, roles)
    X, y = convert(part.X, part.per_row["y"])
    offsets = None if offsets is None else np.asarray(offsets)
    return Partition(X, {"y": y, "weights": weights, "offsets": offsets})


def _parts(block: Partition) -> list[Any]:
    return [block.X, *block.per_row.values()]


def _outline(block: Partition) -> tuple[int, list[Any]]:
    return len(block), _parts(block.take(np.arange(0)))


def _every(block: Partition, first: int, step: int) -> Partition:
    return block.take(np.arange(first, len(block), step))


def _joined(blocks: Sequence[Partition]) -> Partition:
    X, *others = map(_dask.join, zip(*map(_parts, blocks), strict=True))
    return Partition(X, dict(zip(blocks[0].per_row, others, strict=True)))


def _collection(blocks: Sequence[tuple[Any, int]], index: int, empty: Any) -> Any:
    if empty is None:
        return None
    dask, array = require("dask"), require("dask.array", "dask")
    parts = [dask.delayed(_parts)(block)[index] for block, _ in blocks]
    if isinstance(empty, np.ndarray):
        shapes = ((size, *empty.shape[1:]) for _, size in blocks)
        return array.concatenate([*map(partial(array.from_delayed, meta=empty), parts, shapes)])
    with dask.config.set({"dataframe.convert-string": False}):
        return require("dask.dataframe", "dask").from_delayed(parts, meta=empty, verify_meta=False)
