"""Improves one rule at a time: moves or rounds a threshold, changes a set of levels, or drops a condition.

The search knows a few thresholds a column and single levels. Without this step, a rule that lies between them
would come back as several near copies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening_plugins.conjunctions._fitting._gates import GateSet
from screening_plugins.conjunctions._fitting._risk import Point, Risk
from screening_plugins.conjunctions._fitting._sums import Block, Probe, exact_step, on_grid
from screening_plugins.conjunctions._fitting._thresholds import fine_thresholds, round_thresholds
from screening_plugins.conjunctions._rule import Condition, Term, level_condition
from screening_plugins.losses._tilted import tilt

# Prices, like gains, are in units of the noise's score.
_DIGIT_PRICE, _DIGIT_PRICE_A_ROW = 3.0, 5e-4  # on many rows, a digit must also lower the loss noticeably
_LEVEL_PRICE = 2.0  # beside twice the log of the number of levels
_MAX_ROW_GAIN = 1e4  # the most that one row counts for, which lets sums be exact
_MAX_LEVELS = 12  # in a set that is meant to be read


class Change(NamedTuple):
    gain: float
    term: Term


class Polisher:
    def __init__(self, gates: GateSet) -> None:
        self._digit_price = _DIGIT_PRICE + _DIGIT_PRICE_A_ROW * gates.n_rows
        self._gates, self._schema = gates, gates.schema
        self._grids: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def best_change(
        self, risk: Risk, point: Point, position: int, unit: float, condition_price: float
    ) -> Change:
        """The best change to one condition, with all coefficients fixed. `unit` is the noise's score."""
        term = point.model.terms[position]
        cuts = [self._cuts(condition) for condition in term]
        changes = [Change(0.0, term)]
        bound = _MAX_ROW_GAIN * unit / point.scale
        by_block = risk.blocks.gather(
            _benefits, point.probe, position, cuts, bound, exact_step(bound * risk.n_rows)
        )
        for index, (condition, own_cuts, *parts) in enumerate(zip(term, cuts, *by_block, strict=True)):
            benefits = 2 * point.scale * np.sum(parts, axis=0) / unit
            others = [*term[:index], *term[index + 1 :]]
            if self._schema.is_categorical(condition.column):
                holds = condition._holds(np.arange(-1, len(benefits) - 1), self._schema)
                options = self._level_changes(condition, benefits[1:], holds[1:])
            else:
                holds = condition._holds(np.append(own_cuts, [np.inf, np.nan]), self._schema)
                options = self._threshold_changes(condition, own_cuts, benefits[:-1], holds[:-1])
            changes += [Change(gain, self._gates.spell([*others, new])) for gain, new in options]
            if others:
                changes.append(Change(condition_price + benefits[~holds].sum(), tuple(others)))
        return max(changes, key=lambda change: change.gain)

    def _grid(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        if column not in self._grids:
            self._grids[column] = fine_thresholds(self._gates.values[column], self._schema.times.get(column))
        return self._grids[column]

    def _cuts(self, condition: Condition) -> np.ndarray:
        """The bounds of the intervals in which a numeric column's rows are summed."""
        if self._schema.is_categorical(condition.column) or condition.value is None:
            return np.empty(0)
        if condition.operator == "==":
            return np.array([math.nextafter(condition.value, -math.inf), condition.value])
        return np.union1d(self._grid(condition.column)[0], condition.value)

    def _threshold_changes(
        self, condition: Condition, cuts: np.ndarray, benefits: np.ndarray, holds: np.ndarray
    ) -> Iterator[tuple[float, Condition]]:
        if condition.operator not in ("<=", ">") or len(cuts) < 2 or condition._style == "flag":
            return
        (thresholds, digits), is_upper = self._grid(condition.column), condition.operator == "<="
        below = benefits.cumsum()[np.searchsorted(cuts, thresholds)]
        merits = (below if is_upper else benefits.sum() - below) - self._digit_price * digits
        if self._gates.sparse:  # conditions stay false at zero
            merits[(thresholds < 0) != is_upper] = -np.inf
        own, time = np.array([condition.value]), self._schema.times.get(condition.column)
        own_digits = round_thresholds(own, np.nextafter(own, np.inf), time)[1][0]
        best = int(merits.argmax())
        gain = merits[best] - benefits[holds].sum() + self._digit_price * own_digits
        yield gain, replace(condition, value=float(thresholds[best]))

    def _level_changes(
        self, condition: Condition, benefits: np.ndarray, holds: np.ndarray
    ) -> Iterator[tuple[float, Condition]]:
        if condition.value is None:
            return
        named = holds != condition._excludes
        price = _LEVEL_PRICE + 2 * math.log(len(benefits))
        merits = (-benefits if condition._excludes else benefits) - np.where(named, 0, price)
        best = np.argsort(-merits, kind="stable")[:_MAX_LEVELS]
        codes = best[merits[best] > 0]
        if 0 < len(codes) < len(benefits):
            gain = merits[codes].sum() - merits[named].sum()
            yield gain, level_condition(self._schema, condition.column, codes.tolist(), condition._excludes)


def _benefits(
    block: Block, probe: Probe, position: int, cuts: list[np.ndarray], bound: float, step: float
) -> list[np.ndarray]:
    """For each condition, how much less loss the rows that meet the others have inside the rule than outside.

    They are summed by interval and then for missing numbers, or for missing categories and then by category.
    """
    (loss, temperature, part), table = probe.objective, block.rows.table
    term, effect = probe.model.terms[position], probe.model.coefficients[:, position, None]
    inside = block.support(term)
    margins = block.remembered("margins", probe.key, lambda: block.margins(probe.model))
    toggled = loss.values(margins + np.where(inside, -effect, effect), block.y)
    if temperature is not None:
        toggled = tilt(toggled - probe.shift, 0 * toggled, 0 * toggled, temperature)[0]
    rises = (toggled - block.tilted(probe)[0]) * block.rows.weights_in(part)
    benefits = on_grid(np.where(inside, rises, -rises).clip(-bound, bound), step)
    sums = []
    for index, (condition, own_cuts) in enumerate(zip(term, cuts, strict=True)):
        rows = block.support((*term[:index], *term[index + 1 :]))
        values = table.column(condition.column)[rows]
        if table.schema.is_categorical(condition.column):
            cells, n_cells = values + 1, len(table.schema.categories[condition.column]) + 1
        else:
            # NaN sorts last.
            cells, n_cells = np.searchsorted(np.append(own_cuts, np.inf), values), len(own_cuts) + 2
        sums.append(np.bincount(cells, benefits[rows], n_cells))
    return sums
