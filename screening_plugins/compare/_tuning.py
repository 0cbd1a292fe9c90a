"""LightGBM as a careful user tunes it: an Optuna search with early stopping, then a refit on all rows."""

from typing import Any

from screening_plugins._extras import require

from ._hosts import ROUND_LIMIT, FitOptions, lightgbm, stopping_early
from ._inspect import count_rounds
from ._recipe import ModelRecipe
from ._sample import Sample

TRIALS = 20
# The search starts from LightGBM's defaults, so it never ends below them on the validation part.
DEFAULTS = {
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_child_samples": 20,
    "colsample_bytree": 1.0,
    "subsample": 1.0,
    "reg_lambda": 1e-3,
}


def validate(recipe: ModelRecipe, sample: Sample, options: FitOptions) -> tuple[float, ModelRecipe]:
    """The early-stopped recipe's validation loss, and the recipe that trains as long on all rows."""
    model = stopping_early(recipe, sample, options).fit(sample)
    _, validation = sample.hold_out()
    loss = validation.loss(recipe.predict(model, validation), options.metric)
    return loss, recipe.updated(n_estimators=count_rounds(model))


def _suggest(trial: Any) -> dict[str, float]:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
        "num_leaves": trial.suggest_int("num_leaves", 4, 256, log=True),
        "min_child_samples": trial.suggest_int("min_child_samples", 2, 100, log=True),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.3, 1.0),
        "subsample": trial.suggest_float("subsample", 0.5, 1.0),
        "reg_lambda": trial.suggest_float("reg_lambda", 1e-3, 30.0, log=True),
    }


def tuned_lightgbm(sample: Sample, options: FitOptions) -> ModelRecipe:
    optuna = require("optuna", "compare")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.enqueue_trial(DEFAULTS)
    base = lightgbm(sample, options).updated(n_estimators=ROUND_LIMIT, subsample_freq=1)
    refits = []
    for _ in range(TRIALS):
        trial = study.ask()
        loss, refit = validate(base.updated(**_suggest(trial)), sample, options)
        study.tell(trial, loss)
        refits.append(refit)
    return refits[study.best_trial.number]
