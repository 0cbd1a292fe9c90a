"""A model as one ONNX graph in float64, from the user's own columns to its predictions."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from screening_plugins.data import Schema, Table
from screening_plugins.features._graph import Graph, Tensor
from screening_plugins.features._onnx_times import parsed_input
from screening_plugins.features._protocol import Column
from screening_plugins.trees._ensemble import Ensemble, Nodes
from screening_plugins.trees._host_inputs import check_set_bytes, refuse_columns
from screening_plugins.trees._tree import LEAF

_GREATER, _MEMBER = 3, 6  # TreeEnsemble's modes of a split
_TIMES = {"datetime": "seconds since 1970, in UTC", "duration": "seconds"}


def export(
    model: Ensemble,
    learned: Sequence[Column],
    clean: Callable[[int, Tensor], Tensor] = lambda _, given: given,
) -> Any:
    """`model` splits on its schema's columns, as `clean` leaves them, and on the `learned` ones after."""
    schema, graph = model.schema, Graph(model.schema.names)
    _check(model, learned)
    inputs = [clean(column, _input(graph, schema, column)) for column in range(schema.n_columns)]

    @cache
    def codes(column: int) -> Tensor:
        """From 1, with 0 for a missing or unseen category. No set of levels then meets NaN."""
        keys, values = _keys(schema, column), np.arange(len(schema.categories[column])) + 1
        # A missing value is listed too, as there must be some key.
        keys, values = np.append(keys, "" if keys.dtype == object else np.nan), np.append(values, 0)
        tables = {"keys_tensor": keys, "values_tensor": values, "default_tensor": values[-1:]}
        return graph.node("ai.onnx.ml.LabelEncoder", inputs[column], n_outputs=1, **tables)

    def feature(index: int) -> Tensor:
        if index < schema.n_columns:
            return graph.cast(codes(index), float) if schema.is_categorical(index) else inputs[index]
        column = learned[index - schema.n_columns]
        if len(column.sources) == 1 and schema.is_categorical(source := column.sources[0]):
            levels = np.arange(-1, len(schema.categories[source]))
            table = Table(schema, len(levels), stored=[levels] * schema.n_columns)
            return graph.node("Gather", column.values(table).astype(float), codes(source))
        with suppress(TypeError, AttributeError):
            return column.formula(inputs.__getitem__)  # type: ignore[attr-defined]
        raise ValueError(f"This model cannot be exported: ONNX cannot compute {column.name(schema)!r}.")

    trees = model.flat_trees()
    used = np.unique([0, *(condition.column for condition in trees.conditions())])
    matrix = graph.node("Concat", *map(feature, used.tolist()), axis=1)
    _add_outputs(graph, _margins(graph, matrix, used, trees, len(model.base_margin)), model)
    named = {
        "classes": [] if model.classes is None else model.classes.tolist(),
        "quantiles": model.loss.levels,
    }
    return graph.finished({name: json.dumps(values, default=str) for name, values in named.items() if values})


def _takes_text(schema: Schema, column: int) -> bool:
    """Sorted categories end with the text."""
    return schema.is_categorical(column) and all(
        isinstance(one, str) for one in schema.categories[column][-1:]
    )


def _keys(schema: Schema, column: int) -> np.ndarray:
    values = schema.categories[column]
    return (
        np.array(list(map(str, values)), object) if _takes_text(schema, column) else np.array(values, float)
    )


def _input(graph: Graph, schema: Schema, column: int) -> Tensor:
    if _takes_text(schema, column):
        return graph.input(schema.names[column], object, 'text; "" is missing')
    if column in schema.rendered & schema.times.keys():
        return parsed_input(graph, schema.names[column], schema.times[column], schema.day_first.get(column))
    unit = _TIMES.get(schema.times.get(column, ""), "a number")
    return graph.input(schema.names[column], float, f"{unit}; NaN is missing")


def _check(model: Ensemble, learned: Sequence[Column]) -> None:
    schema = model.schema
    nameless = [column for column, name in enumerate(schema.names) if not name]
    refuse_columns(
        schema, nameless, "an ONNX input needs a name, which {columns} is not. Rename it and refit."
    )
    read = {condition.column for condition in model.trees.conditions()}
    read.update(source for column in learned for source in column.sources)
    levels = {column: values for column, values in schema.categories.items() if column in read}
    refuse_columns(
        schema,
        [
            column
            for column, values in levels.items()
            if len(set(_keys(schema, column).tolist())) < len(values)
            or not (_takes_text(schema, column) or all(float(value) == value for value in values))
        ],
        "as doubles or as text, some categories of {columns} are like others. Make them text, and refit.",
    )
    refuse_columns(
        schema,
        [column for column, values in levels.items() if "" in values],
        'in ONNX "" is a missing value, but it is a category of {columns}. Replace it, and refit.',
    )


def _margins(graph: Graph, matrix: Tensor, used: np.ndarray, trees: Nodes, n_outputs: int) -> Tensor:
    """Shaped (n_rows, n_outputs). `matrix` holds the `used` columns."""
    roots, is_split, conditions = trees.offsets[:-1], trees.test != LEAF, trees.conditions()
    outputs, is_grown = np.arange(len(roots)) % n_outputs, is_split[roots]
    # TreeEnsemble has no tree without splits.
    constants = np.bincount(outputs, trees.value[roots] * ~is_grown)
    if not is_grown.any():
        return graph.node("Expand", constants, graph.node("Shape", graph.node("ReduceSum", matrix, [1])))
    is_leaf, test, left = ~is_split, trees.test[is_split], trees.left()[is_split]
    # onnxruntime 1.23 takes a root for a leaf if its children, a split and a leaf, have one number.
    # So leaves keep their places among all nodes, after one spare, and a split's number is always lower.
    number = np.where(is_split, np.cumsum(is_split) - 1, np.arange(len(is_split)) + 1)
    described = [(c.column, c.if_missing, c.codes is not None, c.threshold) for c in conditions]
    columns, if_missing, has_set, thresholds = np.array(described, float)[test].T
    members = [np.append(np.add(c.codes, 1), np.nan) if c.codes else np.zeros(0) for c in conditions]
    check_set_bytes(trees.total([one.nbytes for one in members]), "ONNX")
    sets = [members[index] for index in test[has_set > 0].tolist()]
    lists = {
        "tree_roots": number[roots[is_grown]],
        "nodes_featureids": np.searchsorted(used, columns),
        "nodes_missing_value_tracks_true": if_missing,
        "nodes_falsenodeids": number[left],
        "nodes_falseleafs": is_leaf[left],
        "nodes_truenodeids": number[left + 1],
        "nodes_trueleafs": is_leaf[left + 1],
        "leaf_targetids": np.append(0, trees.by_node(outputs)),
    }
    attributes: dict[str, Any] = {name: values.astype(np.int64).tolist() for name, values in lists.items()}
    attributes |= {"membership_values": np.concatenate(sets)} if sets else {}
    sums = graph.node(
        "ai.onnx.ml.TreeEnsemble",
        matrix,
        n_targets=n_outputs,
        nodes_modes=np.where(has_set, _MEMBER, _GREATER).astype(np.uint8),
        nodes_splits=np.where(has_set, 0, thresholds),
        leaf_weights=np.append(0, trees.value),
        **attributes,
    )
    return graph.node("Add", sums, constants)


def _add_outputs(graph: Graph, margins: Any, model: Ensemble) -> None:
    classes, n_outputs = model.classes, len(model.base_margin)
    if classes is None:
        if len(model.loss.levels) > 1:
            margins = graph.node("TopK", margins, np.array([n_outputs]), n_outputs=2, largest=0)
        predictions = np.exp(margins) if model.loss.has_log_link else margins
        graph.output("prediction", predictions, float, [n_outputs])
        return
    margins = graph.node("Mul", margins, [-0.5, 0.5]) if n_outputs == 1 else margins
    labels = np.array(classes.tolist())
    labels = labels if labels.dtype.kind in "bif" else np.array(list(map(str, classes)), object)
    likeliest = graph.node("ArgMax", margins, axis=1, keepdims=0)
    graph.output("label", graph.node("Gather", labels, likeliest), labels.dtype, [])
    graph.output("probabilities", graph.node("Softmax", margins), float, [len(classes)])
