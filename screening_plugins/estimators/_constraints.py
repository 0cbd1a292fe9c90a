"""`monotonic_cst` and `interaction_cst`: as users give them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from screening_plugins.data import Schema
from screening_plugins.features._constraints import Constraints, column_position, read_directions

MAX_GROUP_CELLS = 2**26  # groups times columns
_GROUP_SIZES = {"no_interactions": 1, "pairwise": 2}


def read_constraints(monotonic_cst: Any, interaction_cst: Any, schema: Schema) -> Constraints:
    return Constraints(read_directions(monotonic_cst, schema), _groups(interaction_cst, schema))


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
    groups = [{column_position(entry, schema, "interaction_cst") for entry in group} for group in given]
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
