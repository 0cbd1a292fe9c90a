"""A plain XGBoost, LightGBM or CatBoost model, kept in the host's own format and never as a pickle."""

from __future__ import annotations

import base64
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from screening_plugins._extras import require
from screening_plugins._files import checked_value

HOSTS = ("xgboost", "lightgbm", "catboost")


# The hosts refuse some characters in column names, so they are given positions instead.
def number_columns(X: pd.DataFrame) -> pd.DataFrame:
    return X.set_axis(range(X.shape[1]), axis=1)


def name_missing_categories(X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy()
    for name in X.select_dtypes("category"):
        X[name] = X[name].astype(object).fillna("(missing)").astype(str).astype("category")
    return X


def count_days(X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy()
    for name in X.select_dtypes(["datetime", "timedelta"]):
        X[name] = (X[name].dt.as_unit("ms").astype("int64") / 86_400_000).where(X[name].notna())
    return X


class SavedHost:
    """`booster` is the host's own object. It takes the columns that `prepared` returns."""

    def __init__(self, host: str, data: bytes, n_classes: int) -> None:
        self.host, self._data, self._n_classes = host, data, n_classes
        self._library = library = require(host)
        if host == "xgboost":
            self.booster = library.Booster(model_file=bytearray(data))
        elif host == "lightgbm":
            self.booster = library.Booster(model_str=data.decode())
        else:
            kind = library.CatBoostClassifier if n_classes else library.CatBoostRegressor
            self.booster = kind().load_model(blob=data)

    @classmethod
    def of(cls, model: Any, n_rounds: int | None, n_classes: int) -> SavedHost:
        """From a host's fitted scikit-learn estimator."""
        host = type(model).__module__.partition(".")[0]
        if host == "xgboost":
            return cls(host, bytes(model.get_booster()[:n_rounds].save_raw("ubj")), n_classes)
        if host == "lightgbm":
            return cls(host, model.booster_.model_to_string(n_rounds).encode(), n_classes)
        with tempfile.TemporaryDirectory() as folder:
            model.save_model(str(path := Path(folder, "model.cbm")))
            return cls(host, path.read_bytes(), n_classes)

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedHost, (self.host, self._data, self._n_classes)

    def _to_json(self) -> dict[str, Any]:
        return {"host": self.host, "data": base64.b64encode(self._data).decode(), "classes": self._n_classes}

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> SavedHost:
        if content["host"] not in HOSTS:
            raise ValueError(f"the host must be one of {HOSTS}")
        n_classes = checked_value(content["classes"], "classes", int)
        require(content["host"])
        try:
            return cls(content["host"], base64.b64decode(content["data"]), n_classes)
        except Exception as error:  # Each host has an error class of its own.
            raise ValueError(f"{content['host']} cannot open its model: {error}") from error

    def prepared(self, X: pd.DataFrame) -> Any:
        if self.host == "catboost":
            return self._library.Pool(name_missing_categories(X), cat_features=[*X.select_dtypes("category")])
        X = number_columns(X)
        return self._library.DMatrix(X, enable_categorical=True) if self.host == "xgboost" else X

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return np.asarray(self.booster.predict(self.prepared(X)), np.float64)

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        found = self.booster.predict_proba(self.prepared(X)) if self.host == "catboost" else self.predict(X)
        return found if found.ndim == 2 else np.column_stack([1 - found, found])

    def contributions(self, X: pd.DataFrame) -> np.ndarray:
        """The host's own SHAP values, shaped (n_rows, n_outputs, n_columns + 1)."""
        if self.host == "catboost":
            shares = self.booster.get_feature_importance(self.prepared(X), type="ShapValues")
        else:
            keyword = "pred_contribs" if self.host == "xgboost" else "pred_contrib"
            shares = self.booster.predict(self.prepared(X), **{keyword: True})
        return np.reshape(shares, (len(X), -1, X.shape[1] + 1))
