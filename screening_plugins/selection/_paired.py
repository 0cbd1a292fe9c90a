"""The one paired test: is one model's loss lower than another's on the same held-out rows?"""

from typing import NamedTuple

import numpy as np


class Gain(NamedTuple):
    mean: float
    standard_error: float

    def exceeds(self, n_errors: float) -> bool:
        return self.mean > n_errors * self.standard_error


def paired_gain(
    gains: np.ndarray, weights: np.ndarray | None = None, clusters: np.ndarray | None = None
) -> Gain:
    """`gains` is each row's loss under one model, less that under the other. A cluster errs together."""
    shares = np.full(len(gains), 1 / len(gains)) if weights is None else weights / weights.sum()
    mean = float(shares @ gains)
    return Gain(mean, standard_error(shares * (gains - mean), clusters))


def standard_error(influences: np.ndarray, clusters: np.ndarray | None = None) -> float:
    """Of a mean, from each row's influence on it. Few clusters may cancel by luck, so they never lower it."""
    variance = influences @ influences
    if clusters is not None and (n_clusters := np.count_nonzero(np.bincount(clusters))) > 1:
        sums = np.bincount(clusters, influences)
        variance = max(variance, sums @ sums * n_clusters / (n_clusters - 1))
    return float(np.sqrt(variance))
