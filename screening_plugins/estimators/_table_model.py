"""What `screening-plugins fit` saves: a model, and how its training table was read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from screening_plugins._files import PathLike, checked_value, write_document
from screening_plugins.conjunctions import ConjunctionFeatures, RuleClassifier, RuleRegressor
from screening_plugins.data import classes_from_json, classes_to_json, read_table
from screening_plugins.data._records import record_from_json, record_to_json
from screening_plugins.data.files._cells import missing_numbers
from screening_plugins.data.files._reader import TableReader
from screening_plugins.estimators._classifier import ScreeningClassifier
from screening_plugins.estimators._derived import DerivedFeatures, added_sources
from screening_plugins.estimators._regressor import ScreeningRegressor
from screening_plugins.estimators._saved_host import SavedHost, count_days, name_missing_categories
from screening_plugins.features import _onnx
from screening_plugins.features._explanation import explanation

if TYPE_CHECKING:
    import pandas as pd

_OURS = ScreeningClassifier, ScreeningRegressor, RuleClassifier, RuleRegressor
_PARTS: dict[str, Any] = {
    part.__name__: part for part in (*_OURS, SavedHost, ConjunctionFeatures, DerivedFeatures)
}


class TableModel:
    """A model that takes raw tables. `screening_plugins.load` opens it from the command's `--save`.

    A `table` is a path, a pandas, polars or Arrow frame, or a list of dicts. Its columns are found by name.
    `options` are the command's `decimal`, `date_format`, `encoding`, `sheet` and `missing`.

    Attributes
    ----------
    name : str
        The contender that was fitted.
    estimator_ : object
        This package's estimator, which takes what `transform` returns; or a host's model, as `.booster`.
    features_ : DerivedFeatures, ConjunctionFeatures or None
    classes_ : numpy.ndarray or None
        The labels, in the order of `predict_proba`'s columns.
    feature_names_in_ : numpy.ndarray
        The columns that it needs.
    """

    def __init__(
        self, name: str, reader: TableReader, estimator: Any, labels: np.ndarray | None, features: Any = None
    ) -> None:
        self.name, self.estimator_, self._reader, self._features = name, estimator, reader, features
        self.features_ = features or getattr(estimator, "features_", None)
        self._labels = labels  # in the order of the reader's words for them
        self.classes_: Any = getattr(estimator, "classes_", labels)
        self.feature_names_in_ = np.array([column.name for column in reader.columns], dtype=object)

    def __repr__(self) -> str:
        return f"<TableModel: {self.name}, of {self._reader.target.name!r}>"

    def transform(self, table: Any, **options: Any) -> pd.DataFrame:
        """The clean columns that the model sees: floats, categories and datetimes."""
        return self._clean(self._reader.read(table, **options))

    def predict(self, table: Any, **options: Any) -> np.ndarray:
        """Labels or numbers. With an exposure, the count that is expected over each row's own."""
        return self._outputs(self._reader.read(table, [self._reader.exposure], **options))["prediction"]

    @available_if(lambda self: self.classes_ is not None)
    def predict_proba(self, table: Any, **options: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        return self.estimator_.predict_proba(self._inputs(self._reader.read(table, **options)))

    def explain(self, table: Any, **options: Any) -> Any:
        """A `shap.Explanation` of the margin, in the table's own columns."""
        X = self._reader.read(table, **options)
        if not isinstance(self.estimator_, SavedHost):
            return self.estimator_.explain(self._clean(X))
        shares = self.estimator_.contributions(self._inputs(X))
        added = added_sources(self._features, X.shape[1])
        return explanation(shares, read_table(self._clean(X)), added, self._reader.target.categories)

    def to_onnx(self) -> Any:
        """The estimator's `to_onnx()`, which also knows the letter cases and the `--missing` numbers.

        A graph parses no text: give it numbers without signs, and dates as seconds since 1970. With an
        exposure, it predicts the rate.
        """
        if isinstance(self.estimator_, SavedHost):
            raise ValueError(
                f"{self.name} is not exported to ONNX. Save a model with `screening-plugins fit`."
            )
        trees, learned = self.estimator_._ensemble(encoded=True), self.estimator_._export_input().learned
        return _onnx.export(trees, learned, self._clean_input)

    def _clean_input(self, index: int, given: Any) -> Any:
        column = self._reader.columns[index]
        if column.kind == "category":
            known = column.spellings()
            tables = {"keys_strings": [*known], "values_strings": [*known.values()], "default_string": ""}
            return given.graph.node("ai.onnx.ml.LabelEncoder", given, **tables)
        for marker in missing_numbers(column.name, self._reader.locale.missing) * (column.kind == "number"):
            given = np.where(np.equal(given, marker), np.nan, given)
        return given

    def save(self, path: PathLike) -> None:
        """Write the model as JSON, atomically."""
        parts = {"estimator": self.estimator_, "features": self._features}
        content: dict[str, Any] = {
            key: part and [type(part).__name__, part._to_json()] for key, part in parts.items()
        }
        labels = None if self._labels is None else classes_to_json(self._labels)
        content |= {"name": self.name, "reader": record_to_json(self._reader), "labels": labels}
        write_document(path, "TableModel", content)

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> TableModel:
        reader = record_from_json(TableReader, content["reader"], "reader")
        estimator, features = (
            part and _PARTS[part[0]]._from_json(part[1])
            for part in (content["estimator"], content["features"])
        )
        labels = None if content["labels"] is None else classes_from_json(content["labels"])
        if len(reader.target.categories) != (0 if labels is None else len(labels)):
            raise ValueError("there must be one word for each label")
        return cls(checked_value(content["name"], "name", str), reader, estimator, labels, features)

    def _clean(self, X: pd.DataFrame) -> pd.DataFrame:
        return self._reader.with_dates(X[self.feature_names_in_])

    def _inputs(self, X: pd.DataFrame) -> pd.DataFrame:
        if not isinstance(self.estimator_, SavedHost):
            return self._clean(X)
        if self._features is None:
            return X[self.feature_names_in_]
        return count_days(self._features.transform(name_missing_categories(self._clean(X))))

    def _amounts(self, X: pd.DataFrame) -> dict[str, np.ndarray]:
        values = self.estimator_.predict(self._inputs(X))
        if (exposure := self._reader.exposure) is None:
            return {"prediction": values}
        if (exposures := X[exposure.name]).min() < 0:
            raise ValueError(f"The exposure cannot be negative, as it is in row {exposures.idxmin()}.")
        return {"prediction": values * exposures.to_numpy(), "rate": values}

    def _outputs(self, X: pd.DataFrame, in_words: bool = False) -> dict[str, np.ndarray]:
        """The columns that `screening-plugins predict` writes."""
        if self._labels is None:
            return self._amounts(X)
        by_label = dict(zip(self._labels.tolist(), self._reader.target.categories, strict=True))
        words = np.array([by_label[label] for label in self.classes_.tolist()], "O")
        probabilities = self.estimator_.predict_proba(self._inputs(X))
        columns = {f"probability_{word}": column for word, column in zip(words, probabilities.T, strict=True)}
        return {"prediction": (words if in_words else self.classes_)[probabilities.argmax(axis=1)], **columns}
