"""A CatBoost Pool from any table, with or without rule columns."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from screening_plugins import tables
from screening_plugins.common._extras import require
from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.tables import Table

MISSING_CATEGORY = "<missing>"


def make_pool(
    X: Any,
    y: Any = None,
    features: ConjunctionFeatures | None = None,
    *,
    cat_features: Any = None,
    **pool_arguments: Any,
) -> Any:
    """Build a `catboost.Pool` that is ready to train on or to predict.

    Text and categorical columns become categorical features, in which a missing value is the category
    "<missing>". Every other column becomes numbers, with NaN for a missing value and seconds for a time.

    Parameters
    ----------
    X : frame, array or sparse matrix
    y : array of shape (n_rows,), optional
    features : fitted ConjunctionFeatures, optional
        Its rule columns follow X's own, or replace them if it has `passthrough=False`.
    cat_features : sequence of names or indices, optional
        Numeric columns to treat as categories too. Those of `features` already are.
    **pool_arguments
        Passed to `catboost.Pool`, such as `weight`, `baseline` or `group_id`.

    Returns
    -------
    catboost.Pool
    """
    table = tables.read_table(X, categorical=cat_features)
    n_hidden = 0
    if features is not None:
        if not isinstance(features, ConjunctionFeatures):
            raise TypeError(f"features must be a ConjunctionFeatures, not {type(features).__name__}.")
        columns = features._rule_columns(features._table(X))
        # Read apart from the rules' table, where an unseen category is missing: CatBoost may know it.
        categorical = {*table.schema.categories, *features._fitted.schema.categories}
        if len(categorical) > len(table.schema.categories):
            table = tables.read_table(X, categorical=sorted(categorical))
        n_hidden = 0 if features.passthrough else table.n_columns
        table = table.with_columns(features._rule_names(), columns)
    shown = range(n_hidden, table.n_columns)
    names = list(table.schema.names[n_hidden:])
    if table.sparse is not None:
        values = scipy.sparse.csc_matrix(table.csc[:, n_hidden:])
    else:
        by_name = {table.schema.names[index]: _host_column(table, index) for index in shown}
        values = require("pandas", "catboost").DataFrame(by_name, copy=False)
    categorical_positions = [index - n_hidden for index in shown if table.schema.is_categorical(index)]
    label = None if y is None else np.asarray(y)
    return require("catboost").Pool(
        values, label, cat_features=categorical_positions, feature_names=names, **pool_arguments
    )


def _host_column(table: Table, index: int) -> np.ndarray:
    values = table.column(index)
    if not table.schema.is_categorical(index):
        return values
    # CatBoost hashes a category's text, an integer's included. Code -1 selects the last entry.
    return np.array([*map(str, table.schema.categories[index]), MISSING_CATEGORY], object)[values]
