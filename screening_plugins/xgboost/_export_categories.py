"""The table by which an exported XGBoost model recodes a frame's categories to its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import xgboost
from narwhals.dependencies import is_pandas_dataframe

from screening_plugins.data import Schema
from screening_plugins.trees import _host_inputs
from screening_plugins.trees._guards import refuse_rows
from screening_plugins.xgboost._host import RELEASE

_INT64_CATEGORIES = 15
_INT64 = np.iinfo(np.int64)
_LAST_TEXT = "\x7f" * 4


def category_table(schema: Schema, *, padded: bool) -> dict[str, list[Any]]:
    """Decoys lengthen the table, and XGBoost trains on only from one as long as the frame's."""
    if _host_inputs.values_are_codes(schema) or not schema.categories:
        return {"enc": [], "feature_segments": [], "sorted_idx": []}
    categories = _host_inputs.host_categories(schema)
    _host_inputs.refuse_columns(
        schema,
        [column for column, values in categories.items() if RELEASE < (3, 4) and not _are_ascii(values)],
        "XGBoost before 3.4 garbles categories that are not ASCII, as some of {columns} are. Upgrade it. Or: "
        + _host_inputs.ENCODE,
    )
    encodings, segments, order = [], [0], []
    # Before 3.5, XGBoost stores and orders the bytes of text as signed.
    field, byte = ("values", np.int8) if RELEASE < (3, 5) else ("utf8_bytes", np.uint8)
    for column in range(schema.n_columns):
        keys: Sequence[Any] = categories.get(column, ())
        are_numbers = bool(keys) and all(type(key) is int for key in keys)
        keys = _with_decoys(keys) if padded and RELEASE < (3, 3) and keys else keys
        if are_numbers:
            encodings.append({"type": _INT64_CATEGORIES, "values": keys})
        else:
            keys = [np.frombuffer(text.encode(), byte).tolist() for text in keys]
            offsets = list(accumulate(map(len, keys), initial=0)) if keys else []
            encodings.append({"offsets": offsets, field: [value for key in keys for value in key]})
        order += sorted(range(len(keys)), key=keys.__getitem__)
        segments.append(len(order))
    return {"enc": encodings, "feature_segments": segments, "sorted_idx": order}


def check_categories(schema: Schema, is_strict: bool, rows: Any) -> None:
    """Before 3.4, XGBoost takes pandas' characters for bytes, so one accent shifts every later category.

    `is_strict` refuses every unseen category, for a table without decoys.
    """
    known, listed = _host_inputs.host_categories(schema), _listed(rows)
    unseen = {j: set(listed[j]).difference(known[j], [None]) for j in known.keys() & listed.keys()}
    refuse_rows(
        schema,
        [column for column, values in unseen.items() if values and (is_strict or not _are_ascii(values))],
        "this XGBoost would take unseen categories of {columns} for others. Remove them from the column's "
        "type, or use XGBoost 3.4 or later.",
    )


def _are_ascii(values: Iterable[Any]) -> bool:
    return "".join(map(str, values)).isascii()


def _listed(rows: Any) -> dict[int, list[Any]]:
    if isinstance(rows, xgboost.DMatrix) and find_spec("pyarrow"):
        arrays = [array for _, array in rows.get_categories(export_to_arrow=True).to_arrow() or ()]
        # Shifted text need not be UTF-8 any more.
        return {
            column: [text.decode("latin-1") for text in array.view("binary").to_pylist()]
            if array.type == "string"
            else array.to_pylist()
            for column, array in enumerate(arrays)
            if array is not None
        }
    if is_pandas_dataframe(rows):
        return {j: one.categories.tolist() for j, one in enumerate(rows.dtypes) if one == "category"}
    if isinstance(frame := nw.from_native(rows, eager_only=True, pass_through=True), nw.DataFrame):
        columns = enumerate(frame.iter_columns())
        return {j: one.unique().to_list() for j, one in columns if one.dtype in (nw.Categorical, nw.Enum)}
    return {}


def _with_decoys(keys: Sequence[Any]) -> list[Any]:
    """XGBoost 3.2 takes an unseen category for the next in sorted order (dmlc/xgboost#12189).

    So each category gets a decoy just below it. No split names a decoy, so it goes with the missing values.
    """
    decoys: list[Any]
    if isinstance(keys[0], int):
        decoys = [max(key - 1, _INT64.min) for key in keys] + [_INT64.max]
    else:
        decoys = [key[:-1] + (chr(ord(key[-1]) - 1) + _LAST_TEXT if key[-1:] > "\0" else "") for key in keys]
        decoys.append(_LAST_TEXT)
    return list(dict.fromkeys([*keys, *decoys]))
