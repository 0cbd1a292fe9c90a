"""What cannot run on a GPU gets an error that names the cause, and never runs on the CPU instead."""

import numpy as np
import pandas as pd
import pytest
import torch

from compat_tests.kernels._device import on_device
from screening_plugins import ConjunctionFeatures, ScreeningClassifier, ScreeningRegressor
from triton_backend.binning import _binning
from triton_backend.runtime import _gpu

X, Y = np.arange(20.0).reshape(10, 2), np.arange(10.0)


def regressor(**changes):
    return ScreeningRegressor(
        **{"device": "cuda", "params": "off", "n_estimators": 1, "max_depth": 1} | changes
    )


@pytest.mark.parametrize(
    ("n_gpus", "capability", "device", "error", "message"),
    [
        (0, None, "cuda", RuntimeError, "needs an NVIDIA GPU"),
        (2, (9, 0), "cuda:2", ValueError, "has cuda:0, cuda:1"),
        (1, (7, 5), "cuda:0", RuntimeError, "compute capability 8.0"),
    ],
)
def test_an_absent_or_old_gpu_is_refused(monkeypatch, n_gpus, capability, device, error, message):
    monkeypatch.setattr(_gpu, "INTERPRETED", False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: n_gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla T4")
    with pytest.raises(error, match=message):
        regressor(device=device).fit(X, Y)


@pytest.mark.parametrize("stage", [(torch.Tensor, "double"), (torch.Tensor, "sort"), (_binning, "bin_rows")])
def test_a_lack_of_memory_is_explained_and_loses_nothing(monkeypatch, stage):
    def fail(*_):
        raise torch.OutOfMemoryError

    model = regressor(device="cpu").fit(X, Y)
    before = model.predict(X)
    monkeypatch.setattr(*stage, fail)
    with pytest.raises(MemoryError, match="too little free memory"):
        model.set_params(device="cuda").fit(on_device(X), on_device(-Y))
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_depth": 13}, "the limit on a GPU is 12"),
        ({"device": "cpu"}, "X is in GPU memory"),
        ({"conjunctions": ConjunctionFeatures()}, "conjunctions are searched on the CPU"),
        ({"loss": "gamma"}, "needs y > 0"),
        ({"categorical_features": [2]}, "not a column"),
    ],
)
def test_settings_that_cannot_work_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        regressor(**changes).fit(on_device(X), on_device(Y))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X, np.where(Y == 3, np.nan, Y)), "NaN, first at position 3"),
        ((X, Y[1:]), "inconsistent numbers of samples"),
        ((X, Y, Y - 1), "must not be negative"),
        ((X, Y, Y * 0), "zero in every row"),
        ((X * 1j, Y), "Complex"),
        ((X, Y * 1e80), "Rescale y"),
    ],
)
def test_faulty_device_arrays_are_named(arrays, message):
    with pytest.raises(ValueError, match=message):
        regressor().fit(*map(on_device, arrays))


@pytest.mark.parametrize(("y", "message"), [(Y * 0, "only one class"), (Y / 3, "continuous")])
def test_faulty_device_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        ScreeningClassifier(device="cuda").fit(on_device(X), on_device(y))


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_device_matrix_cannot_stand_for_text():
    model = regressor(device="cpu").fit(pd.DataFrame({"size": Y, "kind": list("ababababab")}), Y)
    with pytest.raises(ValueError, match="GPU matrix have text"):
        model.predict(on_device(X))
