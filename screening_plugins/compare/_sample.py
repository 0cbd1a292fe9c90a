"""Rows with their labels, and how some are held out."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from screening_plugins.data import read_table
from screening_plugins.data._splits import draw_folds
from screening_plugins.data._units import Units
from screening_plugins.data.files._reader import TableReader

from ._metrics import Metric, choose_metric

VALIDATION_SHARE = 0.2
VALIDATION_SEED = 0


@dataclass(frozen=True)
class Sample:
    """A table as `compare` has read it.

    Attributes
    ----------
    X : pandas.DataFrame
        Columns of floats or categories.
    y : numpy.ndarray
        Floats, or each label's position among the sorted labels. With an exposure, the count divided by it.
    n_classes : int
        0 for regression.
    weights : numpy.ndarray or None
        The weight column, scaled to a mean of 1, times the exposure.
    groups, time, repeats : numpy.ndarray or None
        A whole number for each row's group, for its place in time, and for the row that it is a copy of.
    counts : bool
        Whether the task is Poisson regression.
    """

    X: pd.DataFrame
    y: np.ndarray
    n_classes: int
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None
    repeats: np.ndarray | None = None
    counts: bool = False
    _reader: TableReader | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def task(self) -> str:
        return {0: "poisson" if self.counts else "regression", 2: "binary"}.get(self.n_classes, "multiclass")

    @property
    def categorical(self) -> tuple[int, ...]:
        return tuple(index for index, dtype in enumerate(self.X.dtypes) if dtype == "category")

    @property
    def units(self) -> Units:
        return Units(self.groups, self.time, self.repeats)

    @property
    def has_dates(self) -> bool:
        return self._reader is not None and any(one.kind in ("date", "time") for one in self._reader.columns)

    def with_dates(self, X: pd.DataFrame) -> pd.DataFrame:
        """`X`, or new rows from `read`, with datetimes in place of days since 1970."""
        return X if self._reader is None else self._reader.with_dates(X)

    def read(self, table: Any, **options: Any) -> pd.DataFrame:
        """A file or frame of new rows, read in the way that gave `X`. It needs no target."""
        if self._reader is None:
            raise ValueError("This sample does not come from `load_sample`.")
        return self._reader.read(table, **options).reset_index(drop=True)

    def with_repeats(self) -> Self:
        return replace(self, repeats=self.units.with_repeats(read_table(self.X), self.y).repeats)

    def take(self, rows: np.ndarray) -> Self:
        groups, time, repeats = self.units.take(rows)
        weights = None if self.weights is None else self.weights[rows]
        X = self.X.iloc[rows].reset_index(drop=True)
        return replace(self, X=X, y=self.y[rows], weights=weights, groups=groups, time=time, repeats=repeats)

    def split(self, held_out: float, seed: int) -> tuple[Self, Self]:
        """Shuffle, and set apart a share of the rows, the same share of each class."""
        kept, held = train_test_split(
            np.arange(len(self)),
            test_size=held_out,
            random_state=seed,
            stratify=self.y if self.n_classes else None,
        )
        return self.take(kept), self.take(held)

    def hold_out(self) -> tuple[Self, Self]:
        """Rows to train on and rows to stop on: about a fifth, of whole groups and copies, or the latest."""
        folds = draw_folds(self.units, self.y, self.weights, classes=self.n_classes > 0, enough=0)
        if not folds:
            return self.split(max(VALIDATION_SHARE, self.n_classes / len(self)), VALIDATION_SEED)
        train = folds[0].train
        if self.n_classes:  # The hosts need every class, and a class that they would lack is not held out.
            train = np.union1d(train, np.flatnonzero(~np.isin(self.y, self.y[train])))
        return self.take(train), self.take(folds[0].held_out)

    def loss(self, predictions: np.ndarray, metric: Metric | None = None) -> float:
        """By default log loss of class probabilities, Poisson deviance or RMSE."""
        return (metric or choose_metric("auto", self.task)).measure(self.y, predictions, self.weights).loss
