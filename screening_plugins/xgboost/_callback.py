"""The XGBoost callback."""

from typing import Any

import numpy as np
import xgboost

from screening_plugins.callbacks._callback import HISTORY_KEY, BaseScreeningCallback, loop_variables
from screening_plugins.xgboost._booster import ScreenedBooster
from screening_plugins.xgboost._gradient_run import GradientRun
from screening_plugins.xgboost._run import LiteralRun
from screening_plugins.xgboost._settings import refuse_dart


def _boosters(model: Any) -> list[Any]:
    """`xgboost.cv` gives callbacks a pack of folds in place of a booster."""
    return [model] if isinstance(model, xgboost.Booster) else [fold.bst for fold in model.cvfolds]


def _with_boosters(model: Any, boosters: list[Any]) -> Any:
    if isinstance(model, xgboost.Booster):
        return boosters[0]
    for fold, booster in zip(model.cvfolds, boosters, strict=True):
        fold.bst = booster
    return model


class ScreeningCallback(BaseScreeningCallback, xgboost.callback.TrainingCallback):
    """Reject or shrink weak splits while XGBoost trains. The result is a plain XGBoost model.

    Pass it in `callbacks` to `xgboost.train`, `xgboost.cv`, the scikit-learn classes or `xgboost.dask`.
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
    >>> model = xgboost.XGBRegressor(n_estimators=2000, callbacks=[ScreeningCallback()])  # doctest: +SKIP
    """

    _MODEL_TYPES = (xgboost.Booster, xgboost.XGBModel)
    _NEWEST_TESTED = (3, 5)

    def before_training(self, model: Any) -> Any:
        """XGBoost's hook: put a stand-in that screens in place of each booster."""
        # From 3.4 the configuration no longer shows this.
        if dict(loop_variables(xgboost.training).get("params") or {}).get("booster") == "dart":
            raise refuse_dart()
        boosters = _boosters(model)
        prior_rounds = [booster.num_boosted_rounds() for booster in boosters]
        screeners = self._start(prior_rounds, isinstance(boosters[0], ScreenedBooster))
        run = GradientRun if screeners[0].reads_rows else LiteralRun
        pairs = zip(boosters, screeners, strict=True)
        stand_ins = [
            ScreenedBooster(run(booster, screener), booster.attributes()) for booster, screener in pairs
        ]
        return _with_boosters(model, stand_ins)

    def before_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        """XGBoost's hook. Stopping here, and not after a round, lets every callback see the last one."""
        return all(booster.run.screener.finished for booster in _boosters(model))

    def after_training(self, model: Any) -> Any:
        """XGBoost's hook: hand back plain boosters."""
        boosters = _boosters(model)
        # Early stopping with save_best has already cut a plain booster out of the stand-in.
        if not isinstance(boosters[0], ScreenedBooster):
            return model
        screeners = [booster.run.screener for booster in boosters]
        n_rounds = max(screener.round_index - screener.first_round for screener in screeners)
        if n_rounds == loop_variables(xgboost.training).get("num_boost_round", n_rounds):
            self._warn_if_cut_short(screeners)
        return _with_boosters(model, [booster.plain() for booster in boosters])

    @staticmethod
    def _host() -> tuple[str, str]:
        return "xgboost", xgboost.__version__

    @staticmethod
    def _stored_history(model: Any) -> str | None:
        return (model if isinstance(model, xgboost.Booster) else model.get_booster()).attr(HISTORY_KEY)

    def _fit_sample(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, int]:
        matrix, log = xgboost.DMatrix(X, y), {}  # type: ignore[var-annotated]
        options: dict[str, Any] = {"evals": [(matrix, "rows")], "evals_result": log, "verbose_eval": False}
        booster = xgboost.train(
            {"eta": 0.1, "lambda": 0, "nthread": 1}, matrix, 4, callbacks=[self], **options
        )
        n_splits = sum(booster.get_score(importance_type="weight").values())  # type: ignore[arg-type]
        return booster.predict(xgboost.DMatrix(X)), log["rows"]["rmse"][-1], int(n_splits)
