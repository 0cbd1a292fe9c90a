"""LightGBM's scikit-learn estimators, inside `Screened`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import lightgbm
import numpy as np
import scipy.sparse

from screening_plugins.data._dataset import Dataset
from screening_plugins.hosts._wrapped import LIFTED_ROUNDS, WrappedHost, new_callback
from screening_plugins.lightgbm._callback import ScreeningCallback
from screening_plugins.lightgbm._host import names_of
from screening_plugins.selection._report import PilotReport

_DEFAULTS: dict[str, Any] = lightgbm.LGBMModel().get_params()
_PER_COLUMN = (
    "monotone_constraints",
    "interaction_constraints",
    "feature_contri",
    "max_bin_by_feature",
    "cegb_penalty_feature_lazy",
    "cegb_penalty_feature_coupled",
    "zero_as_missing",
    "feature_name",
    "init_model",
)


class Wrapped(WrappedHost):
    OFFSET, QUERY, RANKER = "init_score", "qid", lightgbm.LGBMRanker
    PER_COLUMN = tuple(alias for name in _PER_COLUMN for alias in names_of(name))

    def given(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The constructor cannot tell a default from the same value given, but `set_params` keeps a list."""
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in self.model._other_params}
        defaults |= {"feature_name": "auto", "categorical_feature": "auto"}
        settings = super().given(options).items()
        return {
            name: one
            for name, one in settings
            if name not in defaults or not np.array_equal(one, defaults[name])
        }

    def unfitted(self) -> Any:
        return super().unfitted().set_params(**self.given({}))

    def categorical(self, settings: Mapping[str, Any], is_extended: bool) -> Any:
        """LightGBM takes them as numbers, but they must stay out of the derived columns' arithmetic."""
        return settings.get("categorical_feature") if is_extended else None

    def _spelt(self, name: str) -> str:
        return re.sub(r'[][{}":,\n\r]', "_", name)

    def fit(
        self, X: Any, y: np.ndarray, data: Dataset, queries: Any, scoring: Any, options: dict[str, Any]
    ) -> PilotReport:
        model, settings = self.model, self.given({})
        if queries is not None:
            options = options | {"group": np.bincount(queries)}
        model.set_params(n_estimators=settings.get("n_estimators", LIFTED_ROUNDS))
        callback = new_callback(ScreeningCallback, data.units, scoring)
        options = options | {"callbacks": [callback, *(options.get("callbacks") or ())]}
        model.fit(X, y, sample_weight=data.weights, **options)
        if self.is_on_dask:
            callback, self.model = ScreeningCallback.from_model(model), model.to_local()
        self.model.set_params(n_estimators=len(callback.history_))
        return callback._reports[0]

    def n_rounds(self) -> int:
        return self.model.n_estimators_

    def margins(self, X: Any, **options: Any) -> np.ndarray:
        return self.model.predict(X, raw_score=True, **options)

    def contributions(self, X: Any) -> np.ndarray:
        return self.model.predict(X.toarray() if scipy.sparse.issparse(X) else X, pred_contrib=True)
