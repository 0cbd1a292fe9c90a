"""Which rows are not independent: those of a group or of a period, and copies."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from screening_plugins.conjunctions._fitting import _dask
from screening_plugins.conjunctions._fitting._blocks import Blocks, LocalBlock
from screening_plugins.conjunctions._fitting._noise import measure_noise
from screening_plugins.conjunctions._fitting._refit import fit_constant
from screening_plugins.conjunctions._fitting._ridge import Ridge
from screening_plugins.conjunctions._fitting._risk import Risk
from screening_plugins.conjunctions._fitting._rows import Given, Problem, RowBlock, conform
from screening_plugins.conjunctions._fitting._sums import Block, RiskObjective
from screening_plugins.data._splits import draw_folds
from screening_plugins.data._units import Units
from screening_plugins.selection._defaults import TRAINER

_NO_FOLD = np.empty(0, np.intp), np.empty(0, np.intp)


def in_memory(blocks: Blocks, problem: Problem) -> tuple[Given, RowBlock, Units]:
    """For blocks of `Given`: all the rows if they are here, or else a sample from the cluster."""
    if isinstance(blocks, LocalBlock):
        given, (rows,) = blocks.block, problem.rows.fetch()
    else:
        given = _dask.sample(blocks, TRAINER.large_table)
        rows = conform(given, problem.schema, problem.classes, problem.n_outputs, 0)
        rows = replace(rows, weights=rows.weights / problem.weight_unit)
    units = Units.read(given.table.n_rows, given.groups, given.time).take(given.counted_rows)
    return given, rows, units.with_repeats(rows.table, rows.y)


def with_units(problem: Problem, rows: RowBlock, units: Units, objective: RiskObjective) -> Problem:
    """Given what `in_memory` found. If rows are not independent, the pilot holds out whole units."""
    if (codes := units.codes) is None:
        return problem
    if isinstance(problem.rows, LocalBlock):
        folds = draw_folds(units, rows.y, rows.weights, classes=problem.classes is not None, enough=0)
        fold = (folds[0].train, folds[0].held_out) if folds else _NO_FOLD
        return problem._replace(rows=problem.rows.map(lambda one: replace(one, units=codes, fold=fold)))
    # On a cluster a unit can span blocks, so every row counts for less, by as much as the sample shows.
    risk = Risk(LocalBlock(Block(replace(rows, units=codes), [], False)), len(codes), objective)
    correlation = measure_noise(risk, fit_constant(risk, Ridge(1.0))).correlation
    others = (units.size - 1) * problem.n_rows / len(codes)
    unsplit = problem.rows.map(lambda one: replace(one, fold=_NO_FOLD))
    return problem._replace(rows=unsplit, cluster_size=1 + correlation * others)
