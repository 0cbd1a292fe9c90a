"""How a host must be given the columns, and where it cannot read them as the model does."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import numpy as np

from screening_plugins.data import Schema
from screening_plugins.data._schema import Category
from screening_plugins.trees._ensemble import Ensemble

MAX_SET_BYTES = 2**30
_MAX_CODE = 2**24 - 1  # hosts pass codes through float32
ENCODE = "Export with encoded=True, and give the host model.export_input(X)."


def refuse_columns(schema: Schema, columns: Iterable[int], message: str) -> None:
    """If there are any such columns, raise, with their names in place of {columns}."""
    if names := [schema.names[column] for column in sorted(columns)]:
        raise ValueError(f"This model cannot be exported exactly: {message.format(columns=names)}")


def ask_to_convert(schema: Schema, columns: Iterable[int], message: str) -> None:
    """Only for input that the host itself refuses unless it is converted: no prediction can be wrong."""
    if names := [schema.names[column] for column in sorted(columns)]:
        warnings.warn(message.format(columns=names), UserWarning, stacklevel=5)


def are_codes(schema: Schema, highest: int = _MAX_CODE) -> bool:
    values = (value for categories in schema.categories.values() for value in categories)
    return all(type(value) is int and 0 <= value <= highest for value in values)


def values_are_codes(schema: Schema) -> bool:
    """Whether the model was fitted on a matrix whose categories a host would take as its own codes."""
    return schema.labels is None and are_codes(schema)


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


def numbered_columns(schema: Schema) -> set[int]:
    """The categorical columns that came as plain numbers."""
    return {
        column
        for column, values in schema.categories.items()
        if column not in schema.declared and any(type(value) is not str for value in values[:1])
    }


def check_conversions(schema: Schema, host: str, as_text: set[int]) -> None:
    message = f"{host} cannot read times: give it {{columns}} as seconds (for datetimes, since 1970 in UTC)."
    ask_to_convert(schema, schema.times, message)
    ask_to_convert(
        schema,
        (schema.rendered | as_text) - schema.times.keys(),
        f"{host} will know the categories of {{columns}} by their text: give it str(value) for each value.",
    )


def check_numbered_categories(schema: Schema, host: str) -> None:
    """XGBoost and LightGBM take plain numbers for codes. In a frame, they notice that a type is missing."""
    numbered = set() if values_are_codes(schema) else numbered_columns(schema)
    if schema.labels is None:
        refuse_columns(schema, numbered, f"{host} would take the numbers in {{columns}} for codes. {ENCODE}")
    message = (
        f"{host} must be given {{columns}} in a frame and with a categorical type, not as plain numbers."
    )
    ask_to_convert(schema, numbered, message)


def check_float32(model: Ensemble, host: str, way_out: str) -> None:
    refuse_columns(
        model.schema,
        model.traits.blurred,
        f"{host} reads inputs as float32, which cannot tell apart some values of {{columns}} that the model "
        f"does. {way_out}",
    )


def check_set_bytes(n_bytes: int, host: str) -> None:
    if n_bytes > MAX_SET_BYTES:
        raise ValueError(
            f"This model cannot be exported: {host} stores a set of levels in each categorical split, which "
            f"would take {n_bytes:,} bytes; the limit is {MAX_SET_BYTES:,}. {ENCODE}"
        )
