"""An oblivious model, written in CatBoost's JSON format."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from screening_plugins.catboost import _levels
from screening_plugins.catboost._levels import Grid, Test
from screening_plugins.common._extras import require
from screening_plugins.tables import Schema
from screening_plugins.trees import _host_inputs
from screening_plugins.trees._ensemble import Ensemble, Node

MAX_LEAF_VALUES = 20_000_000

# CatBoost lacks the gamma and pseudo-Huber losses; their stand-ins have the same links.
_LOSSES = {
    "squared_error": ("RMSE", None),
    "logistic": ("Logloss", None),
    "softmax": ("MultiClass", None),
    "poisson": ("Poisson", None),
    "gamma": ("Poisson", None),
    "tweedie": ("Tweedie", "variance_power"),
    "pseudo_huber": ("Huber", "delta"),
}


def export(model: Ensemble) -> Any:
    if not model.oblivious:
        raise ValueError(
            "Only oblivious trees can be exported to CatBoost. Fit with tree_type='oblivious', or use "
            "to_xgboost() or to_lightgbm()."
        )
    schema, n_outputs = model.schema, model.loss.n_outputs
    _host_inputs.warn_about_conversions(schema, "CatBoost", _host_inputs.untyped_columns(schema))
    _host_inputs.warn_about_float32(model, "CatBoost")
    missing_above = _levels.columns_with_missing_above(model.trees)
    grids = _grids(model, missing_above)
    tests = {test for _, grid in grids for test in grid.tests}
    features, splits = _features(schema, tests, missing_above)
    trees, bias = _without_constants(grids, model.base_margin)
    document = {
        "features_info": features,
        "model_info": _model_info(model, max(len(grid.tests) for _, grid in trees)),
        "oblivious_trees": [_tree(grid, splits, output, n_outputs) for output, grid in trees],
        "scale_and_bias": [1, bias.tolist()],
    }
    return _load(document, "CatBoostRegressor" if model.classes is None else "CatBoostClassifier")


def _grids(model: Ensemble, missing_above: set[int]) -> list[tuple[int, Grid]]:
    """CatBoost's trees, each with the output that it adds to."""
    grids, n_values, n_outputs = [], 0, model.loss.n_outputs
    for index, tree in enumerate(model.trees or [Node(0.0, 1.0)]):
        grid = _levels.to_grid(tree, missing_above)
        n_values += _levels.count_leaves(grid) * n_outputs
        if n_values > MAX_LEAF_VALUES:
            raise ValueError(
                f"This model cannot be exported exactly: it would need over {MAX_LEAF_VALUES:,} leaf values, "
                "as CatBoost stores every class in every leaf and tests one category at a time. Lower "
                "max_depth, or export to XGBoost or LightGBM."
            )
        grids += [(index % n_outputs, part) for part in _levels.with_single_categories(grid)]
    return grids


def _without_constants(
    grids: list[tuple[int, Grid]], base_margin: np.ndarray
) -> tuple[list[tuple[int, Grid]], np.ndarray]:
    """The shap package cannot read a tree without splits, so those join the bias, if any other remains."""
    trees, bias = [(output, grid) for output, grid in grids if grid.tests], base_margin.copy()
    if not trees:
        return grids, bias
    for output, grid in grids:
        bias[output] += 0 if grid.tests else grid.values
    return trees, bias


def _features(
    schema: Schema, tests: set[Test], missing_above: set[int]
) -> tuple[dict[str, Any], dict[Test, dict[str, Any]]]:
    """The description of the columns, and each test's entry in a tree. Borders are numbered first."""
    by_column: dict[int, list[Test]] = {}
    for test in sorted(tests):
        by_column.setdefault(test.column, []).append(test)
    texts = {test: str(schema.categories[test.column][test.codes[0]]) for test in tests if test.codes}
    hashes = _hashes(sorted(set(texts.values())))
    numeric: list[dict[str, Any]] = []
    categorical: list[dict[str, Any]] = []
    splits: dict[Test, dict[str, Any]] = {}
    for column in sorted(range(schema.n_columns), key=schema.is_categorical):
        own, group = by_column.get(column, []), categorical if schema.is_categorical(column) else numeric
        feature: dict[str, Any] = {"feature_index": len(group), "flat_feature_index": column}
        feature["feature_id"] = schema.names[column] if schema.named else ""
        if schema.is_categorical(column):
            feature |= {"values": [hashes[texts[test]] for test in own]} if own else {}
            kind = {"split_type": "OneHotFeature", "cat_feature_index": len(group)}
            entries = [kind | {"value": hashes[texts[test]]} for test in own]
        else:
            treatment = "AsTrue" if column in missing_above else "AsFalse"
            feature |= {"borders": [test.border for test in own], "has_nans": True}
            feature |= {"nan_value_treatment": treatment}
            kind = {"split_type": "FloatFeature", "float_feature_index": len(group)}
            entries = [kind | {"border": test.border} for test in own]
        for test, entry in zip(own, entries, strict=True):
            splits[test] = entry | {"split_index": len(splits)}
        group.append(feature)
    return {"float_features": numeric, "categorical_features": categorical}, splits


def _hashes(texts: list[str]) -> dict[str, int]:
    """CatBoost knows a category by a hash of its text, which it reveals only when it saves a model."""
    if not texts:
        return {}
    feature = {"feature_index": 0, "flat_feature_index": 0, "values": [0]}
    split = {"split_type": "OneHotFeature", "cat_feature_index": 0, "value": 0, "split_index": 0}
    probe = {
        "features_info": {"categorical_features": [feature]},
        "oblivious_trees": [{"leaf_values": [0, 0], "splits": [split]}],
    }
    pool = require("catboost").Pool([[text] for text in texts], cat_features=[0], thread_count=1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "probe.json")
        _load(probe, "CatBoost").save_model(str(path), format="json", pool=pool)
        entries = json.loads(path.read_bytes())["features_info"]["cat_features_hash"]
    # It prints them unsigned, and compares them signed.
    return {entry["value"]: int(np.uint32(entry["hash"]).view(np.int32)) for entry in entries}


def _tree(grid: Grid, splits: dict[Test, dict[str, Any]], output: int, n_outputs: int) -> dict[str, Any]:
    # Level i is bit i of a leaf's index, so the first axis must change fastest.
    values = np.zeros((grid.values.size, n_outputs))
    values[:, output] = grid.values.ravel("F")
    return {
        "leaf_values": values.ravel().tolist(),
        "leaf_weights": grid.covers.ravel("F").tolist(),
        "splits": [splits[test] for test in grid.tests],
    }


def _model_info(model: Ensemble, depth: int) -> dict[str, Any]:
    name, parameter = _LOSSES[model.loss.name]
    settings = {parameter: str(model.loss.parameter)} if parameter else {}
    # The library reads the first spelling, and the Python classes choose their link by the second.
    flat = {"loss_function": f"{name}:{parameter}={model.loss.parameter}" if parameter else name}
    params = {"loss_function": {"type": name, "params": settings}, "flat_params": flat}
    info: dict[str, Any] = {"params": params | {"tree_learner_options": {"depth": depth}}}
    if model.classes is not None:
        labels = model.classes.tolist()
        info["class_params"] = {
            "class_label_type": {bool: "Boolean", int: "Integer", float: "Float", str: "String"}[
                type(labels[0])
            ],
            "class_names": labels,
            "class_to_label": list(range(len(labels))),
            "classes_count": 0,
        }
    return info


def _load(document: dict[str, Any], class_name: str) -> Any:
    model = getattr(require("catboost"), class_name)()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        path.write_text(json.dumps(document), encoding="utf-8")
        return model.load_model(str(path), format="json")
