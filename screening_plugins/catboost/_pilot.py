"""Pilots on CatBoost's own API, and the race that stops them."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import catboost
import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.data._splits import Fold
from screening_plugins.selection._defaults import HOSTS, Candidate
from screening_plugins.selection._racing import Race
from screening_plugins.selection._trial import Trial

NO_STEP = 1e-6  # a learning rate
# A pilot does without whatever logs, writes or stops the user's own run.
_OF_THE_REFIT = (
    "od_",
    "snapshot_",
    "custom_metric",
    "metric_period",
    "verbose",
    "best_model_",
    "eval_fraction",
)
_OF_A_PILOT = {"logging_level": "Silent", "use_best_model": False, "allow_writing_files": True}
_LEAST_AT_ZERO = ("Logloss", "MultiClass", "RMSE", "MultiRMSE", "MAE", "Quantile")


class CatBoostPilot:
    """Each stage resumes from a snapshot, so the trees are those of one run.

    An `init_model` would not do: it encodes the training rows' categories with their own labels.
    """

    def __init__(self, params: dict[str, Any], train: Any, held_out: Any, folder: str) -> None:
        self._params, self._pools = params | {"train_dir": folder}, (train, held_out)
        self._n_rounds = 0
        self._losses: np.ndarray = np.zeros(0)
        self.margins_after: dict[int, np.ndarray] = {}  # the rounds at which a score was taken
        first = self._train(iterations=1, learning_rate=NO_STEP, save_snapshot=False)
        # CatBoost chooses this by the round count, and a snapshot needs the same settings at each stage.
        self.n_leaf_steps = first.get_all_params()["leaf_estimation_iterations"]
        self._params["leaf_estimation_iterations"] = self.n_leaf_steps
        # However short a step is, it puts a query's rows in order.
        self.initial_loss = math.inf if train.get_group_id_hash() is not None else float(self._losses[0])

    def run(self, n_rounds: int) -> np.ndarray:
        self._n_rounds += n_rounds
        self._train(iterations=self._n_rounds, save_snapshot=True)
        if len(self._losses) < self._n_rounds:  # CatBoost has found that no more can be learned
            self._losses = np.pad(self._losses, (0, self._n_rounds - len(self._losses)), "edge")
        return self._losses[-n_rounds:]

    def margins(self) -> np.ndarray:
        return self.margins_after.setdefault(self._n_rounds, self._margins)

    def _train(self, **changes: Any) -> catboost.CatBoost:
        model = catboost.CatBoost(self._params | changes).fit(self._pools[0], eval_set=self._pools[1])
        metric, curves = self._params["eval_metric"], model.evals_result_["validation"]
        name = metric.partition(":")[0] if isinstance(metric, str) else type(metric).__name__
        values = np.array(next(curves[key] for key in curves if key.partition(":")[0] == name))
        rises = (
            catboost.core.is_maximizable_metric(metric)
            if isinstance(metric, str)
            else metric.is_max_optimal()
        )
        self._losses = 1 - values if rises else values**2 / 2 if name.endswith("RMSE") else values
        self._margins = np.array(model.get_test_evals()[0])
        return model


def race(
    params: dict[str, Any],
    pool_of: Callable[[np.ndarray], Any],
    folds: list[Fold],
    score: Callable[[np.ndarray], float] | None,
    stride: int | None = None,
) -> tuple[Trial[CatBoostPilot], int]:
    """The one candidate's trial, and the refit's rounds. `params` has no aliases, and names the metric."""
    rate = params["learning_rate"]
    stride = stride or HOSTS.stride(rate)
    own = {name: value for name, value in params.items() if not name.startswith(_OF_THE_REFIT)}
    own |= _OF_A_PILOT | {"learning_rate": rate * stride, "final_ctr_computation_mode": "Skip"}

    @contextmanager
    def start_pilot(_: Candidate, fold: Fold) -> Iterator[CatBoostPilot]:
        with tempfile.TemporaryDirectory() as folder:
            yield CatBoostPilot(own, pool_of(fold.train), pool_of(fold.held_out), folder)

    with progress_bar(None) as bar:
        pilots = Race(
            start_pilot=start_pilot,
            folds=folds,
            learning_rate=rate,
            max_rounds=params["iterations"],
            bar=bar,
            stride=stride,
            score=score,
            floor=0.0 if str(params["eval_metric"]).partition(":")[0] in _LEAST_AT_ZERO else math.nan,
        )
        [trial] = pilots.run([Candidate(0.0, shape="plain")])
    if folds and stride > 1 and trial.best_rounds < stride:  # so few long steps are too coarse a count
        return race(params, pool_of, folds, score, stride=1)
    return trial, pilots.refit_rounds(trial)
