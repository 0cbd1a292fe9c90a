"""Blocks of rows that stay on a Dask cluster's workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from screening_plugins._extras import require
from screening_plugins.conjunctions._fitting._blocks import Blocks
from screening_plugins.conjunctions._fitting._rows import PER_ROW, Given, in_sample
from screening_plugins.conjunctions._search._distributed import DistributedSearcher
from screening_plugins.data import _dask


class ClusterBlocks(Blocks):
    """One future a block. Each descends from the user's collection, so Dask can rebuild a lost one."""

    takes_sparse_gates = False

    def __init__(self, client: Any, futures: list[Any]) -> None:
        self.client, self.futures = client, futures

    @_dask.explaining_lost_blocks()
    def map(self, function: Callable[..., Any], *arguments: Any, each: Sequence[Any] | None = None) -> Blocks:
        columns = [self.futures] if each is None else [self.futures, each]
        return ClusterBlocks(
            self.client, self.client.map(_dask.Call(function, *arguments), *columns, pure=False)
        )

    def fetch(self) -> list[Any]:
        return _dask.gather(self.client, self.futures)

    def open_search(self, degree: int, n_jobs: int | None) -> Callable[..., Any]:
        searcher = DistributedSearcher(self.client, self.futures, degree, n_jobs)
        return lambda residuals, **options: searcher.search(residuals.futures, **options)


def split(given: Given) -> Blocks:
    """Blocks of `Given`, without the partitions that hold no row of positive weight."""
    client, bundle = _dask.current_client(), _dask.Call(_given, given.categorical)
    parts = _dask.row_partitions(given.X, _per_row(given))
    futures = client.compute([require("dask").delayed(bundle, pure=False)(part) for part in parts])
    has_rows = ClusterBlocks(client, futures).gather(_has_rows)
    if not any(has_rows):
        raise ValueError("X has no rows, or sample_weight is zero in every row.")
    return ClusterBlocks(client, [future for future, kept in zip(futures, has_rows, strict=True) if kept])


def sample(blocks: Blocks, n_rows: int) -> Given:
    """About `n_rows` of the rows of blocks of `Given`, in this process. One machine draws the same rows."""
    counts = blocks.gather(_count_rows)
    firsts, rate = np.cumsum([0, *counts[:-1]]).tolist(), min(n_rows / sum(counts), 1.0)
    parts = blocks.map(_sample_block, rate, each=firsts).fetch()
    joined = (_dask.join([getattr(part, name) for part in parts]) for name in ("X", *PER_ROW))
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


def _per_row(given: Given) -> dict[str, Any]:
    return {name: getattr(given, name) for name in PER_ROW}


def _given(parts: list[Any], categorical: Any) -> Given:
    return Given(**dict(zip(("X", *PER_ROW), parts, strict=True)), categorical=categorical)


def _has_rows(given: Given) -> bool:
    n_rows, weights = given.X.shape[0], given.sample_weight
    _dask.check_pairing(given.X, _per_row(given))
    return n_rows > 0 and (weights is None or bool(np.any(np.asarray(weights) != 0)))
