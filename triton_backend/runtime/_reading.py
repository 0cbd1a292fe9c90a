"""A table on the device, and its targets, labels and weights: the twins of the readers in `data`.

They return tensors. Whatever is faulty or unusual goes through the host's reader, so errors are worded once.
"""

import math
from typing import Any

import numpy as np
import torch

from screening_plugins import data
from screening_plugins.data._columns import as_levels, seen_categories
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._reading import declared_columns, is_on_device
from screening_plugins.data._targets import distinct_labels
from screening_plugins.losses import Loss
from triton_backend.runtime._gpu import explaining_memory
from triton_backend.runtime._transfer import as_floats, as_matrix, as_tensor, to_device

_SAMPLED_LABELS = 2**16  # which usually show every class, so that the rest need no sorting
_LABELS_AT_ONCE = 2**21  # torch keeps its scratch memory, and the fit cannot reuse its pieces


class DeviceReader:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    @explaining_memory()
    def read_table(self, X: Any, *, weights: torch.Tensor | None, categorical: Any) -> data.Table:
        """Of a categorical column, only the distinct values reach the host."""
        table = data.read_table(X)
        for index in sorted(declared_columns(categorical, table.schema)):
            values = as_floats(as_matrix(table, self.device)[:, index])
            counted = ~values.isnan() if weights is None else ~values.isnan() & (weights > 0)
            levels = as_levels(values[counted].unique().cpu().numpy())
            table.schema.categories[index] = seen_categories(levels, None)
        return table

    @explaining_memory()
    def read_targets(self, y: Any, n_rows: int) -> torch.Tensor:
        values = self._finite_vector(y, n_rows)
        return (to_device(data.read_targets(y, n_rows), self.device) if values is None else values).double()

    @explaining_memory()
    def read_weights(self, sample_weight: Any, n_rows: int) -> torch.Tensor | None:
        values = self._finite_vector(sample_weight, n_rows)
        if values is not None and (weights := values.double()).min() >= 0 and weights.any():
            return weights
        checked = data.read_weights(sample_weight, n_rows)
        return None if checked is None else to_device(checked, self.device)

    @explaining_memory()
    def read_labels(
        self, y: Any, n_rows: int, weights: torch.Tensor | None
    ) -> tuple[np.ndarray, torch.Tensor]:
        """The positions are float64, so that they serve as the targets without a copy."""
        distinct, codes = self._distinct(y, n_rows)
        counted = (
            None if weights is None else codes[weights > 0].bincount(minlength=len(distinct)).cpu().numpy()
        )
        classes, positions = data.read_labels(distinct, len(distinct), counted)
        return classes, to_device(positions, self.device).double().index_select(0, codes)

    @explaining_memory()
    def encode_labels(self, y: Any, n_rows: int, classes: np.ndarray) -> torch.Tensor:
        distinct, codes = self._distinct(y, n_rows)
        return to_device(data.encode_labels(distinct, len(distinct), classes), self.device)[codes]

    @explaining_memory()
    def weigh_classes(
        self, class_weight: Any, classes: np.ndarray, codes: torch.Tensor, weights: torch.Tensor | None
    ) -> torch.Tensor | None:
        if class_weight is None:
            return weights
        # One row for each class stands in for all of them.
        totals = (
            _class_totals(codes, weights, len(classes))
            if class_weight == "balanced"
            else np.ones(len(classes))
        )
        weighted: Any = data.weigh_classes(class_weight, classes, np.arange(len(classes)), totals)
        by_row = to_device(weighted / totals, self.device)[codes.long()]
        return by_row if weights is None else by_row * weights

    def _finite_vector(self, values: Any, n_rows: int) -> torch.Tensor | None:
        is_array = isinstance(values, torch.Tensor) or is_on_device(values)
        is_plain = type(values) is np.ndarray and values.dtype.kind in "bif" and values.itemsize <= 8
        if not (is_array or is_plain):
            return None
        if tuple(values.shape) != (n_rows,):
            return None
        vector = to_device(values, self.device)
        is_finite = not vector.is_floating_point() or math.isfinite(as_floats(vector).sum())
        return vector if is_finite and not vector.is_complex() else None

    def _distinct(self, y: Any, n_rows: int) -> tuple[np.ndarray, torch.Tensor]:
        labels = self._finite_vector(y, n_rows)
        if labels is None:
            distinct, codes = distinct_labels(y, n_rows)
            return distinct, to_device(codes, self.device)
        # Only the plain dtypes can be sorted and searched.
        keys = labels if labels.is_floating_point() or labels.is_signed() else labels.long()
        found = keys[:: len(keys) // _SAMPLED_LABELS + 1].unique()
        codes = torch.searchsorted(found, keys, out_int32=True)
        padded, parts = (
            torch.cat([found, found[-1:]]),
            zip(codes.split(_LABELS_AT_ONCE), keys.split(_LABELS_AT_ONCE), strict=True),
        )
        if len(keys) >= _SAMPLED_LABELS and not all(
            padded.index_select(0, some).equal(own) for some, own in parts
        ):
            found = torch.cat([some.unique() for some in keys.split(_LABELS_AT_ONCE)]).unique()
            codes = torch.searchsorted(found, keys, out_int32=True)
        return found.to(labels.dtype).cpu().numpy(), codes


def _class_totals(codes: torch.Tensor, weights: torch.Tensor | None, n_classes: int) -> np.ndarray:
    """A weighted `bincount` would add in an order that changes between runs."""
    if weights is None:
        return codes.int().bincount(minlength=n_classes).double().cpu().numpy()
    return torch.stack([(weights * (codes == code)).sum() for code in range(n_classes)]).cpu().numpy()


def on_host(rows: Dataset) -> Dataset:
    """For what only NumPy code can read."""
    parts: tuple[Any, Any] = rows.y, rows.weights
    y, weights = (as_tensor(part).cpu().numpy() if torch.is_tensor(part) else part for part in parts)
    return rows._replace(y=y, weights=weights)


def find_base_margin(train: Dataset, loss: Loss) -> np.ndarray:
    """If means decide the loss's best constant, targets on the device are reduced to those."""
    y: Any = train.y
    weights: Any = train.weights
    if torch.is_tensor(y) and train.offsets is None:
        if loss.couples_outputs:
            return loss.base_score(np.arange(loss.n_outputs), _class_totals(y, weights, loss.n_outputs))
        if loss.starts_from_mean:
            mean = y.mean() if weights is None else (y * weights).sum() / weights.sum()
            return loss.base_score(np.array([float(mean)]))
    return loss.base_score(*on_host(train)[1:4])
