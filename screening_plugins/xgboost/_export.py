"""A model, written in XGBoost's binary JSON format."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from screening_plugins.common._extras import require
from screening_plugins.losses import Loss
from screening_plugins.tables import Schema
from screening_plugins.tables._edges import FLOAT32_MAX, narrowed
from screening_plugins.trees import _host_inputs
from screening_plugins.trees._ensemble import Codes, Ensemble, FlatNode
from screening_plugins.trees._traits import warn_about_columns
from screening_plugins.xgboost._ubjson import encode

_NO_PARENT = 2**31 - 1
_INT64_CATEGORIES = 15
_PLAIN = "reg_loss_param", "scale_pos_weight"

# The objective's name; the group and name of its one parameter; the base score that means a margin of zero.
_OBJECTIVES = {
    "squared_error": ("reg:squarederror", *_PLAIN, 0),
    "logistic": ("binary:logistic", *_PLAIN, 0.5),
    "softmax": ("multi:softprob", "softmax_multiclass_param", "num_class", 0),
    "poisson": ("count:poisson", "poisson_regression_param", "max_delta_step", 1),
    "gamma": ("reg:gamma", *_PLAIN, 1),
    "tweedie": ("reg:tweedie", "tweedie_regression_param", "tweedie_variance_power", 1),
    "pseudo_huber": ("reg:pseudohubererror", "pseudo_huber_param", "huber_slope", 0),
}


def export(model: Ensemble) -> Any:
    xgboost, schema = require("xgboost"), model.schema
    _host_inputs.warn_about_conversions(schema, "XGBoost", _host_inputs.untyped_columns(schema))
    _host_inputs.warn_about_numbered_categories(schema, "XGBoost")
    _host_inputs.warn_about_float32(model, "XGBoost")
    if model.traits.stored_missing:
        warnings.warn(
            "XGBoost reads the absent entries of a sparse matrix as missing, but this model tells zero from "
            "NaN. Give it dense input, or use to_lightgbm().",
            stacklevel=3,
        )
    elif model.traits.sparse:
        model = model.with_missing_as_zero()
    trees, codes, n_outputs = model.flat_trees(), _host_inputs.host_codes(schema), model.loss.n_outputs
    _check_values(trees, model.base_margin)
    version = [int(part) for part in xgboost.__version__.split(".")[:2]]
    members = cache(lambda column, some: np.sort(codes[column][list(some)]).astype(">i4"))
    forest = {
        "cats": _categories(schema, version),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": list(range(0, len(trees) + 1, n_outputs)),
        "tree_info": [index % n_outputs for index in range(len(trees))],
        "trees": [_tree(index, nodes, members, schema.n_columns) for index, nodes in enumerate(trees)],
    }
    learner = {
        "attributes": {},
        "gradient_booster": {"name": "gbtree", "model": forest},
        **_features(schema),
        **_objective(model.loss, schema.n_columns),
    }
    return xgboost.Booster(model_file=bytearray(encode({"learner": learner, "version": [3, 2, 0]})))


def _check_values(trees: list[list[FlatNode]], base_margin: np.ndarray) -> None:
    if max(abs(node.value) for nodes in trees for node in nodes) > FLOAT32_MAX:
        raise ValueError(
            "This model's outputs are beyond XGBoost's float32. Use to_lightgbm(), or rescale y."
        )
    spread = sum(np.ptp([node.value for node in nodes]) for nodes in trees)
    if 0 < spread * 1e-4 < np.spacing(np.float32(np.abs(base_margin).max())):
        warnings.warn(
            "This export is not exact: XGBoost adds outputs in float32, which loses this model's effects "
            "beside its large constant. Use to_lightgbm(), or subtract a constant from y and refit.",
            stacklevel=4,
        )


def _objective(loss: Loss, n_columns: int) -> dict[str, Any]:
    name, group, parameter, base_score = _OBJECTIVES[loss.name]
    value = {"num_class": loss.n_outputs, "max_delta_step": 0.7}.get(parameter, loss.parameter)
    return {
        "objective": {"name": name, group: {parameter: str(value)}},
        "learner_model_param": {
            "base_score": json.dumps([float(base_score)] * loss.n_outputs),
            "boost_from_average": "0",
            "num_class": str(loss.n_outputs if loss.n_outputs > 1 else 0),
            "num_feature": str(n_columns),
            "num_target": "1",
        },
    }


def _features(schema: Schema) -> dict[str, list[str]]:
    # XGBoost refuses these characters in names; a model without names takes columns by position.
    named = schema.named and not set("".join(schema.names)) & set("[]<")
    types = ["c" if schema.is_categorical(column) else "float" for column in range(schema.n_columns)]
    return {
        "feature_names": list(schema.names) if named else [],
        "feature_types": types if schema.categories else [],
    }


def _categories(schema: Schema, version: list[int]) -> dict[str, list[Any]]:
    """The table by which XGBoost recodes a frame's categories to the model's."""
    if _host_inputs.values_are_codes(schema) or not schema.categories:
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    encodings, segments, order, misread = [], [0], [], []
    categories = _host_inputs.host_categories(schema)
    # Before 3.5, XGBoost stores and orders the bytes of text as signed.
    field, byte = ("values", np.int8) if version < [3, 5] else ("utf8_bytes", np.uint8)
    for column in range(schema.n_columns):
        keys: Sequence[Any] = categories.get(column, ())
        if keys and all(type(key) is int for key in keys):
            encodings.append({"type": _INT64_CATEGORIES, "values": keys})
        else:
            texts = list(map(str, keys))
            # XGBoost 3.2 cuts a pandas column's UTF-8 bytes by each category's length in characters.
            lengths = [len(text if version < [3, 4] else text.encode()) for text in texts]
            offsets, joined = list(accumulate(lengths, initial=0)), "".join(texts).encode()
            stored = np.frombuffer(joined[: offsets[-1]], byte).tolist()
            keys = [stored[start:end] for start, end in pairwise(offsets)]
            encodings.append({"offsets": offsets if texts else [], field: stored})
            misread += [column] * (offsets[-1] != len(joined))
        order += sorted(range(len(keys)), key=keys.__getitem__)
        segments.append(len(order))
    warn_about_columns(
        schema,
        misread,
        "XGBoost before 3.4 misreads categories that are not ASCII. This export is exact only for pandas "
        "frames in which {columns} list the categories as in training. Upgrade and export again.",
    )
    return {"enc": encodings, "feature_segments": segments, "sorted_idx": order}


def _tree(
    index: int, nodes: list[FlatNode], members: Callable[[int, Codes], np.ndarray], n_columns: int
) -> dict[str, Any]:
    size = len(nodes)
    values = [float(node.value) for node in nodes]
    parents, cuts = [_NO_PARENT] * size, list(values)
    columns, default_left, split_type = [0] * size, [0] * size, [0] * size
    sets: dict[int, np.ndarray] = {}
    for place, node in enumerate(nodes):
        if (condition := node.condition) is None:
            continue
        parents[node.no] = parents[node.no + 1] = place
        columns[place], default_left[place] = condition.column, int(not condition.if_missing)
        if condition.codes is None:
            # XGBoost goes left on x < cut, and we on x <= threshold.
            cuts[place] = float(np.nextafter(narrowed(condition.threshold), np.float32(np.inf)))
        else:
            split_type[place], sets[place] = 1, members(condition.column, condition.codes)
    sizes = np.array(list(map(len, sets.values())), ">i8")
    return {
        "id": index,
        "left_children": np.array([node.no for node in nodes], ">i4"),
        "right_children": np.array([node.no + 1 if node.condition else -1 for node in nodes], ">i4"),
        "parents": np.array(parents, ">i4"),
        "split_indices": np.array(columns, ">i4"),
        "split_conditions": np.array(cuts, ">f4"),
        "split_type": np.array(split_type, "u1"),
        "default_left": np.array(default_left, "u1"),
        "categories": np.frombuffer(b"".join(sets.values()), ">i4"),
        "categories_nodes": np.array(list(sets), ">i4"),
        "categories_segments": (np.cumsum(sizes) - sizes).astype(">i8"),
        "categories_sizes": sizes,
        "base_weights": np.array(values, ">f4"),
        "loss_changes": np.array([min(node.gain, FLOAT32_MAX) for node in nodes], ">f4"),
        "sum_hessian": np.array([max(node.cover, 1e-30) for node in nodes], ">f4"),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_columns),
            "num_nodes": str(size),
            "size_leaf_vector": "1",
        },
    }
