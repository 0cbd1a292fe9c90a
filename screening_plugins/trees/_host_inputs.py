"""How a host must be given the columns, and where it cannot read them as the model does."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from screening_plugins.data import Schema
from screening_plugins.data._schema import Category
from screening_plugins.trees._ensemble import Ensemble

MAX_SET_BYTES = 2**30
_MAX_CODE = 2**24 - 1  # hosts pass codes through float32
_MAX_LISTED_CODE = 2**20
ENCODE = "Export with encoded=True, and give the host model.export_input(X)."


def refuse_columns(schema: Schema, columns: Iterable[int], message: str) -> None:
    """If there are any such columns, raise, with their names in place of {columns}."""
    if names := [schema.names[column] for column in sorted(columns)]:
        raise ValueError(f"This model cannot be exported exactly: {message.format(columns=names)}")


def ask_to_convert(schema: Schema, columns: Iterable[int], message: str) -> None:
    """Only for input that the host itself refuses unless it is converted: no prediction can be wrong."""
    if names := [schema.names[column] for column in sorted(columns)]:
        warnings.warn(message.format(columns=names), UserWarning, stacklevel=5)


def _are_codes(values: Iterable[Category], highest: int = _MAX_CODE) -> bool:
    return all(type(value) is int and 0 <= value <= highest for value in values)


def text_columns(schema: Schema) -> list[int]:
    """Sorted categories end with the text."""
    return [column for column, values in schema.categories.items() if values and isinstance(values[-1], str)]


def values_are_codes(schema: Schema) -> bool:
    """Whether the model was fitted on a matrix whose categories a host would take as its own codes."""
    return schema.labels is None and all(map(_are_codes, schema.categories.values()))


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


def ask_for_seconds(schema: Schema, host: str) -> None:
    message = f"{host} cannot read times: give it {{columns}} as seconds (for datetimes, since 1970 in UTC)."
    ask_to_convert(schema, schema.times, message)


def with_host_codes(model: Ensemble, host: str) -> tuple[Ensemble, list[int]]:
    """The model as XGBoost or LightGBM must have it, and the columns whose numbers are their own codes.

    Both take plain numbers for codes, unless a column of text makes them check the types of a frame.
    """
    schema = model.schema
    plain = {
        column for column, values in schema.categories.items() if values and column not in schema.declared
    }
    refuse_columns(
        schema,
        schema.rendered - schema.times.keys(),
        f"{host} would miss the categories of {{columns}}, which are not text or numbers. {ENCODE}",
    )
    if values_are_codes(schema):
        return model, sorted(plain)
    numbered = {column for column in plain if not isinstance(schema.categories[column][0], str)}
    is_checked = bool(text_columns(schema))
    unfit = {j for j in numbered if not (is_checked or _are_codes(schema.categories[j], _MAX_LISTED_CODE))}
    refuse_columns(
        schema,
        numbered if schema.labels is None else unfit,
        f"{host} would take the numbers in {{columns}} for codes. Fit on pandas categories. Or: {ENCODE}",
    )
    ask_to_convert(schema, plain, f"{host} must be given {{columns}} in a frame and with a categorical type.")
    if is_checked:
        return model, []
    # Listing every number up to the highest makes each its own code, in a column of either type.
    listed = {column: tuple(range(int(schema.categories[column][-1]) + 1)) for column in numbered}
    return replace(model, schema=replace(schema, declared=schema.declared | listed)), sorted(numbered)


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
