"""What a fit must note about its table, for an export to know later whether it is exact."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.common._files import checked_array, checked_value
from screening_plugins.tables import Schema, Table

_SAMPLED_ROWS = 8192


class Traits(NamedTuple):
    blurred: tuple[int, ...] = ()  # columns in which float32 moves a training value across a threshold
    sparse: bool = False
    stored_missing: bool = False  # a sparse table that held NaN

    @classmethod
    def observe(cls, table: Table, thresholds: Iterable[tuple[int, Sequence[float] | np.ndarray]]) -> Traits:
        """`thresholds` pairs each numeric column that the model splits with the thresholds used."""
        if table.device is not None:
            return cls()
        sample = table.take(slice(None, None, -(-table.n_rows // _SAMPLED_ROWS)))
        blurred = {column for column, cuts in thresholds if _blurs(sample.column(column), np.asarray(cuts))}
        sparse = table.sparse is not None
        return cls(tuple(sorted(blurred)), sparse, sparse and bool(np.isnan(table.sparse.data).any()))

    @classmethod
    def merge(cls, blocks: Iterable[Traits]) -> Traits:
        blurred, sparse, stored_missing = zip(*blocks, strict=True)
        return cls(tuple(sorted(set().union(*blurred))), any(sparse), any(stored_missing))

    @classmethod
    def from_json(cls, content: dict[str, Any], schema: Schema) -> Traits:
        blurred = checked_array(content["blurred"], "blurred", np.int64, low=0, high=schema.n_columns - 1)
        flags = (checked_value(content[name], name, bool) for name in ("sparse", "stored_missing"))
        return cls(tuple(blurred.tolist()), *flags)

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def _blurs(values: np.ndarray, cuts: np.ndarray) -> bool:
    values = np.sort(values)
    with np.errstate(over="ignore"):
        narrow = np.searchsorted(values.astype(np.float32), cuts.astype(np.float32), "right")
    return bool(np.any(narrow != np.searchsorted(values, cuts, "right")))


def warn_about_columns(schema: Schema, columns: Iterable[int], message: str) -> None:
    """Warn, if there are any such columns, with their names in place of {columns}."""
    names = [schema.names[column] for column in sorted(columns)]
    if names:
        warnings.warn(message.format(columns=names), UserWarning, stacklevel=4)
