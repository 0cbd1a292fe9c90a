"""Level scores: how a category of any number of levels becomes numeric columns, without leaking the target.

A level's effect is a random intercept: its Newton step, shrunk as far as the spread between levels warrants,
on top of what the other columns explain. A training row gets the effect as estimated without its own unit,
so that it looks to the trees as a new row will.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from screening_plugins.common._progress import progress_bar
from screening_plugins.common._sampling import draw
from screening_plugins.engines._protocol import Dataset, Engine, TreeSettings
from screening_plugins.losses import Loss
from screening_plugins.tables._bins import Bins
from screening_plugins.tables._table import Table
from screening_plugins.tables._units import Units
from screening_plugins.training._boosting import make_job, run_job
from screening_plugins.training._rows import with_host_arrays
from screening_plugins.trees._level_scores import LevelScores

MANY_LEVELS = 32
N_PARTS, N_SWEEPS, MOST_OUTPUTS = 5, 3, 8
MOST_PRIOR_ROWS = 1000.0
ROUGH_ROUNDS, ROUGH_THRESHOLD = 30, 0.4


def columns_to_score(table: Table, settings: TreeSettings, *, only_if_needed: bool) -> list[int]:
    """Scores are needed where a column has more levels than bins, and help well before that."""
    most = settings.max_bins if only_if_needed else min(MANY_LEVELS, settings.max_bins)
    return sorted(column for column, levels in table.schema.categories.items() if len(levels) > most)


def groups_with_scores(
    interactions: Sequence[tuple[int, ...]], scores: Sequence[LevelScores], first_feature: int
) -> tuple[tuple[int, ...], ...]:
    """A score may interact as its column may."""
    return tuple(
        (*group, *(feature for feature, one in enumerate(scores, first_feature) if one.column in group))
        for group in interactions
    )


class LevelScorer:
    """For each of `columns`: its levels' counts, and their effects on each output."""

    def __init__(
        self,
        engine: Engine,
        train: Dataset,
        units: Units,
        loss: Loss,
        settings: TreeSettings,
        columns: Sequence[int],
    ) -> None:
        table, host = train.table, with_host_arrays(train)
        self.columns, self.names = columns, [table.schema.names[column] for column in columns]
        # A missing value is left out: it gets the default, and the column itself can tell it apart.
        self.codes = [table.column(column) + 1 for column in columns]
        self.sizes = [len(table.schema.categories[column]) + 1 for column in columns]
        margins = _rough_margins(engine, train, loss, settings, columns)
        gradients, hessians = loss.gradients(margins, host.y, host.weights)
        outputs = np.argsort(-hessians.sum(axis=1), kind="stable")[:MOST_OUTPUTS]
        self.gradients, self.hessians = gradients[outputs], np.maximum(hessians[outputs], 0)
        self.parts = _parts(units, len(host.y), settings.seed)

    def fit(self, table: Table, rows: np.ndarray | None = None) -> tuple[Table, list[LevelScores]]:
        """Learn from `rows` alone. Return `table` with the new columns, and how to find them for new rows."""
        learns = (
            np.ones(table.n_rows, bool) if rows is None else np.bincount(rows, minlength=table.n_rows) > 0
        )
        scores = self._scores(np.flatnonzero(learns))
        columns = [values[self.codes[index]].astype(np.float32) for index, values in scores]
        for part in range(N_PARTS):
            inside = np.flatnonzero(learns & (self.parts == part))
            others = np.flatnonzero(learns & (self.parts != part))
            for column, (index, values) in zip(columns, self._effects(others), strict=False):
                column[inside] = values[self.codes[index][inside]]
        for column, codes in zip(columns[-len(self.codes) :], self.codes, strict=True):
            column -= learns & (codes > 0)  # a new row is not in its level's count
        return table.with_columns([self.names[index] for index, _ in scores], columns), [
            LevelScores(self.columns[index], values[1:].astype(np.float32).astype(np.float64), 0.0)
            for index, values in scores
        ]

    def _scores(self, rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
        counts = [
            np.bincount(codes[rows], minlength=size)
            for codes, size in zip(self.codes, self.sizes, strict=True)
        ]
        for count in counts:
            count[0] = 0
        return [*self._effects(rows), *enumerate(counts)]

    def _effects(self, rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Backfitting, so that one column's effects are no noise in another's."""
        codes = [column[rows] for column in self.codes]
        found: list[tuple[int, np.ndarray]] = []
        for gradients, hessians in zip(self.gradients[:, rows], self.hessians[:, rows], strict=True):
            effects = [np.zeros(size) for size in self.sizes]
            for _ in range(N_SWEEPS if len(codes) > 1 else 1):
                for index, levels in enumerate(codes):
                    gradients = gradients - hessians * effects[index][levels]
                    effects[index] = _shrunk_steps(levels, self.sizes[index], gradients, hessians)
                    gradients = gradients + hessians * effects[index][levels]
            found += enumerate(effects)
        return found


def _shrunk_steps(levels: np.ndarray, size: int, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """The spread of the true effects is estimated from products of gradients within a level."""
    scale = np.abs(gradients).max(initial=0) * hessians.max(initial=0)
    if not scale > 0:
        return np.zeros(size)
    total, weight, squares, weight_squares = (
        np.bincount(levels, part, size)[1:] for part in (gradients, hessians, gradients**2, hessians**2)
    )
    mean_hessian = hessians.mean()
    pairs = np.sum((weight**2 - weight_squares) / (weight + mean_hessian))
    spread = np.sum((total**2 - squares) / (weight + mean_hessian)) / pairs if pairs > 0 else 0.0
    prior = MOST_PRIOR_ROWS * mean_hessian
    if spread > 0:
        noise = (squares.sum() - spread * weight_squares.sum()) / weight.sum()
        prior = np.clip(noise / spread, mean_hessian / MOST_PRIOR_ROWS, prior)
    return np.append(0.0, -total / (weight + prior))


def _rough_margins(
    engine: Engine, train: Dataset, loss: Loss, settings: TreeSettings, columns: Sequence[int]
) -> np.ndarray:
    """From a few small trees that cannot see `columns`."""
    bins = engine.find_bins(train.table, settings.max_bins)
    edges = [bins.edges_of(feature)[: 0 if feature in columns else None] for feature in range(len(bins))]
    blind = Bins.from_edges(edges, bins.categorical.tolist())
    rough = replace(settings, learning_rate=0.25, max_depth=4, subsample=1.0, oblivious=False, n_thresholds=0)
    job = make_job(engine, train, blind, loss, rough, ROUGH_THRESHOLD)
    forest = run_job(engine, job, ROUGH_ROUNDS, progress_bar(False)).forest
    return engine.predict(forest, train.table) + (0 if train.offsets is None else train.offsets)


def _parts(units: Units, n_rows: int, seed: int) -> np.ndarray:
    """Whole units; under `time` alone, stretches of time."""
    if units.groups is None and units.periods is not None:
        sizes = np.bincount(units.periods)
        return ((np.cumsum(sizes) - sizes) * N_PARTS // n_rows)[units.periods]
    return draw(draw(seed, 2), np.arange(n_rows) if units.codes is None else units.codes) % N_PARTS
