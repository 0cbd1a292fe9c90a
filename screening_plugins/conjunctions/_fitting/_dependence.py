"""Which rows are not independent: those of a group or of a period, and copies."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from screening_plugins.conjunctions._fitting._blocks import LocalBlock
from screening_plugins.conjunctions._fitting._noise import measure_noise
from screening_plugins.conjunctions._fitting._refit import fit_constant
from screening_plugins.conjunctions._fitting._ridge import Ridge
from screening_plugins.conjunctions._fitting._risk import Risk
from screening_plugins.conjunctions._fitting._rows import Given, Problem, Rows, conform
from screening_plugins.conjunctions._fitting._sums import Block, Objective
from screening_plugins.data._splits import draw_folds
from screening_plugins.data._units import Units

_NO_ROWS = np.empty(0, np.intp)


def read_units(given: Given, rows: Rows) -> Units:
    """Of the rows of positive weight, which are all in memory."""
    units = Units.read(given.table.n_rows, given.groups, given.time)
    return units.take(np.arange(given.table.n_rows)[given.counted]).with_repeats(rows.table, rows.y)


def with_units(problem: Problem, given: Given) -> Problem:
    """For rows in memory. If they are not independent, the pilot holds out whole units."""
    (rows,) = problem.rows.fetch()
    units = read_units(given, rows)
    if units.codes is None:
        return problem
    folds = draw_folds(units, rows.y, rows.weights, classes=problem.classes is not None, enough=0)
    fold = (folds[0].train, folds[0].held_out) if folds else (_NO_ROWS, _NO_ROWS)
    return problem._replace(rows=problem.rows.map(_set_units, units.codes, fold))


def with_cluster_size(problem: Problem, sample: Given, objective: Objective) -> Problem:
    """For rows on a cluster, where a unit can span blocks. It is measured on a sample of them."""
    rows = conform(sample, problem.schema, problem.classes, problem.n_outputs, 0)
    units = read_units(sample, rows).codes
    if units is None:
        return problem
    blocks = LocalBlock(Block(replace(rows, units=units), [], False))
    risk = Risk(blocks, len(units), objective)
    correlation = measure_noise(risk, fit_constant(risk, Ridge(1.0))).correlation
    others = (np.bincount(units)[units].mean() - 1) * problem.n_rows / len(units)
    no_pilot = problem.rows.map(_set_units, None, (_NO_ROWS, _NO_ROWS))
    return problem._replace(rows=no_pilot, cluster_size=1 + correlation * others)


def _set_units(rows: Rows, units: np.ndarray | None, fold: tuple[np.ndarray, np.ndarray]) -> Rows:
    return replace(rows, units=units, fold=fold)
