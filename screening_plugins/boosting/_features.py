"""What a fit's trees split on: the user's columns, those that each fold learns, and derived ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.boosting._deriving import ExpressionLearner
from screening_plugins.boosting.engines._protocol import Engine
from screening_plugins.data import Schema, Table
from screening_plugins.data._bins import Bins, find_bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import Fold
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._expression import Expression
from screening_plugins.features._protocol import Column, Learner, with_columns


class Split(NamedTuple):
    """Rows to train on and rows to score. Their table ends with `columns`, as do the bins and constraints."""

    train: Dataset
    held_out: Sequence[Dataset]
    bins: Bins
    constraints: Constraints
    columns: Sequence[Column]
    # The same without the derived columns. Those come last, so its forests are valid under `bins` too.
    plain: Split | None = None

    def take(self, rows: np.ndarray) -> Split:
        return self._replace(train=self.train.take(rows), plain=self.plain and self.plain.take(rows))

    def for_bins(self, bins: Bins) -> Split:
        return self.plain if self.plain and len(bins) < len(self.bins) else self

    def scoring(self, others: Sequence[Dataset]) -> Split:
        """With held-out rows whose tables hold only the user's columns."""
        held_out = [data._replace(table=with_columns(data.table, self.columns)) for data in others]
        return self._replace(held_out=held_out, plain=self.plain and self.plain.scoring(others))


class Features:
    def __init__(
        self,
        engine: Engine,
        data: Dataset,
        learners: Sequence[Learner],
        constraints: Constraints,
        max_bins: int,
        deriver: ExpressionLearner | None = None,
    ) -> None:
        self.data, self._learners, self._constraints = data, learners, constraints
        self._engine, self._max_bins, self._deriver = engine, max_bins, deriver
        # If so, the first fold's trees mean the same on the columns that all rows give.
        self.are_stable = all(learner.is_stable for learner in learners)
        self.whole = self._learn(data, [], None)

    def derive(self, data: Dataset) -> list[Expression]:
        """Select derived columns on these rows, and add them to `whole`."""
        expressions = [] if self._deriver is None else self._deriver.select(data).expressions
        self.whole = self._widened(self.whole, expressions)
        return expressions

    def of_folds(self, folds: Sequence[Fold], run_jobs: Callable[..., Iterable[Any]]) -> list[Split]:
        """Each fold selects derived columns without its held-out rows. The model gets the first fold's."""
        bins = self.whole.bins if self.are_stable else None
        first = self.derive(self.data.take(folds[0].train)) if folds and self._deriver else []

        def split(fold: Fold) -> Split:
            train, own = self.data.take(fold.train), first
            if self._deriver and first and fold is not folds[0]:
                own = self._deriver.select(train).expressions
            return self._widened(self._learn(train, [self.data.take(fold.held_out)], bins), own)

        return list(run_jobs(split, folds))

    def _learn(self, train: Dataset, held_out: Sequence[Dataset], bins: Bins | None) -> Split:
        learned = [one for learner in self._learners for one in learner.learn(train)]
        learned = [one for one in learned if self._constraints.allow(one.column)]
        columns, own = [one.column for one in learned], train.table
        table = own.with_columns([one.name(own.schema) for one in columns], [one.values for one in learned])
        return Split(
            train._replace(table=table),
            [data._replace(table=table) for data in held_out],
            self._engine.find_bins(table, self._max_bins) if bins is None else bins,
            self._constraints.with_columns(columns, own.n_columns),
            columns,
        )

    def _widened(self, split: Split, expressions: Sequence[Expression]) -> Split:
        if not expressions:
            return split
        own, columns = self.data.table, [*split.columns, *expressions]
        values = [one.values(own) for one in expressions]
        table = split.train.table.with_columns([one.name(own.schema) for one in expressions], values)
        parts = split.bins, find_bins(Table(Schema(len(values)), own.n_rows, stored=values), self._max_bins)
        bins = Bins(
            np.append(parts[0].edges, parts[1].edges),
            np.append(parts[0].offsets, parts[0].offsets[-1] + parts[1].offsets[1:]),
            np.append(parts[0].categorical, parts[1].categorical),
        )
        held_out = [data._replace(table=table) for data in split.held_out]
        constraints = self._constraints.with_columns(columns, own.n_columns)
        return Split(split.train._replace(table=table), held_out, bins, constraints, columns, split)
