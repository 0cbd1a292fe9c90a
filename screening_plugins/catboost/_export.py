"""An oblivious model, written in CatBoost's JSON format."""

from __future__ import annotations

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from screening_plugins._extras import require
from screening_plugins.catboost import _levels
from screening_plugins.catboost._levels import Grid, Test
from screening_plugins.data import Schema
from screening_plugins.trees import _host_inputs
from screening_plugins.trees._ensemble import Ensemble, HostCondition, Nodes

MAX_LEAF_VALUES = 20_000_000
_LEAST_COVER = 1e-10  # CatBoost's SHAP skips a branch of next to no weight, and then does not add up


def export(model: Ensemble) -> Any:
    if not model.oblivious:
        raise ValueError(
            "Only oblivious trees can be exported to CatBoost. Fit with tree_type='oblivious', or use "
            "to_xgboost() or to_lightgbm()."
        )
    schema, n_outputs = model.schema, model.loss.n_outputs
    if model.loss.is_stacked and model.loss.has_log_link:
        raise ValueError("CatBoost has no log link for several targets. Use to_xgboost().")
    _host_inputs.check_float32(model, "CatBoost", "Subtract a constant from those columns and refit.")
    _host_inputs.refuse_columns(
        schema,
        schema.times.keys() - schema.rendered,  # it takes nanoseconds for plain numbers
        "CatBoost would misread the times in {columns}. Fit on them as numbers, or use to_onnx().",
    )
    _host_inputs.ask_for_seconds(schema, "CatBoost")
    as_text = (schema.rendered | _host_inputs.untyped_columns(schema)) - schema.times.keys()
    _host_inputs.ask_to_convert(
        schema, as_text, "CatBoost needs {columns} as text: build its input with make_pool."
    )
    model = _with_booleans_as_numbers(model.for_float32())
    trees = _with_constants_inside(_grids(model), model.base_margin)
    features, splits = _features(model.schema, {test for _, grid in trees for test in grid.tests})
    document = {
        "features_info": features,
        "model_info": _model_info(model, max(len(grid.tests) for _, grid in trees)),
        "oblivious_trees": [_tree(grid, splits, output, n_outputs) for output, grid in trees],
        "scale_and_bias": [1, [0.0] * n_outputs],
    }
    kind = "Regressor" if model.classes is None else "Classifier"
    return _load(document, f"CatBoost{kind}" if model.loss.is_sum_over_rows else "CatBoostRanker")


def _with_booleans_as_numbers(model: Ensemble) -> Ensemble:
    """CatBoost knows True as "1" if it comes as a Boolean, and as "True" if it comes as text. Name both."""
    categories = model.schema.categories
    spelt = {
        j: (*values, *map(int, values))
        for j, values in categories.items()
        if set(map(type, values)) == {bool}
    }

    def both(condition: HostCondition) -> HostCondition:
        if condition.codes is None or condition.column not in spelt:
            return condition
        twins = (code + len(categories[condition.column]) for code in condition.codes)
        return condition._replace(codes=(*condition.codes, *twins))

    return replace(model.rewritten(both), schema=replace(model.schema, categories=categories | spelt))


def _grids(model: Ensemble) -> list[tuple[int, Grid]]:
    """CatBoost's trees, each with the output that it adds to."""
    grids, n_values, n_outputs = [], 0, model.loss.n_outputs
    trees = model.trees if len(model.trees.test) else Nodes.of_zeros(1)
    for index, nodes in enumerate(trees.slices()):
        grid = _levels.to_grid(trees, nodes)
        n_values += _levels.count_leaves(grid) * n_outputs
        if n_values > MAX_LEAF_VALUES:
            raise ValueError(
                f"This model cannot be exported exactly: it would need over {MAX_LEAF_VALUES:,} leaf values, "
                "as CatBoost stores every class in every leaf and tests one category at a time. Lower "
                "max_depth, or export to XGBoost or LightGBM."
            )
        grids += [(index % n_outputs, part) for part in _levels.with_single_categories(grid)]
    return grids


def _with_constants_inside(grids: list[tuple[int, Grid]], base_margin: np.ndarray) -> list[tuple[int, Grid]]:
    """The shap package reads neither a bias nor a tree without splits, so each constant is a flat tree."""
    trees, constants = [(output, grid) for output, grid in grids if grid.tests], base_margin.copy()
    for output, grid in grids:
        constants[output] += 0 if grid.tests else grid.values
    first = (trees or grids)[0][1]
    return [
        (output, first._replace(values=np.full(first.values.shape, c))) for output, c in enumerate(constants)
    ] + trees


def _features(schema: Schema, tests: set[Test]) -> tuple[dict[str, Any], dict[Test, dict[str, Any]]]:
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
            feature |= {"borders": [test.border for test in own], "has_nans": True}
            feature |= {"nan_value_treatment": "AsFalse"}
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
        "leaf_weights": np.maximum(grid.covers, _LEAST_COVER).ravel("F").tolist(),
        "splits": [splits[test] for test in grid.tests],
    }


def _model_info(model: Ensemble, depth: int) -> dict[str, Any]:
    name, parameter = ("MultiRMSE", None) if model.loss.is_stacked else model.loss.hosts.catboost
    settings = {parameter: str(model.loss.parameter)} if parameter else {}
    # The library reads the first spelling, and the Python classes choose their link by the second.
    flat = {"loss_function": f"{name}:{parameter}={model.loss.parameter}" if parameter else name}
    params = {"loss_function": {"type": name, "params": settings}, "flat_params": flat}
    info: dict[str, Any] = {"params": params | {"tree_learner_options": {"depth": depth}}}
    if model.classes is not None:
        labels = [c if isinstance(c, int | float) else str(c) for c in model.classes.tolist()]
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
