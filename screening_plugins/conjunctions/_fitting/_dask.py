"""Blocks of rows that stay on a Dask cluster's workers. Dask is imported only once its input arrives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from screening_plugins.common._extras import require
from screening_plugins.conjunctions._fitting._blocks import Blocks, is_dask
from screening_plugins.conjunctions._fitting._rows import Given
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
        return ClusterBlocks(self.client, self.client.map(_Call(function, arguments), *columns, pure=False))

    def fetch(self) -> list[Any]:
        return gather(self.client, self.futures)

    def open_search(self, degree: int, n_jobs: int | None) -> Callable[..., Any]:
        searcher = DistributedSearcher(self.client, self.futures, degree, n_jobs)
        return lambda residuals, **options: searcher.search(residuals.futures, **options)


class _Call:
    """Hides the arguments from Dask, which would look for its own keys in tuples and text."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments
        self.__name__ = getattr(function, "__name__", "block")

    def __call__(self, block: Any, *last: Any) -> Any:
        return self.function(block, *self.arguments, *last)


def split(X: Any, y: Any, sample_weight: Any, base_margin: Any, categorical: Any) -> Blocks:
    """Blocks of `Given`, without the partitions that hold no row of positive weight."""
    dask, distributed = require("dask"), require("distributed", "dask")
    try:
        client = distributed.get_client()
    except ValueError as error:
        raise ValueError("Fitting on Dask input needs a distributed.Client. Create one first.") from error
    tables = _partitions(X)
    columns = [tables]
    for name, values in {"y": y, "sample_weight": sample_weight, "base_margin": base_margin}.items():
        if values is None and name != "y":
            columns.append([None] * len(tables))
        elif is_dask(values) and len(parts := _partitions(values)) == len(tables):
            columns.append(parts)
        else:
            raise ValueError(f"X is a Dask collection, so {name} must be one with the same row partitions.")
    bundle = dask.delayed(_Call(_given, (categorical,)), pure=False)
    futures = client.compute([bundle(list(parts)) for parts in zip(*columns, strict=True)])
    has_rows = ClusterBlocks(client, futures).gather(_has_rows)
    if not any(has_rows):
        raise ValueError("X has no rows, or sample_weight is zero in every row.")
    return ClusterBlocks(client, [future for future, kept in zip(futures, has_rows, strict=True) if kept])


def _partitions(values: Any) -> list[Any]:
    return list(np.ravel(_whole_rows(values).to_delayed()) if _is_array(values) else values.to_delayed())


def _is_array(values: Any) -> bool:
    return hasattr(values, "chunks")


def _whole_rows(array: Any) -> Any:
    return array.rechunk({1: -1}) if array.ndim == 2 else array


def _given(parts: list[Any], categorical: Any) -> Given:
    X, y, sample_weight, base_margin = parts
    return Given(X, y, sample_weight, base_margin, categorical)


def _has_rows(given: Given) -> bool:
    n_rows, weights = given.X.shape[0], given.sample_weight
    if len(given.y) != n_rows:
        raise ValueError(f"A partition of X has {n_rows} rows, but that of y has {len(given.y)}.")
    return n_rows > 0 and (weights is None or bool(np.any(np.asarray(weights) != 0)))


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
