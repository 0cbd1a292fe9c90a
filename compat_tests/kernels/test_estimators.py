"""`device="cuda"` as users meet it: every kind of input, and the model that comes back."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from compat_tests.kernels._device import either, on_device, on_host
from screening_plugins import ConjunctionFeatures, ScreeningBooster, ScreeningClassifier, ScreeningRegressor

SMALL = {"params": "off", "n_estimators": either(1, 20), "max_depth": either(2, 5), "min_samples_leaf": 10}


def make_rows():
    rng, n_rows = np.random.default_rng(0), either(200, 5000)
    X = np.column_stack([rng.normal(size=n_rows), rng.choice([-4, 0.5, 1, 7, 9, 1000, np.nan], n_rows)])
    return X, X[:, 0] + 2 * np.isin(X[:, 1], [0.5, 9]) + rng.normal(size=n_rows) / 2


def assert_same_nodes(actual, expected):
    for name, column in expected.node_diagnostics().items():
        compare = (
            partial(assert_allclose, rtol=1e-6, atol=1e-9) if column.dtype == float else assert_array_equal
        )
        compare(actual.node_diagnostics()[name], column, err_msg=name)
    assert actual.accept_rates() == expected.accept_rates()
    assert not actual.node_diagnostics()["is_leaf"].all()


def test_device_input_with_categories_and_weights_gives_the_hosts_model():
    X, y = make_rows()
    weights = np.where(X[:, 1] == 7, 0, 1 + np.arange(len(y)) % 3).astype(np.float32)
    arguments = {"categorical_features": [1], "loss": "pseudo_huber", **SMALL}
    expected = ScreeningRegressor(**arguments).fit(X, y, weights, eval_set=[(X, y)])
    X_gpu, y_gpu = on_device(X), on_device(y)
    actual = ScreeningRegressor(device="cuda", **arguments)
    actual.fit(X_gpu, y_gpu, on_device(weights), eval_set=[(X_gpu, y_gpu)])
    assert_same_nodes(actual, expected)
    assert_allclose(actual.eval_losses_, expected.eval_losses_, rtol=1e-6)
    assert_array_equal(on_host(actual.predict(X_gpu)), actual.predict(X))


@pytest.mark.parametrize(
    "labels", [np.array([-5, 3]), np.array(["no", "yes", "maybe"])], ids=["device", "text"]
)
def test_labels_and_class_weights_beside_a_device_table(labels, monkeypatch):
    monkeypatch.setattr("triton_backend.runtime._reading._LABELS_AT_ONCE", 64)
    X, y = make_rows()
    y = labels[y.argsort().argsort() ** 2 * len(labels) // len(y) ** 2]
    given = y if y.dtype.kind == "U" else on_device(y)
    arguments = {"class_weight": "balanced", **SMALL}
    expected = ScreeningClassifier(**arguments).fit(X, y, eval_set=[(X, y)])
    actual = ScreeningClassifier(device="cuda", **arguments)
    actual.fit(on_device(X), given, eval_set=[(on_device(X), given)])
    assert_array_equal(actual.classes_, expected.classes_, strict=True)
    assert_allclose(actual.eval_losses_, expected.eval_losses_, rtol=1e-6)
    assert_allclose(on_host(actual.predict_proba(on_device(X))), expected.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("rare", [-9, 1, 7])
def test_a_class_that_the_sample_of_labels_misses_is_found(backend, rare, monkeypatch):
    monkeypatch.setattr("triton_backend.runtime._reading._SAMPLED_LABELS", 8)
    y = np.arange(100) % 3 * 2.0
    y[5] = rare
    classes, codes = backend.reader.read_labels(on_device(y), 100, None)
    assert_array_equal(classes, np.unique(y))
    assert_array_equal(classes[on_host(codes).astype(int)], y)


def test_the_policy_chooses_as_on_the_host_and_finds_a_device_tables_repeats():
    X, y = (np.concatenate([array] * 2) for array in make_rows())
    arguments = {"n_estimators": either(1, 30), "max_depth": either(1, 4), "tree_type": "non_oblivious"}
    rows = {"time": np.arange(len(y)) % 2} if either(True, False) else {}  # two periods make just one fold
    expected = ScreeningRegressor(**arguments).fit(X, y, eval_set=[(X, y)], **rows)
    X_gpu, y_gpu = on_device(X), on_device(y)
    actual = ScreeningRegressor(device="cuda", **arguments).fit(
        X_gpu, y_gpu, eval_set=[(X_gpu, y_gpu)], **rows
    )
    assert_same_nodes(actual, expected)
    assert actual.held_out_loss_ == pytest.approx(expected.held_out_loss_, rel=1e-9)
    assert_allclose(actual.eval_losses_, expected.eval_losses_, rtol=1e-9)


def test_a_frame_with_text_and_conjunctions_gives_the_hosts_model():
    X, y = make_rows()
    frame = pd.DataFrame({"size": X[:, 0], "kind": pd.Series(X[:, 1]).map("k{}".format, na_action="ignore")})
    y += 9 * ((X[:, 0] > 0) & (X[:, 1] == 1))
    actual, expected = (
        ScreeningRegressor(
            conjunctions=ConjunctionFeatures(1, validate_with=False), device=device, **SMALL
        ).fit(frame, y)
        for device in ("cuda", "cpu")
    )
    assert_same_nodes(actual, expected)
    assert len(actual.conjunctions_.rules_) == 1


def test_a_model_loads_and_predicts_where_torch_is_absent(tmp_path):
    X, y = make_rows()
    arguments = SMALL | {"objective": "binary", "params": None}
    model = ScreeningBooster(device="cuda", **arguments).fit(on_device(X), on_device(y > 0))
    assert_same_nodes(model, ScreeningBooster(**arguments).fit(X, y > 0))
    model.save(tmp_path / "model.json")
    (tmp_path / "model.pickle").write_bytes(pickle.dumps((model, X)))
    script = """
import pickle, sys
from pathlib import Path

class Absent:
    def find_spec(name, path, target=None):
        if name in ("torch", "triton"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent)
import screening_plugins

folder = Path(sys.argv[1])
model, X = pickle.loads((folder / "model.pickle").read_bytes())
predictions = [one.predict(X) for one in (model, screening_plugins.load(folder / "model.json"))]
(folder / "predictions.pickle").write_bytes(pickle.dumps(predictions))
model.fit(X, X[:, 0] > 0)
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert "screening-plugins[triton]" in result.stderr.splitlines()[-1]
    assert_array_equal(pickle.loads((tmp_path / "predictions.pickle").read_bytes()), [model.predict(X)] * 2)
