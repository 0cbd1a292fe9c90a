"""The folds that every contender is tested on. Groups, periods and copies of a row are never cut in two."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening_plugins.data._splits import N_PARTS, Sides, sides

from ._metrics import METRICS, Metric
from ._sample import Sample

TESTED_SHARE_OF_TIME = 0.5
BLOCKS_OF_TIME = 8  # Errors of neighbouring periods go together, so a fold has only so many independent ones.
FEWEST_ROWS_OF_A_FIT = 8


class TestedFold(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    clusters: np.ndarray  # for each tested row, a number that rows share if their errors may go together
    share: float  # of the mean over the folds

    def samples(self, sample: Sample) -> tuple[Sample, Sample]:
        """Classes are numbered anew, since the hosts refuse a gap where the training rows lack one."""
        both = sample.take(self.train), sample.take(self.test)
        if sample.n_classes:
            seen = np.unique(both[0].y)
            train, test = (replace(side, y=seen.searchsorted(side.y), n_classes=len(seen)) for side in both)
            return train, test
        return both


def default_folds(n_rows: int) -> int:
    """The more rows, the fewer folds it takes to tell two models apart."""
    return 5 if n_rows <= 10_000 else 3 if n_rows <= 100_000 else 1


def _sides(sample: Sample, n_folds: int, seed: int) -> list[Sides]:
    units = sample.units
    n_units = len(sample) if units.codes is None else len(np.unique(units.codes))
    n_parts = n_folds if n_folds > 1 else min(N_PARTS, max(n_units, 2))
    if n_units < n_parts and (sample.time is None or sample.groups is not None):
        kind = "different rows" if sample.groups is None else "groups"
        raise ValueError(f"{n_parts} folds need as many {kind}, and there are {n_units}. Lower --folds.")
    if sample.time is not None:
        if len(periods := np.unique(sample.time)) < 3:
            raise ValueError(
                f"The time column has {len(periods)} values. It takes three: to train, to stop and to test."
            )
        units = units._replace(periods=np.maximum(sample.time, periods[1]))  # so the first two always train
    tested = TESTED_SHARE_OF_TIME if n_folds > 1 else 1 / N_PARTS
    cuts = np.linspace(1 - tested, 1, n_folds, endpoint=False).tolist()
    return [*sides(units, sample.y, n_parts, cuts, seed)][n_folds - 1 :: -1]


def _clusters(sample: Sample, test: np.ndarray) -> np.ndarray:
    codes = sample.units.codes
    if codes is None:
        return np.arange(len(test))
    ranks = np.unique(codes[test], return_inverse=True)[1]
    if sample.groups is None and sample.time is not None:
        return ranks * min(BLOCKS_OF_TIME, ranks.max() + 1) // (ranks.max() + 1)
    return ranks


def make_folds(sample: Sample, n_folds: int, seed: int, metric: Metric, notes: list[str]) -> list[TestedFold]:
    pairs, n_unseen = [], 0
    for trains, tests in _sides(sample, n_folds, seed):
        if sample.n_classes:
            is_seen = np.isin(sample.y, sample.y[trains])
            n_unseen, tests = n_unseen + int(np.sum(tests & ~is_seen)), tests & is_seen
        can_fit = trains.sum() >= FEWEST_ROWS_OF_A_FIT and np.ptp(sample.y[trains]) > 0
        if can_fit and tests.any() and (metric is not METRICS["auc"] or np.ptp(sample.y[tests]) > 0):
            pairs.append((np.flatnonzero(trains), np.flatnonzero(tests)))
    if not pairs:
        raise ValueError(
            "No fold has varied targets both to train on and to test. Check --group and --time, or add rows."
        )
    if n_unseen:
        notes.append(f"Did not score the rows of a class that their fold's training rows lack: {n_unseen:,}.")
    if len(pairs) < n_folds:
        notes.append(f"Only {len(pairs)} of {n_folds} folds could be made with varied targets on both sides.")
    # Where folds can differ much in size, each counts by its weight.
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    is_even = sample.units.codes is None and sample.weights is None
    sizes = np.array([1.0 if is_even else weights[test].sum() for _, test in pairs])
    return [
        TestedFold(train, test, _clusters(sample, test), float(share))
        for (train, test), share in zip(pairs, sizes / sizes.sum(), strict=True)
    ]
