"""Recipes for XGBoost, LightGBM and CatBoost, each with its own handling of categories."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from screening_plugins.estimators._saved_host import name_missing_categories, number_columns

from ._inspect import count_rounds
from ._metrics import Metric
from ._recipe import X_VALID, Y_VALID, Call, ModelRecipe, Name
from ._sample import Sample

LEARNING_RATE = 0.1
ROUND_LIMIT = 5000
PATIENCE = 50
DEPTH = 6
BAG = 0.7
MORE_ROUNDS_OF_A_REFIT = 1.2  # as it has more rows
VALID_WEIGHTS = Name("valid.weights")


@dataclass(frozen=True)
class FitOptions:
    threads: int = 1
    metric: Metric | None = None  # to stop on; by default, the training loss
    for_trainer: Mapping[str, Any] = field(default_factory=dict)

    def stopping_on(self, keyword: str, library: str, sample: Sample) -> dict[str, str]:
        name = self.metric and self.metric.name_in(library, sample.task)
        if name == "AUC" and sample.weights is not None:  # CatBoost's alone would ignore them
            name += ":use_weights=true"
        return {keyword: name} if name else {}


def estimator(prefix: str, sample: Sample, **keywords: Any) -> Call:
    return Call(prefix + ("Classifier" if sample.n_classes else "Regressor"), **keywords)


def weights_of(sample: Sample) -> dict[str, Name]:
    return {} if sample.weights is None else {"sample_weight": Name("train.weights")}


def units_of(sample: Sample) -> dict[str, Name]:
    """This package finds copies of a row by itself, and is told of groups and time."""
    return {name: Name(f"train.{name}") for name in ("groups", "time") if getattr(sample, name) is not None}


def _validation(sample: Sample, weights_keyword: str) -> dict[str, Any]:
    weights = {} if sample.weights is None else {weights_keyword: [VALID_WEIGHTS]}
    return {"eval_set": [(X_VALID, Y_VALID)], **weights}


def xgboost(sample: Sample, options: FitOptions) -> ModelRecipe:
    recipe = ModelRecipe(
        estimator("xgboost.XGB", sample, enable_categorical=True, n_jobs=options.threads),
        number_columns,
        fit_keywords={"verbose": False, **weights_of(sample)},
        validation_keywords=_validation(sample, "sample_weight_eval_set"),
    )
    return recipe.updated(objective="count:poisson") if sample.counts else recipe


def lightgbm(sample: Sample, options: FitOptions) -> ModelRecipe:
    recipe = ModelRecipe(
        estimator("lightgbm.LGBM", sample, verbose=-1, n_jobs=options.threads),
        number_columns,
        fit_keywords=weights_of(sample),
        validation_keywords=_validation(sample, "eval_sample_weight"),
    )
    return recipe.updated(objective="poisson") if sample.counts else recipe


def catboost(sample: Sample, options: FitOptions) -> ModelRecipe:
    quiet = {"verbose": 0, "allow_writing_files": False}
    categories = {"cat_features": sample.categorical} if sample.categorical else {}
    weights = {} if sample.weights is None else {"weight": VALID_WEIGHTS}
    recipe = ModelRecipe(
        estimator("catboost.CatBoost", sample, thread_count=options.threads, **quiet, **categories),
        name_missing_categories if categories else None,
        fit_keywords=weights_of(sample),
        validation_keywords={"eval_set": Call("catboost.Pool", X_VALID, Y_VALID, **weights, **categories)},
    )
    return recipe.updated(loss_function="Poisson") if sample.counts else recipe


Contender = Callable[[Sample, FitOptions], ModelRecipe]


def with_many_rounds(host: Contender, sample: Sample, options: FitOptions) -> ModelRecipe:
    """The parameters that early stopping and screening share, so that only the way to stop differs."""
    recipe = host(sample, options).updated(
        n_estimators=ROUND_LIMIT, learning_rate=LEARNING_RATE, max_depth=DEPTH
    )
    return recipe.updated(num_leaves=2**DEPTH) if host is lightgbm else recipe


def stopping_early(recipe: ModelRecipe, sample: Sample, options: FitOptions) -> ModelRecipe:
    library = recipe.estimator.module
    metric = options.stopping_on("metric" if library == "lightgbm" else "eval_metric", library, sample)
    return replace(recipe.updated(early_stopping_rounds=PATIENCE, **metric), validated=True)


def early_stopped(host: Contender) -> Contender:
    return lambda sample, options: stopping_early(with_many_rounds(host, sample, options), sample, options)


def bagged_and_refitted(host: Contender) -> Contender:
    """Early stopping with what screening also enjoys: a bag for each tree, and all the rows in the end."""

    def contender(sample: Sample, options: FitOptions) -> ModelRecipe:
        recipe = with_many_rounds(host, sample, options).updated(subsample=BAG)
        recipe = recipe.updated(subsample_freq=1) if host is lightgbm else recipe
        rounds = count_rounds(stopping_early(recipe, sample, options).fit(sample)) or 1
        return recipe.updated(n_estimators=round(rounds * MORE_ROUNDS_OF_A_REFIT))

    return contender


def screened(host: Contender) -> Contender:
    def contender(sample: Sample, options: FitOptions) -> ModelRecipe:
        callback = Call(f"screening_plugins.{host.__name__}.ScreeningCallback", **units_of(sample))
        recipe = with_many_rounds(host, sample, options)
        callback = callback.updated(**options.stopping_on("scoring", "sklearn", sample))
        return (recipe.fitted_with if host is lightgbm else recipe.updated)(callbacks=[callback])

    return contender
