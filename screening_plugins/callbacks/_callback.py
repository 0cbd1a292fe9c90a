"""The part of `ScreeningCallback` that users see, the same for both hosts."""

import inspect
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from screening_plugins.callbacks._screener import Screener, refuse
from screening_plugins.screening._history import RoundRecord, kept_fraction, warn_round_limit
from screening_plugins.screening._params import LearnedScreening, ScreeningParams, check_screening

HISTORY_KEY = "screening_history"


def encode_history(params: ScreeningParams | LearnedScreening, history: Sequence[RoundRecord]) -> str:
    """One line of JSON lists, since LightGBM's format has no room for a colon. Field names go with it."""
    rule = [] if isinstance(params, LearnedScreening) else list(vars(params).items())
    records = [list(record.values()) for record in history]
    return json.dumps([rule, list(history[0]) if history else [], records], separators=(",", ":"))


def release(version: str) -> tuple[int, ...]:
    """The major and minor numbers."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def loop_variables(module: ModuleType) -> Mapping[str, Any]:
    """The variables of the host's running `train` or `cv`, if any. Its hooks are told too little."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is not vars(module):
        frame = frame.f_back
    return {} if frame is None else frame.f_locals


class BaseScreeningCallback(ABC):
    """Holds the rule and the latest run's history, and never a booster or data."""

    _MODEL_TYPES: ClassVar[tuple[type, ...]]
    _NEWEST_TESTED: ClassVar[tuple[int, int]]
    _passed_self_test: ClassVar[bool] = False

    def __init__(self, params: ScreeningParams | LearnedScreening | None = None) -> None:
        super().__init__()
        check_screening(params)
        self.params = params
        self.history_: list[RoundRecord] = []
        self._check_host()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'' if self.params is None else repr(self.params)})"

    def __sklearn_clone__(self) -> Self:
        return type(self)(self.params)

    def kept_fraction(self) -> float:
        """Return the kept splits over the proposed splits, across all rounds and folds of the latest run."""
        if not self.history_:
            raise ValueError(
                "This callback has screened no round. Grid search and Dask train with copies of it: "
                "use ScreeningCallback.from_model(model) on the fitted model."
            )
        return kept_fraction(self.history_)

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """Recover the callback that trained a model, with its `history_`.

        Parameters
        ----------
        model : Booster or fitted scikit-learn estimator of the host
            It may have been pickled, or saved and loaded.

        Returns
        -------
        ScreeningCallback
        """
        if not isinstance(model, cls._MODEL_TYPES):
            kind = f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
            raise TypeError(
                f"from_model takes a Booster or scikit-learn estimator of {cls._host()[0]}, not {kind}. "
                "If that wraps one, pass it: search.best_estimator_, say, or pipeline[-1]."
            )
        stored = cls._stored_history(model)
        if stored is None:
            raise ValueError(
                "This model holds no screening history: it was not trained with ScreeningCallback."
            )
        rule, fields, records = json.loads(stored)
        callback = cls(ScreeningParams(**dict(rule)) if rule else None)
        callback.history_ = [dict(zip(fields, record, strict=True)) for record in records]  # type: ignore[misc]
        return callback

    def _start(self, prior_rounds: Sequence[int], already_screened: bool) -> list[Screener]:
        """Forget the last run, and make a screener for each fold."""
        if already_screened:
            raise refuse("a second ScreeningCallback", "a tree is screened once", "Pass only one")
        history: list[RoundRecord] = []
        self.history_ = history
        params = check_screening(self.params)
        return [Screener(params, history, fold, first) for fold, first in enumerate(prior_rounds)]

    @staticmethod
    def _warn_if_cut_short(screeners: Sequence[Screener]) -> None:
        for screener in screeners:
            if screener.learns and not screener.finished:
                warn_round_limit(
                    screener.round_index - screener.first_round, "num_boost_round (n_estimators)"
                )
                return

    def _check_host(self) -> None:
        """The callbacks lean on undocumented behaviour, so a newer host must prove that it still has it."""
        name, version = self._host()
        if release(version) <= self._NEWEST_TESTED or self._passed_self_test:
            return
        try:
            self._self_test()
        except Exception as error:
            reason = str(error).partition("\n")[0]  # the hosts append their stack traces
            newest = ".".join(map(str, self._NEWEST_TESTED))
            raise RuntimeError(
                f"ScreeningCallback failed its self-test on {name} {version} ({reason}). Upgrade "
                f'screening-plugins, or install a tested version: pip install "{name}=={newest}.*"'
            ) from error
        type(self)._passed_self_test = True

    def _self_test(self) -> None:
        """Each way of screening must climb a step at the known pace, drop the noise, and log its metric."""
        generator = np.random.default_rng(0)
        X = generator.normal(size=(400, 4))
        X[:, 0] = np.sign(X[:, 0])
        y = 5 + X[:, 0] + generator.normal(scale=0.1, size=len(X))
        expected = y.mean() + (1 - 0.9**4) * (X[:, 0] - X[:, 0].mean())
        for standardize in (False, True):
            probe = object.__new__(type(self))
            vars(probe).update(vars(self), params=ScreeningParams(s_w=-1.0, s_r=0.0, standardize=standardize))
            predictions, logged_error, n_splits = probe._fit_sample(X, y)
            kept = sum(record["kept"] for record in probe.history_)
            if not 0 < kept == n_splits < sum(record["proposed"] for record in probe.history_):
                raise RuntimeError("the model does not hold the screened trees")
            error = np.sqrt(np.mean((predictions - y) ** 2))
            if not (
                np.isclose(error, logged_error, rtol=1e-4) and np.allclose(predictions, expected, atol=0.02)
            ):
                raise RuntimeError("training did not follow the screened model")

    @staticmethod
    @abstractmethod
    def _host() -> tuple[str, str]:
        """The host's package name and installed version."""

    @staticmethod
    @abstractmethod
    def _stored_history(model: Any) -> str | None:
        """What `encode_history` left in a model."""

    @abstractmethod
    def _fit_sample(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float, int]:
        """Train 4 rounds at rate 0.1. Return the predictions, the last logged RMSE and the split count."""
