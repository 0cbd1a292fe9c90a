"""The export methods, shared by every model. A host is imported only when it is asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from screening_plugins.data import read_like
from screening_plugins.features._export_input import ExportInput
from screening_plugins.trees._ensemble import Ensemble


class ExportMixin(ABC):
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

    def export_input(self, X: Any) -> np.ndarray:
        """The rows as one matrix, for an export made with `encoded=True`. It may be cast to float32.

        A category is its position among the sorted training values, and a time is in seconds. Missing values
        and unseen categories are NaN. Where float32 could not tell a column's values apart, each becomes the
        number of the model's thresholds below it. A category of many levels adds columns at the end.
        """
        check_is_fitted(self)
        schema = self._fitted.schema  # type: ignore[attr-defined]
        return self._export_input().matrix(read_like(X, schema, type(self).__name__))

    def to_xgboost(self, *, encoded: bool = False, unsorted: bool = False) -> Any:
        """The same model as a plain `xgboost.Booster`, for SHAP, serving or further boosting.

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
