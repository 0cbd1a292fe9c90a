"""LambdaRank: a logistic loss on each pair of a query's rows, weighted by what swapping them does to NDCG."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from screening_plugins.losses._loss import Derivatives, Loss

GRADE, QUERY = range(2)  # the columns of y
MAX_GRADE = 1000.0  # 2 to this power is still finite


def group_queries(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their queries, and where each query starts among them, the end included."""
    order = np.argsort(y[:, QUERY], kind="stable")
    return order, np.flatnonzero(np.diff(y[order, QUERY], prepend=-np.inf, append=np.inf))


def _queries(margins: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each query's rows from the highest margin down, and their margins and gains."""
    order, starts = group_queries(y)
    for rows in np.split(order, starts[1:-1]):
        rows = rows[np.argsort(-margins[0, rows], kind="stable")]
        yield rows, margins[0, rows], np.exp2(y[rows, GRADE]) - 1


def _discounts(scores: np.ndarray, cutoff: float) -> np.ndarray:
    """For descending scores. Tied rows share their discounts, so their order in the table does not count."""
    ranks = np.arange(len(scores))
    tie = np.cumsum(np.diff(scores, prepend=scores[0]) != 0)
    return (np.bincount(tie, (ranks < cutoff) / np.log2(ranks + 2)) / np.bincount(tie))[tie]


def _ideal(gains: np.ndarray, cutoff: float) -> float:
    best = np.sort(gains)[::-1][: int(cutoff)]
    return float(best @ (1 / np.log2(np.arange(len(best)) + 2)))


@dataclass(frozen=True, kw_only=True)
class LambdaRank(Loss):
    """y is (n_rows, 2): each row's grade, and a number for its query. `parameter` is the k of NDCG@k.

    A grade's gain is 2^grade - 1. A query weighs as much as the mean of its rows.
    """

    name = "lambdarank"
    max_step = 1.0
    parameter: float = 10.0

    def __post_init__(self) -> None:
        if not (1 <= self.parameter < 2**31 and self.parameter % 1 == 0):
            raise ValueError(f"The k of NDCG@k must be a whole number from 1, got {self.parameter}.")

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        """1 - NDCG of the row's query, which is 0 if none of its rows is relevant."""
        values = np.zeros(len(y))
        for rows, scores, gains in _queries(margins, y):
            if (ideal := _ideal(gains, self.parameter)) > 0:
                values[rows] = 1 - gains @ _discounts(scores, self.parameter) / ideal
        return values

    def mean(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
        _, query, sizes = np.unique(y[:, QUERY], return_inverse=True, return_counts=True)
        return super().mean(margins, y, (1 if weights is None else weights) / sizes[query])

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        gradients, hessians = np.zeros((2, *margins.shape))
        for rows, scores, gains in _queries(margins, y):
            if (ideal := _ideal(gains, len(gains))) > 0:
                discounts = 1 / np.log2(np.arange(len(rows)) + 2)
                stake = np.maximum(gains[:, None] - gains, 0) * np.abs(discounts[:, None] - discounts) / ideal
                wrong = special.expit(scores - scores[:, None])
                pull, bend = stake * wrong, stake * wrong * (1 - wrong)
                gradients[0, rows] = pull.sum(axis=0) - pull.sum(axis=1)
                hessians[0, rows] = bend.sum(axis=0) + bend.sum(axis=1)
        return gradients, hessians

    def check_targets(self, y: np.ndarray) -> None:
        lowest, highest = y[:, GRADE].min(), y[:, GRADE].max()
        if lowest < 0 or highest > MAX_GRADE:
            raise ValueError(
                f"The lambdarank loss needs grades from 0 to {MAX_GRADE:g}, as the gain is 2^grade - 1, "
                f"but y spans {lowest} to {highest}."
            )

    def base_score(
        self, y: np.ndarray, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        return np.zeros(1)
