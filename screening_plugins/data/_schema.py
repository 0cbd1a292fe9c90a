"""What a fit remembers about its table, so that later tables are read the same way."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from screening_plugins._files import checked_value

Category = str | int | float | bool
Label = str | int

# C numbers both in 32 bits. Dask blocks are each held to this many rows, but not their total.
MAX_ROWS = MAX_COLUMNS = 2**31 - 1
_NAMES_IN_A_MESSAGE = 10


@dataclass(frozen=True)
class Schema:
    """The columns of a table.

    Attributes
    ----------
    n_columns : int
    labels : tuple or None
        A frame's column labels, all text or all integers. None for a matrix.
    categories : dict
        The sorted values of each categorical column, by column index. A code is a position in them.
    times : dict
        "datetime" or "duration" for each column that is read as seconds, by column index.
    rendered : set
        The columns known by their text: categories such as intervals, and times that came as text.
    declared : dict
        The categories that each column of a categorical type listed, in its order. For exports.
    day_first : dict
        Whether the day comes before the month, for each column of dates as text like 03/04/2024.
    """

    n_columns: int
    labels: tuple[Label, ...] | None = None
    categories: dict[int, tuple[Category, ...]] = field(default_factory=dict)
    times: dict[int, str] = field(default_factory=dict)
    rendered: set[int] = field(default_factory=set, compare=False)
    declared: dict[int, tuple[Category, ...]] = field(default_factory=dict, compare=False)
    day_first: dict[int, bool] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Without what is cached."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @property
    def named(self) -> bool:
        """Whether the columns have names in scikit-learn's sense: labels that are text."""
        return _are_names(self.labels)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The user's column names, or x0, x1, ..."""
        if self.labels is not None and self.named:
            return tuple(map(str, self.labels))
        return tuple(f"x{index}" for index in range(self.n_columns))

    @cached_property
    def label_set(self) -> set[Label]:
        return set(self.labels or self.names)

    @cached_property
    def _codes(self) -> dict[int, dict[Any, int]]:
        return {}

    def codes(self, column: int) -> dict[Any, int]:
        """The code of each of a column's categories."""
        if column not in self._codes:
            self._codes[column] = {value: code for code, value in enumerate(self.categories[column])}
        return self._codes[column]

    def is_categorical(self, column: int) -> bool:
        return column in self.categories

    def check_columns(self, labels: tuple[Label, ...] | None, n_columns: int, owner: str) -> None:
        """Refuse a table whose columns differ, in the words that scikit-learn's users know."""
        if self.named and not _are_names(labels):
            message = f"X does not have valid feature names, but {owner} was fitted with feature names"
            warnings.warn(message, UserWarning, stacklevel=4)
        elif _are_names(labels) and not self.named:
            message = f"X has feature names, but {owner} was fitted without feature names"
            warnings.warn(message, UserWarning, stacklevel=4)
        elif labels is not None and self.labels is not None and labels != self.labels:
            raise ValueError(describe_difference(self.labels, labels))
        if n_columns != self.n_columns:
            raise ValueError(
                f"X has {n_columns} features, but {owner} is expecting {self.n_columns} features as input."
            )

    def to_json(self) -> dict[str, Any]:
        return {
            "n_columns": self.n_columns,
            "labels": None if self.labels is None else list(self.labels),
            "categories": [[column, list(values)] for column, values in self.categories.items()],
            "times": [[column, kind] for column, kind in self.times.items()],
            "rendered": sorted(self.rendered),
            "declared": [[column, list(values)] for column, values in self.declared.items()],
            "day_first": [[column, first] for column, first in self.day_first.items()],
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Schema:
        n_columns = checked_value(content["n_columns"], "n_columns", int)
        if not 0 < n_columns <= MAX_COLUMNS:
            raise ValueError(f"n_columns must be between 1 and {MAX_COLUMNS}")
        labels = content["labels"]
        if labels is not None:
            labels = _distinct(labels, "labels", str, int)
            if len(labels) != n_columns:
                raise ValueError("there must be one label a column")
        categories, declared = (
            {column: _distinct(values, key, str, int, float, bool) for column, values in content[key]}
            for key in ("categories", "declared")
        )
        times, rendered = dict(content["times"]), set(content["rendered"])
        if not set(times.values()) <= {"datetime", "duration"}:
            raise ValueError("a time column must be a datetime or a duration")
        day_first = {
            column: checked_value(first, "day_first", bool) for column, first in content.get("day_first", [])
        }
        for column in [*categories, *times, *rendered, *declared, *day_first]:
            if not 0 <= checked_value(column, "a column index", int) < n_columns:
                raise ValueError(f"the schema describes column {column}, but has only {n_columns}")
        return cls(n_columns, labels, categories, times, rendered, declared, day_first)


def _are_names(labels: tuple[Label, ...] | None) -> bool:
    return labels is not None and isinstance(labels[0], str)


def _distinct(values: Any, name: str, *types: type) -> tuple[Any, ...]:
    checked = tuple(checked_value(value, name, *types) for value in checked_value(values, name, list))
    if len(set(checked)) != len(checked):
        raise ValueError(f"{name} must be distinct")
    return checked


def describe_difference(expected: Sequence[Label], given: Sequence[Label]) -> str:
    unseen, missing = sorted(set(given) - set(expected), key=str), sorted(set(expected) - set(given))
    message = "The feature names should match those that were passed during fit.\n"
    if unseen:
        message += "Feature names unseen at fit time:\n" + _bullets(unseen)
    if missing:
        message += "Feature names seen at fit time, yet now missing:\n" + _bullets(missing)
    if not unseen and not missing:
        moved = [f"{new} is where {old} was" for old, new in zip(expected, given, strict=True) if old != new]
        message += "Feature names must be in the same order as they were in fit.\n" + _bullets(moved)
    return message


def _bullets(items: Sequence[Label]) -> str:
    shown = [*items[:_NAMES_IN_A_MESSAGE], "..."] if len(items) > _NAMES_IN_A_MESSAGE else items
    return "".join(f"- {item}\n" for item in shown)
