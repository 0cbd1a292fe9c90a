"""A table as one matrix of numbers, which every host and runtime reads as the model does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from screening_plugins.data import Schema, Table
from screening_plugins.features._protocol import Column, with_columns
from screening_plugins.trees._ensemble import Ensemble, HostCondition
from screening_plugins.trees._traits import Traits


class ExportInput(NamedTuple):
    """Categories become their codes, and times seconds. Some learned columns follow the table's own."""

    # In these columns, a value becomes the number of these thresholds below it, which float32 keeps.
    ranked: Mapping[int, np.ndarray]
    learned: Sequence[Column] = ()

    def matrix(self, table: Table) -> np.ndarray:
        """float64, with NaN for missing values and unseen categories."""
        table = with_columns(table, self.learned)
        matrix = np.empty((table.n_rows, table.n_columns))
        for column in range(table.n_columns):
            values = table.column(column)
            missing = values < 0 if table.schema.is_categorical(column) else np.isnan(values)
            if column in self.ranked:
                values = np.searchsorted(self.ranked[column], values)
            matrix[:, column] = np.where(missing, np.nan, values)
        return matrix

    def trees(self, model: Ensemble) -> Ensemble:
        """The same model over `matrix`. It must test the learned columns as such already."""

        def by_rank(condition: HostCondition) -> HostCondition:
            if condition.column not in self.ranked:
                return condition
            rank = np.searchsorted(self.ranked[condition.column], condition.threshold)
            return condition._replace(threshold=float(rank) + 0.5)

        codes = {column: tuple(range(len(values))) for column, values in model.schema.categories.items()}
        schema = Schema(model.schema.n_columns + len(self.learned), None, dict(codes))
        model = replace(model, schema=schema, traits=Traits(single=model.traits.single))
        return model.rewritten(by_rank) if self.ranked else model
