"""What a kind of learned column provides: how it is learned, computed, named, saved and exported."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from screening_plugins.data import Schema, Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.trees._ensemble import HostCondition


class Column(Protocol):
    """A numeric function of the user's own columns. It holds no training row.

    ONNX needs nothing more of one that has `conditions`, or reads one categorical column. Any other needs
    `formula(column)`: its values, in NumPy's functions of each `column(index)`, which a `Graph` can follow.
    """

    kind: ClassVar[str]  # its name in saved files
    # Whether an encoded export takes it as one more input, in place of `conditions`.
    is_encoded: ClassVar[bool]

    @property
    def sources(self) -> Sequence[int]:
        """The user's columns that it reads."""

    @property
    def trends(self) -> Iterable[tuple[int, int]]:
        """Numeric sources, each with 1 if the column can rise with it, and with -1 if it can fall."""

    def name(self, schema: Schema) -> str: ...

    def values(self, table: Table) -> np.ndarray: ...

    def conditions(
        self, schema: Schema, goes_right: Callable[[np.ndarray], np.ndarray]
    ) -> Sequence[HostCondition]:
        """Tests of the user's columns that all hold just where a split sends this column's values right.

        Raises ValueError if there are none.
        """

    def recoded(self, old: Schema, new: Schema) -> Self:
        """The same function under a schema that has more categories."""

    def to_json(self) -> dict[str, Any]: ...

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> Self: ...


class Learned(NamedTuple):
    column: Column
    # For every row of the table. Where it was learned from, they may differ from `column.values`, so that no
    # row's own target shows in them.
    values: np.ndarray


class Learner(Protocol):
    # Whether every fold learns the same columns, and only estimates them anew. They can then share bins.
    is_stable: ClassVar[bool]

    def learn(self, data: Dataset) -> list[Learned]:
        """From these rows alone, with their own groups and time. Their table holds the other rows too."""


def with_columns(table: Table, columns: Sequence[Column]) -> Table:
    """The table, followed by the columns."""
    names = [column.name(table.schema) for column in columns]
    return table.with_columns(names, [column.values(table) for column in columns])
