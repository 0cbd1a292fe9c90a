"""Folds of whole units: as many as it takes to hold out enough evidence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from screening_plugins.data._units import Units

N_PARTS = 5  # a fold holds out one of these, or less of a large table
ENOUGH, AMPLE = (
    1000,
    20_000,
)  # held-out evidence: add folds below the first, and hold out less above the second
MAX_PILOT_ROWS = 500_000  # over all folds, unless the first alone has more
FEWEST_UNITS = 15
TIME_CUTS = (
    0.8,
    0.65,
    0.5,
)  # each fold trains on the rows up to this share, and holds out those to the cut before
NEGLIGIBLE_SHARE = 0.05

_Sides = tuple[np.ndarray, np.ndarray]  # which rows train, and which are held out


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
    """One to five folds; or none if the table is too small, and has neither groups nor time.

    `y` has a number for each row, which with `classes` counts from 0. Rows of weight 0 are in no fold.
    Evidence is an effective number of units, which uneven weights, rare classes and heavy tails all lower.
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
    codes, mass = units.codes, row_mass(y, weights, classes)
    n_units = len(y) if codes is None else np.count_nonzero(np.bincount(codes))
    is_structured = units.groups is not None or units.periods is not None
    if n_units < FEWEST_UNITS and not is_structured:
        return []

    share = min(1 / N_PARTS, AMPLE / _evidence(mass, codes))
    folds, evidence = [], 0.0
    for trains, is_held in _sides(units, y, share, np.random.default_rng(seed)):
        train, held_out = np.flatnonzero(trains), np.flatnonzero(is_held)
        if classes:  # a class that the pilot never saw has a loss that no round can mend
            held_out = held_out[np.bincount(y[train], minlength=y.max() + 1)[y[held_out]] > 0]
        if not len(train) or not len(held_out):
            continue
        weight = float(len(held_out) if weights is None else weights[held_out].sum())
        needs_refit = len(train) < (1 - NEGLIGIBLE_SHARE) * len(y) or units.periods is not None
        folds.append(Fold(train, held_out, weight, len(train) / len(y), needs_refit))
        evidence += _evidence(mass[held_out], None if codes is None else codes[held_out])
        if evidence >= enough or (len(folds) + 1) * len(y) > MAX_PILOT_ROWS:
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


def row_mass(y: np.ndarray, weights: np.ndarray | None, classes: bool) -> np.ndarray:
    """How far each row lies from a constant prediction, times its weight."""
    if classes:
        totals = np.bincount(y, weights)
        distance = (1 - totals / totals.sum())[y]
    else:
        distance = np.abs(y - np.average(y, weights=weights))
    mass = distance if weights is None else distance * weights
    return mass / mass.max() if mass.any() else np.ones(len(y))


def _evidence(mass: np.ndarray, codes: np.ndarray | None) -> float:
    """Kish's effective sample size."""
    by_unit = mass if codes is None else np.bincount(codes, mass)
    return float(by_unit.sum() ** 2 / (by_unit @ by_unit or 1))


def _sides(units: Units, y: np.ndarray, share: float, rng: np.random.Generator) -> Iterator[_Sides]:
    if units.periods is None:
        for is_held in _parts(units.codes, y, share, rng):
            yield ~is_held, is_held
    elif units.groups is None:
        yield from _windows(units.periods, share)
    else:
        early, late = next(_windows(units.periods, 1 / N_PARTS))
        for is_held in _parts(units.groups, y, 1 / N_PARTS, rng):
            yield early & ~is_held, late & is_held


def _parts(
    codes: np.ndarray | None, y: np.ndarray, share: float, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Disjoint sets of units. They are dealt out in order of their mean label, which stratifies them."""
    if codes is not None:
        codes = np.unique(codes, return_inverse=True)[1]
    n_units = len(y) if codes is None else int(codes.max()) + 1
    if share < 1 / N_PARTS:
        part = np.ones(n_units, np.int8)
        part[rng.choice(n_units, int(share * n_units), replace=False)] = 0
        yield (part if codes is None else part[codes]) == 0
        return
    labels = y if codes is None else np.bincount(codes, y) / np.bincount(codes)
    shuffled = rng.permutation(n_units)
    hands = rng.permuted(np.tile(np.arange(N_PARTS, dtype=np.int8), (-(-n_units // N_PARTS), 1)), axis=1)
    part = np.empty(n_units, np.int8)
    part[shuffled[np.argsort(labels[shuffled], kind="stable")]] = hands.ravel()[:n_units]
    by_row = part if codes is None else part[codes]
    sizes = np.bincount(by_row, minlength=N_PARTS)
    # A part that one huge group fills would leave its pilot little to train on.
    for index in np.flatnonzero(sizes <= len(y) / 2):
        yield by_row == index


def _windows(periods: np.ndarray, share: float) -> Iterator[_Sides]:
    """The latest rows, and then earlier windows, each after the rows that train. Cuts lie between periods."""
    sizes = np.bincount(periods)
    present = np.flatnonzero(sizes)
    before = (np.cumsum(sizes) - sizes)[present[1:]] / len(periods)
    end, previous = periods.max() + 1, None
    for cut in (1 - share, *TIME_CUTS[1:]):
        start = present[1 + np.abs(before - cut).argmin()]
        if start != previous:
            yield periods < start, (periods >= start) & (periods < end)
            end = previous = start
