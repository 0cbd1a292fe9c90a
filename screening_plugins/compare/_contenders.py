"""What the command compares. A new contender is one line of CONTENDERS."""

from dataclasses import replace
from typing import NamedTuple

from screening_plugins.estimators._saved_host import count_days

from ._hosts import (
    Contender,
    FitOptions,
    bagged_and_refitted,
    catboost,
    early_stopped,
    estimator,
    lightgbm,
    screened,
    units_of,
    weights_of,
    xgboost,
)
from ._recipe import Call, ModelRecipe, Shown
from ._sample import Sample
from ._tuning import tuned_lightgbm


def constant(sample: Sample, options: FitOptions) -> ModelRecipe:
    return ModelRecipe(estimator("sklearn.dummy.Dummy", sample), fit_keywords=weights_of(sample))


def trainer(sample: Sample, options: FitOptions) -> ModelRecipe:
    model = estimator("screening_plugins.Screening", sample, n_jobs=options.threads, progress=False)
    recipe = ModelRecipe(model, dated=sample.has_dates, fit_keywords=weights_of(sample) | units_of(sample))
    recipe = recipe.updated(**options.stopping_on("scoring", "sklearn", sample), **options.for_trainer)
    return recipe.updated(loss="poisson") if sample.counts else recipe


def rule_model(sample: Sample, options: FitOptions) -> ModelRecipe:
    model = estimator("screening_plugins.Rule", sample, n_jobs=options.threads)
    model = model.updated(loss="poisson") if sample.counts else model
    return ModelRecipe(model, dated=sample.has_dates, fit_keywords=weights_of(sample) | units_of(sample))


def trainer_with_features(sample: Sample, options: FitOptions) -> ModelRecipe:
    return trainer(sample, options).updated(features="auto")


def catboost_after(transformer: str) -> Contender:
    def contender(sample: Sample, options: FitOptions) -> ModelRecipe:
        plain = catboost(sample, options)
        objective = "log_loss" if sample.n_classes else "poisson" if sample.counts else "squared_error"
        features = Call(f"screening_plugins.{transformer}", objective=objective, n_jobs=options.threads)
        steps = {features: weights_of(sample) | units_of(sample)}
        if sample.has_dates:
            steps[Call("sklearn.preprocessing.FunctionTransformer", Shown(count_days))] = {}
        steps[plain.estimator] = weights_of(sample)
        keywords = {
            f"{step.name.lower()}__{name}": value for step in steps for name, value in steps[step].items()
        }
        pipeline = Call("sklearn.pipeline.make_pipeline", *steps)
        return replace(plain, estimator=pipeline, dated=sample.has_dates, fit_keywords=keywords)

    return contender


class Entry(NamedTuple):
    name: str
    contender: Contender
    ours: bool = False
    rival: str | None = None  # the same host at its best without our addition
    essential: bool = False  # If it is too slow on a large table, the table is sampled.


CONSTANT = Entry("Constant", constant)
TRAINER = Entry("Screening trainer", trainer, ours=True, essential=True)
WITH_FEATURES = Entry("Screening trainer, features", trainer_with_features, ours=True, rival=TRAINER.name)
# The quick ones come first, so that a run cut short by Ctrl-C or the time limit has the most to show.
CONTENDERS = (
    CONSTANT,
    Entry("LightGBM defaults", lightgbm),
    Entry("LightGBM bagged refit", bagged_and_refitted(lightgbm), essential=True),
    TRAINER,
    Entry("LightGBM early stopping", early_stopped(lightgbm)),
    Entry("LightGBM screening", screened(lightgbm), ours=True, rival="LightGBM bagged refit"),
    WITH_FEATURES,
    Entry("XGBoost defaults", xgboost),
    Entry("XGBoost early stopping", early_stopped(xgboost)),
    Entry("XGBoost bagged refit", bagged_and_refitted(xgboost)),
    Entry("XGBoost screening", screened(xgboost), ours=True, rival="XGBoost bagged refit"),
    Entry("Rule model", rule_model, ours=True),
    Entry("CatBoost early stopping", early_stopped(catboost)),
    Entry("CatBoost defaults", catboost),
    Entry("CatBoost features", catboost_after("DerivedFeatures"), ours=True, rival="CatBoost defaults"),
    Entry(
        "CatBoost conjunctions", catboost_after("ConjunctionFeatures"), ours=True, rival="CatBoost defaults"
    ),
)
TUNED = Entry("LightGBM tuned", tuned_lightgbm)
