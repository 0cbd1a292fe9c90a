"""The ranker."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from screening_plugins.data import read_targets, read_weights
from screening_plugins.data._units import Units
from screening_plugins.estimators import _checks
from screening_plugins.estimators._base import RawRows, ScreeningEstimator, Task, counted
from screening_plugins.estimators._dask import lazily
from screening_plugins.estimators._docstrings import documented
from screening_plugins.estimators._fitted import Fitted
from screening_plugins.estimators._host_arguments import translating
from screening_plugins.losses import LambdaRank, Loss
from screening_plugins.losses._ranking import GRADE, QUERY


@documented
@translating
@dataclass(kw_only=True, eq=False, repr=False)
class ScreeningRanker(ScreeningEstimator):
    """Gradient-boosted trees that put the rows of a query in order, by LambdaRank.

    Its held-out loss is 1 - NDCG@k. It trains on the CPU, and takes no conjunctions.

    Parameters
    ----------
    k : int, default=10
        How many of a query's first rows count in NDCG.
    {arguments}
    """

    _kind = "ScreeningRanker"
    _needs_groups: ClassVar[bool] = True
    __metadata_request__score: ClassVar[dict[str, bool]] = {"groups": True, "offset": True}

    k: int = 10

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        groups_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Find on held-out queries how long to train, and then train on all of them.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
            Grades from 0, where higher is better. A grade's gain is `2**grade - 1`.
        sample_weight : array-like of shape (n_rows,), optional
            A query weighs as much as the mean of its rows.
        groups : array-like of shape (n_rows,)
            The query of each row. The rows may come in any order.
        time : array-like of shape (n_rows,), optional
            Dates or numbers, if the model is for later queries. Those that end last are held out.
        offset : array-like of shape (n_rows,), optional
            Added to the scores, such as those of an earlier ranker. Give it to `predict` too.
        X_val, y_val, groups_val, sample_weight_val, offset_val : optional
            Held-out queries of your own. They decide when to stop, and every row of X trains.
        """
        if self.device != "cpu" or self.conjunctions is not None:
            raise ValueError("ScreeningRanker needs device='cpu' and conjunctions=None.")
        validation = RawRows(X_val, y_val, sample_weight_val, offset_val, groups_val)
        self._fit(RawRows(X, y, sample_weight, offset, groups, time), validation)
        return self

    @lazily
    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """Scores. Within a query, the row of the highest comes first; across queries they mean nothing."""
        return self._outputs(X, offset).decisions()

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[np.ndarray]:
        """What `predict` gives after each round."""
        return (stage.decisions() for stage in self._staged_outputs(X, offset))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, offset: Any = None
    ) -> float:
        """The mean NDCG@k of the queries in `groups`. A query that has no relevant row scores 1."""
        margins, loss = self._margins(X, offset), self._fitted.link
        targets, weights = _graded(RawRows(X, y, sample_weight, groups=groups), margins.shape[1], loss)
        return 1 - loss.mean(margins, targets, weights)

    def _read_task(self, rows: RawRows, n_rows: int) -> Task:
        loss = LambdaRank(parameter=float(_checks.count(self.k, "k") or ScreeningRanker.k))
        y, weights = _graded(rows, n_rows, loss)
        grades, queries = counted(y, weights)[:, [GRADE, QUERY]].T
        if len(np.unique([queries, grades], axis=1).T) == len(np.unique(queries)):
            raise ValueError(
                "No query has two different grades, so there is no order to learn. Check groups."
            )
        queries, periods = y[:, QUERY].astype(np.intp), Units.read(n_rows, time=rows.time).periods
        if np.ptp(counted(queries, weights)) == 0:  # some of the one query's rows are held out, and ranked
            return Task(loss, y, weights, Units(periods=periods))
        if periods is None:
            return Task(loss, y, weights, Units(groups=queries))
        ends = np.zeros(n_rows, np.intp)
        np.maximum.at(ends, queries, periods)
        return Task(loss, y, weights, Units(periods=ends[queries]))

    def _read_targets(self, rows: RawRows, n_rows: int, task: Task) -> tuple[np.ndarray, np.ndarray | None]:
        return _graded(rows, n_rows, task.loss)

    def _adopt(self, fitted: Fitted) -> None:
        if fitted.link.is_sum_over_rows:
            raise ValueError("a ranker's loss is lambdarank")
        super()._adopt(fitted)


def _graded(rows: RawRows, n_rows: int, loss: Loss) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's grade and query, and its weight."""
    queries = Units.read(n_rows, rows.groups).groups
    if queries is None:
        raise ValueError(
            "A ranker needs the query of each row: pass groups, and beside X_val also groups_val. Inside "
            "cross-validation, scikit-learn hands groups on only with enable_metadata_routing=True."
        )
    y = np.column_stack([read_targets(rows.y, n_rows), queries])
    weights = read_weights(rows.weights, n_rows)
    loss.check_targets(counted(y, weights))
    return y, weights
