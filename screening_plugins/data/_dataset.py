"""The rows of a fit, with all that comes with them, from `fit` to the engine."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening_plugins.data._reading import read_like
from screening_plugins.data._table import Table
from screening_plugins.data._targets import on_host
from screening_plugins.data._units import Units, merge_copies


class Dataset(NamedTuple):
    """Checked rows. The arrays are C-contiguous float64; beside a GPU table, y and weights are tensors."""

    table: Table
    y: np.ndarray  # (n_rows,), or (n_rows, k) for several targets and for ranking
    weights: np.ndarray | None = None
    offsets: np.ndarray | None = None  # (n_outputs, n_rows)
    # The table's rows that the arrays describe, ascending; None is all. Folds share a table, and so its bins.
    rows: np.ndarray | None = None
    units: Units = Units()  # groups, time and copies

    def take(self, rows: np.ndarray) -> Dataset:
        return Dataset(
            self.table,
            self.y[rows],
            None if self.weights is None else self.weights[rows],
            None if self.offsets is None else self.offsets.take(rows, axis=1),
            rows if self.rows is None else self.rows[rows],
            self.units.take(rows),
        )

    def own_table(self) -> Table:
        """A table of just these rows."""
        return self.table if self.rows is None else self.table.take(self.rows)

    def compact(self) -> Dataset:
        """The same rows, with a table of their own."""
        return self._replace(table=self.own_table(), rows=None)

    def on_host(self) -> Dataset:
        """With NumPy arrays. The table stays where it is."""
        weights = None if self.weights is None else on_host(self.weights, "sample_weight")
        return self._replace(y=on_host(self.y, "y"), weights=weights)

    def without_zero_weights(self) -> Dataset:
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(on_host(self.weights > 0, "sample_weight"))).compact()

    def with_copies_merged(self) -> Dataset:
        """Copies would pass for independent rows, in screening's score and in `min_samples_leaf`."""
        units = self.units.with_repeats(self.table, self.y)
        if units.repeats is None:
            return self
        host = self.on_host()
        rows, weights = merge_copies(units.repeats, host.y, host.weights, host.offsets)
        merged = self._replace(units=units).take(rows).compact()
        return merged._replace(
            weights=weights if isinstance(self.y, np.ndarray) else self.y.new_tensor(weights)
        )

    def with_offsets(self, margins: np.ndarray) -> np.ndarray:
        return margins if self.offsets is None else margins + self.offsets

    def start_margins(self, base_margin: np.ndarray) -> np.ndarray:
        margins = np.repeat(base_margin[:, None], len(self.y), axis=1)
        return margins if self.offsets is None else np.add(margins, self.offsets, out=margins)


def host_table(table: Table) -> Table:
    if table.device is None:
        return table
    given = read_like(
        on_host(table.device, "X"), replace(table.schema, n_columns=table.device.shape[1], labels=None)
    )
    added = range(given.n_columns, table.n_columns)
    return given.with_columns(table.schema.names[given.n_columns :], [table.column(index) for index in added])
