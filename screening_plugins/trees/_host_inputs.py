"""How a host must be given the columns, and where it cannot read them as the model does."""

from __future__ import annotations

import numpy as np

from screening_plugins.tables import Schema
from screening_plugins.tables._schema import Category
from screening_plugins.trees._ensemble import Ensemble
from screening_plugins.trees._traits import warn_about_columns

_MAX_CODE = 2**24 - 1  # hosts pass codes through float32


def values_are_codes(schema: Schema) -> bool:
    """Whether the model was fitted on a matrix whose categories a host would take as its own codes."""
    values = (value for categories in schema.categories.values() for value in categories)
    return schema.labels is None and all(type(value) is int and 0 <= value <= _MAX_CODE for value in values)


def host_categories(schema: Schema) -> dict[int, list[Category]]:
    """Each categorical column's values, in the order that the training frame's type gave them.

    Hosts go on boosting with a frame's own codes, and XGBoost refuses a listed category that it lacks.
    """
    return {
        column: list(dict.fromkeys([*schema.declared.get(column, ()), *values]))
        for column, values in sorted(schema.categories.items())
    }


def host_codes(schema: Schema) -> dict[int, np.ndarray]:
    """For each categorical column, the number by which XGBoost or LightGBM will know each category."""
    if values_are_codes(schema):
        return {column: np.array(values, np.int32) for column, values in schema.categories.items()}
    codes = {}
    for column, values in host_categories(schema).items():
        position = {value: code for code, value in enumerate(values)}
        codes[column] = np.array([position[value] for value in schema.categories[column]], np.int32)
    return codes


def untyped_columns(schema: Schema) -> set[int]:
    """The categorical columns that are neither all text nor all integers."""
    return {
        column
        for column, values in host_categories(schema).items()
        if set(map(type, values)) not in ({str}, {int}, set())
    }


def warn_about_conversions(schema: Schema, host: str, as_text: set[int]) -> None:
    warn_about_columns(
        schema,
        schema.times,
        f"{host} cannot read times: give it {{columns}} as seconds (for datetimes, since 1970 in UTC).",
    )
    warn_about_columns(
        schema,
        schema.rendered | as_text,
        f"{host} will know the categories of {{columns}} by their text: give it str(value) for each value.",
    )


def warn_about_numbered_categories(schema: Schema, host: str) -> None:
    """XGBoost and LightGBM would take such a column's numbers for codes, without a word."""
    numbered = [
        column
        for column, values in schema.categories.items()
        if column not in schema.declared and any(type(value) is not str for value in values)
    ]
    warn_about_columns(
        schema,
        () if values_are_codes(schema) else numbered,
        f"{host} must be given {{columns}} in a frame and with a categorical type, not as plain numbers.",
    )


def warn_about_float32(model: Ensemble, host: str) -> None:
    warn_about_columns(
        model.schema,
        model.traits.blurred,
        f"This export is not exact: {host} reads inputs as float32, which moves some training values of "
        "{columns} across a threshold. Use to_lightgbm(), which keeps float64, or subtract a constant from "
        "those columns and refit.",
    )
