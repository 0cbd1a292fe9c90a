"""What a fit must note about its table, for an export to know later whether it is exact."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from screening_plugins._files import checked_array, checked_value
from screening_plugins.data import Schema, Table
from screening_plugins.data._edges import float32_boundary

LIGHTGBM_ZERO = float(np.float32(1e-35))  # LightGBM reads a number up to this size as 0

# Pairs of a numeric column and thresholds at which a model splits it. A column may come more than once.
Thresholds = Iterable[tuple[int, Sequence[float] | np.ndarray]]


class Traits(NamedTuple):
    blurred: tuple[int, ...] = ()  # columns where a host's rounding moves a training value over a threshold
    sparse: bool = False
    stored_missing: bool = False  # a sparse table that held NaN
    single: tuple[int, ...] = ()  # float32 columns with a threshold that is not a rounding boundary
    integers: bool = False  # a matrix of integers, some of them blurred

    @classmethod
    def observe(cls, table: Table, thresholds: Thresholds) -> Traits:
        blurred, single, given = set(), set(), list(thresholds)
        owners = np.repeat(np.arange(len(given)), [len(cuts) for _, cuts in given])
        every = np.concatenate([np.zeros(0), *(cuts for _, cuts in given)])
        is_tiny, is_odd = np.abs(every) <= LIGHTGBM_ZERO, float32_boundary(every) != every
        for column in {given[index][0] for index in owners[is_tiny]}:
            if _has_tiny_values(table, column):
                blurred.add(column)
        for column, cuts in (given[index] for index in np.unique(owners[is_odd])):
            cuts = np.sort(cuts)
            values = None if table.device is not None else table.column(column)
            if values is not None and values.dtype == np.float32:
                single.add(column)
            # A bin edge leaves the boundaries only if it must.
            elif values is None or _blurs(values, cuts[float32_boundary(cuts) != cuts]):
                blurred.add(column)
        stored, sparse = table.stored if table.schema.labels is None else None, table.sparse is not None
        integers = stored is not None and any(stored[column].dtype.kind in "iu" for column in blurred)
        stored_missing = sparse and bool(np.isnan(table.sparse.data).any())
        return cls(tuple(sorted(blurred)), sparse, stored_missing, tuple(sorted(single)), integers)

    @classmethod
    def merge(cls, blocks: Iterable[Traits]) -> Traits:
        blurred, sparse, stored_missing, single, integers = zip(*blocks, strict=True)
        blurred, single = (tuple(sorted(set().union(*columns))) for columns in (blurred, single))
        return cls(blurred, any(sparse), any(stored_missing), single, any(integers))

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> Traits:
        content = {"single": [], "integers": False} | content  # version 1 lacks these
        blurred, single = (
            tuple(checked_array(content[name], name, np.int64, low=0, high=schema.n_columns - 1).tolist())
            for name in ("blurred", "single")
        )
        sparse, stored_missing, integers = (
            checked_value(content[name], name, bool) for name in ("sparse", "stored_missing", "integers")
        )
        return cls(blurred, sparse, stored_missing, single, integers)

    def of_blurred(self, thresholds: Thresholds) -> dict[int, np.ndarray]:
        """Each blurred column's distinct thresholds, ascending."""
        found = {column: np.zeros(0) for column in self.blurred}
        for column, cuts in thresholds:
            if column in found:
                found[column] = np.union1d(found[column], cuts)
        return found

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def _has_tiny_values(table: Table, column: int) -> bool:
    values = table.column(column) if table.device is None else table.device[:, column] * 1.0
    return bool(((values != 0) & (abs(values) <= LIGHTGBM_ZERO)).any())


def _blurs(values: np.ndarray, cuts: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        narrow = np.searchsorted(cuts.astype(np.float32), values.astype(np.float32))
    return bool(np.any(narrow != np.searchsorted(cuts, values)))
