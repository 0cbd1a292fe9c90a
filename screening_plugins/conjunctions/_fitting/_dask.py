"""Blocks of rows that stay on a Dask cluster's workers. Dask is imported only once its input arrives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from screening_plugins._extras import require
from screening_plugins.conjunctions._fitting._blocks import Blocks, is_dask
from screening_plugins.conjunctions._fitting._rows import PER_ROW, Given, in_sample
from screening_plugins.conjunctions._search._distributed import (
    DistributedSearcher,
    explaining_lost_blocks,
    gather,
)


class ClusterBlocks(Blocks):
    """One future a block. Each descends from the user's collection, so Dask can rebuild a lost one."""

    takes_sparse_gates = False

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.client, self.futures = client, futures

    @explaining_lost_blocks()
    def map(self, function: Callable[..., Any], *arguments: Any, each: Sequence[Any] | None = None) -> Blocks:
        columns = [self.futures] if each is None else [self.futures, each]
        return ClusterBlocks(
            self.client, self.client.map(_BlockCall(function, arguments), *columns, pure=False)
        )

    def fetch(self) -> list[Any]:
        return gather(self.client, self.futures)

    def open_search(self, degree: int, n_jobs: int | None) -> Callable[..., Any]:
        searcher = DistributedSearcher(self.client, self.futures, degree, n_jobs)
        return lambda residuals, **options: searcher.search(residuals.futures, **options)


class _BlockCall:
    """Hides the arguments from Dask, which would look for its own keys in tuples and text."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments
        self.__name__ = getattr(function, "__name__", "block")

    def __call__(self, block: Any, *last: Any) -> Any:
        return self.function(block, *self.arguments, *last)


def split(given: Given) -> Blocks:
    """Blocks of `Given`, without the partitions that hold no row of positive weight."""
    dask, distributed = require("dask"), require("distributed", "dask")
    try:
        client = distributed.get_client()
    except ValueError as error:
        raise ValueError("Fitting on Dask input needs a distributed.Client. Create one first.") from error
    tables = _partitions(given.X)
    columns = [tables]
    for name in PER_ROW:
        values = getattr(given, name)
        if values is None and name != "y":
            columns.append([None] * len(tables))
        elif is_dask(values) and len(parts := _partitions(values)) == len(tables):
            columns.append(parts)
        else:
            raise ValueError(f"X is a Dask collection, so {name} must be one with the same row partitions.")
    bundle = dask.delayed(_BlockCall(_given, (given.categorical,)), pure=False)
    futures = client.compute([bundle(list(parts)) for parts in zip(*columns, strict=True)])
    has_rows = ClusterBlocks(client, futures).gather(_has_rows)
    if not any(has_rows):
        raise ValueError("X has no rows, or sample_weight is zero in every row.")
    return ClusterBlocks(client, [future for future, kept in zip(futures, has_rows, strict=True) if kept])


def sample(blocks: Blocks, n_rows: int) -> Given:
    """About `n_rows` of the rows of blocks of `Given`, in this process. One machine draws the same rows."""
    counts = blocks.gather(_count_rows)
    firsts, rate = np.cumsum([0, *counts[:-1]]).tolist(), min(n_rows / sum(counts), 1.0)
    parts = blocks.map(_sample_block, rate, each=firsts).fetch()
    joined = (_join([getattr(part, name) for part in parts]) for name in ("X", *PER_ROW))
    return _given(list(joined), parts[0].categorical)


def _count_rows(given: Given) -> int:
    return given.X.shape[0] if given.weights is None else int(np.count_nonzero(given.weights))


def _sample_block(given: Given, rate: float, first: int) -> Given:
    counted = np.arange(given.X.shape[0])[given.counted]
    rows = counted[in_sample(first + np.arange(len(counted)), rate)]
    values = (getattr(given, name) for name in ("X", *PER_ROW))
    return _given(
        [part if part is None else _safe_indexing(part, rows) for part in values], given.categorical
    )


def _join(parts: list[Any]) -> Any:
    if parts[0] is None or isinstance(parts[0], np.ndarray):
        return parts[0] if parts[0] is None else np.concatenate(parts)
    return require("pandas", "dask").concat(parts, ignore_index=True)


def _partitions(values: Any) -> list[Any]:
    """Not optimised, so that X and y share the tasks that they have in common.

    Optimised apart, each would run its own copy of a random shuffle, and files would be merged into different
    partitions for each.
    """
    whole = _whole_rows(values) if _is_array(values) else values
    parts = whole.to_delayed(optimize_graph=False)
    return list(np.ravel(parts) if _is_array(values) else parts)


def _is_array(values: Any) -> bool:
    return hasattr(values, "chunks")


def _whole_rows(array: Any) -> Any:
    return array.rechunk({1: -1}) if array.ndim == 2 else array


def _given(parts: list[Any], categorical: Any) -> Given:
    return Given(**dict(zip(("X", *PER_ROW), parts, strict=True)), categorical=categorical)


def _has_rows(given: Given) -> bool:
    n_rows, weights = given.X.shape[0], given.sample_weight
    for name in PER_ROW:
        values = getattr(given, name)
        if values is not None and len(values) != n_rows:
            raise ValueError(f"A partition of X has {n_rows} rows, but that of {name} has {len(values)}.")
        if (
            hasattr(values, "index")
            and hasattr(given.X, "index")
            and _is_reordered(given.X.index, values.index)
        ):
            raise ValueError(
                f"A partition of X and that of {name} hold the same index in different orders, so their rows "
                "would be paired wrongly. Take both from one Dask frame."
            )
    return n_rows > 0 and (weights is None or bool(np.any(np.asarray(weights) != 0)))


def _is_reordered(first: Any, second: Any) -> bool:
    return not first.equals(second) and bool(first.isin(second).all())


def _no_rows(X: Any) -> Any:
    """An empty table like X. Using it checks the columns now, and gives the result's type."""
    return np.empty((0, X.shape[1]), X.dtype) if _is_array(X) else X._meta


def map_rows(function: Callable[[Any], Any], X: Any) -> Any:
    """A lazy array or frame of `function` of each partition."""
    example = function(_no_rows(X))
    if not _is_array(X):
        return X.map_partitions(function, meta=example)
    if example.ndim == 1:
        return _whole_rows(X).map_blocks(function, drop_axis=1, meta=example)
    return _whole_rows(X).map_blocks(function, chunks=(X.chunks[0], example.shape[1:]), meta=example)
