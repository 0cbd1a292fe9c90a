"""Prediction intervals, by conformal calibration of held-out residuals.

A row's interval is its prediction, minus and plus a multiple of its expected error. A small forest gives the
expected error, and the multiple is a quantile of the scaled residuals of rows that neither model had seen.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from screening_plugins._files import checked_array, checked_value
from screening_plugins.boosting._boosting import HeldOut
from screening_plugins.boosting._noise import fit_noise
from screening_plugins.boosting.engines import _c_predict
from screening_plugins.boosting.engines._c import CEngine
from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import host_table
from screening_plugins.data._splits import cross_fitting_parts
from screening_plugins.data._units import Units
from screening_plugins.losses import Loss
from screening_plugins.trees._forest import Forest
from screening_plugins.trees._saved import forest_from_json, forest_to_json

MOST_ROWS, MOST_COLUMNS = 10_000, 48
TILTS, TILT_COVERAGES, FEWEST_FOR_TILT = 2 ** np.linspace(-2, 2, 9), (0.8, 0.9, 0.95), 150
KEPT_SHARES = 1 - np.linspace(1, 0, 400) ** 2  # the quantiles that are saved, densest in the tail
MAX_LOG_SIZE, ROUNDING = 50.0, 1e-9


class Centre(NamedTuple):
    """The predictions of one target."""

    margin: np.ndarray
    value: np.ndarray
    error: np.ndarray  # the size of error that the loss itself expects, up to a factor


def centres(margins: np.ndarray, loss: Loss) -> list[Centre]:
    """One for each target. Of several quantiles, the one nearest the median is the centre."""
    if loss.levels:
        middle = loss.inverse_link(margins)[np.argmin(np.abs(np.array(loss.levels) - 0.5))]
        return [Centre(middle, middle, np.ones(len(middle)))]
    pairs = zip(margins, loss.inverse_link(margins), strict=True)
    return [Centre(margin, value, value ** (loss.variance_power / 2)) for margin, value in pairs]


@dataclass(frozen=True, kw_only=True)
class Intervals:
    """The calibration of one target."""

    columns: np.ndarray  # those that `noise` reads, before the margin
    noise: Forest | None
    floor: float  # y is never below this
    is_whole: bool  # y is a whole number
    tilt: float = 1.0  # an interval reaches up by this factor, and down by its inverse
    multiples: np.ndarray  # ascending
    shares: np.ndarray  # of the held-out weight that each multiple covers
    n_rows: float
    n_independent: float  # fewer, under uneven weights and where the rows of a unit err together

    def predict(self, table: Table, centre: Centre, coverage: float, n_jobs: int | None) -> np.ndarray:
        """Shaped (n_rows, 2)."""
        if coverage > self.n_rows / (self.n_rows + 1):
            raise ValueError(
                f"The intervals were calibrated on {self.n_rows:,.0f} held-out rows, which cannot show a "
                f"coverage above {math.floor(1e4 * self.n_rows / (self.n_rows + 1)) / 1e4}. Ask for less, or "
                "fit on more rows."
            )
        error = centre.error
        if self.noise is not None:
            log_size = _c_predict.predict(self.noise, _features(table, self.columns, centre), n_jobs)[0]
            error = error * np.exp(np.minimum(log_size, MAX_LOG_SIZE))
        bounds = self._bounds(centre.value, error, coverage)
        if self.is_whole:  # rounding inwards loses no whole number, and the nearest one leaves none empty
            nearest = centre.value.round()
            bounds[:, 0] = np.minimum(np.ceil(bounds[:, 0] - ROUNDING), nearest) + 0.0
            bounds[:, 1] = np.maximum(np.floor(bounds[:, 1] + ROUNDING), nearest)
        return bounds

    def _bounds(self, value: np.ndarray, error: np.ndarray, coverage: float) -> np.ndarray:
        # A new row is one more among those that were ranked, and may be the worst of them.
        rank = np.searchsorted(self.shares, coverage * (1 + 1 / self.n_independent) - 1e-12)
        reach = error * self.multiples[min(int(rank), len(self.multiples) - 1)]
        lower = np.maximum(value - reach / self.tilt, np.minimum(self.floor, value))
        return np.column_stack([lower, value + reach * self.tilt])

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": self.columns,
            "noise": None if self.noise is None else forest_to_json(self.noise),
            "floor": np.array([self.floor]),
            "is_whole": self.is_whole,
            "figures": np.array([self.tilt, self.n_rows, self.n_independent]),
            "multiples": self.multiples,
            "shares": self.shares,
        }

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> Intervals:
        columns = checked_array(content["columns"], "columns", np.int64, low=0, high=schema.n_columns - 1)
        noise = None if content["noise"] is None else forest_from_json(content["noise"])
        multiples = checked_array(content["multiples"], "multiples", np.float64, low=0)
        if not len(multiples) or (
            noise is not None and (len(noise.bins), noise.n_outputs) != (len(columns) + 1, 1)
        ):
            raise ValueError("its intervals are incomplete")
        tilt, n_rows, n_independent = checked_array(content["figures"], "figures", np.float64, (3,), low=1e-3)
        return cls(
            columns=columns,
            noise=noise,
            floor=checked_array(content["floor"], "floor", np.float64, (1,), finite=False).item(),
            is_whole=checked_value(content.get("is_whole", False), "is_whole", bool),
            tilt=tilt,
            multiples=multiples,
            shares=checked_array(content["shares"], "shares", np.float64, multiples.shape),
            n_rows=n_rows,
            n_independent=n_independent,
        )


def calibrate(
    held_out: Sequence[HeldOut],
    loss: Loss,
    *,
    targets: np.ndarray,
    importances: np.ndarray,
    n_jobs: int | None,
    deadline: float,
) -> tuple[Intervals, ...]:
    """One for each target. `targets` are the training rows', and `importances` their columns'.

    Past the deadline, the remaining targets' intervals do not follow the size of a row's error.
    """
    samples = [_sample(part, MOST_ROWS / sum(len(one.data.y) for one in held_out)) for part in held_out]
    columns = np.sort(np.argsort(-importances, kind="stable")[:MOST_COLUMNS])
    table = _narrowed([host_table(part.data.own_table()) for part in samples], columns)
    y = np.concatenate([part.data.y for part in samples]).reshape(table.n_rows, -1)
    weights = np.concatenate(
        [np.ones(len(p.data.y)) if p.data.weights is None else p.data.weights for p in samples]
    )
    weights = weights / weights.mean()
    by_fold = [part.data.units.codes for part in samples if part.data.units.codes is not None]
    codes = np.concatenate(by_fold) if by_fold else None
    in_time_order = samples[0].data.units.groups is None and samples[0].data.units.periods is not None
    units = Units(periods=codes) if in_time_order else Units(groups=codes)
    windows = cross_fitting_parts(units, len(y), 0) if in_time_order else None

    calibrated, margins = [], np.hstack([part.margins for part in samples])
    for target, centre, own in zip(
        y.T, centres(margins, loss), targets.reshape(len(targets), -1).T, strict=True
    ):
        residuals = (target - centre.value) / centre.error
        features = _features(table, np.arange(len(columns)), centre)
        forest, rows, log_sizes = fit_noise(
            CEngine(n_jobs), features, np.abs(residuals), weights, codes, windows, deadline
        )
        scaled, own_weights = residuals[rows] / np.exp(log_sizes), weights[rows]
        n_independent = _count_independent(np.abs(scaled), own_weights, units.take(rows).codes)
        even = Intervals(
            columns=columns,
            noise=forest,
            floor=_floor(float(own.min()), loss),
            n_rows=len(rows),
            n_independent=n_independent,
            is_whole=all(np.array_equal(one, one.round()) for one in (target, own)),
            **_quantiles(np.abs(scaled), own_weights, None if windows is None else windows[rows]),
        )
        # A drift that the latest rows show need not keep its direction.
        if not in_time_order and n_independent >= FEWEST_FOR_TILT:
            errors = centre.error[rows] * np.exp(log_sizes)
            even = _narrowest_tilt(even, scaled, own_weights, centre.value[rows], errors)
        calibrated.append(even)
    return tuple(calibrated)


def _narrowest_tilt(
    even: Intervals, scaled: np.ndarray, weights: np.ndarray, values: np.ndarray, errors: np.ndarray
) -> Intervals:
    """Skewed errors, and a prediction that is off centre by design, are covered best by uneven sides."""

    def width(intervals: Intervals) -> float:
        widths = (np.diff(intervals._bounds(values, errors, coverage))[:, 0] for coverage in TILT_COVERAGES)
        return sum(math.log(max(weights @ each, np.finfo(float).tiny)) for each in widths)

    tilted = (
        replace(even, tilt=tilt, **_quantiles(np.maximum(scaled / tilt, -scaled * tilt), weights))
        for tilt in TILTS.tolist()
    )
    return min(even, *tilted, key=width)


def _quantiles(scores: np.ndarray, weights: np.ndarray, windows: np.ndarray | None = None) -> dict[str, Any]:
    """Errors change in size over time, so a multiple must cover its share in each of the `windows`."""
    order = np.argsort(scores)
    parts = [weights] if windows is None else [weights * (windows == one) for one in np.unique(windows)]
    running = np.cumsum(np.array(parts)[:, order], axis=1)
    shares = np.min(running / running[:, -1:], axis=0)
    kept = np.unique(np.searchsorted(shares, KEPT_SHARES))
    return {"multiples": np.abs(scores[order[kept]]), "shares": shares[kept]}


def _count_independent(scores: np.ndarray, weights: np.ndarray, codes: np.ndarray | None) -> float:
    """How many independent rows of equal weight would measure a coverage as precisely as these rows do."""
    n_rows = weights.sum() ** 2 / (weights @ weights)
    if codes is None:
        return float(n_rows)
    is_wide = scores > np.quantile(scores, 0.8)
    share = np.average(is_wide, weights=weights)
    by_unit = np.bincount(codes, weights * (is_wide - share)) / weights.sum()
    variance = by_unit @ by_unit
    return float(np.clip(share * (1 - share) / variance, 1, n_rows) if variance else n_rows)


def _floor(least_target: float, loss: Loss) -> float:
    """Prices and counts have no negative values, under whatever loss they are fitted."""
    if loss.variance_power >= 2:  # y is never 0
        return least_target
    return 0.0 if least_target >= 0 else -math.inf


def _sample(part: HeldOut, share: float) -> HeldOut:
    data = part.data
    weights = data.on_host().weights
    rows = np.arange(len(data.y)) if weights is None else np.flatnonzero(weights)
    if share < 1:
        rows = np.sort(
            np.random.default_rng(0).choice(rows, min(math.ceil(share * len(data.y)), len(rows)), False)
        )
    return HeldOut(data.take(rows).on_host(), part.margins[:, rows])


def _narrowed(tables: Sequence[Table], columns: np.ndarray) -> Table:
    """These columns of all the tables' rows."""
    known = tables[0].schema.categories
    categories = {place: known[column] for place, column in enumerate(columns.tolist()) if column in known}
    stored = [np.concatenate([table.column(column) for table in tables]) for column in columns.tolist()]
    return Table(Schema(len(columns), categories=categories), len(stored[0]), stored=stored)


def _features(table: Table, columns: np.ndarray, centre: Centre) -> Table:
    return _narrowed([table], columns).with_columns(["margin"], [centre.margin])
