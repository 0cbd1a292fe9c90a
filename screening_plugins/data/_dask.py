"""Partitions of Dask collections, and waits on a cluster. Dask is imported only once its input arrives."""

import asyncio
import concurrent.futures
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from screening_plugins._extras import require
from screening_plugins.data._columns import Levels, seen_categories
from screening_plugins.data._schema import Schema

SECONDS_WITHOUT_WORKERS = 30  # time enough for a nanny to restart one


def is_dask(values: Any) -> bool:
    dask = sys.modules.get("dask")
    return dask is not None and dask.is_dask_collection(values)


def current_client() -> Any:
    try:
        return require("distributed", "dask").get_client()
    except ValueError as error:
        raise ValueError("Fitting on Dask input needs a distributed.Client. Create one first.") from error


class Call:
    """Hides the arguments from Dask, which would look for its own keys in tuples and text."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments
        self.__name__ = getattr(function, "__name__", "block")

    def __call__(self, block: Any, *last: Any) -> Any:
        return self.function(block, *self.arguments, *last)


@contextmanager
def explaining_lost_blocks() -> Iterator[None]:
    try:
        yield
    except concurrent.futures.CancelledError as error:
        raise RuntimeError(
            "Dask lost a block of rows, probably with a worker, and cannot rebuild it."
        ) from error


def check_workers(client: Any, needed: Collection[str]) -> int:
    """Returns how many the cluster has."""
    if lost := sorted(set(needed).difference(workers := client.nthreads())):
        raise RuntimeError(
            f"The Dask worker {lost[0]} was lost, with its rows' state. Fit again; if it ran out of memory, "
            "with more memory or more workers."
        )
    return len(workers)


@explaining_lost_blocks()
def gather(client: Any, futures: Sequence[Any], needed: Collection[str] = ()) -> list[Any]:
    """`client.gather`, but with an error where that would wait for ever: for any worker, or a needed one."""
    pending = asyncio.run_coroutine_threadsafe(
        client.gather(list(futures), asynchronous=True), client.loop.asyncio_loop
    )
    try:
        deserted = 0
        while not concurrent.futures.wait([pending], timeout=1).done:
            deserted = 0 if check_workers(client, needed) else deserted + 1
            if deserted >= SECONDS_WITHOUT_WORKERS:
                raise RuntimeError(f"The Dask cluster has had no worker for {deserted} seconds.")
        return list(pending.result())
    finally:
        pending.cancel()


def row_partitions(X: Any, per_row: Mapping[str, Any]) -> list[list[Any]]:
    """For each partition, X's and then those of `per_row`, delayed. Any of those but y may be None."""
    columns = [tables := _partitions(X)]
    for name, values in per_row.items():
        if values is None and name != "y":
            columns.append([None] * len(tables))
        elif is_dask(values) and len(parts := _partitions(values)) == len(tables):
            columns.append(parts)
        else:
            raise ValueError(f"X is a Dask collection, so {name} must be one with the same row partitions.")
    return [list(parts) for parts in zip(*columns, strict=True)]


def check_pairing(X: Any, per_row: Mapping[str, Any]) -> None:
    """Of one computed partition."""
    for name, values in per_row.items():
        if values is not None and len(values) != X.shape[0]:
            raise ValueError(f"A partition of X has {X.shape[0]} rows, but that of {name} has {len(values)}.")
        if hasattr(values, "index") and hasattr(X, "index") and _is_reordered(X.index, values.index):
            raise ValueError(
                f"A partition of X and that of {name} hold the same index in different orders, so their rows "
                "would be paired wrongly. Take both from one Dask frame."
            )


def join(parts: Sequence[Any]) -> Any:
    """Computed partitions, end to end."""
    if parts[0] is None or isinstance(parts[0], np.ndarray):
        return parts[0] if parts[0] is None else np.concatenate(parts)
    return require("pandas", "dask").concat(parts, ignore_index=True)


def merge_schemas(schemas: Sequence[Schema]) -> Schema:
    categories = {}
    for column in sorted({column for schema in schemas for column in schema.categories}):
        values = [value for schema in schemas for value in schema.categories.get(column, ())]
        categories[column] = seen_categories(Levels(np.arange(len(values)), values), None)
    times = {column: kind for schema in schemas for column, kind in schema.times.items()}
    rendered = {column for schema in schemas for column in schema.rendered}
    day_first = {column: first for schema in schemas for column, first in schema.day_first.items()}
    declared = {
        column: tuple(dict.fromkeys(value for schema in schemas for value in schema.declared.get(column, ())))
        for column in schemas[0].declared
    }
    return Schema(schemas[0].n_columns, schemas[0].labels, categories, times, rendered, declared, day_first)


def map_rows(function: Callable[..., Any], X: Any, offset: Any = None) -> Any:
    """A lazy array or frame of `function` of each partition. It takes the offset's by that name."""
    if offset is not None:
        parts, array = row_partitions(X, {"offset": offset}), require("dask.array", "dask")
        example, sizes = function(_no_rows(X)), X.chunks[0] if _is_array(X) else [np.nan] * len(parts)
        call = require("dask").delayed(Call(_with_offset, function), pure=False)
        return array.concatenate(
            [
                array.from_delayed(call(part), (size, *example.shape[1:]), meta=example)
                for part, size in zip(parts, sizes, strict=True)
            ]
        )
    example = function(_no_rows(X))
    if not _is_array(X):
        return X.map_partitions(function, meta=example)
    if example.ndim == 1:
        return _whole_rows(X).map_blocks(function, drop_axis=1, meta=example)
    chunks, added = (X.chunks[0], *example.shape[1:]), list(range(2, example.ndim))
    return _whole_rows(X).map_blocks(function, chunks=chunks, new_axis=added or None, meta=example)


def _with_offset(part: list[Any], function: Callable[..., Any]) -> Any:
    check_pairing(part[0], {"offset": part[1]})
    return function(part[0], offset=part[1])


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


def _is_reordered(first: Any, second: Any) -> bool:
    return not first.equals(second) and bool(first.isin(second).all())


def _no_rows(X: Any) -> Any:
    """An empty table like X. Using it checks the columns now, and gives the result's type."""
    return np.empty((0, X.shape[1]), X.dtype) if _is_array(X) else X._meta
