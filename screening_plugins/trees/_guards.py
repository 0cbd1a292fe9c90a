"""Checks of new rows that a host would misread in silence, and that nothing in its model file can stop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse

from screening_plugins.data import Schema


def guarded(booster: Any, check: Callable[[Any], None]) -> Any:
    """The booster, which now checks the rows that it is to predict.

    Its class keeps the host's name, by which MLflow and others load it, and its pickle is the host's own.
    """
    host: Any = type(booster)

    def checking(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def predict(self: Any, data: Any, *arguments: Any, **options: Any) -> Any:
            check(data)
            return method(self, data, *arguments, **options)

        return predict

    members: dict[str, Any] = {
        "__module__": host.__module__,
        "__reduce__": lambda self: (object.__new__, (host,), self.__getstate__()),
        **{
            name: checking(getattr(host, name))
            for name in ("predict", "inplace_predict")
            if hasattr(host, name)
        },
    }
    booster.__class__ = type(host.__name__, (host,), members)
    return booster


def refuse_rows(schema: Schema, columns: Iterable[int], message: str) -> None:
    if names := [schema.names[column] for column in sorted(columns)]:
        raise ValueError(f"These rows cannot be predicted exactly: {message.format(columns=names)}")


def check_numbers(schema: Schema, own_codes: list[int], rows: Any) -> None:
    """A host cuts a plain number to a code, which is right only for whole ones in the columns `own_codes`."""
    rows = nw.from_native(rows, eager_only=True, pass_through=True)
    is_frame, is_sparse = isinstance(rows, nw.DataFrame), scipy.sparse.issparse(rows)
    if not (is_frame or is_sparse or isinstance(rows, np.ndarray)) or rows.shape[1:] != (schema.n_columns,):
        return
    if is_frame:
        plain = {j for j, dtype in enumerate(rows.collect_schema().dtypes()) if dtype.is_numeric()}
        message = "the host would take the numbers in {columns} for codes. Give it pandas categories."
        refuse_rows(schema, (plain & schema.declared.keys()).difference(own_codes), message)
        found = {j: rows[:, j].to_numpy() for j in plain.intersection(own_codes)}
    else:
        found = {j: rows.tocsr()[:, [j]].data if is_sparse else rows[:, j] for j in own_codes}
    refuse_rows(
        schema,
        [column for column, values in found.items() if np.any(values.astype(float) % 1 > 0)],
        "some categories of {columns} are not whole numbers. The model has seen none such, so make them NaN.",
    )
