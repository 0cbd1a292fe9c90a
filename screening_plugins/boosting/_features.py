"""What a fit's trees split on: the user's columns, and those that each fold learns for itself."""

from collections.abc import Sequence
from typing import NamedTuple

from screening_plugins.boosting.engines._protocol import Engine
from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import Fold
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._protocol import Column, Learner


class Split(NamedTuple):
    """Rows to train on and rows to score. Their table ends with `columns`, as do the bins and constraints."""

    train: Dataset
    held_out: Sequence[Dataset]
    bins: Bins
    constraints: Constraints
    columns: Sequence[Column]


class Features:
    def __init__(
        self,
        engine: Engine,
        data: Dataset,
        learners: Sequence[Learner],
        constraints: Constraints,
        max_bins: int,
    ) -> None:
        self.data, self._learners, self._constraints = data, learners, constraints
        self._engine, self._max_bins = engine, max_bins
        # If so, a pilot's trees mean the same on the columns that all rows give.
        self.are_stable = all(learner.is_stable for learner in learners)
        self.whole = self._learn(data, [], None)

    def of_fold(self, fold: Fold) -> Split:
        train, held_out = self.data.take(fold.train), self.data.take(fold.held_out)
        return self._learn(train, [held_out], self.whole.bins if self.are_stable else None)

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
