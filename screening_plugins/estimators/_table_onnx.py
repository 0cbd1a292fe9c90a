"""Puts in front of an ONNX graph as much of a table's reading as a graph can hold."""

from typing import Any

import numpy as np

from screening_plugins._extras import require
from screening_plugins.data.files._cells import missing_numbers
from screening_plugins.data.files._formats import ColumnFormat
from screening_plugins.data.files._reader import TableReader


def _spellings(column: ColumnFormat) -> dict[str, str]:
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    codes = {case(text): column.code_of(case(text)) for text in column.categories for case in cases}
    return {"": column.blank or ""} | {text: column.categories[at] for text, at in codes.items() if at >= 0}


def _cleaning(column: ColumnFormat, reader: TableReader, clean: str) -> list[Any]:
    onnx, name = require("onnx"), column.name
    node = onnx.helper.make_node
    if column.kind == "category":
        spellings = _spellings(column)
        tables = {"keys_strings": [*spellings], "values_strings": [*spellings.values()], "default_string": ""}
        return [node("LabelEncoder", [name], [clean], domain="ai.onnx.ml", **tables)]
    nodes, markers = [], missing_numbers(name, reader.locale.missing) if column.kind == "number" else []
    for index, marker in enumerate(markers):
        value, gap, is_gap, result = (
            f"{clean} {index} {part}" for part in ("value", "gap", "is gap", "result")
        )
        nodes += [
            node("Constant", [], [value], value=onnx.numpy_helper.from_array(np.array(marker, float))),
            node("Constant", [], [gap], value=onnx.numpy_helper.from_array(np.array(np.nan))),
            node("Equal", [name, value], [is_gap]),
            node("Where", [is_gap, gap, name], [result]),
        ]
        name = result
    return nodes and [*nodes, node("Identity", [name], [clean])]


def with_reading(model: Any, reader: TableReader) -> Any:
    """Categories may then come in any of the usual letter cases, and the user's placeholders are gaps."""
    nodes, renamed = [], {}
    for column in reader.columns:
        clean = f"{column.name}\nas read"  # No column's name has a line break.
        if cleaning := _cleaning(column, reader, clean):
            nodes, renamed[column.name] = nodes + cleaning, clean
    for node in model.graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for node in reversed(nodes):
        model.graph.node.insert(0, node)
    return model
