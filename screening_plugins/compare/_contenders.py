"""What the command compares. A new contender is one line of CONTENDERS."""

from dataclasses import replace
from typing import NamedTuple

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
from ._recipe import Call, Recipe
from ._sample import Sample
from ._tuning import tuned_lightgbm


def constant(sample: Sample, options: FitOptions) -> Recipe:
    return Recipe(estimator("sklearn.dummy.Dummy", sample), fit_keywords=weights_of(sample))


def trainer(sample: Sample, options: FitOptions) -> Recipe:
    model = estimator("screening_plugins.Screening", sample, n_jobs=options.threads, progress=False)
    recipe = Recipe(model, fit_keywords=weights_of(sample) | units_of(sample))
    recipe = recipe.updated(**options.stopping_on("scoring", "sklearn", sample))
    return recipe.updated(loss="poisson") if sample.counts else recipe


def rule_model(sample: Sample, options: FitOptions) -> Recipe:
    model = estimator("screening_plugins.Rule", sample, n_jobs=options.threads)
    return Recipe(model, fit_keywords=weights_of(sample) | units_of(sample))


def catboost_with_conjunctions(sample: Sample, options: FitOptions) -> Recipe:
    plain = catboost(sample, options)
    objective = "log_loss" if sample.n_classes else "poisson" if sample.counts else "squared_error"
    features = Call("screening_plugins.ConjunctionFeatures", objective=objective, n_jobs=options.threads)
    steps = {features: weights_of(sample) | units_of(sample), plain.estimator: weights_of(sample)}
    keywords = {
        f"{step.name.lower()}__{name}": value for step in steps for name, value in steps[step].items()
    }
    return replace(plain, estimator=Call("sklearn.pipeline.make_pipeline", *steps), fit_keywords=keywords)


class Entry(NamedTuple):
    name: str
    contender: Contender
    ours: bool = False
    rival: str | None = None  # the same host at its best without our addition
    essential: bool = False  # If it is too slow on a large table, the table is sampled.
    takes_counts: bool = True


CONSTANT = Entry("Constant", constant)
# The quick ones come first, so that a run cut short by Ctrl-C or the time limit has the most to show.
CONTENDERS = (
    CONSTANT,
    Entry("LightGBM defaults", lightgbm),
    Entry("LightGBM bagged refit", bagged_and_refitted(lightgbm), essential=True),
    Entry("Screening trainer", trainer, ours=True, essential=True),
    Entry("LightGBM early stopping", early_stopped(lightgbm)),
    Entry("LightGBM screening", screened(lightgbm), ours=True, rival="LightGBM bagged refit"),
    Entry("XGBoost defaults", xgboost),
    Entry("XGBoost early stopping", early_stopped(xgboost)),
    Entry("XGBoost bagged refit", bagged_and_refitted(xgboost)),
    Entry("XGBoost screening", screened(xgboost), ours=True, rival="XGBoost bagged refit"),
    Entry("Rule model", rule_model, ours=True, takes_counts=False),
    Entry("CatBoost early stopping", early_stopped(catboost)),
    Entry("CatBoost defaults", catboost),
    Entry("CatBoost conjunctions", catboost_with_conjunctions, ours=True, rival="CatBoost defaults"),
)
TUNED = Entry("LightGBM tuned", tuned_lightgbm)
