"""LightGBM's C interface and private attributes, as they are in 4.6 and 4.7."""

import ctypes
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
from lightgbm.basic import _LIB, _ConfigAliases, _param_dict_to_str, _safe_call

from screening_plugins.hosts._cluster import Cluster

_FIRST_BUFFER_SIZE = 2**15


@contextmanager
def verbosity(level: str, afterwards: str) -> Iterator[None]:
    """The log level belongs to the thread, and any call that parses parameters sets it."""

    def set_level(level: str) -> None:
        _safe_call(_LIB.LGBM_GetSampleCount(1, f"verbosity={level}".encode(), ctypes.byref(ctypes.c_int())))

    set_level(level)
    try:
        yield
    finally:
        set_level(afterwards)


def new_booster(params: Mapping[str, Any], dataset: lightgbm.Dataset, **changes: Any) -> lightgbm.Booster:
    """With `changes` in place of any alias in `params`. It shares the thread's log level and its network."""
    replaced = _ConfigAliases.get("machines", "verbosity", *changes)
    kept = {name: value for name, value in params.items() if name not in replaced}
    return lightgbm.Booster(kept | changes, dataset)


def names_of(parameter: str) -> set[str]:
    return _ConfigAliases.get(parameter)


def subset(dataset: lightgbm.Dataset, rows: np.ndarray) -> lightgbm.Dataset:
    """Of the binned rows. `Dataset.subset` would sort a list of them, and copy any raw data."""
    part: Any = dataset.subset([], dataset.get_params())
    part.used_indices, part.free_raw_data = rows, True
    if (positions := dataset.get_field("position")) is not None:
        part.position = np.asarray(positions)[rows]
    return part.construct()


def read_bins(dataset: lightgbm.Dataset) -> np.ndarray:
    """Of shape (n_rows, n_features). The host gives them out only as the last lines of a file."""
    with tempfile.TemporaryDirectory() as folder:
        dataset._dump_text(path := Path(folder) / "bins")
        lines = path.read_bytes().splitlines()[-dataset.num_data() :]
    cells = b"".join(lines).replace(b"NA", b"0").rstrip(b", ")
    return np.fromstring(cells, int, sep=",").reshape(len(lines), -1)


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
        self._call("ResetParameter", _param_dict_to_str(parameters).encode())

    def grow(self, derivatives: np.ndarray) -> None:
        """From C-ordered float32 gradients and hessians, together of shape (2, n_outputs, n_rows)."""
        self._call("UpdateOneIterCustom", *map(_address, derivatives), ctypes.byref(ctypes.c_int()))

    def read_scores(self, shapes: Sequence[tuple[int, ...]], first: int = 0) -> list[np.ndarray]:
        """Copy the running scores of the datasets from `first` on. They have been through any link."""
        copies = list(map(np.empty, shapes[first:]))
        for dataset_index, scores in enumerate(copies, first):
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


class Network(Cluster):
    """The workers of a distributed fit. The host adds up nothing for us, but it averages its base scores."""

    can_gather = False

    def __init__(self, n_workers: int) -> None:
        self.n_workers = n_workers

    @cached_property
    def _dataset(self) -> lightgbm.Dataset:
        return lightgbm.Dataset(np.zeros((2, 1)), np.zeros(2), params={"num_threads": 1}).construct()

    def total(self, values: np.ndarray) -> np.ndarray:
        return np.array([self._total(value) for value in values])

    def _total(self, value: float) -> float:
        # Labels have single precision, so a second one carries the remaining digits.
        self._dataset.set_field("label", np.array([value, value - float(np.float32(value))], np.float32))
        booster = lightgbm.Booster({"objective": "regression", "metric": "None"}, self._dataset)
        booster.update()
        return 2 * self.n_workers * Host(booster).read_scores([(2,)])[0][0]

    def place(self, count: int) -> tuple[slice, int]:
        return slice(0, count), round(self._total(count))


def evaluate_scores(booster: Any, dataset_index: int, name: str, feval: Any) -> list[Any]:
    """The metrics of a dataset's running scores. `eval` cannot tell apart two uses of one dataset."""
    return booster._Booster__inner_eval(data_name=name, data_idx=dataset_index, feval=feval)


def swap_handles(first: lightgbm.Booster, second: lightgbm.Booster) -> None:
    first._handle, second._handle = second._handle, first._handle


def resume_training(booster: lightgbm.Booster, margins: list[np.ndarray]) -> None:
    """Make a loaded booster trainable, given its margins on its datasets."""
    datasets = [booster.train_set, *booster.valid_sets]
    own = [(dataset.get_field("init_score"), dataset._predictor) for dataset in datasets]
    try:
        # A new booster takes its running scores from init_score, and its first trees from the predictor.
        for dataset, values in zip(datasets, margins, strict=True):
            dataset.set_field("init_score", values.ravel())._predictor = None
        fresh = new_booster(booster.params, datasets[0])
        for dataset, name in zip(datasets[1:], booster.name_valid_sets, strict=True):
            fresh.add_valid(dataset, name)
    finally:
        for dataset, (init_score, predictor) in zip(datasets, own, strict=True):
            dataset.set_field("init_score", init_score)._predictor = predictor
    Host(fresh).prepend(booster.model_to_string(-1))
    swap_handles(booster, fresh)
    # The host cannot apply loaded trees to binned rows. This makes it refuse any further dataset.
    vars(booster).update(_Booster__init_predictor="screened", train_set_version=datasets[0].version)
