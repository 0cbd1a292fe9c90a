"""A model, written in XGBoost's binary JSON format."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import xgboost

from screening_plugins.data import Schema
from screening_plugins.data._edges import FLOAT32_MAX, narrowed
from screening_plugins.trees import _host_inputs
from screening_plugins.trees._ensemble import Ensemble, Nodes
from screening_plugins.trees._forest import breadth_first_links
from screening_plugins.trees._guards import check_numbers, guarded
from screening_plugins.trees._host_inputs import ENCODE
from screening_plugins.trees._tree import LEAF
from screening_plugins.xgboost._export_categories import category_table, check_categories
from screening_plugins.xgboost._host import RELEASE
from screening_plugins.xgboost._trees import new_tree
from screening_plugins.xgboost._ubjson import encode

_RESOLUTION = 1e-3  # of an output's range, which a float32 step at its constant must not exceed


def export(model: Ensemble) -> Any:
    model, own_codes = _host_inputs.with_host_codes(_checked(model), "XGBoost")
    schema = model.schema
    _host_inputs.ask_for_seconds(schema, "XGBoost")
    trees, codes, n_outputs = model.flat_trees(), _host_inputs.host_codes(schema), model.loss.n_outputs
    _check_values(trees, model.base_margin)
    n_trees = len(trees.offsets) - 1
    forest = {
        "cats": category_table(schema, padded=not model.is_init_model),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(n_trees)},
        "iteration_indptr": list(range(0, n_trees + 1, n_outputs)),
        "tree_info": [index % n_outputs for index in range(n_trees)],
        "trees": _trees(trees, codes, schema.n_columns),
    }
    learner = {
        "attributes": {},
        "gradient_booster": {"name": "gbtree", "model": forest},
        **_features(schema),
        **_objective(model),
    }
    booster = xgboost.Booster(model_file=bytearray(encode({"learner": learner, "version": [3, 2, 0]})))
    has_numbers_alone = bool(schema.categories) and not _host_inputs.text_columns(schema)
    may_confuse = bool(schema.categories) and RELEASE < (3, 4) and not _host_inputs.values_are_codes(schema)

    def check(rows: Any) -> None:
        if may_confuse:
            check_categories(schema, model.is_init_model, rows)
        if has_numbers_alone:
            is_packed = own_codes and isinstance(rows, xgboost.DMatrix)
            check_numbers(schema, own_codes, rows.get_data() if is_packed else rows)

    return guarded(booster, check) if may_confuse or has_numbers_alone else booster


def _checked(model: Ensemble) -> Ensemble:
    """The model as XGBoost must have it to read the training table's kind of input, or a ValueError."""
    schema, refuse = model.schema, _host_inputs.refuse_columns
    _host_inputs.check_float32(model, "XGBoost", ENCODE)
    if model.traits.stored_missing:
        raise ValueError(
            "This model cannot be exported exactly: XGBoost reads the absent entries of a sparse matrix as "
            "missing, but the model tells zero from NaN. Use to_lightgbm(), or export with encoded=True for "
            "dense input."
        )
    # XGBoost compares the columns' types only if both the model and the input have categories.
    if not any(schema.categories.values()):
        refuse(schema, schema.rendered, f"XGBoost would misread the times as text in {{columns}}. {ENCODE}")
    untyped = _host_inputs.untyped_columns(schema) - schema.rendered
    refuse(
        schema, untyped, f"XGBoost needs the categories of {{columns}} to be all text or all whole. {ENCODE}"
    )
    model = model.for_float32()
    return model.with_missing_as_zero() if model.traits.sparse else model


def _check_values(trees: Nodes, base_margin: np.ndarray) -> None:
    if np.abs(trees.value).max() > FLOAT32_MAX:
        raise ValueError(
            "This model's outputs are beyond XGBoost's float32. Use to_lightgbm(), or rescale y."
        )
    highest, lowest = (
        extreme.reduceat(trees.value, trees.offsets[:-1]) for extreme in (np.maximum, np.minimum)
    )
    spreads = np.reshape(highest - lowest, (-1, len(base_margin))).sum(axis=0)
    if np.any((spreads > 0) & (spreads * _RESOLUTION < np.spacing(np.abs(base_margin).astype(np.float32)))):
        raise ValueError(
            "This model cannot be exported exactly: XGBoost adds outputs in float32, which loses the effects "
            "beside the large constant. Use to_lightgbm(), or subtract a constant from y and refit."
        )


def _objective(model: Ensemble) -> dict[str, Any]:
    loss, n_outputs = model.loss.parts[0], model.loss.n_outputs
    name, group, parameter = loss.hosts.xgboost
    # The score that means a margin of zero. That of softmax is itself a margin.
    base_score = 0.0 if loss.n_outputs > 1 else loss.inverse_link(np.zeros((1, 1))).item()
    value = {
        "num_class": n_outputs,
        "max_delta_step": 0.7,
        "lambdarank_pair_method": "topk",
        "quantile_alpha": [part.parameter for part in model.loss.parts],
    }.get(parameter, loss.parameter)
    return {
        "objective": {"name": name, group: {parameter: str(value)}},
        "learner_model_param": {
            "base_score": json.dumps([base_score] * n_outputs),
            "boost_from_average": "0",
            "num_class": str(n_outputs if loss.n_outputs > 1 else 0),
            "num_feature": str(model.schema.n_columns),
            "num_target": str(n_outputs // loss.n_outputs),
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


def _trees(trees: Nodes, codes: dict[int, np.ndarray], n_columns: int) -> list[dict[str, Any]]:
    conditions, test = trees.conditions(), trees.test
    members = [
        np.sort(codes[c.column].take(c.codes)) if c.codes else np.zeros(0, np.int32) for c in conditions
    ]
    # A set is kept twice: as a list in the file, and as bits in memory.
    _host_inputs.check_set_bytes(
        trees.total([one.nbytes + int(one[-1]) // 8 if len(one) else 0 for one in members]), "XGBoost"
    )
    # The last row is a leaf's.
    described = [(c.column, not c.if_missing, c.codes is not None, c.threshold) for c in conditions]
    columns, default_left, has_set, thresholds = np.array([*described, (0, 0, 0, 0)], float)[test].T
    # XGBoost goes left on x < cut, and we on x <= threshold.
    cuts = np.where(test == LEAF, trees.value, np.nextafter(narrowed(thresholds), np.float32(np.inf)))
    left = breadth_first_links(test != LEAF, trees.offsets)
    gains, covers = np.minimum(trees.gain, FLOAT32_MAX), np.maximum(trees.cover, 1e-30)

    def tree(nodes: slice) -> dict[str, Any]:
        sets = {place: members[test[nodes.start + place]] for place in has_set[nodes].nonzero()[0].tolist()}
        statistics = trees.value[nodes], gains[nodes], covers[nodes]
        return new_tree(
            left[nodes], columns[nodes], cuts[nodes], default_left[nodes], n_columns, sets, statistics
        )

    return [{"id": index} | tree(nodes) for index, nodes in enumerate(trees.slices())]
