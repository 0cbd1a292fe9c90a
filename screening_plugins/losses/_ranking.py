"""LambdaRank: a logistic loss on each pair of a query's rows, weighted by what swapping them does to NDCG."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from screening_plugins.losses._loss import Derivatives, HostNames, Loss

GRADE, QUERY = range(2)  # the columns of y
MAX_GRADE = 1000.0  # 2 to this power is still finite
EXTRA_LEADERS = 20  # ranks past the cutoff whose rows are still paired with all others


class QueryTable(NamedTuple):
    """All of a ranking problem that does not depend on the margins."""

    order: np.ndarray  # query q has the rows order[starts[q]:starts[q + 1]]
    starts: np.ndarray
    gains: np.ndarray  # by row
    weights: np.ndarray  # by query
    discounts: np.ndarray  # by rank
    cutoff: int  # NDCG counts this many ranks
    n_leaders: int  # a pair is trained on if one of its rows ranks among this many
    ideals: np.ndarray  # by query: the best DCG of the leaders
    top_ideals: np.ndarray  # and of the ranks before the cutoff

    def ranked(self, margins: np.ndarray) -> Iterator[np.ndarray]:
        """Each query's rows, from the highest margin down."""
        for rows in np.split(self.order, self.starts[1:-1]):
            yield rows[np.argsort(-margins[0, rows], kind="stable")]

    def losses(self, margins: np.ndarray) -> np.ndarray:
        """Each query's 1 - NDCG, or 0 if no row is relevant. Tied rows share their discounts."""
        losses = np.zeros(len(self.weights))
        for query, rows in enumerate(self.ranked(margins)):
            if self.top_ideals[query] > 0:
                ties = np.unique(margins[0, rows], return_inverse=True)[1]
                discounts = np.where(np.arange(len(rows)) < self.cutoff, self.discounts[: len(rows)], 0)
                shared = np.bincount(ties, discounts) / np.bincount(ties)
                losses[query] = 1 - self.gains[rows] @ shared[ties] / self.top_ideals[query]
        return losses


@dataclass(frozen=True, kw_only=True)
class LambdaRank(Loss):
    """y is (n_rows, 2): each row's grade, and a number for its query. `parameter` is the k of NDCG@k.

    A grade's gain is 2^grade - 1. A query weighs as much as the mean of its rows.
    """

    name, is_sum_over_rows = "lambdarank", False
    hosts = HostNames(
        xgboost=("rank:ndcg", "lambdarank_param", "lambdarank_pair_method"),
        lightgbm=("lambdarank", None),
        catboost=("LambdaMart", None),
    )
    max_step = 1.0
    parameter: float = 10.0

    def __post_init__(self) -> None:
        if not (1 <= self.parameter < 2**31 and self.parameter % 1 == 0):
            raise ValueError(f"The k of NDCG@k must be a whole number from 1, got {self.parameter}.")

    def queries(self, y: np.ndarray, weights: np.ndarray | None = None) -> QueryTable:
        query = np.unique(y[:, QUERY], return_inverse=True)[1]
        sizes, gains = np.bincount(query), np.exp2(y[:, GRADE]) - 1
        starts, discounts = np.append(0, np.cumsum(sizes)), 1 / np.log2(np.arange(sizes.max()) + 2)
        best_first, ranks = np.lexsort((-gains, query)), np.arange(len(y)) - np.repeat(starts[:-1], sizes)
        depths = int(self.parameter) + EXTRA_LEADERS, int(self.parameter)
        ideals, top_ideals = (
            np.add.reduceat(gains[best_first] * discounts[ranks] * (ranks < depth), starts[:-1])
            for depth in depths
        )
        order, means = np.argsort(query, kind="stable"), np.bincount(query, weights) / sizes
        return QueryTable(order, starts, gains, means, discounts, depths[1], depths[0], ideals, top_ideals)

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The loss of each row's query."""
        return self.queries(y).losses(margins)[np.unique(y[:, QUERY], return_inverse=True)[1]]

    def mean(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
        table = self.queries(y, weights)
        return float(np.average(table.losses(margins), weights=table.weights))

    def left_to_gain(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> float:
        return self.mean(margins, y, weights)

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        return self.gradients(margins, y)

    def gradients(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Derivatives:
        table, (gradients, hessians) = self.queries(y, weights), np.zeros((2, *margins.shape))
        for query, rows in enumerate(table.ranked(margins)):
            if table.ideals[query] > 0:
                # A row for each leader, and a column for each row that it may be paired with.
                gain_gap, discount_gap, lead = (
                    values[: table.n_leaders, None] - values
                    for values in (table.gains[rows], table.discounts[: len(rows)], margins[0, rows])
                )
                stake = np.triu(gain_gap * discount_gap) * (table.weights[query] / table.ideals[query])
                wrong = special.expit(-np.sign(stake) * lead)
                pulls, bends = stake * wrong, np.abs(stake) * wrong * (1 - wrong)
                gradients[0, rows], hessians[0, rows] = pulls.sum(axis=0), bends.sum(axis=0)
                gradients[0, rows[: table.n_leaders]] -= pulls.sum(axis=1)
                hessians[0, rows[: table.n_leaders]] += bends.sum(axis=1)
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
