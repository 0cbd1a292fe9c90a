"""Recipes for XGBoost, LightGBM and CatBoost, each with its own handling of categories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ._recipe import Call, Recipe
from ._sample import Sample

LEARNING_RATE = 0.1
ROUND_LIMIT = 5000
PATIENCE = 50
MOST_LEAVES = 256


@dataclass(frozen=True)
class Settings:
    threads: int = 1
    depth: int = 6


# The hosts refuse some characters in column names, so they are given positions instead.
def number_columns(X: pd.DataFrame) -> pd.DataFrame:
    return X.set_axis(range(X.shape[1]), axis=1)


def name_missing_categories(X: pd.DataFrame) -> pd.DataFrame:
    X = X.copy()
    for name in X.select_dtypes("category"):
        X[name] = X[name].astype(object).fillna("(missing)").astype(str).astype("category")
    return X


def estimator(prefix: str, sample: Sample, **keywords: Any) -> Call:
    return Call(prefix + ("Classifier" if sample.n_classes else "Regressor"), **keywords)


def xgboost(sample: Sample, settings: Settings) -> Recipe:
    model = estimator("xgboost.XGB", sample, enable_categorical=True, n_jobs=settings.threads)
    return Recipe(model, number_columns, fit_keywords={"verbose": False})


def lightgbm(sample: Sample, settings: Settings) -> Recipe:
    return Recipe(estimator("lightgbm.LGBM", sample, verbose=-1, n_jobs=settings.threads), number_columns)


def catboost(sample: Sample, settings: Settings) -> Recipe:
    quiet = {"verbose": 0, "allow_writing_files": False}
    model = estimator("catboost.CatBoost", sample, thread_count=settings.threads, **quiet)
    if not sample.categorical:
        return Recipe(model)
    return Recipe(model.updated(cat_features=sample.categorical), name_missing_categories)


Contender = Callable[[Sample, Settings], Recipe]


def with_many_rounds(host: Contender, sample: Sample, settings: Settings) -> Recipe:
    """The parameters that early stopping and screening share, so that only the way to stop differs."""
    recipe = host(sample, settings).updated(
        n_estimators=ROUND_LIMIT, learning_rate=LEARNING_RATE, max_depth=settings.depth
    )
    return recipe.updated(num_leaves=min(2**settings.depth, MOST_LEAVES)) if host is lightgbm else recipe


def stopping_early(recipe: Recipe) -> Recipe:
    return replace(recipe.updated(early_stopping_rounds=PATIENCE), validated=True)


def early_stopped(host: Contender) -> Contender:
    return lambda sample, settings: stopping_early(with_many_rounds(host, sample, settings))


def screened(host: Contender) -> Contender:
    callback = Call(f"screening_plugins.{host.__name__}.ScreeningCallback")

    def contender(sample: Sample, settings: Settings) -> Recipe:
        recipe = with_many_rounds(host, sample, settings)
        if host is lightgbm:
            return replace(recipe, fit_keywords={"callbacks": [callback]})
        return recipe.updated(callbacks=[callback])

    return contender
