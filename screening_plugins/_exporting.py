"""The export methods, shared by every model. A host is imported only when it is asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from screening_plugins.trees._ensemble import Ensemble


class ExportMixin(ABC):
    @abstractmethod
    def _ensemble(self) -> Ensemble: ...

    def to_xgboost(self) -> Any:
        """The same model as a plain `xgboost.Booster`, for SHAP, serving or further boosting.

        It takes the columns that `fit` took, with text columns as categories. XGBoost computes in float32;
        a warning says when that changes predictions by more than rounding.
        """
        from screening_plugins.xgboost._export import export

        return export(self._ensemble())

    def to_lightgbm(self) -> Any:
        """The same model as a plain `lightgbm.Booster`, in float64.

        It takes the columns that `fit` took, with text columns as pandas categories.
        """
        from screening_plugins.lightgbm._export import export

        return export(self._ensemble())

    def to_catboost(self) -> Any:
        """The same model as a `CatBoostClassifier` or `CatBoostRegressor`.

        CatBoost reads inputs as float32; a warning says when that changes predictions.

        Raises
        ------
        ValueError
            If the trees are not oblivious, or would be too large in CatBoost's form.
        """
        from screening_plugins.catboost._export import export

        return export(self._ensemble())
