"""SHAP values of a model's inputs, given back to the user's own columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from screening_plugins._extras import require
from screening_plugins.data import Table


def explanation(
    contributions: np.ndarray, table: Table, added: Sequence[Sequence[int]], outputs: Sequence[Any] = ()
) -> Any:
    """A `shap.Explanation` of the rows of `table`.

    `contributions` is shaped (n_rows, n_outputs, n_inputs + 1), as the hosts give it, with the expected value
    last. The inputs are the table's columns, and then one for each entry of `added`, which lists the columns
    that share it equally. `outputs` names the outputs, if there are several.
    """
    shap, n_columns = require("shap", "explain"), table.n_columns
    values, base = contributions[..., :n_columns].astype(float), contributions[..., -1].astype(float)
    for place, sources in enumerate(map(np.unique, added), n_columns):
        values[..., sources] += contributions[..., place, None] / len(sources)
    is_single = values.shape[1] == 1
    return shap.Explanation(
        values[:, 0] if is_single else values.swapaxes(1, 2),
        base[:, 0] if is_single else base,
        data=np.column_stack([_numbers(table, column) for column in range(n_columns)]),
        display_data=_as_given(table) if table.schema.categories or table.schema.times else None,
        feature_names=list(table.schema.names),
        output_names=None if is_single else list(map(str, outputs or range(values.shape[1]))),
    )


def _numbers(table: Table, column: int) -> np.ndarray:
    values = table.column(column)
    return np.where(values < 0, np.nan, values) if table.schema.is_categorical(column) else values


def _as_given(table: Table) -> np.ndarray:
    cells, schema = np.empty((table.n_rows, table.n_columns), object), table.schema
    for column in range(table.n_columns):
        values = table.column(column)
        if schema.is_categorical(column):
            values = np.array([*map(str, schema.categories[column]), "missing or unseen"], object)[values]
        elif schema.times.get(column) == "datetime":
            values = values.astype("M8[s]").astype(str)
        cells[:, column] = values
    return cells
