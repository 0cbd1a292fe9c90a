"""Blocks of rows that stay on a Dask cluster's workers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from screening_plugins._extras import require
from screening_plugins.conjunctions._fitting._blocks import Blocks
from screening_plugins.conjunctions._fitting._rows import Given, in_sample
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
    client, kinds = _dask.current_client(), given.categorical
    bundle = require("dask").delayed(lambda parts: replace(Given(*parts), categorical=kinds), pure=False)
    futures = client.compute(list(map(bundle, _dask.row_partitions(given.X, given.per_row))))
    has_rows = ClusterBlocks(client, futures).gather(_has_rows)
    if not any(has_rows):
        raise ValueError("X has no rows, or sample_weight is zero in every row.")
    return ClusterBlocks(client, [future for future, kept in zip(futures, has_rows, strict=True) if kept])


def sample(blocks: Blocks, n_rows: int) -> Given:
    """About `n_rows` of the rows of blocks of `Given`, in this process. One machine draws the same rows."""
    counts = blocks.gather(lambda given: len(given.counted_rows))
    firsts, rate = np.cumsum([0, *counts[:-1]]).tolist(), min(n_rows / sum(counts), 1.0)
    parts, categorical = zip(*blocks.map(_sample_block, rate, each=firsts).fetch(), strict=True)
    return replace(Given(*map(_dask.join, zip(*parts, strict=True))), categorical=categorical[0])


def _sample_block(given: Given, rate: float, first: int) -> tuple[list[Any], Any]:
    counted = given.counted_rows
    rows = counted[in_sample(first + np.arange(len(counted)), rate)]
    parts = given.X, *given.per_row.values()
    return [part if part is None else _safe_indexing(part, rows) for part in parts], given.categorical


def _has_rows(given: Given) -> bool:
    n_rows, weights = given.X.shape[0], given.sample_weight
    _dask.check_pairing(given.X, given.per_row)
    return n_rows > 0 and (weights is None or bool(np.any(np.asarray(weights) != 0)))
