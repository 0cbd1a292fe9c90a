"""The XGBoost callback."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import xgboost

from screening_plugins.hosts._callback import PARAMETERS_AND_ATTRIBUTES, BaseScreeningCallback
from screening_plugins.hosts._fit import HISTORY_KEY
from screening_plugins.hosts._units import MarkedUnits
from screening_plugins.screening._params import LearnedScreening, ScreeningParams
from screening_plugins.selection._report import PilotReport
from screening_plugins.xgboost._booster import ScreenedXGBooster
from screening_plugins.xgboost._host import boosters_of, read_loop, with_boosters


class ScreeningCallback(BaseScreeningCallback, xgboost.callback.TrainingCallback):
    __doc__ = f"""Reject or shrink weak splits while XGBoost trains. The result is a plain XGBoost model.

    Pass it in `callbacks` to `xgboost.train`, `xgboost.cv`, the scikit-learn classes, `xgboost.dask` or
    `xgboost.spark`. Logged metrics, early stopping and checkpoints all see the screened model.
    {PARAMETERS_AND_ATTRIBUTES}
    Examples
    --------
    >>> model = xgboost.XGBRegressor(n_estimators=2000, callbacks=[ScreeningCallback()])  # doctest: +SKIP
    """

    _MODEL_TYPES = (xgboost.Booster, xgboost.XGBModel)
    _NEWEST_TESTED = (3, 5)

    def __reduce__(self) -> tuple[Any, ...]:
        """An estimator keeps its callbacks. Where this package is absent, this one loads as a plain dict."""
        if type(self) is not ScreeningCallback or isinstance(self._units, MarkedUnits):
            return object.__new__, (type(self),), vars(self)
        rule = None if self.params is None else vars(self.params)
        reports = [tuple(report) for report in self._reports]
        state = {"rule": rule, "units": tuple(self._units[:2]), "history": self.history_, "reports": reports}
        state["scoring"] = self.scoring
        package = __name__.partition(".")[0]
        found = _Call(getattr, _Call(importlib.util.find_spec, package), "name", "builtins")
        module = _Call(importlib.import_module, _Call(str.replace, found, package, __name__))
        return _Call(getattr, module, restore.__name__, dict), (state,)

    def __call__(self, env: Any) -> None:
        """LightGBM's hook."""
        raise TypeError(
            "This is XGBoost's callback. LightGBM takes screening_plugins.lightgbm.ScreeningCallback."
        )

    def before_training(self, model: Any) -> Any:
        """XGBoost's hook: put a stand-in that screens in place of each booster."""
        boosters = boosters_of(model)
        folds = [(booster.num_boosted_rounds(), self._units) for booster in boosters]
        max_rounds, given = read_loop()
        fits = self._start(folds, max_rounds, isinstance(boosters[0], ScreenedXGBooster))
        return with_boosters(
            model, [ScreenedXGBooster(*pair, given) for pair in zip(boosters, fits, strict=True)]
        )

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        """XGBoost's hook. Stopping here, and not after a round, lets every callback see the last one."""
        return all(booster.fit.finished for booster in boosters_of(model))

    def after_training(self, model: Any) -> Any:
        """XGBoost's hook: hand back plain boosters."""
        boosters = boosters_of(model)
        # Early stopping with save_best has already cut a plain booster out of the stand-in.
        if not isinstance(boosters[0], ScreenedXGBooster):
            return model
        # Unless early stopping has seen the best round go by, it is the round limit that ended the run.
        if model.attr("best_iteration") in (None, str(model.num_boosted_rounds() - 1)):
            self._warn_if_underfitted([booster.fit for booster in boosters])
        return with_boosters(model, [booster.plain() for booster in boosters])

    @staticmethod
    def _host() -> tuple[str, str]:
        return "xgboost", xgboost.__version__

    @staticmethod
    def _stored_history(model: Any) -> str | None:
        return (model if isinstance(model, xgboost.Booster) else model.get_booster()).attr(HISTORY_KEY)

    def _fit_sample(self, X: np.ndarray, y: np.ndarray, n_rounds: int) -> tuple[np.ndarray, list[Any], int]:
        matrix, log = xgboost.DMatrix(X, y), {}  # type: ignore[var-annotated]
        options: dict[str, Any] = {"evals": [(matrix, "rows")], "evals_result": log, "verbose_eval": False}
        booster = xgboost.train(
            {"eta": 0.1, "lambda": 0, "nthread": 1}, matrix, n_rounds, callbacks=[self], **options
        )
        n_splits = sum(booster.get_score(importance_type="weight").values())  # type: ignore[arg-type]
        return booster.predict(xgboost.DMatrix(X)), log["rows"]["rmse"], int(n_splits)


def restore(state: dict[str, Any]) -> ScreeningCallback:
    """Pickles hold this function's name."""
    rule, (groups, time) = state["rule"], state["units"]
    params = None if rule is None else ScreeningParams(**rule) if rule else LearnedScreening()
    callback = ScreeningCallback(params, groups=groups, time=time, scoring=state.get("scoring"))
    # Release 0.2.0 pickled no score.
    callback._reports = [PilotReport(*(*row, -row[0])[:4]) for row in state["reports"]]
    callback.history_ = state["history"]
    return callback


class _Call:
    """A call that is made when its pickle is loaded. `copy` pickles nothing, and calls the object instead."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call

    def __call__(self, state: dict[str, Any]) -> ScreeningCallback:
        return restore(state)
