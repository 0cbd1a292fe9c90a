"""What the command compares. A new contender is one line of CONTENDERS."""

from dataclasses import replace
from typing import NamedTuple

from ._hosts import Contender, Settings, catboost, early_stopped, estimator, lightgbm, screened, xgboost
from ._recipe import Call, Recipe
from ._sample import Sample
from ._tuning import tuned_lightgbm


def trainer(sample: Sample, settings: Settings) -> Recipe:
    return Recipe(estimator("screening_plugins.Screening", sample, n_jobs=settings.threads, progress=False))


def rule_model(sample: Sample, settings: Settings) -> Recipe:
    return Recipe(estimator("screening_plugins.Rule", sample, n_jobs=settings.threads))


def catboost_with_conjunctions(sample: Sample, settings: Settings) -> Recipe:
    plain = catboost(sample, settings)
    objective = "log_loss" if sample.n_classes else "squared_error"
    features = Call("screening_plugins.ConjunctionFeatures", objective=objective, n_jobs=settings.threads)
    return replace(plain, estimator=Call("sklearn.pipeline.make_pipeline", features, plain.estimator))


class Entry(NamedTuple):
    name: str
    contender: Contender
    ours: bool = False
    rival: str | None = None  # the same host without our addition


# The quick ones come first, so that a run cut short by Ctrl-C or the time limit has the most to show.
CONTENDERS = (
    Entry("LightGBM defaults", lightgbm),
    Entry("LightGBM early stopping", early_stopped(lightgbm)),
    Entry("LightGBM screening", screened(lightgbm), ours=True, rival="LightGBM early stopping"),
    Entry("Screening trainer", trainer, ours=True),
    Entry("XGBoost defaults", xgboost),
    Entry("XGBoost early stopping", early_stopped(xgboost)),
    Entry("XGBoost screening", screened(xgboost), ours=True, rival="XGBoost early stopping"),
    Entry("Rule model", rule_model, ours=True),
    Entry("CatBoost early stopping", early_stopped(catboost)),
    Entry("CatBoost defaults", catboost),
    Entry("CatBoost conjunctions", catboost_with_conjunctions, ours=True, rival="CatBoost defaults"),
)
TUNED = Entry("LightGBM tuned", tuned_lightgbm)
