"""Peers that only the suite runs."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from screening_plugins.compare._hosts import (
    Contender,
    Settings,
    estimator,
    number_columns,
    with_many_rounds,
    xgboost,
)
from screening_plugins.compare._recipe import Call, Recipe
from screening_plugins.compare._sample import Sample
from screening_plugins.compare._tuning import validate

MINIMUM_GAINS = (0.0, 0.01, 0.1, 1.0)


def with_tuned_gain(host: Contender) -> Contender:
    """Early stopping at each minimum gain, then a refit of the best on all rows."""
    name = "gamma" if host is xgboost else "min_split_gain"

    def contender(sample: Sample, settings: Settings) -> Recipe:
        base = with_many_rounds(host, sample, settings)
        unit = 1.0 if sample.n_classes else float(sample.y.var())
        trials = [validate(base.updated(**{name: gain * unit}), sample) for gain in MINIMUM_GAINS]
        return min(trials, key=lambda trial: trial[0])[1]

    return contender


def _name_columns(X: pd.DataFrame) -> pd.DataFrame:
    return number_columns(X).add_prefix("x")


def perpetual(sample: Sample, settings: Settings) -> Recipe:
    objective = "LogLoss" if sample.n_classes else "SquaredLoss"
    return Recipe(
        Call("perpetual.PerpetualBooster", objective=objective, num_threads=settings.threads), _name_columns
    )


class IbuBoost:
    """ibu-boost at its defaults. It knows neither categories nor many classes: codes and one-vs-rest."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        from ibu_boost import ScreeningBooster

        objective = "binary" if self.n_classes else "regression"
        targets = [y == label for label in range(self.n_classes)] if self.n_classes > 2 else [y]
        self.models: list[Any] = [ScreeningBooster(objective=objective) for _ in targets]
        for model, target in zip(self.models, targets, strict=True):
            model.fit(self._matrix(X), target.astype(np.float32))

    @staticmethod
    def _matrix(X: pd.DataFrame) -> np.ndarray:
        codes = {name: X[name].cat.codes.replace(-1, np.nan) for name in X.select_dtypes("category")}
        return X.assign(**codes).to_numpy(np.float64)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.models[0].predict(self._matrix(X))

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        margins = np.column_stack([model.predict(self._matrix(X)) for model in self.models]).astype(float)
        return expit(margins if self.n_classes > 2 else np.hstack([-margins, margins]))


def ibu_boost(sample: Sample, settings: Settings) -> Recipe:
    return Recipe(Call(f"{__name__}.IbuBoost", sample.n_classes))


def refitted(early_stopped: Contender, rounds: int) -> Contender:
    """The same parameters on all the training rows, for the rounds that early stopping found."""

    def contender(sample: Sample, settings: Settings) -> Recipe:
        recipe = early_stopped(sample, settings).updated(n_estimators=rounds, early_stopping_rounds=None)
        return replace(recipe, validated=False)

    return contender


def constant(sample: Sample, settings: Settings) -> Recipe:
    return Recipe(estimator("sklearn.dummy.Dummy", sample))
