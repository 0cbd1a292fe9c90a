"""The contenders of the accuracy benchmark. Each runs on one thread, and handles categories itself."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import loguniform, randint, uniform
from sklearn.model_selection import KFold, ParameterSampler, StratifiedKFold

from benchmarks._splits import Rows

MAX_ROUNDS = 10_000
PATIENCE = 50
VALIDATION_SHARE = 0.2
REFIT_ROUNDS = 1.2  # times the best round, as the refit has more rows

N_SETTINGS, N_FOLDS, N_PICKS = 25, 5, 40
SEARCH_SPACE = {
    "learning_rate": loguniform(0.01, 0.1),
    "num_leaves": loguniform(3, 200),
    "min_child_samples": loguniform(1, 64),
    "colsample_bytree": uniform(0.4, 0.6),
    "subsample": uniform(0.7, 0.3),
    "extra_trees": [False, True],
    "reg_alpha": uniform(0, 1),
    "reg_lambda": uniform(0, 2),
    "min_data_per_group": loguniform(2, 100),
    "cat_l2": loguniform(0.005, 10),
    "cat_smooth": loguniform(0.001, 100),
    "max_cat_to_onehot": loguniform(4, 100),
    "random_state": randint(0, 1 << 30),
}
INTEGER_SETTINGS = ("num_leaves", "min_child_samples", "min_data_per_group", "max_cat_to_onehot")


class Contender(NamedTuple):
    """`encode` gives a table the form that the library asks for. Neither it nor `count_leaves` is timed."""

    title: str
    package: str
    fit: Callable[[Rows], Any]
    count_leaves: Callable[[Any], int] | None = None
    encode: Callable[[pd.DataFrame], Any] = lambda X: X
    compiles: bool = False  # at run time, so the first fit on a table is not the one to time


def predict(model: Any, X: Any, n_classes: int) -> np.ndarray:
    return model.predict_proba(X) if n_classes else model.predict(X)


def trainer(**settings: Any) -> Contender:
    """This package's trainer, at its defaults but for `settings`."""

    def fit(train: Rows) -> Any:
        from screening_plugins import ScreeningClassifier, ScreeningRegressor

        estimator = ScreeningClassifier if train.n_classes else ScreeningRegressor
        return estimator(n_jobs=1, progress=False, **settings).fit(train.X, train.y)

    def count_leaves(model: Any) -> int:
        return int(pd.DataFrame(model.node_diagnostics())["is_leaf"].sum())

    return Contender("The trainer", "screening_plugins", fit, count_leaves)


def _unscreened(train: Rows) -> Any:
    """The same pilots, blend, pruning and refit, at a threshold of zero."""
    from screening_plugins.selection._defaults import TRAINER, Shape

    with patch.dict(TRAINER.shapes, {name: Shape(0.0, shape) for name, (_, shape) in TRAINER.shapes.items()}):
        return trainer().fit(train)


def fit_lightgbm(train: Rows, validation: Rows | None = None, **settings: Any) -> Any:
    """With validation rows, it stops early on them and keeps its best round."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    model = (LGBMClassifier if train.n_classes else LGBMRegressor)(n_jobs=1, verbose=-1, **settings)
    if validation is None:
        return model.fit(train.X, train.y)
    stop = early_stopping(max(PATIENCE, round(1 / model.learning_rate)), verbose=False)
    model.set_params(n_estimators=MAX_ROUNDS)
    return model.fit(train.X, train.y, eval_X=validation.X, eval_y=validation.y, callbacks=[stop])


def _stopped_early(train: Rows, **settings: Any) -> Any:
    return fit_lightgbm(*train.split(VALIDATION_SHARE, 0), **settings)


def _bagged_and_refitted(train: Rows) -> Any:
    bag = {"subsample": 0.7, "subsample_freq": 1}
    rounds = _stopped_early(train, **bag).best_iteration_
    return fit_lightgbm(train, n_estimators=round(REFIT_ROUNDS * rounds), **bag)


def _lightgbm_leaves(model: Any) -> int:
    return sum(map(int, re.findall(r"^num_leaves=(\d+)$", model.booster_.model_to_string(), re.MULTILINE)))


def greedy_weights(predictions: list[np.ndarray], loss: Callable[[np.ndarray], float]) -> np.ndarray:
    """Add the candidate that helps the mean most, with replacement, and keep the best mean on the way."""
    counts, total = np.zeros(len(predictions)), np.zeros_like(predictions[0])
    steps = []
    for size in range(1, N_PICKS + 1):
        losses = [loss((total + candidate) / size) for candidate in predictions]
        pick = np.argmin(losses)
        counts[pick] += 1
        total += predictions[pick]
        steps.append((losses[pick], counts / size))
    return min(steps, key=lambda step: step[0])[1]


class TunedEnsemble:
    """Random LightGBM settings, each the mean of its fold models, blended on the out-of-fold predictions."""

    def __init__(self, train: Rows, n_settings: int = N_SETTINGS) -> None:
        self.n_classes = train.n_classes
        splitter = (StratifiedKFold if train.n_classes else KFold)(N_FOLDS, shuffle=True, random_state=0)
        indices = list(splitter.split(train.X, train.y))
        folds = [(train.take(kept), train.take(held)) for kept, held in indices]
        models, out_of_fold = [], []
        for settings in ParameterSampler(SEARCH_SPACE, n_settings, random_state=0):
            settings |= {name: round(settings[name]) for name in INTEGER_SETTINGS}
            models.append([fit_lightgbm(*fold, subsample_freq=1, **settings) for fold in folds])
            pairs = zip(models[-1], folds, strict=True)
            out_of_fold.append(np.concatenate([predict(m, held.X, self.n_classes) for m, (_, held) in pairs]))
        weights = greedy_weights(out_of_fold, train.take(np.concatenate([held for _, held in indices])).loss)
        self.members = [
            (weights[index] / N_FOLDS, model) for index in np.flatnonzero(weights) for model in models[index]
        ]

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return sum(weight * predict(model, X, self.n_classes) for weight, model in self.members)

    predict_proba = predict

    def count_leaves(self) -> int:
        return sum(_lightgbm_leaves(model) for _, model in self.members)


def _xgboost(train: Rows) -> Any:
    from xgboost import XGBClassifier, XGBRegressor

    estimator = XGBClassifier if train.n_classes else XGBRegressor
    return estimator(n_jobs=1, enable_categorical=True).fit(train.X, train.y)


def _xgboost_leaves(model: Any) -> int:
    return sum(tree.count("leaf=") for tree in model.get_booster().get_dump())


def _missing_as_a_level(X: pd.DataFrame) -> pd.DataFrame:
    """CatBoost refuses a missing category, and categories that are floats."""
    return X.assign(**{name: X[name].cat.codes.astype("category") for name in X.select_dtypes("category")})


def _category_indices(X: pd.DataFrame) -> list[int]:
    return np.flatnonzero(X.dtypes == "category").tolist()


def _catboost(train: Rows) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator = CatBoostClassifier if train.n_classes else CatBoostRegressor
    model = estimator(thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(train.X, train.y, cat_features=_category_indices(train.X))
    # Prediction has a thread count of its own.
    method = "predict_proba" if train.n_classes else "predict"
    setattr(model, method, partial(getattr(model, method), thread_count=1))
    return model


def _catboost_leaves(model: Any) -> int:
    return int(model.get_tree_leaf_counts().sum())


def _chimeraboost(train: Rows) -> Any:
    from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

    estimator = ChimeraBoostClassifier if train.n_classes else ChimeraBoostRegressor
    model = estimator(thread_count=1, random_state=0)
    return model.fit(train.X, train.y, cat_features=_category_indices(train.X))


OURS = {
    "trainer": trainer(),
    "unscreened": trainer()._replace(title="The trainer, screening off", fit=_unscreened),
}
# Cheapest first, so that a run that is cut short has covered the most.
PEERS = {
    "lightgbm-early": Contender("LightGBM, stopped early", "lightgbm", _stopped_early, _lightgbm_leaves),
    "lightgbm": Contender("LightGBM, defaults", "lightgbm", fit_lightgbm, _lightgbm_leaves),
    "xgboost": Contender("XGBoost, defaults", "xgboost", _xgboost, _xgboost_leaves),
    "lightgbm-refit": Contender(
        "LightGBM, bagged, stopped early, refitted", "lightgbm", _bagged_and_refitted, _lightgbm_leaves
    ),
    "catboost": Contender("CatBoost, defaults", "catboost", _catboost, _catboost_leaves, _missing_as_a_level),
    "chimeraboost": Contender("ChimeraBoost, defaults", "chimeraboost", _chimeraboost, compiles=True),
    "tuned": Contender("Tuned LightGBM ensemble", "lightgbm", TunedEnsemble, TunedEnsemble.count_leaves),
}
CONTENDERS = OURS | PEERS
