"""The one splitter. It never cuts a group or a set of copies, and never trains on a held-out row's future."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from screening_plugins._sampling import cutoff, draw
from screening_plugins.data._units import Units

N_PARTS = 5  # a fold holds out one of these, or less of a large table
# Effective sample sizes of the held-out rows: add folds below the first, and hold out less above the second.
ENOUGH, AMPLE = 1000, 20_000
MAX_PILOT_ROWS = 500_000  # over all folds, unless the first alone has more
FEWEST_UNITS = 15
TIME_CUTS = 0.65, 0.5  # after the latest rows, folds hold out the windows that start at these shares
NEGLIGIBLE_SHARE = 0.05
LEAST_TRAINED = 1 / 3  # of a fold's rows; a pilot on fewer says little about a model of them all

Sides = tuple[np.ndarray, np.ndarray]  # masks of the rows that train, and of those that are held out


class Fold(NamedTuple):
    train: np.ndarray  # row numbers, ascending
    held_out: np.ndarray
    weight: float  # of the held-out rows
    train_share: float  # of all rows
    needs_refit: bool = True  # False if a model that lacks the held-out rows is as good as one of all rows


def draw_folds(
    units: Units,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    classes: bool = False,
    seed: int = 0,
    enough: float = ENOUGH,
) -> list[Fold]:
    """Up to five folds, until the held-out rows have an effective sample size of `enough`.

    Uneven weights, rare classes and heavy tails all lower that. A tiny table without groups or time gets no
    folds. `y` has a number for each row, which with `classes` counts from 0. Rows of weight 0 are in no fold.
    """
    y = y if y.ndim == 1 else y[:, 0]  # the first of several targets, or a ranker's grades
    if weights is not None and not weights.all():
        rows = np.flatnonzero(weights)
        folds = draw_folds(
            units.take(rows), y[rows], weights[rows], classes=classes, seed=seed, enough=enough
        )
        return [fold._replace(train=rows[fold.train], held_out=rows[fold.held_out]) for fold in folds]
    _check_counts(units)
    y = y.astype(np.intp) if classes else y
    codes, mass = units.codes, _row_mass(y, weights, classes)
    n_units = len(y) if codes is None else np.count_nonzero(np.bincount(codes))
    is_structured = units.groups is not None or units.periods is not None
    if n_units < FEWEST_UNITS and not is_structured:
        return []

    share = min(1 / N_PARTS, AMPLE / effective_size(mass, codes))
    folds, held_out_size = [], 0.0
    for trains, is_held in _pilot_sides(units, y, share, seed):
        train, held_out = np.flatnonzero(trains), np.flatnonzero(is_held)
        if classes:  # no round can help a class that is absent from the training rows
            held_out = held_out[np.bincount(y[train], minlength=y.max() + 1)[y[held_out]] > 0]
        if not len(held_out) or len(train) < LEAST_TRAINED * (len(train) + len(held_out)):
            continue
        weight = float(len(held_out) if weights is None else weights[held_out].sum())
        needs_refit = len(train) < (1 - NEGLIGIBLE_SHARE) * len(y) or units.periods is not None
        folds.append(Fold(train, held_out, weight, len(train) / len(y), needs_refit))
        held_out_size += effective_size(mass[held_out], None if codes is None else codes[held_out])
        if held_out_size >= enough or (len(folds) + 1) * len(y) > MAX_PILOT_ROWS:
            break
    if not folds and is_structured:
        raise ValueError(
            "groups and time leave no rows to validate on: that takes held-out rows, of a class that the "
            "training rows have, from another group and a later time. Give more or finer groups or times."
        )
    return folds if len(folds) < 2 else [fold._replace(needs_refit=True) for fold in folds]


def _check_counts(units: Units) -> None:
    if units.groups is not None and np.ptp(units.groups) == 0:
        raise ValueError(
            "groups has only one group, and at least two are needed: one is held out. Leave it out."
        )
    if units.periods is not None and np.ptp(units.periods) == 0:
        raise ValueError(
            "time has only one value, and at least two are needed: the latest rows are held out."
        )


def _row_mass(y: np.ndarray, weights: np.ndarray | None, classes: bool) -> np.ndarray:
    """How far each row lies from a constant prediction, times its weight."""
    if classes:
        totals = np.bincount(y, weights)
        distance = (1 - totals / totals.sum())[y]
    else:
        distance = np.abs(y - np.average(y, weights=weights))
    mass = distance if weights is None else distance * weights
    return mass / mass.max() if mass.any() else np.ones(len(y))


def effective_size(mass: np.ndarray, codes: np.ndarray | None) -> float:
    """Kish's effective sample size."""
    by_unit = mass if codes is None else np.bincount(codes, mass)
    return float(by_unit.sum() ** 2 / (by_unit @ by_unit or 1))


def is_held_out(keys: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A fold by each row's key alone, which is the same however the rows are divided among workers."""
    return _draw(keys, seed) < np.int64(cutoff(share))


def cross_fitting_parts(units: Units, n_rows: int, seed: int) -> np.ndarray:
    """Each row's part, of `N_PARTS`, whatever its label: whole units, or under `time` alone, stretches."""
    if units.groups is None and units.periods is not None:
        periods = _divisible_periods(units, np.zeros(n_rows), seed)
        return (_shares_before(periods) * N_PARTS).astype(np.intp)[periods]
    return draw(draw(seed % 2**32, 2), np.arange(n_rows) if units.codes is None else units.codes) % N_PARTS


def sides(units: Units, y: np.ndarray, n_parts: int, cuts: Sequence[float], seed: int) -> Iterator[Sides]:
    """Each of `n_parts` in turn; under time, the `windows` at `cuts`; under both, later rows of each part."""
    if units.periods is None:
        parts = _deal(units.codes, y, n_parts, seed)
        yield from ((parts != part, parts == part) for part in range(n_parts))
    elif units.groups is None:
        yield from windows(units.periods, cuts)
    else:
        parts, early = _deal(units.groups, y, n_parts, seed), [one for one, _ in windows(units.periods, cuts)]
        for part in range(n_parts):
            is_early = early[part * len(early) // n_parts]
            yield is_early & (parts != part), ~is_early & (parts == part)


def windows(periods: np.ndarray, cuts: Sequence[float]) -> Iterator[Sides]:
    """Consecutive windows of time, the latest first, each held out from all the rows before it.

    Each starts with the period that is nearest to one of `cuts`, which are shares of the rows.
    """
    starts, end = np.flatnonzero(np.bincount(periods))[1:], periods.max() + 1
    before = _shares_before(periods)[starts]
    for start in sorted({starts[np.abs(before - cut).argmin()] for cut in cuts}, reverse=True):
        yield periods < start, (periods >= start) & (periods < end)
        end = start


def _pilot_sides(units: Units, y: np.ndarray, share: float, seed: int) -> Iterator[Sides]:
    if units.periods is not None:
        units = units._replace(periods=_divisible_periods(units, y, seed))
    elif share < 1 / N_PARTS:
        is_held = is_held_out(np.arange(len(y)) if units.codes is None else units.codes, share, seed)
        return iter([(~is_held, is_held)])
    cuts = (1 - share, *TIME_CUTS) if units.groups is None else (1 - 1 / N_PARTS,)
    return sides(units, y, N_PARTS, cuts, seed)


def _divisible_periods(units: Units, y: np.ndarray, seed: int) -> np.ndarray:
    """If every cut leaves too few rows on one side, the period in the way counts as several, at random."""
    assert units.periods is not None
    periods, before = units.periods, _shares_before(units.periods)
    if np.any((before >= LEAST_TRAINED) & (before <= 1 - NEGLIGIBLE_SHARE)):
        return periods
    is_long = periods == np.bincount(periods).argmax()
    return periods * N_PARTS + is_long * _deal(units.repeats, y, N_PARTS, seed)


def _shares_before(periods: np.ndarray) -> np.ndarray:
    sizes = np.bincount(periods)
    return (np.cumsum(sizes) - sizes) / len(periods)


def _deal(codes: np.ndarray | None, y: np.ndarray, n_parts: int, seed: int) -> np.ndarray:
    """Each row's part. Units are dealt out in order of their mean label, which stratifies them."""
    if codes is not None:
        codes = np.unique(codes, return_inverse=True)[1]
        return _deal(None, np.bincount(codes, y) / np.bincount(codes), n_parts, seed)[codes]
    order = np.lexsort((_draw(np.arange(len(y)), seed), y))
    places = np.arange(len(y), 2 * len(y) + -len(y) % n_parts).reshape(-1, n_parts)
    parts = np.empty(len(y), np.intp)
    parts[order] = _draw(places, seed).argsort(axis=1).ravel()[: len(y)]
    return parts


def _draw(keys: np.ndarray, seed: int) -> np.ndarray:
    return draw(draw(seed % 2**32, 3), keys)
