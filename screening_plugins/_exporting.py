"""Exports and explanations, shared by every model. A host is imported only when it is asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from screening_plugins._explaining import Explainer
from screening_plugins.data import Table, read_like
from screening_plugins.data._dataset import host_table
from screening_plugins.features import _onnx
from screening_plugins.features._export_input import ExportInput
from screening_plugins.native._common import count_threads
from screening_plugins.trees._ensemble import Ensemble

_MOST_MEMBERS = 2**24  # of all splits' sets of levels, in an explanation


class ExportMixin(ABC):
    n_jobs: int | None

    @abstractmethod
    def _ensemble(self, encoded: bool = False) -> Ensemble:
        """A split on a learned column tests the user's own, or if `encoded` may test one after those."""

    @abstractmethod
    def _export_input(self) -> ExportInput: ...

    def _exported(self, encoded: bool, unsorted: bool) -> Ensemble:
        model = self._ensemble(encoded=encoded)
        if len(model.loss.levels) > 1 and not unsorted:
            raise ValueError(
                "This model cannot be exported exactly: it sorts each row's quantiles so that they never "
                "cross, and trees cannot. Export with unsorted=True, and sort each row of the host's output."
            )
        return self._export_input().trees(model) if encoded else model

    def _rows(self, X: Any) -> Table:
        check_is_fitted(self)
        return host_table(read_like(X, self._fitted.schema, type(self).__name__))  # type: ignore[attr-defined]

    def _explainer(self) -> Explainer:
        """On the user's columns alone if trees can be, since then a column's encodings are one player."""
        with suppress(ValueError):
            model = self._ensemble()
            sizes = [sum(len(one.codes or ()) for one in test) for test in model.trees.tests]
            if model.trees.total(sizes) <= _MOST_MEMBERS:
                return Explainer(model, ())
        return Explainer(self._ensemble(encoded=True), self._export_input().learned)

    def explain(self, X: Any) -> Any:
        """SHAP values of the margin, in X's own columns.

        Each row's `values` and its `base_values` add up to its margin without offsets: the log-odds of
        classes, the logarithm under a log link, and otherwise the prediction. Rules and encodings count for
        the columns that they read, and a derived column's value is shared equally among its own.

        Parameters
        ----------
        X : frame, array or sparse matrix

        Returns
        -------
        shap.Explanation
            Shaped (n_rows, n_columns), or (n_rows, n_columns, n_outputs) for several margins.
        """
        table = self._rows(X)
        return self._explainer().explain(table, count_threads(self.n_jobs))

    def to_onnx(self) -> Any:
        """The same model as an `onnx.ModelProto`, in float64, which onnxruntime runs without this package.

        It has an input for each column, under its name and shaped (n_rows, 1): numbers as doubles, with NaN
        for missing; text as strings, with "" for missing; and times as seconds, since 1970 in UTC for
        datetimes, unless they came as text. A classifier gives "label" and "probabilities", and any other
        model "prediction".

        Raises
        ------
        ValueError
            If the graph could predict something else. The message names the column and the way out.
        """
        return _onnx.export(self._ensemble(encoded=True), self._export_input().learned)

    def export_input(self, X: Any) -> np.ndarray:
        """The rows as one matrix, for an export made with `encoded=True`. It may be cast to float32.

        A category is its position among the sorted training values, and a time is in seconds. Missing values
        and unseen categories are NaN. Where float32 could not tell a column's values apart, each becomes the
        number of the model's thresholds below it. A category of many levels adds columns at the end.
        """
        table = self._rows(X)
        return self._export_input().matrix(table)

    def to_xgboost(self, *, encoded: bool = False, unsorted: bool = False) -> Any:
        """The same model as a plain `xgboost.Booster`, for serving or further boosting.

        The arguments and errors are those of `to_lightgbm`. XGBoost adds the trees up in float32.
        """
        from screening_plugins.xgboost._export import export

        return export(self._exported(encoded, unsorted))

    def to_lightgbm(self, *, encoded: bool = False, unsorted: bool = False) -> Any:
        """The same model as a plain `lightgbm.Booster`, in float64.

        Parameters
        ----------
        encoded : bool, default=False
            If true, the export takes `export_input(X)`. Otherwise it takes the columns that `fit` took, with
            text as categories.
        unsorted : bool, default=False
            Allows a model of several quantiles. Sort each row of the output to get them, lowest level first.

        Raises
        ------
        ValueError
            If the host could predict something else. The message gives the way out.
        """
        from screening_plugins.lightgbm._export import export

        return export(self._exported(encoded, unsorted))

    def to_catboost(self, *, unsorted: bool = False) -> Any:
        """The same model as a `CatBoostClassifier`, `CatBoostRegressor` or `CatBoostRanker`.

        Raises
        ------
        ValueError
            If the trees are not oblivious, would be too large in CatBoost's form, or need float64 input.
        """
        from screening_plugins.catboost._export import export

        return export(self._exported(False, unsorted))
