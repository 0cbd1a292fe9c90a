"""The LightGBM callback."""

from typing import Any

import lightgbm
import numpy as np
from lightgbm.callback import CallbackEnv, EarlyStopException

from screening_plugins.data._units import Units
from screening_plugins.hosts._callback import PARAMETERS_AND_ATTRIBUTES, BaseScreeningCallback
from screening_plugins.lightgbm._booster import ScreenedLGBMBooster
from screening_plugins.lightgbm._format import read_history
from screening_plugins.lightgbm._loop import LoopMember, loop_stops_early


class ScreeningCallback(LoopMember, BaseScreeningCallback):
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

    def __call__(self, env: CallbackEnv) -> None:
        """LightGBM's hook: take over each booster before the first round, and stop after the last."""
        in_cv = isinstance(env.model, lightgbm.CVBooster)
        boosters: Any = env.model.boosters if isinstance(env.model, lightgbm.CVBooster) else [env.model]
        if env.evaluation_result_list is not None:
            self._after_round(env, boosters, in_cv)
        elif env.iteration == env.begin_iteration:
            folds = [(booster.current_iteration(), self._units_of(booster, in_cv)) for booster in boosters]
            max_rounds = env.end_iteration - env.begin_iteration
            fits = self._start(folds, max_rounds, isinstance(boosters[0], ScreenedLGBMBooster))
            for booster, fit in zip(boosters, fits, strict=True):
                ScreenedLGBMBooster.take_over(booster, fit, in_cv, loop_stops_early())

    def _units_of(self, booster: lightgbm.Booster, in_cv: bool) -> Units:
        """A fold of `lightgbm.cv` knows its rows."""
        part, codes = booster.train_set, self._units.codes
        if not in_cv or codes is None:
            return self._units
        if part.used_indices is None or part.reference is None or part.reference.num_data() != len(codes):
            raise ValueError("In lightgbm.cv, groups and time must have a value for each row of train_set.")
        return self._units.take(np.asarray(part.used_indices))

    def _after_round(self, env: CallbackEnv, boosters: list[ScreenedLGBMBooster], in_cv: bool) -> None:
        fits, first, results = (
            [booster.fit for booster in boosters],
            boosters[0],
            env.evaluation_result_list or [],
        )
        training = "train" if in_cv else first._train_data_name
        for place in [place for place, result in enumerate(results) if result[0] != training][:1]:
            sign = -1 if results[place][3] else 1
            if first.best_round is None or sign * results[place][2] < sign * first.best_round[1][place][2]:
                first.best_round = env.iteration, results
        if all(fit.finished for fit in fits):
            # Early stopping names its best round only when it ends the run, or sees the round limit.
            if first.stops_early and first.best_round is not None:
                raise EarlyStopException(*first.best_round)
            # Round -1 leaves `best_iteration` unset, so that predictions use any rounds that are added later.
            raise EarlyStopException(env.iteration if in_cv else -1, results)
        if env.iteration + 1 == env.end_iteration:
            self._warn_if_cut_short(fits)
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
