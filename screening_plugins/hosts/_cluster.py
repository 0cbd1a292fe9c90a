"""The workers that share a fit."""

import numpy as np


class Cluster:
    """This one is a lone machine. Every worker must make the same calls in the same order."""

    rank, n_workers = 0, 1
    can_gather = True  # False if only a few numbers can be added up, and `rank` is not known

    def total(self, values: np.ndarray) -> np.ndarray:
        """The sum over all workers, the same on each."""
        return values

    def place(self, count: int) -> tuple[slice, int]:
        """Where this worker's `count` items lie among those of all, in rank order; and how many those are."""
        counts = np.zeros(self.n_workers, np.int64)
        counts[self.rank] = count
        counts = self.total(counts)
        first = int(counts[: self.rank].sum())
        return slice(first, first + count), int(counts.sum())

    def gather(self, values: np.ndarray) -> np.ndarray:
        """All workers' values, joined along the last axis."""
        if self.n_workers == 1:
            return values
        own, count = self.place(values.shape[-1])
        joined = np.zeros((*values.shape[:-1], count))
        joined[..., own] = values
        return self.total(joined)


def own_rows(rows: np.ndarray, own: slice) -> np.ndarray:
    """Those of some ascending rows that lie in a worker's `place`, as it numbers them."""
    return rows[slice(*np.searchsorted(rows, [own.start, own.stop]))] - own.start
