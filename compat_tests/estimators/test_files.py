"""A saved model comes back whole, or with a clear error."""

import copy
import json
import os
import random
import signal
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

from compat_tests.estimators._tables import BRIEF, QUICK, labels, mixed, plain
from screening_plugins import (
    ConjunctionFeatures,
    ScreeningBooster,
    ScreeningClassifier,
    ScreeningParams,
    ScreeningRegressor,
    load,
)
from screening_plugins import _files as _files


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.json"
    ScreeningRegressor(**QUICK).fit(*plain()).save(path)
    return path


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (ScreeningRegressor(**BRIEF), lambda y: y),
        (
            ScreeningRegressor(loss="tweedie", loss_parameter=1.2, categorical_features=["shop"], **QUICK),
            np.abs,
        ),
        (ScreeningClassifier(class_weight={"low": 2}, **QUICK), lambda y: labels(y, 3)),
        (ScreeningClassifier(class_weight={1: 2.5}, **QUICK), lambda y: np.sign(y).astype(np.int8)),
        (ScreeningBooster(5, params=ScreeningParams(s_r=-np.inf), objective="binary"), lambda y: y > 1),
    ],
)
def test_a_loaded_model_equals_the_saved_one(model, target, tmp_path):
    X, y = mixed()
    model = clone(model).fit(X, target(y))
    model.save(tmp_path / "model.json")
    json.loads((tmp_path / "model.json").read_text(), parse_constant=pytest.fail)
    loaded = load(tmp_path / "model.json")
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.history_ == model.history_
    assert_array_equal(loaded.feature_names_in_, model.feature_names_in_)
    assert_array_equal(loaded.feature_importances_, model.feature_importances_)
    for fitted in (loaded, clone(loaded).fit(X, target(y))):
        assert_array_equal(fitted.predict(X), model.predict(X), strict=True)


def test_a_subclass_with_its_own_arguments_loads_as_its_base(tmp_path):
    class Shallow(ScreeningRegressor):
        def __init__(self, levels=2):
            super().__init__(**QUICK | {"max_depth": levels})
            self.levels = levels

    X, y = plain()
    model = Shallow().fit(X, y)
    model.save(tmp_path / "model.json")
    assert_array_equal(load(tmp_path / "model.json").fit(X, y).predict(X), model.predict(X))


def test_a_custom_objective_predicts_after_loading_but_cannot_refit(tmp_path):
    X, y = plain()
    model = ScreeningRegressor(loss=lambda y, margins: (margins - y, np.ones_like(y)), **QUICK).fit(X, y)
    model.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="not saved"):
        loaded.fit(X, y)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "[1]", "not a screening-plugins file"),
        (lambda text: text.replace('"n_nodes":[', '"n_nodes":[1,'), "checksum"),
        (lambda text: text.replace("ScreeningRegressor", "ScreeningBooster"), "checksum"),
        (lambda text: text.replace('"version":3', '"version":4'), "Upgrade"),
    ],
)
def test_a_damaged_file_says_so(saved, damage, message):
    saved.write_text(damage(saved.read_text()))
    with pytest.raises(ValueError, match=message):
        load(saved)


def test_reindenting_a_file_is_not_damage(saved):
    expected = load(saved).predict(plain()[0])
    saved.write_text(json.dumps(json.loads(saved.read_text()), indent=2))
    assert_array_equal(load(saved).predict(plain()[0]), expected)


def test_the_size_limit_holds_both_ways(saved, monkeypatch):
    model, before = load(saved), saved.read_bytes()
    monkeypatch.setattr(_files, "MAX_FILE_BYTES", 100)
    for action in (load, model.save):
        with pytest.raises(ValueError, match="limit"):
            action(saved)
    assert saved.read_bytes() == before


def mutate(content, rng):
    """Replace, drop or repeat one value anywhere in the content."""
    parent, key = content, rng.choice(["forest", "forest", *content])
    while parent[key] and isinstance(parent[key], dict | list) and rng.random() < 0.9:
        parent = parent[key]
        key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
    action = rng.random()
    if action < 0.15:
        del parent[key]
    elif action < 0.25 and isinstance(parent, list):
        parent.append(parent[key])
    else:
        numbers = [-2, -1, 0, 1, 2, 7, 255, 256, 2**31 - 1, 2**31, 2**63, 2**70, 0.5, 1e308, np.nan, -np.inf]
        parent[key] = rng.choice([*numbers, None, True, "x", [], [[]], {}])


@pytest.mark.native
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "arguments",
    [{"tree_type": "oblivious"}, {"conjunctions": ConjunctionFeatures(2, validate_with=False, max_bins=2)}],
)
def test_edits_under_a_valid_checksum_are_refused_or_harmless(arguments, tmp_path):
    (X, y), path, rng = mixed(60), tmp_path / "model.json", random.Random(0)
    ScreeningClassifier(**QUICK | {"n_estimators": 1}, **arguments).fit(X, labels(y, 3)).save(path)
    kind, content = _files.read_document(path)
    refused = 0
    for _ in range(250):
        edited = copy.deepcopy(content)
        mutate(edited, rng)
        _files.write_document(path, kind, edited)
        try:
            model = load(path)
            probabilities = model.predict_proba(X)
        except ValueError:
            refused += 1
        else:
            assert probabilities.shape == (60, 3)
            assert model.feature_importances_.shape == (4,)
            assert len(set(map(len, model.node_diagnostics().values()))) == 1
    assert 125 < refused < 250


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_save_leaves_the_old_file_whole(saved):
    before = saved.read_bytes()
    script = (
        "import os, signal, sys, screening_plugins as sp;"
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL);"
        "sp.ScreeningBooster(1).fit([[0], [1]], [0, 1]).save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, saved]).returncode == -signal.SIGKILL
    assert saved.read_bytes() == before


def test_a_failed_save_leaves_nothing_behind(saved):
    (saved.parent / "folder").mkdir()
    with pytest.raises(OSError):
        load(saved).save(saved.parent / "folder")
    assert sorted(os.listdir(saved.parent)) == ["folder", "model.json"]
