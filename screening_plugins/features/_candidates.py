"""Candidates for derived columns: their operands, parts of dates, linear directions, and their spelling."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
from scipy.stats import rankdata

from screening_plugins.data import Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._expression import CALENDAR, Expression
from screening_plugins.features._pair_search import rounded, spread
from screening_plugins.losses import Loss

MOST_NUMBERS, MOST_DATES = 48, 6
MOST_TERMS, LEAST_TERM = 12, 0.05  # of a direction; the least is a share of its largest
MOST_DIRECTIONS, NEWTON_STEPS = 8, 3
NEAR_COPY, COPY = 0.99, 0.9999  # rank correlations: with an earlier candidate, and with one of its columns
RIDGE_ROWS, MOST_SPREADS = 10, 6


def count_values(values: np.ndarray) -> int:
    return len(np.unique(values[~np.isnan(values)]))


def strongest_columns(table: Table, gains: np.ndarray) -> tuple[list[Expression], list[Expression]]:
    """The numbers, and the dates, in order of their gains."""

    def strongest(are_dates: bool, most: int) -> list[Expression]:
        usable = (
            Expression.column(index)
            for index in np.argsort(-gains, kind="stable").tolist()
            if (table.schema.times.get(index) == "datetime") == are_dates
            and not table.schema.is_categorical(index)
        )
        return list(islice((one for one in usable if spread(one.values(table)) > 0), most))

    return strongest(False, MOST_NUMBERS), strongest(True, MOST_DATES)


def calendar_parts(dates: Sequence[Expression], table: Table) -> list[Expression]:
    dates = sorted(dates, key=lambda date: np.nanmean(date.values(table)))
    spans = (later.apply("-", earlier).apply("days") for earlier, later in combinations(dates, 2))
    return [*spans, *(date.apply(part) for date in dates for part in CALENDAR)]


def linear_directions(columns: Sequence[Expression], data: Dataset, loss: Loss) -> list[Expression]:
    """The margin of a ridge model; or of several outputs, the main directions in which its margins vary."""
    values = np.array([column.values(data.table) for column in columns])
    spreads, medians = np.array([spread(one) for one in values]), np.nanmedian(values, axis=1)
    scaled = np.nan_to_num((values.T - medians) / spreads).clip(-MOST_SPREADS, MOST_SPREADS).T
    design = np.vstack([scaled - scaled.mean(axis=1, keepdims=True), np.ones(len(data.y))])
    start = data.start_margins(loss.base_score(data.y, data.weights, data.offsets))
    coefficients = np.zeros((len(start), len(design)))
    for _ in range(NEWTON_STEPS if loss.is_log_loss and len(start) == 1 else 1):
        gradients, hessians = loss.gradients(start + coefficients @ design, data.y, data.weights)
        weights = np.maximum(hessians, 0).mean(axis=0)
        ridge = RIDGE_ROWS * weights.mean() or 1.0
        curvature = (design * weights) @ design.T + ridge * np.eye(len(design))
        coefficients -= np.linalg.solve(curvature, design @ gradients.T + ridge * coefficients.T).T
    margins = coefficients[:, :-1] @ design[:-1]
    axes = np.linalg.eigh(margins @ margins.T)[1].T[::-1][
        : min(len(start) - loss.couples_outputs, MOST_DIRECTIONS)
    ]
    filled = [
        column.apply("fill", Expression.constant(median)) if np.isnan(own).any() else column
        for column, median, own in zip(columns, medians, values, strict=True)
    ]
    directions = []
    for weights in axes @ coefficients[:, :-1]:
        terms = np.argsort(-np.abs(weights), kind="stable")[:MOST_TERMS]
        terms = terms[np.abs(weights[terms]) > LEAST_TERM * np.abs(weights).max()]
        if len(terms) > 2:
            factors = weights[terms] / spreads[terms]
            pairs = zip(rounded(factors / factors[0]), (filled[term] for term in terms), strict=True)
            directions.append(Expression.weighted_sum(list(pairs)))
    return directions


def distinct(ranked: Sequence[Expression], kept: Sequence[Expression], table: Table) -> Iterator[Expression]:
    """Those that do not order the rows as an earlier one does, which to trees would make them copies."""

    def ranks(expression: Expression) -> np.ndarray:
        values = expression.values(table).astype(np.float32)  # so that rounding breaks no ties
        centred = rankdata(np.nan_to_num(values, nan=-np.inf)) - (table.n_rows + 1) / 2
        return centred / (np.linalg.norm(centred) or 1)

    earlier = list(map(ranks, kept))
    for expression in ranked:
        own = ranks(expression)
        cancels = any(abs(own @ ranks(Expression.column(one))) > COPY for one in expression.sources)
        if not cancels and all(abs(own @ other) < NEAR_COPY for other in earlier):
            earlier.append(own)
            yield expression


def rising(expression: Expression, data: Dataset, loss: Loss) -> Expression:
    """Of two spellings that order the rows oppositely, such as a / b and b / a, the one that y rises with."""
    is_difference = expression.operator == "-" and expression.n_columns == 2
    if not (is_difference or expression.operator == "/") or loss.n_outputs > 1:
        return expression
    if expression.operator == "/" and any((one.values(data.table) <= 0).any() for one in expression.operands):
        return expression
    start = data.start_margins(loss.base_score(data.y, data.weights, data.offsets))
    values, (gradients,) = expression.values(data.table), loss.gradients(start, data.y, data.weights)[0]
    falls = gradients[values > np.nanmedian(values)].sum() > 0
    return replace(expression, operands=expression.operands[::-1]) if falls else expression
