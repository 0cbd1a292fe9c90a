"""The LightGBM callback."""

from dataclasses import replace
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from lightgbm.callback import CallbackEnv, EarlyStopException

from screening_plugins.data._units import Units
from screening_plugins.hosts._callback import PARAMETERS_AND_ATTRIBUTES, BaseScreeningCallback
from screening_plugins.hosts._loop import variables_of
from screening_plugins.hosts._settings import refuse
from screening_plugins.lightgbm._booster import ScreenedLGBMBooster
from screening_plugins.lightgbm._format import read_history


class ScreeningCallback(BaseScreeningCallback):
    __doc__ = f"""Reject or shrink weak splits while LightGBM trains. The result is a plain LightGBM model.

    Pass it in `callbacks` to `lightgbm.train`, `lightgbm.cv`, or `fit` of the scikit-learn classes.
    Logged metrics, early stopping and checkpoints all see the screened model.
    {PARAMETERS_AND_ATTRIBUTES}
    Examples
    --------
    >>> lightgbm.LGBMRegressor(n_estimators=2000).fit(X, y, callbacks=[ScreeningCallback()])  # doctest: +SKIP
    """

    _MODEL_TYPES = (lightgbm.Booster, lightgbm.LGBMModel)
    _NEWEST_TESTED = (4, 7)
    before_iteration = True

    @property
    def order(self) -> int:
        """Behind `reset_parameter`. LightGBM would overwrite a plain attribute."""
        return 30

    def __call__(self, env: CallbackEnv) -> None:
        """LightGBM's hook: take over each booster before the first round."""
        if env.iteration != env.begin_iteration:
            return
        in_cv = isinstance(env.model, lightgbm.CVBooster)
        boosters: Any = env.model.boosters if isinstance(env.model, lightgbm.CVBooster) else [env.model]
        # The loop calls a callback either before each round or after it, and only one after can stop it.
        later = variables_of("lightgbm.engine", "train", "cv").get("callbacks_after_iter")
        if later is None:
            raise refuse("a loop of your own", "it could not end it", "Pass it to lightgbm.train, cv or fit")
        folds = [(booster.current_iteration(), self._units_of(booster, in_cv)) for booster in boosters]
        max_rounds = env.end_iteration - env.begin_iteration
        fits = self._start(folds, max_rounds, isinstance(boosters[0], ScreenedLGBMBooster))
        for booster, fit in zip(boosters, fits, strict=True):
            ScreenedLGBMBooster.take_over(booster, fit, in_cv)
        stoppers = [other for other in later if type(other) is type(lightgbm.early_stopping(1))]
        later.append(partial(self._after_round, boosters, stoppers))

    def __str__(self) -> str:
        """Among LightGBM's parameters, a callback is only ever turned into text."""
        if variables_of("lightgbm.basic", "_param_dict_to_str"):
            raise ValueError(
                "ScreeningCallback was given to LightGBM as a parameter, which would leave the model "
                "unscreened. Pass callbacks=[...] to fit, train or cv, not to the constructor or in params."
            )
        return repr(self)

    def _units_of(self, booster: lightgbm.Booster, in_cv: bool) -> Units:
        """A fold of `lightgbm.cv` knows its rows."""
        part, codes = booster.train_set, self._units.codes
        if not in_cv or codes is None:
            return self._units
        if part.used_indices is None or part.reference is None or part.reference.num_data() != len(codes):
            raise ValueError("In lightgbm.cv, groups and time must have a value for each row of train_set.")
        return self._units.take(np.asarray(part.used_indices))

    def _after_round(
        self, boosters: list[ScreenedLGBMBooster], stoppers: list[Any], env: CallbackEnv
    ) -> None:
        fits = [booster.fit for booster in boosters]
        is_finished = all(fit.finished for fit in fits)
        if not is_finished and env.iteration + 1 < env.end_iteration:
            return
        self._warn_if_underfitted(fits)
        if is_finished:
            for stopper in stoppers:  # told that this round is the last, each names its best
                stopper(replace(env, end_iteration=env.iteration + 1))
            # Round -1 leaves `best_iteration` unset, so that predictions use any rounds that are added later.
            raise EarlyStopException(
                env.iteration if boosters[0].in_cv else -1, env.evaluation_result_list or []
            )
        for booster in boosters:
            booster.hand_back()

    @staticmethod
    def _host() -> tuple[str, str]:
        return "lightgbm", lightgbm.__version__

    @staticmethod
    def _stored_history(model: Any) -> str | None:
        booster = model if isinstance(model, lightgbm.Booster) else model.booster_
        return read_history(booster.model_to_string(num_iteration=1))

    def _fit_sample(self, X: np.ndarray, y: np.ndarray, n_rounds: int) -> tuple[np.ndarray, list[Any], int]:
        dataset, log = lightgbm.Dataset(X, y), {}  # type: ignore[var-annotated]
        parameters = {"metric": "rmse", "num_threads": 1, "verbosity": -1}
        callbacks: list[Any] = [self, lightgbm.record_evaluation(log)]
        booster = lightgbm.train(parameters, dataset, n_rounds, valid_sets=[dataset], callbacks=callbacks)
        n_splits = int(booster.feature_importance().sum())
        return np.asarray(booster.predict(X)), log["training"]["rmse"], n_splits
