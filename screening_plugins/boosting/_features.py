"""What a fit's trees split on: the user's columns, and those that each fold learns for itself."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.boosting._boosting import make_job, run_job
from screening_plugins.boosting.engines._protocol import Engine, TreeSettings
from screening_plugins.data import Table
from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import Fold
from screening_plugins.features._constraints import Constraints
from screening_plugins.features._protocol import Column, Learner
from screening_plugins.features._target_encoding import TargetEncoder
from screening_plugins.losses import Loss

ROUGH_ROUNDS, ROUGH_THRESHOLD = 30, 0.4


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


def target_encoder(
    engine: Engine, table: Table, loss: Loss, settings: TreeSettings, columns: Sequence[int]
) -> TargetEncoder:
    """It encodes what is left after a few small trees, which cannot see `columns`."""
    bins = engine.find_bins(table, settings.max_bins)
    edges = [bins.edges_of(feature)[: 0 if feature in columns else None] for feature in range(len(bins))]
    blind = Bins.from_edges(edges, bins.categorical.tolist())
    rough = replace(settings, learning_rate=0.25, max_depth=4, subsample=1.0, oblivious=False, n_thresholds=0)

    def gradients(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        job = make_job(engine, data, blind, loss, rough, ROUGH_THRESHOLD)
        forest, host = run_job(engine, job, ROUGH_ROUNDS, progress_bar(False)).forest, data.on_host()
        return loss.gradients(
            data.with_offsets(engine.predict(forest, data.own_table())), host.y, host.weights
        )

    return TargetEncoder(columns, gradients, settings.seed)
