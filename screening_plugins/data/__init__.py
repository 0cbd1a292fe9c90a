"""Internal: any frame or matrix to checked columns, and columns to bins."""

from screening_plugins.data._reading import count_rows, read_like, read_table, record_features
from screening_plugins.data._schema import Schema
from screening_plugins.data._table import Table
from screening_plugins.data._targets import (
    classes_from_json,
    classes_to_json,
    encode_labels,
    read_labels,
    read_offsets,
    read_targets,
    read_weights,
    weigh_classes,
)

__all__ = [
    "Schema",
    "Table",
    "classes_from_json",
    "classes_to_json",
    "count_rows",
    "encode_labels",
    "read_labels",
    "read_like",
    "read_offsets",
    "read_table",
    "read_targets",
    "read_weights",
    "record_features",
    "weigh_classes",
]
