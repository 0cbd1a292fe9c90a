"""A model, written in LightGBM's text format."""

from __future__ import annotations

import json
import re
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import lightgbm
import numpy as np

from screening_plugins.data import Schema
from screening_plugins.data._edges import FLOAT32_MAX
from screening_plugins.losses import Loss
from screening_plugins.trees import _host_inputs
from screening_plugins.trees._ensemble import Ensemble, Nodes
from screening_plugins.trees._guards import check_numbers, guarded
from screening_plugins.trees._host_inputs import ENCODE
from screening_plugins.trees._traits import LIGHTGBM_ZERO
from screening_plugins.trees._tree import LEAF

# Bits of a split's decision_type.
_CATEGORICAL, _DEFAULT_LEFT, _NAN_IS_MISSING = 1, 2, 8

_SCALED_ROWS = 10**9  # fits LightGBM's 32-bit counts


def export(model: Ensemble) -> Any:
    model, own_codes = _host_inputs.with_host_codes(model, "LightGBM")
    schema, loss, n_outputs = model.schema, model.loss.parts[0], model.loss.n_outputs
    codes = _host_inputs.host_codes(schema)
    _check(model)
    _host_inputs.ask_for_seconds(schema, "LightGBM")
    trees = _trees(model.flat_trees(), codes)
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
        "tree_sizes": map(len, trees),
    }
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
    if _host_inputs.text_columns(schema) or not schema.categories:  # LightGBM then checks the types itself
        return booster
    return guarded(booster, partial(check_numbers, schema, own_codes))


def _check(model: Ensemble) -> None:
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
    conditions = model.trees.conditions()
    refuse(
        schema,
        {c.column for c in conditions if abs(c.threshold) <= LIGHTGBM_ZERO} & set(model.traits.blurred),
        f"LightGBM reads numbers below 1e-35 as 0, and the model tells them apart in {{columns}}. {ENCODE}",
    )
    refuse(
        schema,
        schema.times if schema.labels is None else (),
        f"LightGBM would misread the times in {{columns}}. {ENCODE}",
    )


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


def _counts(trees: Nodes) -> np.ndarray:
    """LightGBM's SHAP needs whole, positive covers that add up. If a tree's are not whole, all are scaled."""
    roots, cover = trees.offsets[:-1], trees.cover
    whole = np.maximum.reduceat(abs(cover - np.maximum(cover.round(), 1)), roots) < 1e-3
    scale = np.where(whole, 1, _SCALED_ROWS / np.maximum(cover[roots], 1))
    counts = np.maximum((cover * trees.by_node(scale)).round(), 1).astype(np.int64)
    splits = np.flatnonzero(trees.test != LEAF)
    left = trees.left()[splits]
    while np.any((sums := counts[left] + counts[left + 1]) != counts[splits]):
        counts[splits] = sums
    return counts


def _words(values: np.ndarray, style: str = "%r") -> np.ndarray:
    """Each distinct value is printed once."""
    distinct, positions = np.unique(values, return_inverse=True)
    return np.array([style % value for value in distinct.tolist()], object)[positions]


def _trees(trees: Nodes, codes: dict[int, np.ndarray]) -> list[str]:
    conditions, is_split = trees.conditions(), trees.test != LEAF
    bitsets = [(0, "") if c.codes is None else _bitset(codes[c.column].take(c.codes)) for c in conditions]
    _host_inputs.check_set_bytes(trees.total([len(words) for _, words in bitsets]), "LightGBM")
    test, left = trees.test[is_split], trees.left()[is_split]
    has_set = np.array([c.codes is not None for c in conditions], bool)[test]
    # A tree's splits and leaves are numbered apart; a child that is a leaf is the complement of its number.
    n_splits, n_leaves = (np.append(0, np.cumsum(kind)) for kind in (is_split, ~is_split))
    roots = trees.by_node(trees.offsets[:-1])
    number = np.where(is_split, n_splits[:-1] - n_splits[roots], ~(n_leaves[:-1] - n_leaves[roots]))
    n_sets = np.append(0, np.cumsum(has_set))
    thresholds = _words(np.array([c.threshold for c in conditions]))[test]
    thresholds[has_set] = _words((n_sets[:-1] - n_sets[n_splits[roots[is_split]]])[has_set])
    directions = np.array([0 if c.if_missing else _DEFAULT_LEFT for c in conditions], int)[test]
    counts, covers = _words(_counts(trees)), _words(trees.cover.astype(np.float32), "%.7g")
    # As in LightGBM's own files, only leaves and thresholds have all their digits.
    of_splits = {
        "split_feature": _words(np.array([c.column for c in conditions]))[test],
        "split_gain": _words(np.minimum(trees.gain[is_split], FLOAT32_MAX), "%g"),
        "threshold": thresholds,
        "decision_type": _words(_NAN_IS_MISSING | np.where(has_set, _CATEGORICAL, directions)),
        "left_child": _words(number[left + has_set]),  # the members of a set go left
        "right_child": _words(number[left + ~has_set]),
        "internal_value": _words(trees.value[is_split], "%g"),
        "internal_weight": covers[is_split],
        "internal_count": counts[is_split],
    }
    of_leaves = {
        "leaf_value": _words(trees.value[~is_split]),
        "leaf_weight": covers[~is_split],
        "leaf_count": counts[~is_split],
    }
    lines = []  # for each field, its line in each tree
    for fields, before in (of_splits, n_splits), (of_leaves, n_leaves):
        bounds = list(pairwise(before[trees.offsets].tolist()))
        for name, words in ((name, words.tolist()) for name, words in fields.items()):
            lines.append([f"{name}={' '.join(words[start:stop])}\n" for start, stop in bounds])
    used = [bitsets[index] for index in test[has_set].tolist()]
    sets = (used[start:stop] for start, stop in pairwise(n_sets[n_splits[trees.offsets]].tolist()))
    sizes = np.diff(n_leaves[trees.offsets]).tolist()
    return [
        f"Tree={index}\nnum_leaves={size}\n{_set_lines(own)}{''.join(body)}is_linear=0\nshrinkage=1\n\n"
        for index, (size, own, *body) in enumerate(zip(sizes, sets, *lines, strict=True))
    ]


def _set_lines(bitsets: list[tuple[int, str]]) -> str:
    if not bitsets:
        return "num_cat=0\n"
    lengths, words = zip(*bitsets, strict=True)
    boundaries = accumulate(lengths, initial=0)
    return _lines({"num_cat": [len(words)], "cat_boundaries": boundaries, "cat_threshold": words})
