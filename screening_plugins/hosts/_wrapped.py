"""A host's scikit-learn estimator, as `Screened` drives it. Each host's subclass only translates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn.base import clone

from screening_plugins._extras import require
from screening_plugins.data import Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._units import Units
from screening_plugins.hosts._units import MarkedUnits
from screening_plugins.selection._report import PilotReport

LIFTED_ROUNDS = 10_000  # in place of a round count that was left at the host's default


class WrappedHost(ABC):
    OFFSET: ClassVar[str]  # the argument of `fit` that holds margins to start from
    QUERY: ClassVar[str]  # that which holds a ranker's queries, one for each row
    # Settings that speak of the columns one by one, and so would not bind a column that is derived from them.
    PER_COLUMN: ClassVar[Collection[str]]
    RANKER: ClassVar[type]

    def __init__(self, model: Any) -> None:
        self.model, self.is_ranker = model, isinstance(model, self.RANKER)

    @property
    def is_on_dask(self) -> bool:
        return any(base.__module__.split(".")[1:2] == ["dask"] for base in type(self.model).__mro__)

    def unfitted(self) -> Any:
        return clone(self.model)

    def given(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that are not None, of the constructor and among the `options` of `fit`."""
        pairs = [*self.model.get_params().items(), *options.items()]
        return {name: value for name, value in pairs if value is not None}

    def objective(self) -> str:
        """In lower case, or empty for a function."""
        settings = self.given({})
        name = settings.get("loss_function", settings.get("objective"))
        return name.lower() if isinstance(name, str) else ""

    def categorical(self, settings: Mapping[str, Any], is_extended: bool) -> Any:
        """The numeric columns that must be read as categories."""
        return None

    def labels(self, codes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """As the host takes them."""
        return classes[codes]

    def columns(self, table: Table, is_frame: bool) -> Any:
        """The table as the host takes it: a pandas frame if it has names or categories, or else a matrix."""
        if table.sparse is not None:
            rows = table.csr  # from its parts, the indices get the 32 bits that CatBoost needs
            return scipy.sparse.csr_matrix((rows.data, rows.indices, rows.indptr), rows.shape)
        schema, indices = table.schema, range(table.n_columns)
        if not (is_frame or schema.categories):
            if table.stored is None:
                return table.device
            return np.column_stack([*map(table.column, indices)]) if table.matrix is None else table.matrix
        pandas = require("pandas", "compare")
        by_name = {}
        for index, name in enumerate(schema.names):
            name, values = self._spelt(name), table.column(index)
            while name in by_name:
                name += "_"
            if schema.is_categorical(index):
                values = pandas.Categorical.from_codes(*self._levels(values, schema.categories[index]))
            by_name[name] = values
        return pandas.DataFrame(by_name, copy=False)

    def _spelt(self, name: str) -> str:
        """Without the characters that the host refuses in a column's name."""
        return name

    def _levels(self, codes: np.ndarray, categories: tuple[Any, ...]) -> tuple[np.ndarray, list[Any]]:
        return codes, list(categories)

    @abstractmethod
    def fit(
        self, X: Any, y: np.ndarray, data: Dataset, queries: Any, scoring: Any, options: dict[str, Any]
    ) -> PilotReport:
        """Fit `model`. X and y are `data` in the host's form. A ranker's `queries` ascend from 0.

        A Dask estimator is then replaced by its local twin.
        """

    @abstractmethod
    def n_rounds(self) -> int: ...

    @abstractmethod
    def margins(self, X: Any, **options: Any) -> np.ndarray: ...

    @abstractmethod
    def contributions(self, X: Any) -> np.ndarray:
        """The host's own SHAP values, in any shape that reads as (n_rows, n_outputs, n_columns + 1)."""


def new_callback(kind: Any, units: Units, scoring: Any) -> Any:
    callback = kind(groups=units.groups, time=units.periods, scoring=scoring)
    callback._is_thrifty = False
    if isinstance(units, MarkedUnits):
        callback._units = units
    return callback


def unset_learning_rate(n_rows: int, max_rounds: int) -> float:
    """Short steps pay on a small table. A large one, or a low limit on the rounds, needs longer ones."""
    return float(np.clip(max(n_rows**0.25 / 150, 30 / max(max_rounds, 1)), 0.03, 0.3).round(3))


def query_weights(weights: np.ndarray | None, queries: np.ndarray) -> np.ndarray | None:
    """A query weighs as much as the mean of its rows."""
    return None if weights is None else np.bincount(queries, weights) / np.bincount(queries)
