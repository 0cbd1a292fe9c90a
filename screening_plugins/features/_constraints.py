"""Monotone and interaction constraints, carried over from the user's columns to the learned ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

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
