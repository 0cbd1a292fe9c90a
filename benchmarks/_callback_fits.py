"""The callbacks' contenders: a host stopped early, and the same with the callback."""

import time
from typing import Any

import lightgbm
import numpy as np
import xgboost

import screening_plugins.lightgbm
import screening_plugins.xgboost
from benchmarks._callback_problems import Part, Problem, hold_out
from benchmarks._contenders import MAX_ROUNDS, PATIENCE, VALIDATION_SHARE

DEPTH = 6


class XGBoost:
    name, callback = "xgboost", screening_plugins.xgboost.ScreeningCallback

    def __init__(self, problem: Problem) -> None:
        self.task = problem.task
        self.params = {"eta": 0.1, "max_depth": DEPTH, "nthread": 1} | problem.objective(self.name)

    def dataset(self, part: Part, reference: Any = None) -> Any:
        fields = {"label": part.y} | ({"qid": part.units} if self.task == "ranking" else {})
        if self.task == "AFT":
            fields = {
                "label_lower_bound": abs(part.y),
                "label_upper_bound": np.where(part.y > 0, part.y, np.inf),
            }
        return xgboost.QuantileDMatrix(part.X, ref=reference, enable_categorical=True, nthread=1, **fields)

    def stop_early(self, train: Part, validation: Part) -> Any:
        matrix = self.dataset(train)
        options = {"early_stopping_rounds": PATIENCE, "verbose_eval": False}
        evals = [(self.dataset(validation, matrix), "validation")]
        model = xgboost.train(self.params, matrix, MAX_ROUNDS, evals=evals, **options)
        return model[: model.best_iteration + 1]

    def screen(self, train: Part) -> Any:
        return xgboost.train(self.params, self.dataset(train), MAX_ROUNDS, callbacks=[self.callback()])

    def predict(self, model: Any, X: Any) -> np.ndarray:
        return model.inplace_predict(X)


class LightGBM:
    name, callback = "lightgbm", screening_plugins.lightgbm.ScreeningCallback

    def __init__(self, problem: Problem) -> None:
        self.task = problem.task
        self.params = {"learning_rate": 0.1, "max_depth": DEPTH, "num_leaves": 2**DEPTH}
        self.params |= {"num_threads": 1, "verbosity": -1} | problem.objective(self.name)

    def dataset(self, part: Part, reference: Any = None) -> Any:
        sizes = np.unique(part.units, return_counts=True)[1] if self.task == "ranking" else None
        return lightgbm.Dataset(part.X, part.y, group=sizes, reference=reference)

    def stop_early(self, train: Part, validation: Part) -> Any:
        dataset, stop = self.dataset(train), lightgbm.early_stopping(PATIENCE, verbose=False)
        valid_sets = [self.dataset(validation, dataset)]
        return lightgbm.train(self.params, dataset, MAX_ROUNDS, valid_sets, callbacks=[stop])

    def screen(self, train: Part) -> Any:
        return lightgbm.train(self.params, self.dataset(train), MAX_ROUNDS, callbacks=[self.callback()])

    def predict(self, model: Any, X: Any) -> np.ndarray:
        return model.predict(X, num_threads=1)


HOSTS = {host.name: host for host in (XGBoost, LightGBM)}


def measure(host_name: str, problem: Problem) -> dict[str, float]:
    """The callback's test loss and CPU time over early stopping's. Time includes binning."""
    host, figures = HOSTS[host_name](problem), []
    for fit, parts in (
        (host.screen, [problem.train]),
        (host.stop_early, hold_out(problem.train, VALIDATION_SHARE, 0)),
    ):
        start = time.process_time()
        model = fit(*parts)
        seconds = time.process_time() - start
        figures.append((problem.loss(host.predict(model, problem.test.X)), seconds))
    return dict(zip(("loss", "time"), np.divide(*figures).tolist(), strict=True))
