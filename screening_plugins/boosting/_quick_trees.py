"""Small forests on the CPU, by which derived columns are proposed, ranked and judged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.boosting._boosting import make_job, run_job
from screening_plugins.boosting._defaults import FEW_CLASSES, Size, default_settings
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.data._dataset import Dataset, host_table
from screening_plugins.features._protocol import Column, with_columns
from screening_plugins.losses import Loss
from screening_plugins.trees._tree import LEAF

RATE, THRESHOLD, PATIENCE, FEWEST_ROUNDS = 0.15, 0.2, 30, 10
SHARE_ROWS, SHARE_ROUNDS = 5000, 30
EVEN_SHARE = 0.25  # of a sample is divided evenly among the classes
SETTINGS = {"max_bins": 63, "subsample": 0.7, "min_samples_leaf": 10}


class QuickFit(NamedTuple):
    margins: np.ndarray  # of every row of the table, without offsets
    gains: np.ndarray  # of the splits on each column


class QuickTrees(NamedTuple):
    loss: Loss
    n_jobs: int | None
    seed: int
    deadline: float

    def fit(
        self,
        train: Dataset,
        n_rounds: int,
        rate: float = RATE,
        stop_on: Dataset | None = None,
        binned_rows: int | None = None,
        **given: Any,
    ) -> QuickFit:
        """Many outputs get fewer rounds, at a higher learning rate. `binned_rows` decide the bins' edges."""
        loss, engine, table = self.loss, CEngine(self.n_jobs), train.table
        crowding = max(loss.n_outputs / FEW_CLASSES, 1)
        unit = (1 if train.weights is None else train.weights.mean()) * loss.hessian_unit(train.y)
        given = SETTINGS | given | {"learning_rate": rate * min(crowding, 2), "seed": self.seed}
        size = Size(len(train.y), table.n_columns, loss.n_classes, unit)
        settings = default_settings(given, size, stops_itself=True)
        sample = table if binned_rows is None else sampled(train, binned_rows, self.seed).table
        bins, scored = engine.find_bins(sample, settings.max_bins), [] if stop_on is None else [stop_on]
        forest = run_job(
            engine,
            make_job(engine, train, bins, loss, settings, THRESHOLD, scored),
            max(round(n_rounds / crowding), FEWEST_ROUNDS),
            progress_bar(False),
            early_stopping_rounds=PATIENCE if scored else None,
            deadline=self.deadline,
        ).forest
        splits = forest.trees.left != LEAF
        gains = np.bincount(forest.trees.feature[splits], forest.trees.gain[splits], table.n_columns)
        return QuickFit(engine.predict(forest, table), gains)

    def losses(self, data: Dataset, train: np.ndarray, held_out: np.ndarray, **settings: Any) -> np.ndarray:
        """Of each held-out row, at the best round."""
        test = data.take(held_out)
        margins = self.fit(data.take(train), stop_on=test, **settings).margins.take(held_out, axis=1)
        return self.loss.deviances(test.with_offsets(margins), test.y)

    def shares(self, data: Dataset) -> np.ndarray:
        """Each column's part of all that the trees gain."""
        gains = self.fit(
            sampled(data, SHARE_ROWS, self.seed, self.loss.n_classes), SHARE_ROUNDS, max_depth=4
        ).gains
        return gains / (gains.sum() or 1)


def sampled(data: Dataset, most_rows: int, seed: int, n_classes: int = 0) -> Dataset:
    """In the host's memory, with a table of its own. Rare classes get extra rows, of less weight."""
    data, n_rows = data.on_host(), len(data.y)
    if n_rows > most_rows:
        classes = data.y.astype(np.intp) if n_classes else np.zeros(n_rows, np.intp)
        counts, draw = np.bincount(classes), np.random.default_rng(seed).choice
        shares = (1 - EVEN_SHARE) * counts / n_rows + EVEN_SHARE / len(counts)
        sizes = np.minimum(counts, shares * most_rows).astype(np.intp)
        parts = [
            draw(np.flatnonzero(classes == code), size, replace=False) for code, size in enumerate(sizes)
        ]
        rows = np.sort(np.concatenate(parts))
        data, factors = data.take(rows), (counts / np.maximum(sizes, 1))[classes[rows]]
        if n_classes:
            data = data._replace(
                weights=factors / factors.mean() * (1 if data.weights is None else data.weights)
            )
    return data._replace(table=host_table(data.own_table()), rows=None)


def extended(data: Dataset, columns: Sequence[Column]) -> Dataset:
    return data._replace(table=with_columns(data.table, columns))
