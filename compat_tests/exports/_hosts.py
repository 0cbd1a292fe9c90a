"""Each host's way to give an exported model's margins, predictions and SHAP values."""

import numpy as np
import pandas as pd
import pytest

HOSTS = ["xgboost", "lightgbm", "catboost"]
TOLERANCE = {"xgboost": 2e-5, "lightgbm": 1e-12, "catboost": 1e-12}


def export(model, host, **options):
    pytest.importorskip(host)
    return getattr(model, f"to_{host}")(**options)


def matrix(X):
    return pytest.importorskip("xgboost").DMatrix(X, enable_categorical=True)


def pool(X, y=None):
    """CatBoost refuses missing categories, so they get a name that no model has seen."""
    names = list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else []
    if names:
        X = X.astype(dict.fromkeys(names, object)).fillna(dict.fromkeys(names, "?"))
    return pytest.importorskip("catboost").Pool(X, y, cat_features=names, thread_count=1)


def margins(exported, host, X):
    if host == "xgboost":
        return exported.predict(matrix(X), output_margin=True)
    if host == "lightgbm":
        return exported.predict(X, raw_score=True)
    return exported.predict(pool(X), prediction_type="RawFormulaVal", thread_count=1)


def predictions(exported, host, X):
    if host != "catboost":
        return exported.predict(matrix(X) if host == "xgboost" else X)
    if not hasattr(exported, "predict_proba"):
        return exported.predict(pool(X), thread_count=1)
    probabilities = exported.predict_proba(pool(X), thread_count=1)
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities


def contributions(exported, host, X):
    """Shaped (rows, outputs, columns + 1); the last is the expected value."""
    if host == "xgboost":
        values = exported.predict(matrix(X), pred_contribs=True)
    elif host == "lightgbm":
        values = exported.predict(X, pred_contrib=True)
    else:
        values = exported.get_feature_importance(pool(X), type="ShapValues", thread_count=1)
    return np.reshape(values, (len(X), -1, X.shape[1] + 1))
