"""XGBoost's scikit-learn estimators, inside `Screened`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xgboost
from sklearn.base import is_classifier

from screening_plugins.data._dataset import Dataset
from screening_plugins.hosts._wrapped import (
    LIFTED_ROUNDS,
    WrappedHost,
    new_callback,
    query_weights,
    unset_learning_rate,
)
from screening_plugins.selection._report import PilotReport
from screening_plugins.xgboost._callback import ScreeningCallback


class Wrapped(WrappedHost):
    OFFSET, QUERY, RANKER = "base_margin", "qid", xgboost.XGBRanker
    PER_COLUMN = (
        "monotone_constraints",
        "interaction_constraints",
        "feature_types",
        "feature_weights",
        "missing",
        "xgb_model",
    )

    def given(self, options: Mapping[str, Any]) -> dict[str, Any]:
        settings = super().given(options)
        if np.isnan(settings.get("missing", 0)):
            del settings["missing"]
        return settings

    def labels(self, codes: np.ndarray, classes: np.ndarray) -> np.ndarray:
        return codes

    def _spelt(self, name: str) -> str:
        return re.sub(r"[][<]", "_", name)

    def _levels(self, codes: np.ndarray, categories: tuple[Any, ...]) -> tuple[np.ndarray, list[Any]]:
        """XGBoost matches only integers and ASCII text reliably, and needs a category."""
        is_plain = {type(one) for one in categories} in ({int}, {str}) and str(categories).isascii()
        return codes, list(categories if is_plain else range(len(categories) or 1))

    def fit(
        self, X: Any, y: np.ndarray, data: Dataset, queries: Any, scoring: Any, options: dict[str, Any]
    ) -> PilotReport:
        model, settings, weights = self.model, self.given({}), data.weights
        if any("XGBRF" in base.__name__ for base in type(model).__mro__):
            raise TypeError(f"{type(model).__name__} is a random forest, which has no rounds to stop.")
        if queries is not None:
            options, weights = options | {"qid": queries}, query_weights(weights, queries)
        model.n_estimators = settings.get("n_estimators", LIFTED_ROUNDS)
        if not {"learning_rate", "eta"} & settings.keys():
            model.learning_rate = unset_learning_rate(len(y), model.n_estimators)
        model.enable_categorical = model.enable_categorical or bool(data.table.schema.categories)
        callback = new_callback(ScreeningCallback, data.units, scoring)
        own, model.callbacks = model.callbacks, [callback, *(model.callbacks or ())]
        model.fit(X, y, sample_weight=weights, **options)
        if self.is_on_dask:
            callback, fitted = ScreeningCallback.from_model(model), vars(model)
            model = self.model = xgboost.XGBClassifier() if is_classifier(model) else xgboost.XGBRegressor()
            model.__dict__.update((key, fitted[key]) for key in fitted.keys() - {"_client", "coll_cfg"})
        model.callbacks, model.n_estimators = own, len(callback.history_)
        return callback._reports[0]

    def n_rounds(self) -> int:
        return getattr(self.model, "best_iteration", self.model.get_booster().num_boosted_rounds() - 1) + 1

    def margins(self, X: Any, **options: Any) -> np.ndarray:
        return self.model.predict(X, output_margin=True, **options)

    def contributions(self, X: Any) -> np.ndarray:
        model = self.model
        names = "missing", "enable_categorical", "feature_types"
        matrix = xgboost.DMatrix(X, nthread=model.n_jobs, **{name: getattr(model, name) for name in names})
        return model.get_booster().predict(matrix, pred_contribs=True, iteration_range=(0, self.n_rounds()))
