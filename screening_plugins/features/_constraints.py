"""Monotone and interaction constraints, carried over from the user's columns to the learned ones."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.data import Schema
from screening_plugins.features._protocol import Column


class Constraints(NamedTuple):
    """The fields of `TreeSettings` of the same names. Every column is in a group, unless there is none."""

    monotone: tuple[int, ...] = ()
    interactions: tuple[tuple[int, ...], ...] = ()

    def allow(self, column: Column) -> bool:
        """Whether trees can split on it and still obey: it may not pull two ways, or span groups."""
        in_a_group = not self.interactions or any(map(set(column.sources).issubset, self.interactions))
        return in_a_group and len(self._pulls(column)) < 2

    def with_columns(self, columns: Sequence[Column], n_columns: int) -> Constraints:
        """For the user's `n_columns`, followed by these."""
        sources = [set(column.sources) for column in columns]
        groups = (
            (*group, *(n_columns + index for index, used in enumerate(sources) if used.issubset(group)))
            for group in self.interactions
        )
        directions = (sum(self._pulls(column)) for column in columns if self.monotone)
        return Constraints((*self.monotone, *directions), tuple(groups))

    def _pulls(self, column: Column) -> set[int]:
        """The directions that the column's sources demand of its effect."""
        return {self.monotone[source] * trend for source, trend in column.trends if self.monotone} - {0}


def read_directions(given: Any, schema: Schema) -> tuple[int, ...]:
    """`monotonic_cst` as the user gave it."""
    if given is None:
        return ()
    if hasattr(given, "items"):  # a dict or a pandas Series
        pairs = [(column_position(key, schema, "monotonic_cst"), value) for key, value in given.items()]
        if len(dict(pairs)) < len(pairs):
            raise ValueError("monotonic_cst names a column twice.")
    elif np.shape(given) == (schema.n_columns,):
        pairs = list(enumerate(given))
    else:
        raise ValueError(
            f"monotonic_cst must be a dict by column, or have a value for each of the {schema.n_columns} "
            f"columns, but has shape {np.shape(given)}."
        )
    directions = [0] * schema.n_columns
    for column, value in pairs:
        direction, name = np.asarray(value).tolist(), schema.names[column]
        if direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1, but is {direction!r} for {name!r}.")
        if direction and schema.is_categorical(column):
            raise ValueError(f"monotonic_cst cannot hold for {name!r}, as categories have no order.")
        directions[column] = int(direction)
    return tuple(directions) if any(directions) else ()


def column_position(entry: Any, schema: Schema, argument: str) -> int:
    if isinstance(entry, Real) and not isinstance(entry, bool) and float(entry).is_integer():
        entry = int(float(entry))
        labels, is_position = schema.labels or (), 0 <= entry < schema.n_columns
        if entry in labels and is_position and labels[entry] != entry:
            raise ValueError(
                f"{argument} names {entry}, which is the label of one column of X and the position of "
                "another. Give the columns names that are text."
            )
        if entry in labels or is_position:
            return entry if is_position else labels.index(entry)
    if isinstance(entry, str) and schema.named and entry in schema.names:
        return schema.names.index(entry)
    hint = "" if schema.named or not isinstance(entry, str) else " X has no column names."
    raise ValueError(f"{argument} names {entry!r}, which is not a column name or position of X.{hint}")
