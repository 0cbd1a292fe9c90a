"""Whatever comes with one value a row: targets, labels, weights and offsets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.exceptions import DataConversionWarning

from screening_plugins._extras import require
from screening_plugins._files import checked_value
from screening_plugins.data import _columns
from screening_plugins.data._reading import is_on_device
from screening_plugins.data._table import to_numpy


def read_targets(y: Any, n_rows: int) -> np.ndarray:
    """Regression targets as finite float64."""
    return _finite(_target_vector(y, n_rows), "y")


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Row weights as float64: finite, not negative and not all zero. Never write to the result."""
    if sample_weight is None:
        return None
    weights = on_host(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    weights = _finite(_one_a_row(weights, n_rows, "sample_weight"), "sample_weight")
    if weights.min() < 0:
        raise ValueError(
            f"sample_weight must not be negative, but is {weights.min()} in row {weights.argmin()}."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero in every row; at least one weight must be positive.")
    return weights


def read_offsets(offset: Any, n_rows: int, n_outputs: int, name: str = "offset") -> np.ndarray | None:
    """Margins to start from, given with one row a sample, as float64 of shape (n_outputs, n_rows)."""
    if offset is None:
        return None
    offsets = on_host(offset, name)
    expected = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
    if offsets.shape not in (expected, (n_rows, n_outputs)):
        raise ValueError(f"{name} must have shape {expected}, but has shape {offsets.shape}.")
    return np.ascontiguousarray(_finite(offsets.ravel(), name).reshape(n_rows, n_outputs).T)


def read_labels(y: Any, n_rows: int, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position in them.

    A class seen only at weight zero does not count; its rows get position 0.
    """
    classes, codes = distinct_labels(y, n_rows)
    if weights is not None:
        counted = np.bincount(codes, weights) > 0
        classes, codes = classes[counted], np.where(counted, np.cumsum(counted) - 1, 0)[codes]
    if len(classes) < 2:
        among = "" if weights is None else " among the rows of positive sample_weight"
        raise ValueError(f"y has only one class ({classes.tolist()[0]!r}){among}; a classifier needs two.")
    return classes, codes.astype(np.int32)


def encode_labels(y: Any, n_rows: int, classes: np.ndarray) -> np.ndarray:
    """Each row's position in the classes of an earlier fit."""
    distinct, codes = distinct_labels(y, n_rows)
    position = {label: index for index, label in enumerate(classes.tolist())}
    unseen = [label for label in distinct.tolist() if label not in position]
    if unseen:
        raise ValueError(f"y has labels that the training rows lack: {unseen[:10]}.")
    return np.array([position[label] for label in distinct.tolist()], np.int32)[codes]


def weigh_classes(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """Row weights times class weights. "balanced" gives every class the same total weight."""
    if class_weight is None:
        return weights
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        unknown = [label for label in class_weight if label not in labels]
        # A fold may lack a rare class, so unknown keys are an error only if they leave a class unweighted.
        if unknown and any(label not in class_weight for label in labels):
            raise ValueError(f"class_weight names {unknown}, but the classes are {labels}.")
        factors = _finite(np.array([class_weight.get(label, 1.0) for label in labels]), "class_weight")
        if factors.min() < 0 or np.count_nonzero(factors) < 2:
            raise ValueError(
                f"class_weight must be positive for two classes and never negative, not {class_weight}."
            )
    elif isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        factors = totals.mean() / totals
    else:
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}.")
    return factors[codes] if weights is None else factors[codes] * weights


def _are_intervals(labels: np.ndarray) -> bool:
    return hasattr(labels[0], "closed")


def classes_to_json(classes: np.ndarray) -> dict[str, Any]:
    if _are_intervals(classes):
        return {"dtype": "interval", "values": [[band.left, band.right, band.closed] for band in classes]}
    return {"dtype": "str" if classes.dtype.kind == "U" else classes.dtype.name, "values": classes.tolist()}


def classes_from_json(content: dict[str, Any]) -> np.ndarray:
    values = checked_value(content["values"], "classes", list)
    name = checked_value(content["dtype"], "the dtype of the classes", str)
    if name == "interval":
        labels, name = [require("pandas", "compare").Interval(*band) for band in values], "object"
    else:
        labels = [checked_value(label, "a class", str, int, float, bool) for label in values]
    if name not in ("str", "object") and np.dtype(name).kind not in "biuf":
        raise ValueError(f"classes cannot have dtype {name!r}")
    if len(set(labels)) != len(labels) or len(labels) < 2:
        raise ValueError("there must be at least two classes, all distinct")
    return np.array(labels, name)


def distinct_labels(y: Any, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """As `read_labels`, for a block of rows that may hold a single class."""
    labels = _target_vector(y, n_rows)
    raw = _columns.from_array(labels, "y")
    if isinstance(raw, _columns.Levels):
        if raw.codes.min() < 0:
            raise ValueError(f"y contains NaN or another missing label, first in row {raw.codes.argmin()}.")
        if len({isinstance(value, str) for value in raw.values}) > 1:
            raise ValueError("Unknown label type: y mixes text and numbers.")
        values = np.array(raw.values, object)
        if _are_intervals(
            labels
        ):  # as from `pandas.cut`: predictions must equal them, and their text would not
            values = labels[np.unique(raw.codes, return_index=True)[1]]
        classes, order = np.unique(values, return_inverse=True)
        return classes.astype(str if labels.dtype.kind == "U" else object), order[raw.codes]
    if raw.dtype.kind not in "biu" and (np.rint(_finite(raw, "y")) != raw).any():
        raise ValueError("Unknown label type: y is continuous. Use a regressor, or give class labels.")
    labels = np.array(labels.tolist()) if labels.dtype == object else labels
    # With np.unique, this would take as long as a whole fit on a GPU.
    ordered = np.sort(labels)
    classes = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
    codes = labels == classes[1] if len(classes) == 2 else np.searchsorted(classes, labels)
    return classes, codes.astype(np.intp, copy=False)


def on_host(values: Any, name: str) -> np.ndarray:
    if scipy.sparse.issparse(values):
        raise TypeError(f"{name} must be dense, but is sparse.")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Drop those rows.")
    return to_numpy(values) if is_on_device(values) else np.asarray(values)


def _target_vector(y: Any, n_rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    values = on_host(y, "y")
    if (
        values.dtype.kind == "U"
        and isinstance(y, list | tuple)
        and not all(isinstance(item, str) for item in y)
    ):
        # NumPy would turn a NaN among text into the label "nan".
        values = np.array(y, dtype=object)
    if values.shape == (n_rows, 1):
        message = "A column-vector y was passed when a 1d array was expected. It is read as y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
        values = values.ravel()
    return _one_a_row(values, n_rows, "y")


def _one_a_row(values: np.ndarray, n_rows: int, name: str) -> np.ndarray:
    if values.ndim != 1:
        raise ValueError(f"{name} should be a 1d array with one value a row, but has shape {values.shape}.")
    if len(values) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows, {name} has {len(values)}."
        )
    return values


def _finite(values: np.ndarray, name: str) -> np.ndarray:
    raw = _columns.from_array(values, name)
    if isinstance(raw, _columns.Levels) or _columns.time_kind(raw):
        raise ValueError(f"{name} must hold numbers, but holds values such as {values[0]!r}.")
    numbers = np.ascontiguousarray(raw, np.float64)
    finite = np.isfinite(numbers)
    if not finite.all():
        position = finite.argmin()
        fault = "NaN" if np.isnan(numbers[position]) else "infinity"
        raise ValueError(f"Input {name} contains {fault}, first at position {position}.")
    return numbers
