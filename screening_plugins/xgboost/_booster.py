"""What XGBoost's training loop and the other callbacks hold while a screened fit is under way."""

from collections.abc import Callable, Sequence, Set
from typing import Any

import xgboost

from screening_plugins.hosts._fit import HISTORY_KEY, ScreenedFit
from screening_plugins.xgboost._engine import XGBoostEngine
from screening_plugins.xgboost._host import METRIC_FORMAT, build_alone
from screening_plugins.xgboost._run import Objective, XGBoostRun
from screening_plugins.xgboost._settings import XGBoostSettings


class ScreenedXGBooster(xgboost.Booster):
    """Trains and evaluates through a run. Every other method sees the screened model, through `handle`."""

    _run: XGBoostRun  # from the first round on, when the host first shows the training set and objective

    def __init__(self, booster: xgboost.Booster, fit: ScreenedFit, given: Set[str]) -> None:
        self._given = given
        self.fit, self._untrained, self._settings = fit, booster, XGBoostSettings(booster)
        self._attributes: dict[str, Any] = booster.attributes()
        self._plain: xgboost.Booster | None = None

    def __del__(self) -> None:
        """The handle belongs to the plain booster."""

    def plain(self) -> xgboost.Booster:
        """The screened model so far. Building it takes time, so that waits until someone looks."""
        if self._plain is None:
            self._plain = build_alone(self._run.booster) if self.fit.n_rounds else self._untrained
            self._attributes[HISTORY_KEY] = self.fit.encode()
            self._plain.set_attr(**self._attributes)
        return self._plain

    @property
    def handle(self) -> Any:  # type: ignore[override]
        return self.plain().handle

    def __getstate__(self) -> dict[str, Any]:
        return self.plain().__getstate__()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (xgboost.Booster,), self.__getstate__()

    def update(self, dtrain: xgboost.DMatrix, iteration: int, fobj: Objective | None = None) -> None:
        if not self.fit.n_rounds:
            self._run = self.fit.start(
                XGBoostEngine(self._untrained, self._settings, dtrain, fobj, self._given)
            )
        # In cross-validation, a fold that has stopped waits for the others.
        if not self.fit.finished:
            self._plain = None
            self.fit.grow(self._settings)

    def eval_set(
        self,
        evals: Sequence[tuple[xgboost.DMatrix, str]],
        iteration: int = 0,
        feval: Callable[..., Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        if not self.fit.n_rounds:
            return self._untrained.eval_set(evals, iteration, feval, output_margin)
        built_in, custom = [f"[{iteration}]"], []
        for matrix, name in evals:
            with self._run.evaluator(matrix) as evaluator:
                built_in += evaluator.eval_set([(matrix, name)], iteration).split("\t")[1:]
                predictions = (
                    None if feval is None else evaluator.predict(matrix, output_margin=output_margin)
                )
            if feval is not None:
                results = feval(predictions, matrix)
                results = results if isinstance(results, list) else [results]
                custom += [f"{name}-{metric}:{float(value):{METRIC_FORMAT}}" for metric, value in results]
        return "\t".join(built_in + custom)

    def num_boosted_rounds(self) -> int:
        return self.fit.first_round + self.fit.n_rounds

    def set_param(self, params: Any, value: str | None = None) -> None:
        if not isinstance(params, str):
            params = list(params.items() if isinstance(params, dict) else params)
        self._untrained.set_param(params, value)
        settings, self._plain = XGBoostSettings(self._untrained), None
        if settings != self._settings and self.fit.n_rounds:
            self._run.follow(settings, params, value)
        self._settings = settings

    def save_config(self) -> str:
        return self._settings.text

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def set_attr(self, **kwargs: Any) -> None:
        self._attributes.update({key: None if value is None else str(value) for key, value in kwargs.items()})
        if self._plain is not None:
            self._plain.set_attr(**kwargs)
