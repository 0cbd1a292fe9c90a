"""The LightGBM callback."""

import dataclasses
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from lightgbm.callback import CallbackEnv, EarlyStopException

from screening_plugins.callbacks._callback import BaseScreeningCallback
from screening_plugins.lightgbm._booster import ScreenedBooster
from screening_plugins.lightgbm._format import read_history
from screening_plugins.lightgbm._gradient_run import GradientRun
from screening_plugins.lightgbm._host import Loop, is_writing_parameters, running_loop
from screening_plugins.lightgbm._run import LiteralRun, count_bins
from screening_plugins.screening._params import LearnedScreening, ScreeningParams


def _boosters(model: Any) -> list[Any]:
    return model.boosters if isinstance(model, lightgbm.CVBooster) else [model]


class ScreeningCallback(BaseScreeningCallback):
    """Reject or shrink weak splits while LightGBM trains. The result is a plain LightGBM model.

    Pass it in `callbacks` to `lightgbm.train`, `lightgbm.cv`, or `fit` of the scikit-learn classes.
    Later gradients, logged metrics, early stopping and checkpoints all see the screened model.

    Parameters
    ----------
    params : ScreeningParams, LearnedScreening or None, default=None
        The rule. None is ``LearnedScreening()``, which ends training by itself: ask for plenty of rounds.

    Attributes
    ----------
    history_ : list of dict
        The latest run's records, one for each round and fold, with the keys ``round``, ``fold``,
        ``proposed``, ``kept``, ``threshold``, ``s_w`` and ``s_r``. See also `from_model`.

    Examples
    --------
    >>> lightgbm.LGBMRegressor(n_estimators=2000).fit(X, y, callbacks=[ScreeningCallback()])  # doctest: +SKIP
    """

    _MODEL_TYPES = (lightgbm.Booster, lightgbm.LGBMModel)
    _NEWEST_TESTED = (4, 7)

    def __init__(self, params: ScreeningParams | LearnedScreening | None = None) -> None:
        # LightGBM reads these two from the instance: run before each round, and before other callbacks.
        self.before_iteration, self.order = True, -1000
        super().__init__(params)

    def __str__(self) -> str:
        # LightGBM turns a parameter that it does not know into text, and trains on without it.
        if is_writing_parameters():
            raise ValueError(
                "ScreeningCallback was given to LightGBM as a parameter, which would leave the model "
                "unscreened. Pass callbacks=[...] to fit, train or cv, not to the constructor or in params."
            )
        return repr(self)

    def __call__(self, env: CallbackEnv) -> None:
        """LightGBM's hook: before the first round, take over each booster and the end of each round."""
        if env.iteration != env.begin_iteration:
            return
        boosters, loop = _boosters(env.model), running_loop()
        prior_rounds = [booster.current_iteration() for booster in boosters]
        screeners = self._start(prior_rounds, isinstance(boosters[0], ScreenedBooster))
        # With nothing to split on there is nothing to screen, and LightGBM fails on any change of parameters.
        can_split = all(count_bins(booster.train_set).any() for booster in boosters)
        run = GradientRun if screeners[0].reads_rows and can_split else LiteralRun
        for booster, screener in zip(boosters, screeners, strict=True):
            try:
                ScreenedBooster.take_over(booster, run(booster, screener, loop.objective))
            except ValueError:
                # A Dask worker's thread would otherwise keep the refused fit's connections.
                booster.free_network()
                raise
        others = Loop(loop.after_round.copy(), loop.objective, loop.keeps_training_state and can_split)
        loop.after_round[:] = [partial(self._after_round, others)]

    def _after_round(self, loop: Loop, env: CallbackEnv) -> None:
        """Run the other callbacks. LightGBM has no hook at the end of training, so notice it here."""
        boosters = _boosters(env.model)
        screeners = [booster.run.screener for booster in boosters]
        finished = all(screener.finished for screener in screeners)
        if finished:
            # Told that this round is the last, early stopping names its best one.
            env = dataclasses.replace(env, end_iteration=env.iteration + 1)
        is_last, stop = env.iteration + 1 == env.end_iteration, None
        try:
            for callback in loop.after_round:
                callback(env)
        except EarlyStopException as exception:
            stop = exception
        if not is_last and stop is None:
            return
        if is_last:
            self._warn_if_cut_short(screeners)
        if finished and stop is None:
            last_round = max(screener.round_index for screener in screeners) - 1
            stop = EarlyStopException(last_round, env.evaluation_result_list or [])
        for booster in boosters:
            booster.hand_back(trainable=loop.keeps_training_state)
        if stop is not None:
            raise stop

    @staticmethod
    def _host() -> tuple[str, str]:
        return "lightgbm", lightgbm.__version__

    @staticmethod
    def _stored_history(model: Any) -> str | None:
        booster = model if isinstance(model, lightgbm.Booster) else model.booster_
        return read_history(booster.model_to_string(num_iteration=1))

    def _fit_sample(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, int]:
        dataset, log = lightgbm.Dataset(X, y), {}  # type: ignore[var-annotated]
        parameters = {"metric": "rmse", "num_threads": 1, "verbosity": -1}
        callbacks: list[Any] = [self, lightgbm.record_evaluation(log)]
        booster = lightgbm.train(parameters, dataset, 4, valid_sets=[dataset], callbacks=callbacks)
        n_splits = int(booster.feature_importance().sum())
        return np.asarray(booster.predict(X)), log["training"]["rmse"][-1], n_splits
