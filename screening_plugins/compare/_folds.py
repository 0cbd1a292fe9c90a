"""The folds that every contender is tested on. Groups, periods and copies of a row are never cut in two."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold

from ._errors import InputError
from ._metrics import METRICS, Metric
from ._sample import Sample

PARTS_OF_ONE_FOLD = 5  # A single fold tests on one of so many parts.
TESTED_SHARE_OF_TIME = 0.5
BLOCKS_OF_TIME = 8  # Errors of neighbouring periods go together, so a fold has only so many independent ones.
FEWEST_ROWS_OF_A_FIT = 8

Sides = tuple[np.ndarray, np.ndarray]  # masks of the rows that train and that test


class Fold(NamedTuple):
    train: np.ndarray
    test: np.ndarray
    clusters: np.ndarray  # for each tested row, a number that rows share if their errors may go together
    share: float  # of the mean over the folds

    def samples(self, sample: Sample) -> tuple[Sample, Sample]:
        """Classes are numbered anew, since the hosts refuse a gap where the training rows lack one."""
        sides = sample.take(self.train), sample.take(self.test)
        if sample.n_classes:
            seen = np.unique(sides[0].y)
            train, test = (replace(side, y=seen.searchsorted(side.y), n_classes=len(seen)) for side in sides)
            return train, test
        return sides


def default_folds(n_rows: int) -> int:
    """The more rows, the fewer folds it takes to tell two models apart."""
    return 5 if n_rows <= 10_000 else 3 if n_rows <= 100_000 else 1


def _shuffled(sample: Sample, codes: np.ndarray | None, n_folds: int, seed: int) -> Iterator[Sides]:
    codes = np.arange(len(sample)) if codes is None else codes
    _, first, unit = np.unique(codes, return_index=True, return_inverse=True)
    n_parts, labels = n_folds if n_folds > 1 else min(PARTS_OF_ONE_FOLD, max(len(first), 2)), sample.y[first]
    if len(first) < n_parts:
        kind = "different rows" if sample.groups is None else "groups"
        raise InputError(f"{n_parts} folds need as many {kind}, and there are {len(first)}. Lower --folds.")
    stratify = sample.n_classes and np.bincount(labels).max() >= n_parts
    splitter = (StratifiedKFold if stratify else KFold)(n_parts, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # A class may be absent from a test fold.
        parts = [test for _, test in splitter.split(labels, labels)]
    for part in parts[:n_folds]:
        tests = np.isin(unit, part)
        yield ~tests, tests


def _forward(time: np.ndarray, n_folds: int) -> Iterator[Sides]:
    """Consecutive windows of about equally many rows, each tested after training on all that came before."""
    periods, sizes = np.unique(time, return_counts=True)
    if len(periods) < 3:
        raise InputError(
            f"The time column has {len(periods)} values. It takes three: to train, to stop and to test."
        )
    tested = TESTED_SHARE_OF_TIME if n_folds > 1 else 1 / PARTS_OF_ONE_FOLD
    before = (np.cumsum(sizes) - sizes)[2:] / len(time)
    cuts = np.linspace(1 - tested, 1, n_folds, endpoint=False)
    starts = np.unique([periods[2 + np.abs(before - cut).argmin()] for cut in cuts])
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        yield time < start, (time >= start) & (time < end)


def _sides(sample: Sample, n_folds: int, seed: int) -> Iterator[Sides]:
    if sample.time is None:
        yield from _shuffled(sample, sample.units.codes, n_folds, seed)
    elif sample.groups is None:
        yield from _forward(sample.time, n_folds)
    else:  # other groups, at a later time
        windows = list(_forward(sample.time, n_folds))
        for index, (trains, tests) in enumerate(_shuffled(sample, sample.groups, n_folds, seed)):
            early, _ = windows[index * len(windows) // n_folds]
            yield trains & early, tests & ~early


def _clusters(sample: Sample, test: np.ndarray) -> np.ndarray:
    codes = sample.units.codes
    if codes is None:
        return np.arange(len(test))
    ranks = np.unique(codes[test], return_inverse=True)[1]
    if sample.groups is None and sample.time is not None:
        return ranks * min(BLOCKS_OF_TIME, ranks.max() + 1) // (ranks.max() + 1)
    return ranks


def make_folds(sample: Sample, n_folds: int, seed: int, metric: Metric, notes: list[str]) -> list[Fold]:
    pairs, n_unseen = [], 0
    for trains, tests in _sides(sample, n_folds, seed):
        if sample.n_classes:
            is_seen = np.isin(sample.y, sample.y[trains])
            n_unseen, tests = n_unseen + int(np.sum(tests & ~is_seen)), tests & is_seen
        can_fit = trains.sum() >= FEWEST_ROWS_OF_A_FIT and np.ptp(sample.y[trains]) > 0
        if can_fit and tests.any() and (metric is not METRICS["auc"] or np.ptp(sample.y[tests]) > 0):
            pairs.append((np.flatnonzero(trains), np.flatnonzero(tests)))
    if not pairs:
        raise InputError(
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
        Fold(train, test, _clusters(sample, test), float(share))
        for (train, test), share in zip(pairs, sizes / sizes.sum(), strict=True)
    ]
