"""Rows on the GPU get the host's predictions, and get them on the GPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.boosting.engines._problems import boost
from compat_tests.kernels._device import on_device, on_host
from screening_plugins import ScreeningBooster, ScreeningClassifier, ScreeningRegressor
from screening_plugins.boosting.engines._numpy import NumpyEngine
from screening_plugins.boosting.engines._protocol import TreeSettings
from screening_plugins.data import read_like, read_table
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._category_encoding import CategoryEncoding
from screening_plugins.features._protocol import with_columns
from screening_plugins.losses import SquaredError

X = np.random.default_rng(0).normal(size=(60, 2))
SMALL = {"params": "off", "n_estimators": 2, "max_depth": 2, "learning_rate": 1}


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ScreeningRegressor(**SMALL), X[:, 0]),
        (ScreeningRegressor(loss="poisson", **SMALL), X**2),
        (ScreeningRegressor(loss="quantile", quantile=[0.4, 0.5, 0.6], **SMALL), X[:, 0]),
        (ScreeningClassifier(**SMALL), X[:, 0] > 0),
        (ScreeningClassifier(**SMALL), np.digitize(X[:, 0], [-0.5, 0.5]) * 7),
        (ScreeningBooster(n_estimators=2, objective="binary"), X[:, 0] > 0),
    ],
)
def test_every_method_answers_on_the_gpu(model, y):
    model.fit(X, y)
    for name in {"predict", "predict_proba", "decision_function"} & set(dir(model)):
        found, expected = getattr(model, name)(on_device(X)), getattr(model, name)(X)
        assert torch.is_tensor(found)
        assert_allclose(on_host(found), expected, rtol=1e-12, strict=True)


def test_text_labels_offsets_and_scores():
    y, offset = np.where(X[:, 0] > 0, "yes", "no"), 9 * X[:, 1]
    model = ScreeningClassifier(**SMALL).fit(X, y)
    assert_array_equal(model.predict(on_device(X), offset=on_device(offset)), model.predict(X, offset=offset))
    assert model.score(on_device(X), y, on_device(offset**2)) == model.score(X, y, offset**2)
    model = ScreeningRegressor(**SMALL).fit(X, offset)
    assert model.score(on_device(X), on_device(offset)) == model.score(X, offset)


def test_encodings_follow_a_device_tables_categories(backend):
    rng = np.random.default_rng(0)
    cells = np.column_stack([X[:, 0], rng.choice([-3, 0.5, 7, 8, 99, np.nan], 60)])
    host = read_table(cells, weights=(cells[:, 1] < 9) * 1.0, categorical=[1])
    table = read_like(on_device(cells), replace(host.schema, labels=None))
    scores = [CategoryEncoding(1, np.array([2.0, -1, np.nan, 5]), 0.5)]
    wider = [with_columns(one, scores) for one in (host, table)]
    y = np.nan_to_num(wider[0].column(2))
    arguments = SquaredError(), TreeSettings(max_depth=2, min_category_rows=99, max_onehot=0), 1
    forest = boost(backend, Dataset(wider[1], y).take(np.arange(50)), *arguments).forest
    expected = boost(NumpyEngine(), Dataset(wider[0], y).take(np.arange(50)), *arguments).forest
    assert 2 in expected.trees.feature
    found = backend.predict_in_place(forest, table, scores, (), None).margins
    assert_allclose(on_host(found), NumpyEngine().predict(expected, wider[0]), rtol=1e-12)


def test_rows_are_predicted_on_the_gpu_that_holds_them(backend, monkeypatch):
    model, rows, asked = ScreeningRegressor(**SMALL).fit(X, X[:, 0]), on_device(X), []
    rows.__dlpack_device__ = lambda: (2, 1)  # the second CUDA device
    monkeypatch.setattr(
        "triton_backend._engine.find_device", lambda name: asked.append(name) or backend.device
    )
    assert_allclose(on_host(model.predict(rows)), model.predict(X))
    assert asked == ["cuda:1"]
