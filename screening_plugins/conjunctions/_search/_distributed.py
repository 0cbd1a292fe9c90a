"""The histogram search over blocks of rows on a Dask cluster.

Workers send integer sums, and the driver plans and scores exactly as one machine does, so certificate and
pool are the same however rows are split. Tasks keep no state: after a worker dies, Dask can run any again.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.conjunctions._certificate import Certificate
from screening_plugins.conjunctions._digest import fingerprint_rows, finish_hash, sum_rows
from screening_plugins.conjunctions._matrix import CodedGates, read_residuals
from screening_plugins.conjunctions._search._bounds import Buckets
from screening_plugins.conjunctions._search._columns import Packing, describe_columns
from screening_plugins.conjunctions._search._encoding import Encoding, find_peaks, sum_pairs
from screening_plugins.conjunctions._search._histogram import HistogramSearch, Planner, TupleBatch
from screening_plugins.conjunctions._search._request import Request, read_degree
from screening_plugins.conjunctions._search._sparse import cut_slices
from screening_plugins.data._dask import explaining_lost_blocks, gather
from screening_plugins.native import _search as native
from screening_plugins.native._common import count_threads, thread_pool

_CELLS_A_MESSAGE = 2**21
_FAN_IN = 8


class _Block(NamedTuple):
    gates: CodedGates
    gradients: np.ndarray
    hessians: np.ndarray | None
    first_row: int


def _reduce_blocks(function: Callable[[_Block], Any], combine: Callable[..., Any], *lists: list[Any]) -> Any:
    parts = zip(*lists, strict=True)
    blocks = (_Block(gates, *read_residuals(gates.n_rows, *pair), first) for gates, pair, first in parts)
    return functools.reduce(combine, map(function, blocks))


def _survey(block: _Block) -> tuple[np.ndarray, np.ndarray, bool]:
    """The peaks, the block's share of the hash, and whether there are hessians."""
    gates, gradients, hessians, first_row = block
    sums = sum_rows(fingerprint_rows(gates, first_row), gradients, hessians)
    return find_peaks(gradients, hessians), sums, hessians is not None


@dataclass(frozen=True)
class _Summer:
    """What a worker needs to turn a block into integer sums."""

    encoding: Encoding
    packing: Packing
    n_codes: np.ndarray

    def totals(self, block: _Block) -> np.ndarray:
        return sum_pairs(self.encoding.encode(block.gradients, block.hessians))

    def buckets(self, buckets: Buckets, output: int, block: _Block) -> np.ndarray:
        hessians = None if block.hessians is None else block.hessians[output]
        pairs = self.encoding.encode(block.gradients[output], hessians)
        return buckets.sum_by_code(output, pairs, self.packing.apply(block.gates.codes), self.n_codes)

    def histograms(self, tuples: np.ndarray, cell_starts: np.ndarray, block: _Block) -> np.ndarray:
        pairs = self.encoding.encode(block.gradients, block.hessians)
        codes = self.packing.apply(block.gates.codes)
        return native.sum_histograms(pairs, codes, self.n_codes, tuples, cell_starts)


@dataclass(frozen=True)
class _RemoteRows:
    summer: _Summer
    reduce: Callable[..., Any]

    def sum_buckets(self, buckets: Buckets, output: int) -> np.ndarray:
        return np.asarray(self.reduce(functools.partial(self.summer.buckets, buckets, output)))

    def score(
        self, query: native.Query, batch: TupleBatch, terms: Sequence[native.Terms], best: np.ndarray | None
    ) -> None:
        starts = np.append(0, batch.cells.cumsum()) * query.n_outputs
        for first, last in cut_slices(starts, _CELLS_A_MESSAGE):
            part, cell_starts = batch.take(slice(first, last)), starts[first : last + 1] - starts[first]
            stored = self.reduce(functools.partial(self.summer.histograms, part.tuples, cell_starts))
            native.score_histograms(
                query,
                self.summer.n_codes,
                part.tuples,
                terms,
                int(part.volumes.max()),
                None if best is None else best[first:last],
                cell_starts=cell_starts,
                stored=stored,
            )


class DistributedSearcher:
    """`Searcher` for futures of `CodedGates`, in row order and all with the same gates."""

    @explaining_lost_blocks()
    def __init__(self, client: Any, blocks: Sequence[Any], degree: int, n_jobs: int | None = None) -> None:
        self._client, self._blocks, self._n_threads = client, list(blocks), count_threads(n_jobs)
        emptied = client.map(
            lambda one: (one.n_rows, CodedGates(one.codes[:, :0], one.members)), self._blocks
        )
        counts, (self._gates, *_) = zip(*gather(client, emptied), strict=True)
        self._first_rows, self.n_rows = np.cumsum([0, *counts]).tolist(), sum(counts)
        self.degree = read_degree(degree, self._gates.n_gates)
        self._packing = Packing(describe_columns(self._gates), self.n_rows, self.degree)
        self._planner = Planner(self._packing.columns, self.n_rows, self.degree)

    @explaining_lost_blocks()
    def search(self, residuals: Sequence[Any], **options: Any) -> tuple[Certificate, list[tuple[int, ...]]]:
        """`residuals` holds a future of (gradients, hessians or None) for each block."""
        request, reduce = Request(**options), functools.partial(self._reduce, residuals)
        peaks, sums, has_hessians = reduce(_survey, lambda a, b: (np.maximum(a[0], b[0]), a[1] + b[1], a[2]))
        encoding = request.encoding(self.n_rows, peaks, has_hessians)
        summer = _Summer(encoding, self._packing, self._planner.n_codes)
        totals = reduce(summer.totals)
        with thread_pool(self._n_threads) as pool:
            no_rows = np.empty((len(totals), 0, 2), np.int64)
            query = native.Query(pool, no_rows, totals, encoding.penalty, request.pool_size)
            search = HistogramSearch(self._planner, _RemoteRows(summer, reduce), query, encoding)
            outcome = search.run(request.work_allowed(self.n_rows, len(totals)))
        data_hash = finish_hash(self.n_rows, self._gates.n_gates, sums)
        return request.answer(query, encoding, outcome, self.degree, "histogram", data_hash)

    def _share_blocks(self) -> Iterator[tuple[str | None, list[int]]]:
        """One share for each thread of each worker. No task then waits, so none is stolen with its rows."""
        holders, n_threads = self._client.who_has(self._blocks), self._client.nthreads()
        held = defaultdict(list)
        for index, block in enumerate(self._blocks):
            held[min(holders.get(block.key, ()), default=None)].append(index)
        for worker, indices in held.items():
            n_shares = min(n_threads.get(worker, len(indices)), len(indices))
            yield from ((worker, indices[share::n_shares]) for share in range(n_shares))

    def _reduce(
        self,
        residuals: Sequence[Any],
        function: Callable[[_Block], Any],
        combine: Callable[..., Any] = np.add,
    ) -> Any:
        submit = functools.partial(self._client.submit, pure=False)
        parts = [
            submit(
                functools.partial(_reduce_blocks, function, combine),
                *([values[i] for i in share] for values in (self._blocks, residuals, self._first_rows)),
                workers=worker,
                allow_other_workers=worker is not None,
            )
            for worker, share in self._share_blocks()
        ]
        while len(parts) > _FAN_IN:
            parts = [
                submit(functools.reduce, combine, parts[i : i + _FAN_IN])
                for i in range(0, len(parts), _FAN_IN)
            ]
        return functools.reduce(combine, gather(self._client, parts))
