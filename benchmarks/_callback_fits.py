"""The callbacks' contenders: a host stopped early, that bagged and refitted, and the callback."""

import time
from typing import Any

import lightgbm
import numpy as np
import xgboost

import screening_plugins.lightgbm
import screening_plugins.xgboost
from benchmarks._callback_problems import Part, Problem, hold_out
from benchmarks._contenders import MAX_ROUNDS, PATIENCE, REFIT_ROUNDS, VALIDATION_SHARE

BAG, MOST_LEAVES = 0.7, 256


class XGBoost:
    name, callback = "xgboost", screening_plugins.xgboost.ScreeningCallback

    def __init__(self, problem: Problem, depth: int, bag: float) -> None:
        self.task = problem.task
        self.params = {"eta": 0.1, "max_depth": depth, "nthread": 1} | ({"subsample": bag} if bag < 1 else {})
        self.params |= problem.objective(self.name)

    def dataset(self, part: Part, reference: Any = None) -> Any:
        fields = {"label": part.y} | ({"qid": part.units} if self.task == "ranking" else {})
        if self.task == "AFT":
            fields = {
                "label_lower_bound": abs(part.y),
                "label_upper_bound": np.where(part.y > 0, part.y, np.inf),
            }
        return xgboost.QuantileDMatrix(part.X, ref=reference, enable_categorical=True, nthread=1, **fields)

    def stop_early(self, train: Part, validation: Part) -> tuple[Any, int]:
        matrix = self.dataset(train)
        options = {"early_stopping_rounds": PATIENCE, "verbose_eval": False}
        evals = [(self.dataset(validation, matrix), "validation")]
        model = xgboost.train(self.params, matrix, MAX_ROUNDS, evals=evals, **options)
        return model[: model.best_iteration + 1], model.best_iteration + 1

    def train(self, train: Part, n_rounds: int, callbacks: list[Any]) -> tuple[Any, int]:
        model = xgboost.train(self.params, self.dataset(train), n_rounds, callbacks=callbacks)
        return model, model.num_boosted_rounds()

    def predict(self, model: Any, X: Any) -> np.ndarray:
        return model.inplace_predict(X)


class LightGBM:
    name, callback = "lightgbm", screening_plugins.lightgbm.ScreeningCallback

    def __init__(self, problem: Problem, depth: int, bag: float) -> None:
        self.task = problem.task
        self.params = {"learning_rate": 0.1, "max_depth": depth, "num_leaves": min(2**depth, MOST_LEAVES)}
        self.params |= {"subsample": bag, "subsample_freq": int(bag < 1), "num_threads": 1, "verbosity": -1}
        self.params |= problem.objective(self.name)

    def dataset(self, part: Part, reference: Any = None) -> Any:
        sizes = np.unique(part.units, return_counts=True)[1] if self.task == "ranking" else None
        return lightgbm.Dataset(part.X, part.y, group=sizes, reference=reference)

    def stop_early(self, train: Part, validation: Part) -> tuple[Any, int]:
        dataset, stop = self.dataset(train), lightgbm.early_stopping(PATIENCE, verbose=False)
        valid_sets = [self.dataset(validation, dataset)]
        model = lightgbm.train(self.params, dataset, MAX_ROUNDS, valid_sets, callbacks=[stop])
        return model, model.best_iteration

    def train(self, train: Part, n_rounds: int, callbacks: list[Any]) -> tuple[Any, int]:
        model = lightgbm.train(self.params, self.dataset(train), n_rounds, callbacks=callbacks)
        return model, model.current_iteration()

    def predict(self, model: Any, X: Any) -> np.ndarray:
        return model.predict(X, num_threads=1)


HOSTS = {host.name: host for host in (XGBoost, LightGBM)}


def measure(contender: str, host_name: str, problem: Problem, depth: int) -> dict[str, float]:
    """`contender` is "callback", "early" or "bagged", which refits too. Time includes binning."""
    host, figures = HOSTS[host_name](problem, depth, BAG if contender == "bagged" else 1.0), {}
    train = problem.train
    parts = None if contender == "callback" else hold_out(train, VALIDATION_SHARE, 0)
    start = time.process_time()
    if parts is None:
        callback = host.callback()
        model, n_rounds = host.train(train, MAX_ROUNDS, [callback])
        figures["held_out_loss"] = callback.held_out_loss_
    else:
        model, n_rounds = host.stop_early(*parts)
        if contender != "early":
            model, n_rounds = host.train(train, round(REFIT_ROUNDS * n_rounds), [])
    figures |= {"seconds": time.process_time() - start, "rounds": n_rounds}
    return figures | {"loss": problem.loss(host.predict(model, problem.test.X))}
