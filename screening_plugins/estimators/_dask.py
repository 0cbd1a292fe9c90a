"""Dask collections as the arguments of the regressor and the classifier."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np
from sklearn.base import clone, is_classifier

from screening_plugins.boosting._boosting import Fit
from screening_plugins.boosting._training import Training
from screening_plugins.boosting.engines._dask import DaskEngine
from screening_plugins.data import Table
from screening_plugins.data._dask import is_dask, map_rows
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._remote_table import FEW_ROWS, Partition, Partitions, RemoteTable

KNOWN_ROWS = 2**23  # of about so many at most, the client holds y and the other values of one a row
_NAMES = "y", "sample_weight", "offset", "groups", "time"  # the fields of `RawRows` after X

Method = TypeVar("Method", bound=Callable[..., Any])


def partitions(model: Any, rows: Any, categorical: Any, *, reads_rows: bool) -> Partitions:
    """The client knows fewer rows if it will read all their columns, as it does to select new ones."""
    per_row = dict(zip(_NAMES, rows[1:], strict=True))
    most_rows = 0.99 * FEW_ROWS if reads_rows else KNOWN_ROWS
    return Partitions(rows.X, per_row, categorical, most_rows, has_classes=is_classifier(model))


def training_rows(model: Any, rows: Any) -> Any:
    """The same `RawRows` with a remote table, and with the other values in this process."""
    refusals = {
        "A ranker": model._needs_groups,
        "warm_start": model.warm_start,
        f"device={model.device!r}": model.device != "cpu",
    }
    for name in filter(refusals.get, refusals):
        raise ValueError(f"{name} does not work on a Dask cluster. Leave it out, or compute X and y first.")
    learns_columns = model.features is not None or model.conjunctions is not None
    source = partitions(model, rows, model.categorical_features, reads_rows=learns_columns)
    return type(rows)(source.table(), *source.per_row.values())


def scored_rows(model: Any, rows: Any, train: Table) -> Any:
    """Held-out `RawRows` in this process: all of them, or a sample of about `FEW_ROWS`."""
    if not is_dask(rows.X) or not isinstance(train, RemoteTable):
        return rows
    source = partitions(model, rows, model.categorical_features, reads_rows=True)
    source.schema = train.schema
    table = source.table()
    return type(rows)(Table(train.schema, table.n_rows, stored=list(table.stored)), *source.per_row.values())


def run(model: Any, training: Training, rows: Any, task: Any) -> Fit:
    train = training.train
    nothing = train.take(np.arange(0))._replace(table=Table(train.table.schema, 0), rows=None)
    task = task._replace(y=nothing.y, weights=None, units=nothing.units)
    with closing(DaskEngine(train, _Reader(clone(model), type(rows), nothing, task), model.n_jobs)) as engine:
        return replace(training, engine=engine).run()


def lazily(method: Method) -> Method:
    """Makes a method that predicts answer a Dask collection with a lazy array."""

    @wraps(method)
    def lazy_method(model: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(model, X, *arguments, **options)
        offset = options.pop("offset", None)
        return map_rows(partial(_predict, method.__name__, copy(model), arguments, options), X, offset)

    return lazy_method  # type: ignore[return-value]


def _predict(name: str, model: Any, arguments: Any, options: Any, X: Any, **offset: Any) -> Any:
    return getattr(model, name)(X, *arguments, **offset, **options)


@dataclass(frozen=True)
class _Reader:
    """Reads a partition as the client read its rows. `train` and `task` hold none."""

    model: Any
    rows_type: type
    train: Dataset
    task: Any

    def __call__(self, part: Partition) -> Dataset:
        rows = self.rows_type(part.X, *part.per_row.values())
        return self.model._read_validation(rows, self.train, self.task, "a partition")
