"""What the user's booster is while a screened fit is under way.

LightGBM's loop keeps its own reference to the booster, so the object changes class, and changes back.
"""

from collections.abc import Callable
from typing import Any

import lightgbm

from screening_plugins.hosts._fit import ScreenedFit
from screening_plugins.lightgbm._engine import LightGBMEngine, count_bins
from screening_plugins.lightgbm._host import Host, evaluate_scores, resume_training, swap_handles, verbosity
from screening_plugins.lightgbm._run import LightGBMRun
from screening_plugins.lightgbm._settings import LightGBMSettings


def _of_screened_model(name: str) -> Callable[..., Any]:
    def method(self: "ScreenedLGBMBooster", *arguments: Any, **options: Any) -> Any:
        return getattr(self.plain(), name)(*arguments, **options)

    return method


def _refused(
    name: str, when: str = "while ScreeningCallback trains it", way_out: str = "Call it afterwards"
) -> Callable[..., Any]:
    def method(*arguments: Any, **options: Any) -> Any:
        raise ValueError(f"Booster.{name} cannot be used {when}. {way_out}.")

    return method


def _as_plain(name: str, trains: bool) -> Callable[..., Any]:
    def method(self: Any, *arguments: Any, **options: Any) -> Any:
        resume, self.__class__ = vars(self).pop("_resume"), lightgbm.Booster
        if trains:
            resume()
        return getattr(self, name)(*arguments, **options)

    return method


class StoppedBooster(lightgbm.Booster):
    """A loaded model that can still train on. It turns plain when it does, or when it drops its datasets.

    The loop does the latter at once, unless `keep_training_booster` is set, which no callback can see.
    """

    @classmethod
    def take_over(cls, booster: Any, resume: Callable[[], None]) -> None:
        booster.__class__, booster._resume = cls, resume

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        state = {name: value for name, value in self.__getstate__().items() if name != "_resume"}
        return object.__new__, (lightgbm.Booster,), state

    update = _as_plain("update", trains=True)
    reset_parameter = _as_plain("reset_parameter", trains=True)
    add_valid = _as_plain("add_valid", trains=True)
    eval = _as_plain("eval", trains=True)
    eval_train = _as_plain("eval_train", trains=True)
    eval_valid = _as_plain("eval_valid", trains=True)
    model_from_string = _as_plain("model_from_string", trains=False)
    free_dataset = _as_plain("free_dataset", trains=False)
    rollback_one_iter = _refused("rollback_one_iter", "on screened trees", "Pass num_iteration to predict")


class ScreenedLGBMBooster(lightgbm.Booster):
    """Trains and evaluates through a run. Whoever reads the model sees the screened one."""

    fit: ScreenedFit
    in_cv: bool
    _run: LightGBMRun  # from the first round on: only then does the host show a custom objective
    _settings: LightGBMSettings
    _plain: lightgbm.Booster | None

    @classmethod
    def take_over(cls, booster: Any, fit: ScreenedFit, in_cv: bool) -> None:
        booster.__class__ = cls
        vars(booster).update(fit=fit, in_cv=in_cv, _plain=None)

    def __setattr__(self, name: str, value: Any) -> None:
        """LightGBM has no hook at the end of training. But when a callback stops it, it sets this."""
        super().__setattr__(name, value)
        if name == "best_iteration":
            self.hand_back()

    def hand_back(self) -> None:
        """Become a booster that has loaded the screened model."""
        fit, run, settings = self.fit, self._run, self._settings
        may_train_on = not self.in_cv
        grower = lightgbm.Booster(model_str=run.model_text(fit.encode()))
        swap_handles(self, grower)
        for name in ScreenedLGBMBooster.__annotations__:
            delattr(self, name)
        self.__class__ = lightgbm.Booster  # type: ignore[assignment]

        def resume() -> None:
            fit.end_replay()
            with verbosity("-1", settings["verbosity"]):
                resume_training(self, run.margins())
            grower.free_dataset()  # its handle had to live until now

        if may_train_on and settings["num_machines"] == "1" and count_bins(self.train_set).any():
            StoppedBooster.take_over(self, resume)
        else:
            self.free_dataset()

    def plain(self) -> lightgbm.Booster:
        """The screened model so far. Building it takes time, so that waits until someone looks."""
        if self._plain is None:
            text = self._run.model_text(self.fit.encode()) if self.fit.n_rounds else Host(self).text()
            self._plain = lightgbm.Booster(model_str=text)
            self._plain.pandas_categorical, self._plain.params = self.pandas_categorical, self.params
        return self._plain

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return object.__new__, (lightgbm.Booster,), self.plain().__getstate__()

    def update(self, train_set: Any = None, fobj: Any = None) -> bool:
        if not self.fit.n_rounds:
            self._settings = LightGBMSettings(Host(self).text(n_rounds=1))
            try:
                self._run = self.fit.start(LightGBMEngine(self, self._settings, fobj))
            except ValueError:
                # A Dask worker's thread would otherwise keep the refused fit's connections.
                self.free_network()
                raise
        # In cross-validation, a fold that has stopped waits for the others.
        if not self.fit.finished:
            self._plain = None
            self.fit.grow(self._settings)
        return self.fit.finished

    def reset_parameter(self, params: dict[str, Any]) -> lightgbm.Booster:
        super().reset_parameter(params)
        if self.fit.n_rounds:
            self._settings = self._run.follow(params)
        return self

    def eval_train(self, feval: Any = None) -> list[Any]:
        return self._evaluate(0, self._train_data_name, feval)

    def eval_valid(self, feval: Any = None) -> list[Any]:
        named = enumerate(self.name_valid_sets, 1)
        return [result for index, name in named for result in self._evaluate(index, name, feval)]

    def eval(self, data: lightgbm.Dataset, name: str, feval: Any = None) -> list[Any]:
        datasets = [self.train_set, *self.valid_sets]
        if data not in datasets:
            raise ValueError("While ScreeningCallback trains, only the sets in valid_sets can be evaluated.")
        return self._evaluate(datasets.index(data), name, feval)

    def _evaluate(self, index: int, name: str, feval: Any) -> list[Any]:
        if not self.fit.n_rounds:
            return evaluate_scores(self, index, name, feval)
        self.fit.end_replay()
        return self._run.evaluate(index, name, feval)

    def num_trees(self) -> int:
        return self._run.count_trees() if self.fit.n_rounds else super().num_trees()

    def current_iteration(self) -> int:
        return self.num_trees() // self.num_model_per_iteration()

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
