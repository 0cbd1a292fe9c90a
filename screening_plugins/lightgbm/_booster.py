"""What the user's booster is while a screened fit is under way.

LightGBM's loop keeps its own reference to the booster, so the object changes class, and changes back.
"""

from collections.abc import Callable
from typing import Any

import lightgbm

from screening_plugins.lightgbm._host import resume_training
from screening_plugins.lightgbm._run import Run


def _of_screened_model(name: str) -> Callable[..., Any]:
    def method(self: "ScreenedBooster", *arguments: Any, **options: Any) -> Any:
        return getattr(self.plain(), name)(*arguments, **options)

    return method


def _refused(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        raise ValueError(
            f"Booster.{name} cannot be used while ScreeningCallback trains it. Call it afterwards."
        )

    return method


class ScreenedBooster(lightgbm.Booster):
    """Trains and evaluates through a run. Whoever reads the model sees the screened one."""

    run: Run
    _plain: lightgbm.Booster | None

    @classmethod
    def take_over(cls, booster: Any, run: Run) -> None:
        booster.__class__, booster.run, booster._plain = cls, run, None

    def hand_back(self, trainable: bool) -> None:
        """Become a plain booster of the screened model."""
        run, categories = self.run, self.pandas_categorical
        del self.run, self._plain
        self.__class__ = lightgbm.Booster  # type: ignore[assignment]
        if trainable:
            resume_training(self, run.model_text(), run.margins(self))
        else:
            self.model_from_string(run.model_text()).free_dataset()
            self.pandas_categorical = categories

    def plain(self) -> lightgbm.Booster:
        """The screened model so far. Building it takes time, so that waits until someone looks."""
        if self._plain is None:
            self._plain = lightgbm.Booster(model_str=self.run.model_text())
            self._plain.pandas_categorical, self._plain.params = self.pandas_categorical, self.params
        return self._plain

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (lightgbm.Booster,), self.plain().__getstate__()

    def update(self, train_set: Any = None, fobj: Any = None) -> bool:
        # In cross-validation, a fold that has stopped waits for the others.
        if not self.run.screener.finished:
            self._plain = None
            self.run.grow(self)
        return self.run.screener.finished

    def reset_parameter(self, params: dict[str, Any]) -> lightgbm.Booster:
        super().reset_parameter(params)
        self.run.reread_settings()
        return self

    def eval_train(self, feval: Any = None) -> list[Any]:
        return self.run.evaluate(self, 0, self._train_data_name, feval)

    def eval_valid(self, feval: Any = None) -> list[Any]:
        named = enumerate(self.name_valid_sets, 1)
        return [result for index, name in named for result in self.run.evaluate(self, index, name, feval)]

    def eval(self, data: lightgbm.Dataset, name: str, feval: Any = None) -> list[Any]:
        datasets = [self.train_set, *self.valid_sets]
        if data not in datasets:
            raise ValueError("While ScreeningCallback trains, only the sets in valid_sets can be evaluated.")
        return self.run.evaluate(self, datasets.index(data), name, feval)

    def num_trees(self) -> int:
        return len(self.run.trees)

    def current_iteration(self) -> int:
        return len(self.run.trees) // self.run.n_outputs

    predict = _of_screened_model("predict")
    save_model = _of_screened_model("save_model")
    model_to_string = _of_screened_model("model_to_string")
    dump_model = _of_screened_model("dump_model")
    feature_importance = _of_screened_model("feature_importance")
    get_leaf_output = _of_screened_model("get_leaf_output")
    lower_bound = _of_screened_model("lower_bound")
    upper_bound = _of_screened_model("upper_bound")
    refit = _of_screened_model("refit")

    add_valid = _refused("add_valid")
    rollback_one_iter = _refused("rollback_one_iter")
    set_leaf_output = _refused("set_leaf_output")
    shuffle_models = _refused("shuffle_models")
    model_from_string = _refused("model_from_string")
