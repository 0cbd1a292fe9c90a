"""`monotonic_cst` and `interaction_cst`: as users give them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np

from screening_plugins.data import Schema
from screening_plugins.estimators._checks import plain
from screening_plugins.features._constraints import Constraints

MAX_GROUP_CELLS = 2**26  # groups times columns
_GROUP_SIZES = {"no_interactions": 1, "pairwise": 2}


def read_constraints(monotonic_cst: Any, interaction_cst: Any, schema: Schema) -> Constraints:
    return Constraints(_directions(monotonic_cst, schema), _groups(interaction_cst, schema))


def _directions(given: Any, schema: Schema) -> tuple[int, ...]:
    if given is None:
        return ()
    if hasattr(given, "items"):  # a dict or a pandas Series
        pairs = [(_position(key, schema, "monotonic_cst"), value) for key, value in given.items()]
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
        direction, name = plain(value), schema.names[column]
        if not isinstance(direction, int) or direction not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst must be -1, 0 or 1, but is {direction!r} for {name!r}.")
        if direction and schema.is_categorical(column):
            raise ValueError(f"monotonic_cst cannot hold for {name!r}, as categories have no order.")
        directions[column] = int(direction)
    return tuple(directions) if any(directions) else ()


def _groups(given: Any, schema: Schema) -> tuple[tuple[int, ...], ...]:
    if given is None:
        return ()
    n_columns = schema.n_columns
    if isinstance(given, str) and given in _GROUP_SIZES:
        size = min(_GROUP_SIZES[given], n_columns)
        _check_size(n_columns if size == 1 else n_columns * (n_columns - 1) // 2, n_columns)
        return tuple(combinations(range(n_columns), size))
    if not _is_collection(given) or not all(map(_is_collection, given)):
        raise ValueError(
            f"interaction_cst must be 'pairwise', 'no_interactions' or a list of groups of columns, such as "
            f"[[0, 1], ['age', 'size']], not {given!r}."
        )
    groups = [{_position(entry, schema, "interaction_cst") for entry in group} for group in given]
    _check_size(len(groups), n_columns)
    others = set(range(n_columns)).difference(*groups)
    return tuple(tuple(sorted(group)) for group in (*groups, others) if group)


def _check_size(n_groups: int, n_columns: int) -> None:
    if n_groups * n_columns > MAX_GROUP_CELLS:
        raise ValueError(
            f"interaction_cst has {n_groups:,} groups for {n_columns:,} columns, and the limit on their "
            f"product is {MAX_GROUP_CELLS:,}. max_depth=1 or 2 also limits a branch to one or two columns."
        )


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and hasattr(value, "__len__") and not isinstance(value, str)


def _position(entry: Any, schema: Schema, argument: str) -> int:
    if type(entry := plain(entry)) is int:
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
