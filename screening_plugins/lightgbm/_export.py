"""A model, written in LightGBM's text format."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

from screening_plugins._extras import require
from screening_plugins.data import Schema
from screening_plugins.data._edges import FLOAT32_MAX
from screening_plugins.losses import Loss
from screening_plugins.trees import _host_inputs
from screening_plugins.trees._ensemble import Codes, Ensemble, FlatNode
from screening_plugins.trees._host_inputs import ENCODE
from screening_plugins.trees._traits import LIGHTGBM_ZERO

# Bits of a split's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _NAN_IS_MISSING = 1, 2, 8

_SCALED_ROWS = 10**9  # fits LightGBM's 32-bit counts


def export(model: Ensemble) -> Any:
    lightgbm, schema, n_outputs = require("lightgbm"), model.schema, model.loss.n_outputs
    codes, loss, flat_trees = _host_inputs.host_codes(schema), model.loss.parts[0], model.flat_trees()
    _check(model, flat_trees)
    # LightGBM has several outputs only for classes, or with no objective and so no link.
    objective = "custom" if loss.n_outputs < n_outputs else loss.hosts.lightgbm[0].format(n_outputs=n_outputs)
    header = {
        "version": ["v4"],
        "num_class": [n_outputs],
        "num_tree_per_iteration": [n_outputs],
        "label_index": [0],
        "max_feature_idx": [schema.n_columns - 1],
        "objective": [objective],
        "feature_names": _names(schema),
        "feature_infos": [
            ":".join(map(str, [-1, *codes[column]])) if column in codes else "[-1e308:1e308]"
            for column in range(schema.n_columns)
        ],
    }
    bitset = cache(lambda column, members: _bitset(codes[column].take(members)))
    _host_inputs.check_set_bytes(
        sum(len(bitset(*one)[1]) for one in _host_inputs.level_sets(flat_trees)), "LightGBM"
    )
    trees = [f"Tree={index}\n{_lines(_tree(nodes, bitset))}\n" for index, nodes in enumerate(flat_trees)]
    # LightGBM recodes a pandas frame's categorical columns, in order, to these lists.
    in_order = list(_host_inputs.host_categories(schema).values())
    categories = json.dumps(None if _host_inputs.values_are_codes(schema) else in_order)
    parameters = _parameters(objective, loss, n_outputs)
    listed = "".join(f"[{name}: {value}]\n" for name, value in parameters.items())
    booster = lightgbm.Booster(
        model_str=f"tree\n{_lines(header)}\n{''.join(trees)}end of trees\n\n"
        f"parameters:\n{listed}\nend of parameters\n\npandas_categorical:{categories}\n"
    )
    booster.params.update(parameters)  # LightGBM 4.6 reads them only from a file
    return booster


def _check(model: Ensemble, trees: list[list[FlatNode]]) -> None:
    schema, refuse = model.schema, _host_inputs.refuse_columns
    if model.loss.is_stacked and model.loss.has_log_link:
        raise ValueError(
            "This model cannot be exported exactly: LightGBM has no log link for several targets. Use "
            "to_xgboost(), or fit a model for each target."
        )
    refuse(
        schema,
        model.traits.blurred if model.traits.integers else (),
        "LightGBM reads a matrix of integers as float32, which cannot tell apart some values of {columns} "
        f"that the model does. {ENCODE}",
    )
    conditions = (node.condition for nodes in trees for node in nodes if node.condition)
    refuse(
        schema,
        {c.column for c in conditions if abs(c.threshold) <= LIGHTGBM_ZERO} & set(model.traits.blurred),
        f"LightGBM reads numbers below 1e-35 as 0, and the model tells them apart in {{columns}}. {ENCODE}",
    )
    refuse(
        schema,
        schema.rendered - schema.times.keys(),
        f"LightGBM would miss the categories of {{columns}}, which are not text or numbers. {ENCODE}",
    )
    refuse(
        schema,
        schema.times if schema.labels is None else (),
        f"LightGBM would misread the times in {{columns}}. {ENCODE}",
    )
    _host_inputs.check_numbered_categories(schema, "LightGBM")
    _host_inputs.check_conversions(schema, "LightGBM", set())


def _parameters(objective: str, loss: Loss, n_outputs: int) -> dict[str, Any]:
    """`refit` and the shap package read the objective here, and not in the header."""
    parameters: dict[str, Any] = {"objective": objective.split()[0], "num_class": n_outputs}
    if name := loss.hosts.lightgbm[1]:
        parameters[name] = loss.parameter
    return parameters


def _names(schema: Schema) -> list[str]:
    """With "_" for each character that LightGBM refuses, and more of them until the name is distinct."""
    if not schema.named:
        return [f"Column_{column}" for column in range(schema.n_columns)]
    names, taken = [], set(schema.names)
    for given in schema.names:
        name = re.sub(r'[\s",:\[\]{}\0]', "_", given) or "_"
        while name != given and name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def _lines(fields: dict[str, Any]) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())


def _bitset(members: np.ndarray) -> tuple[int, str]:
    """Its length in words, and the words as text."""
    bits = np.zeros(members.max(initial=0) // 32 * 32 + 32, bool)
    bits[members] = True
    words = np.packbits(bits, bitorder="little").view("<u4").tolist()
    return len(words), " ".join(map(str, words))


def _counts(nodes: list[FlatNode]) -> list[int]:
    """LightGBM's SHAP needs whole, positive covers that add up. If ours are not whole, all are scaled."""
    whole = all(abs(node.cover - max(round(node.cover), 1)) < 1e-3 for node in nodes)
    scale = 1 if whole or not nodes[0].cover else _SCALED_ROWS / nodes[0].cover
    counts = [max(round(node.cover * scale), 1) for node in nodes]
    for place, node in reversed(list(enumerate(nodes))):
        if node.condition:
            counts[place] = counts[node.no] + counts[node.no + 1]
    return counts


def _tree(nodes: list[FlatNode], bitset: Callable[[int, Codes], tuple[int, str]]) -> dict[str, Any]:
    splits = {place: node.condition for place, node in enumerate(nodes) if node.condition}
    leaves = [place for place in range(len(nodes)) if place not in splits]
    # Splits and leaves are numbered apart; a child that is a leaf is the complement of its number.
    number = {place: rank for rank, place in enumerate(splits)} | {p: ~rank for rank, p in enumerate(leaves)}
    thresholds, decisions, left, right = [], [], [], []
    bitsets: list[tuple[int, str]] = []
    for place, condition in splits.items():
        no, yes = number[nodes[place].no], number[nodes[place].no + 1]
        if condition.codes is None:
            thresholds.append(condition.threshold)
            decisions.append(_NAN_IS_MISSING | (0 if condition.if_missing else _DEFAULT_LEFT))
        else:
            thresholds.append(len(bitsets))
            decisions.append(_NAN_IS_MISSING | _CATEGORICAL)
            bitsets.append(bitset(condition.column, condition.codes))
        left.append(no if condition.codes is None else yes)
        right.append(yes if condition.codes is None else no)
    fields: dict[str, Any] = {
        "num_leaves": [len(leaves)],
        "num_cat": [len(bitsets)],
        "split_feature": [condition.column for condition in splits.values()],
        "split_gain": [min(nodes[place].gain, FLOAT32_MAX) for place in splits],
        "threshold": thresholds,
        "decision_type": decisions,
        "left_child": left,
        "right_child": right,
    }
    counts = _counts(nodes)
    for kind, places in (("leaf", leaves), ("internal", splits)):
        fields[f"{kind}_value"] = [nodes[place].value for place in places]
        fields[f"{kind}_weight"] = [nodes[place].cover for place in places]
        fields[f"{kind}_count"] = [counts[place] for place in places]
    if bitsets:
        lengths, fields["cat_threshold"] = zip(*bitsets, strict=True)
        fields["cat_boundaries"] = accumulate(lengths, initial=0)
    return fields | {"is_linear": [0], "shrinkage": [1]}
