"""From the arguments of `fit` to blocks of checked rows, and the loss that suits their targets."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from screening_plugins._sampling import in_bag
from screening_plugins.conjunctions._fitting._blocks import Blocks, LocalBlock
from screening_plugins.data import (
    Schema,
    Table,
    count_rows,
    encode_labels,
    read_labels,
    read_like,
    read_offsets,
    read_table,
    read_targets,
    read_weights,
    weigh_classes,
)
from screening_plugins.data._dask import merge_schemas
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import N_PARTS, is_held_out
from screening_plugins.data._targets import distinct_labels
from screening_plugins.data._units import Units
from screening_plugins.losses import LOSSES, Derivatives, Loss, SquaredError
from screening_plugins.losses._custom import CustomLoss

MAX_CLASSES = 1000
MAX_GUESSED_CLASSES = 30
PER_ROW = ("y", "sample_weight", "base_margin", "groups", "time")


@dataclass(frozen=True, eq=False)
class Given:
    """One block of the arguments of `fit`."""

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    groups: Any = None
    time: Any = None
    categorical: Any = None

    @cached_property
    def weights(self) -> np.ndarray | None:
        return read_weights(self.sample_weight, count_rows(self.X))

    @cached_property
    def table(self) -> Table:
        return read_table(self.X, weights=self.weights, categorical=self.categorical)

    @property
    def counted(self) -> np.ndarray | slice:
        return slice(None) if self.weights is None or self.weights.all() else self.weights > 0

    @property
    def counted_rows(self) -> np.ndarray:
        return np.arange(count_rows(self.X))[self.counted]

    @property
    def per_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in PER_ROW}

    def __sizeof__(self) -> int:
        # Dask moves whatever looks small.
        return 8 * self.X.shape[0] * (self.X.shape[1] + 2)


@dataclass(frozen=True, eq=False)
class RowBlock:
    """One block's rows of positive weight. `first` counts such rows in the blocks before it.

    `weights` are those of the fit, and `given_weights` those before classes were weighed. Rows that share one
    of the `units` are not independent. Without a `fold`, a fifth of the rows is held out by a hash, which
    gives the same rows however they are divided into blocks.
    """

    table: Table
    y: np.ndarray
    weights: np.ndarray
    given_weights: np.ndarray
    offsets: np.ndarray | None
    first: int
    units: np.ndarray | None = None
    fold: tuple[np.ndarray, np.ndarray] | None = None  # the pilot's rows and the held-out ones

    @property
    def index(self) -> np.ndarray:
        return np.arange(self.first, self.first + len(self.y))

    @cached_property
    def parts(self) -> dict[str, np.ndarray]:
        """Which rows are in each part that an objective can be over."""
        pilot, held_out = np.zeros((2, len(self.y)), bool)
        if self.fold is None:
            held_out = is_held_out(self.index, 1 / N_PARTS, seed=0)
            pilot = ~held_out
        else:
            pilot[self.fold[0]], held_out[self.fold[1]] = True, True
        return {"all": np.ones(len(self.y), bool), "pilot": pilot, "held out": held_out}

    def take(self, rows: np.ndarray) -> RowBlock:
        offsets = None if self.offsets is None else self.offsets.take(rows, axis=1)
        return RowBlock(
            self.table.take(rows), self.y[rows], self.weights[rows], self.given_weights[rows], offsets, 0
        )

    def dataset(self, units: Units) -> Dataset:
        y, weights = np.ascontiguousarray(self.y), self.weights / self.weights.mean()
        return Dataset(self.table, y, weights, self.offsets, units=units)

    def weights_in(self, part: str) -> np.ndarray:
        return self.weights if part == "all" else self.weights * self.parts[part]

    def __sizeof__(self) -> int:
        return 8 * len(self.y) * (self.table.n_columns + 2)


class Problem(NamedTuple):
    """Blocks of `RowBlock`, and what they share. `classes` is None unless the targets are class labels.

    The user's weights were divided by `weight_unit`. Where blocks do not know their rows' units, each row
    stands for `cluster_size` rows that are not independent.
    """

    rows: Blocks
    n_rows: int
    schema: Schema
    classes: np.ndarray | None
    n_outputs: int
    weight_unit: float
    cluster_size: float = 1.0
    has_log_link: bool = False  # so offsets are the logs of exposures

    def of_rows(self, rows: RowBlock) -> Problem:
        """The same task on other rows, which are in memory."""
        return self._replace(rows=LocalBlock(rows), n_rows=len(rows.y))


class _Description(NamedTuple):
    schema: Schema
    n_rows: int
    labels: np.ndarray | None
    counts: np.ndarray | None
    n_margins: int | None


class _Derivatives(CustomLoss):
    """A user's objective as the Newton solver takes it: with no negative hessian, and with no values."""

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros(len(y))

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        gradients, hessians = super().derivatives(margins, y)
        return gradients, np.maximum(hessians, 0)

    def for_trees(self) -> Loss:
        link = replace(self.link, n_outputs=self.n_outputs)
        return CustomLoss(function=self.function, link=link, n_outputs=self.n_outputs)


def in_sample(index: np.ndarray, rate: float) -> np.ndarray:
    """Whether rows are in a sample, by their positions among those of positive weight."""
    return in_bag(0, 2, index, rate)


def choose_loss(objective: Any, classes: np.ndarray | None, n_outputs: int) -> Loss:
    if callable(objective):
        return _Derivatives(function=objective, link=SquaredError(), n_outputs=n_outputs)
    if classes is not None:
        return LOSSES["logistic" if len(classes) == 2 else "softmax"](n_outputs=n_outputs)
    return LOSSES["squared_error" if objective == "auto" else objective]()


def read_problem(
    given: Blocks, task: str, class_weight: Any = None, weight_unit: float | None = None
) -> Problem:
    """Check blocks of `Given`.

    `task` says when the targets are classes: always ("classification"), never ("regression"), if they are
    text ("custom"), or if they are text, two whole numbers, or a few integers that do not look like counts
    ("auto"). By default the weights are divided by the largest, so that their scale changes nothing.
    """
    parts = given.gather(_describe, task)
    schema, classes = merge_schemas([part.schema for part in parts]), _merge_labels(parts, task)
    n_outputs = 1 if classes is None or len(classes) == 2 else len(classes)
    if task == "custom":
        n_outputs = parts[0].n_margins or n_outputs
    firsts = np.cumsum([0, *(part.n_rows for part in parts)]).tolist()
    rows = given.map(conform, schema, classes, n_outputs, each=firsts[:-1])
    if classes is not None and class_weight is not None:
        totals = rows.sum(lambda one: np.bincount(one.y.astype(np.intp), one.weights, len(classes)))
        factors = weigh_classes(class_weight, classes, np.arange(len(classes)), totals) / totals
        rows = rows.map(lambda one: replace(one, weights=one.weights * factors[one.y.astype(np.intp)]))
    unit = weight_unit or float(max(rows.gather(lambda one: one.weights.max())))
    rows = rows.map(lambda one: replace(one, weights=one.weights / unit))
    return Problem(rows, firsts[-1], schema, classes, n_outputs, unit)


def _describe(given: Given, task: str) -> _Description:
    table = given.table
    margins_shape = np.shape(given.base_margin)
    n_margins = margins_shape[1] if len(margins_shape) == 2 else None
    labels = counts = None
    if task == "classification" or (task != "regression" and not _are_amounts(given.y, task)):
        distinct, codes = distinct_labels(given.y, table.n_rows)
        present, counts = np.unique(codes[given.counted], return_counts=True)
        labels = distinct[present]
    return _Description(table.schema, len(given.counted_rows), labels, counts, n_margins)


def _are_amounts(y: Any, task: str) -> bool:
    values = np.asarray(y)
    if values.dtype == object:
        values = np.array(values.tolist())
    if values.dtype.kind not in "biuf":
        return False
    if task == "custom":
        return True
    if values.dtype.kind == "f":
        return bool((values != np.round(values)).any()) or len(np.unique(values)) > 2
    return len(np.unique(values)) > MAX_GUESSED_CLASSES


def _are_counts(labels: np.ndarray, frequencies: np.ndarray) -> bool:
    """Whether integers are spread as counts and ratings are: around one peak, and thinning out upwards.

    Codes of classes have no reason to be. `labels` may repeat.
    """
    numbers = np.array(labels.tolist())
    if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() > 1000:
        return False
    histogram = np.bincount(numbers.astype(np.intp), frequencies)[numbers.min() :]
    # On this scale, chance moves a frequency by about a half.
    steps, peak = np.diff(np.sqrt(histogram)), int(histogram.argmax())
    has_one_peak = (steps[:peak] > -2).all() and (steps[peak:] < 2).all()
    return bool(np.count_nonzero(histogram) > 3 and has_one_peak and 4 * histogram[-1] < histogram[peak])


def _merge_labels(parts: list[_Description], task: str) -> np.ndarray | None:
    seen = [part.labels for part in parts if part.labels is not None]
    if len(seen) < len(parts):
        return None
    labels = np.concatenate(seen)
    frequencies = np.concatenate([part.counts for part in parts if part.counts is not None])
    if task == "auto" and (_are_amounts(labels, task) or _are_counts(labels, frequencies)):
        return None
    classes, _ = read_labels(labels, len(labels))
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"y has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    return classes


def conform(given: Given, schema: Schema, classes: np.ndarray | None, n_outputs: int, first: int) -> RowBlock:
    table = given.table if given.table.schema == schema else read_like(given.X, schema)
    counted, n_rows = given.counted, table.n_rows
    if classes is None:
        y = read_targets(given.y, n_rows)[counted]
    else:
        labels = np.asarray(given.y).reshape(n_rows)[counted]
        y = encode_labels(labels, len(labels), classes).astype(np.float64)
    weights = np.ones(n_rows) if given.weights is None else given.weights
    offsets = read_offsets(given.base_margin, n_rows, n_outputs, "offset or base_margin")
    if len(y) < n_rows:
        table, weights = table.take(counted), weights[counted]
        offsets = None if offsets is None else offsets[:, counted]
    return RowBlock(table, y, weights, weights, offsets, first)
