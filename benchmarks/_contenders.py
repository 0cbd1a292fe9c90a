"""The contenders of the accuracy benchmark. Each runs on one thread, and handles categories itself."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import loguniform, randint, uniform
from sklearn.model_selection import KFold, ParameterSampler, StratifiedKFold

from benchmarks._splits import Rows
from screening_plugins import Screened, ScreeningClassifier, ScreeningRegressor
from screening_plugins.selection._defaults import TRAINER

MAX_ROUNDS = 10_000
PATIENCE = 50
VALIDATION_SHARE, BAG = 0.2, 0.7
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
    """`encode` gives a table the form that the library asks for, and is not timed."""

    title: str
    package: str
    fit: Callable[[Rows], Any]
    encode: Callable[[pd.DataFrame], Any] = lambda X: X
    compiles: bool = False  # at run time, so the first fit on a table is not the one to time


def predict(model: Any, X: Any, n_classes: int) -> np.ndarray:
    return model.predict_proba(X) if n_classes else model.predict(X)


def _trainer(train: Rows, **settings: Any) -> Any:
    estimator = ScreeningClassifier if train.n_classes else ScreeningRegressor
    return estimator(n_jobs=1, progress=False, **settings).fit(train.X, train.y)


def _unscreened(train: Rows) -> Any:
    """The same pilots, blend, pruning and refit, at a threshold of zero."""
    shapes = {name: shape._replace(threshold=0.0) for name, shape in TRAINER.shapes.items()}
    with patch.dict(TRAINER.shapes, shapes):
        return _trainer(train)


def _lightgbm(train: Rows, **settings: Any) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor

    return (LGBMClassifier if train.n_classes else LGBMRegressor)(n_jobs=1, verbose=-1, **settings)


def _lightgbm_callback(train: Rows) -> Any:
    from screening_plugins.lightgbm import ScreeningCallback

    return _lightgbm(train, n_estimators=MAX_ROUNDS).fit(train.X, train.y, callbacks=[ScreeningCallback()])


def fit_lightgbm(train: Rows, validation: Rows | None = None, **settings: Any) -> Any:
    """With validation rows, it stops early on them and keeps its best round."""
    from lightgbm import early_stopping

    model = _lightgbm(train, **settings)
    if validation is None:
        return model.fit(train.X, train.y)
    stop = early_stopping(max(PATIENCE, round(1 / model.learning_rate)), verbose=False)
    model.set_params(n_estimators=MAX_ROUNDS)
    return model.fit(train.X, train.y, eval_X=validation.X, eval_y=validation.y, callbacks=[stop])


def _screened_with_features(train: Rows) -> Any:
    return Screened(_lightgbm(train), features="auto").fit(train.X, train.y)


def _stopped_early(train: Rows, **settings: Any) -> Any:
    return fit_lightgbm(*train.split(VALIDATION_SHARE, 0), **settings)


def _bagged_and_refitted(train: Rows) -> Any:
    bag = {"subsample": BAG, "subsample_freq": 1}
    rounds = _stopped_early(train, **bag).best_iteration_
    return fit_lightgbm(train, n_estimators=round(REFIT_ROUNDS * rounds), **bag)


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


def _xgboost(train: Rows, **settings: Any) -> Any:
    from xgboost import XGBClassifier, XGBRegressor

    estimator = XGBClassifier if train.n_classes else XGBRegressor
    return estimator(
        n_estimators=MAX_ROUNDS, learning_rate=0.1, n_jobs=1, enable_categorical=True, **settings
    )


def _xgboost_stopped_early(train: Rows, **settings: Any) -> Any:
    kept, held_out = train.split(VALIDATION_SHARE, 0)
    model = _xgboost(train, early_stopping_rounds=PATIENCE, **settings)
    return model.fit(kept.X, kept.y, eval_set=[(held_out.X, held_out.y)], verbose=False)


def _xgboost_refitted(train: Rows) -> Any:
    rounds = round(REFIT_ROUNDS * (_xgboost_stopped_early(train, subsample=BAG).best_iteration + 1))
    return _xgboost(train, subsample=BAG).set_params(n_estimators=rounds).fit(train.X, train.y)


def _xgboost_callback(train: Rows) -> Any:
    from screening_plugins.xgboost import ScreeningCallback

    return _xgboost(train, callbacks=[ScreeningCallback()]).fit(train.X, train.y)


def _missing_as_a_level(X: pd.DataFrame) -> pd.DataFrame:
    """CatBoost refuses a missing category, and categories that are floats."""
    return X.assign(**{name: X[name].cat.codes.astype("category") for name in X.select_dtypes("category")})


def _category_indices(X: pd.DataFrame) -> list[int]:
    return np.flatnonzero(X.dtypes == "category").tolist()


def _catboost(train: Rows) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator = CatBoostClassifier if train.n_classes else CatBoostRegressor
    model = estimator(thread_count=1, verbose=False, allow_writing_files=False)
    return model.fit(train.X, train.y, cat_features=_category_indices(train.X))


def _chimeraboost(train: Rows) -> Any:
    from chimeraboost import ChimeraBoostClassifier, ChimeraBoostRegressor

    estimator = ChimeraBoostClassifier if train.n_classes else ChimeraBoostRegressor
    model = estimator(thread_count=1, random_state=0)
    return model.fit(train.X, train.y, cat_features=_category_indices(train.X))


OURS = {
    "lightgbm-callback": Contender("LightGBM with the callback", "lightgbm", _lightgbm_callback),
    "xgboost-callback": Contender("XGBoost with the callback", "xgboost", _xgboost_callback),
    "screened": Contender("Screened LightGBM with features", "lightgbm", _screened_with_features),
    "trainer": Contender("The trainer", "screening_plugins", _trainer),
    "features": Contender(
        "The trainer with features", "screening_plugins", partial(_trainer, features="auto")
    ),
    "unscreened": Contender("The trainer, screening off", "screening_plugins", _unscreened),
}
PEERS = {
    "lightgbm-early": Contender("LightGBM, stopped early", "lightgbm", _stopped_early),
    "xgboost-early": Contender("XGBoost, stopped early", "xgboost", _xgboost_stopped_early),
    "lightgbm-refit": Contender("LightGBM, bagged and refitted", "lightgbm", _bagged_and_refitted),
    "xgboost-refit": Contender("XGBoost, bagged and refitted", "xgboost", _xgboost_refitted),
    "catboost": Contender("CatBoost's defaults", "catboost", _catboost, _missing_as_a_level),
    "chimeraboost": Contender("ChimeraBoost's defaults", "chimeraboost", _chimeraboost, compiles=True),
    "tuned": Contender("LightGBM, tuned and ensembled", "lightgbm", TunedEnsemble),
}
CONTENDERS = OURS | PEERS
