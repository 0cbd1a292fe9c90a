"""Every use of LightGBM that goes beyond its documented Python interface, but for the class swap."""

import ctypes
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import lightgbm
import numpy as np
from lightgbm.basic import _LIB, _param_dict_to_str, _safe_call

from screening_plugins.callbacks._callback import loop_variables

_FIRST_BUFFER_SIZE = 2**15


class Loop(NamedTuple):
    """What `lightgbm.train` and `lightgbm.cv` do not show to a callback."""

    after_round: list[Callable[[Any], None]]  # the very list that the loop reads
    objective: Callable[..., Any] | None
    keeps_training_state: bool


def running_loop() -> Loop:
    """A callback runs either before each round or after it. Taking over needs the one, stopping the other."""
    names = loop_variables(lightgbm.engine)
    if not {"callbacks_after_iter", "fobj"} <= names.keys():
        raise RuntimeError(
            "ScreeningCallback works only inside lightgbm.train, lightgbm.cv and the classes on them."
        )
    keeps = names.get("keep_training_booster") or names.get("return_cvbooster")
    return Loop(names["callbacks_after_iter"], names["fobj"], bool(keeps))


def is_writing_parameters() -> bool:
    """Whether the caller was called by LightGBM as it turns its parameters into text."""
    return any(frame.f_code is _param_dict_to_str.__code__ for frame, _ in traceback.walk_stack(None))


def set_verbosity(level: str) -> None:
    """The log level belongs to the thread, and any call that parses parameters sets it."""
    _safe_call(_LIB.LGBM_GetSampleCount(1, f"verbosity={level}".encode(), ctypes.byref(ctypes.c_int())))


def _address(array: np.ndarray) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class Host:
    """A training booster through LightGBM's C interface, whatever its Python class has become."""

    def __init__(self, booster: lightgbm.Booster) -> None:
        # Not the booster itself, which owns this object: a cycle would delay freeing its data.
        self._handle = booster._handle
        self._buffer = ctypes.create_string_buffer(_FIRST_BUFFER_SIZE)

    def _call(self, name: str, *arguments: Any) -> None:
        _safe_call(getattr(_LIB, f"LGBM_Booster{name}")(self._handle, *arguments))

    def count_rounds(self) -> int:
        count = ctypes.c_int()
        self._call("GetCurrentIteration", ctypes.byref(count))
        return count.value

    def text(self, first_round: int = 0, n_rounds: int = -1, form: str = "SaveModelToString") -> str:
        """Some rounds as model text, or as JSON if `form` is "DumpModel"."""
        needed, size = ctypes.c_int64(), len(self._buffer)
        self._call(form, first_round, n_rounds, 0, ctypes.c_int64(size), ctypes.byref(needed), self._buffer)
        if needed.value <= size:
            return self._buffer.value.decode()
        self._buffer = ctypes.create_string_buffer(2 * needed.value)
        return self.text(first_round, n_rounds, form)

    def set_parameters(self, **parameters: object) -> None:
        """Unlike `reset_parameter`, this leaves no trace in the booster's `params`."""
        self._call(
            "ResetParameter", " ".join(f"{name}={value}" for name, value in parameters.items()).encode()
        )

    def stop_sampling_rows(self) -> None:
        # A sampler that has just been set up would draw one bag even so. Setting nothing calls that off.
        self.set_parameters()
        self.set_parameters(bagging_freq=0)

    def grow(self, derivatives: np.ndarray) -> None:
        """From C-ordered float32 gradients and hessians, together of shape (2, n_outputs, n_rows)."""
        self._call("UpdateOneIterCustom", *map(_address, derivatives), ctypes.byref(ctypes.c_int()))

    def read_scores(self, shapes: list[tuple[int, int]]) -> list[np.ndarray]:
        """Copy each dataset's running scores. They are raw only while the booster has no objective."""
        copies = list(map(np.empty, shapes))
        for dataset_index, scores in enumerate(copies):
            self._call("GetPredict", dataset_index, ctypes.byref(ctypes.c_int64()), _address(scores))
        return copies

    def retract_round(self, excess: list[np.ndarray]) -> None:
        """Drop the last round, and lower the running scores by `excess`, an array of leaves for each tree."""
        first = (self.count_rounds() - 1) * len(excess)
        for tree, values in enumerate(excess, first):
            for leaf, value in enumerate(values.tolist()):
                self._call("SetLeafValue", tree, leaf, ctypes.c_double(value))
        self._call("RollbackOneIter")

    def prepend(self, model: str) -> None:
        """Put a model's trees before the booster's own. The running scores stay as they are."""
        other = lightgbm.Booster(model_str=model)
        self._call("Merge", other._handle)


def evaluate_scores(booster: Any, dataset_index: int, name: str, feval: Any) -> list[Any]:
    """The metrics of a dataset's running scores. `eval` cannot tell apart two uses of one dataset."""
    return booster._Booster__inner_eval(data_name=name, data_idx=dataset_index, feval=feval)


def resume_training(booster: lightgbm.Booster, model: str, margins: list[np.ndarray]) -> None:
    """Make a booster a plain, trainable one that holds `model`, whose margins on its datasets are given."""
    datasets = [booster.train_set, *booster.valid_sets]
    own = [(dataset.get_field("init_score"), dataset._predictor) for dataset in datasets]
    try:
        # A new booster takes its running scores from init_score, and its first trees from the predictor.
        for dataset, values in zip(datasets, margins, strict=True):
            dataset.set_field("init_score", values.ravel())._predictor = None
        fresh = lightgbm.Booster(booster.params, datasets[0])
        for dataset, name in zip(datasets[1:], booster.name_valid_sets, strict=True):
            fresh.add_valid(dataset, name)
    finally:
        for dataset, (init_score, predictor) in zip(datasets, own, strict=True):
            dataset.set_field("init_score", init_score)._predictor = predictor
    Host(fresh).prepend(model)
    booster._handle, fresh._handle = fresh._handle, booster._handle
    # The host cannot apply loaded trees to binned rows. This makes it refuse any further dataset.
    vars(booster).update(_Booster__init_predictor="screened", train_set_version=datasets[0].version)
