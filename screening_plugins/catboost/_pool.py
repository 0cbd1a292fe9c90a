"""A CatBoost Pool from any table, with or without a transformer's columns."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from screening_plugins._extras import require
from screening_plugins.data import Table, read_table
from screening_plugins.data._reading import declared_columns

MISSING_CATEGORY = "<missing>"


def make_pool(
    X: Any,
    y: Any = None,
    features: Any = None,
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
    features : fitted DerivedFeatures or ConjunctionFeatures, optional
        Its columns follow X's own, or replace them if it has `passthrough=False`. X's columns are then
        of the kinds that they had in its training table, which one row with gaps need not show.
    cat_features : sequence of names or indices, optional
        Numeric columns to treat as categories too. Those of `features` already are.
    **pool_arguments
        Passed to `catboost.Pool`, such as `weight`, `baseline` or `group_id`.

    Returns
    -------
    catboost.Pool
    """
    if features is None:
        table, n_hidden = read_table(X, categorical=cat_features), 0
    elif hasattr(features, "_added_columns"):
        known = features._table(X)
        table = _with_own_categories(known, X, cat_features)
        table = table.with_columns(features._added_names(), features._added_columns(known))
        n_hidden = 0 if features.passthrough else known.n_columns
    else:
        raise TypeError(
            f"features must be a DerivedFeatures or a ConjunctionFeatures, not {type(features).__name__}."
        )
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


def _with_own_categories(known: Table, X: Any, cat_features: Any) -> Table:
    """To the rules an unseen category is missing, but CatBoost may know it."""
    schema = known.schema
    categorical = {*schema.categories, *declared_columns(cat_features, schema)}
    if not categorical:
        return known
    # A few rows need not show how dates are written, so those are not parsed again.
    own = read_table(X, categorical=sorted({*categorical, *schema.rendered}))
    categories = {index: own.schema.categories[index] for index in categorical}
    stored = [(own if index in categorical else known).column(index) for index in range(known.n_columns)]
    return Table(replace(schema, categories=categories), known.n_rows, stored=stored)


def _host_column(table: Table, index: int) -> np.ndarray:
    values = table.column(index)
    if not table.schema.is_categorical(index):
        return values
    # CatBoost hashes a category's text, an integer's included. Code -1 selects the last entry.
    return np.array([*map(str, table.schema.categories[index]), MISSING_CATEGORY], object)[values]
