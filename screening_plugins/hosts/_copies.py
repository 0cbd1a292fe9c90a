"""The search for copies inside a host, which may have freed the raw table.

Rows are numbered through all workers. Where their cells are too many to read, trees tell them apart.
"""

import math

import numpy as np

from screening_plugins._sampling import draw
from screening_plugins.data._duplicates import BLOCK_ROWS, CopySearch, Summary
from screening_plugins.data._sketch import fingerprint, refine, sketch_cells
from screening_plugins.data._units import Units
from screening_plugins.hosts._cluster import own_rows
from screening_plugins.hosts._engine import PROBE_L2, HostEngine

MOST_CELLS = 10_000_000  # that a host may read out at once
PROBE_LEAVES, MOST_PROBES = 128, 32


class HostCopySearch(CopySearch):
    """Among the `counted` rows. `are_sure` is False if trees might yet have told some copies apart."""

    def __init__(self, engine: HostEngine, units: Units, labels: np.ndarray, counted: np.ndarray) -> None:
        super().__init__(self._read, labels.T[counted], *units.take(counted)[:2])
        self._engine, self._counted, self.are_sure = engine, counted, True
        self._own, self._n_rows = engine.cluster.place(engine.data.labels.shape[1])

    def number_all_rows(self) -> np.ndarray | None:
        if (found := self.find()) is None:
            return None
        repeats = np.arange(self._n_rows)
        repeats[self._counted] = self._n_rows + found
        return np.unique(repeats, return_inverse=True)[1]

    def _read(self, rows: np.ndarray, summary: Summary = np.asarray) -> np.ndarray | None:
        cluster = self._engine.cluster
        cells = self._engine.read_cells(own_rows(self._counted[rows], self._own), MOST_CELLS)
        if cluster.place(cells is None)[1] or cells is None:
            return None
        return cluster.gather(summary(sketch_cells(cells)))

    def _summarize(self, rows: np.ndarray, summary: Summary, block_rows: int = BLOCK_ROWS) -> np.ndarray:
        if (whole := self._read(rows, summary)) is not None:
            return whole
        return super()._summarize(rows, summary, max(MOST_CELLS // len(self._engine.data.bin_counts), 1))

    def _chance_of_equal_cells(self, sketch: np.ndarray | None) -> float:
        """Columns that cannot be read are taken to fill their bins evenly."""
        if sketch is not None:
            return super()._chance_of_equal_cells(sketch)
        cluster, log_cells = self._engine.cluster, np.log(self._engine.data.bin_counts.clip(1)).sum()
        return math.exp(-cluster.total(np.array([log_cells]))[0] / cluster.n_workers)

    def _number_equal(self, rows: np.ndarray) -> np.ndarray:
        prints = self._read(rows, fingerprint)
        return self._probe(rows) if prints is None else refine(self._key_codes(rows), prints)

    def _probe(self, rows: np.ndarray) -> np.ndarray:
        """Rows that still share a code get random gradients that add up to zero.

        Only a split that separates some of them has any gain. So when a tree separates none, they are equal
        in every column that the host can use.
        """
        engine, codes, places = self._engine, self._key_codes(rows), self._counted[rows]
        grow, self.are_sure = engine.start_probe(PROBE_LEAVES), False
        for probe in range(MOST_PROBES):
            sizes = np.bincount(codes)
            derivatives = np.zeros((2, engine.data.n_outputs, self._n_rows), np.float32)
            for output, (gradients, hessians) in enumerate(zip(*derivatives, strict=True)):
                draws = probe_gradients(int(draw(probe, output)), rows)
                gradients[places] = draws - (np.bincount(codes, draws) / sizes)[codes]
                hessians[places] = sizes[codes] > 1
            scores = engine.cluster.gather(grow(np.ascontiguousarray(derivatives[..., self._own])))
            codes = refine(codes, scores[:, places])
            self.are_sure = codes.max() + 1 == len(sizes)
            if self.are_sure or self._are_negligible(rows, codes):
                break
        return codes


def probe_gradients(key: int, rows: np.ndarray) -> np.ndarray:
    """Random, and large enough to gain something under `PROBE_L2`."""
    return (draw(key, rows) / 2**30 - 2) * math.sqrt(PROBE_L2)
