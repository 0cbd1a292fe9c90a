"""What XGBoost's training loop and the other callbacks hold while a screened fit is under way."""

from collections.abc import Callable, Sequence
from typing import Any

import xgboost

from screening_plugins.callbacks._callback import HISTORY_KEY, encode_history
from screening_plugins.xgboost._run import Objective, Run
from screening_plugins.xgboost._settings import RELEASE

# The host logs six decimals of a custom metric, and from 3.5 all.
METRIC_FORMAT = "f" if RELEASE < (3, 5) else ""


class ScreenedBooster(xgboost.Booster):
    """Trains and evaluates through a run. Every other method sees the screened model, through `handle`."""

    def __init__(self, run: Run, attributes: dict[str, Any]) -> None:
        self.run, self._attributes = run, attributes
        self._plain: xgboost.Booster | None = None

    def __del__(self) -> None:
        """The handle belongs to the plain booster."""

    def plain(self) -> xgboost.Booster:
        """The screened model so far. Building it takes time, so that waits until someone looks."""
        if self._plain is None:
            self._plain, screener = self.run.booster(), self.run.screener
            self._attributes[HISTORY_KEY] = encode_history(screener.params, screener.own_history)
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
        # In cross-validation, a fold that has stopped waits for the others.
        if not self.run.screener.finished:
            self._plain = None
            self.run.grow(dtrain, iteration, fobj)

    def eval_set(
        self,
        evals: Sequence[tuple[xgboost.DMatrix, str]],
        iteration: int = 0,
        feval: Callable[..., Any] | None = None,
        output_margin: bool = True,
    ) -> str:
        built_in, custom = [f"[{iteration}]"], []
        for matrix, name in evals:
            with self.run.evaluator(matrix) as evaluator:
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
        return len(self.run.rounds)

    def set_param(self, params: Any, value: str | None = None) -> None:
        self._plain = None
        self.run.set_param(params, value)

    def save_config(self) -> str:
        return self.run.settings.text

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def set_attr(self, **kwargs: Any) -> None:
        self._attributes.update({key: None if value is None else str(value) for key, value in kwargs.items()})
        if self._plain is not None:
            self._plain.set_attr(**kwargs)
