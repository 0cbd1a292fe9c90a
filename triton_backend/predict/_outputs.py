"""What the estimators predict for rows on the GPU. It stays there, in the library that the rows came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from screening_plugins.data._table import Table
from screening_plugins.features._category_encoding import CategoryEncoding
from screening_plugins.features._protocol import Column
from screening_plugins.losses import Loss
from screening_plugins.losses._log_link import MAX_EXPONENT
from triton_backend.runtime._transfer import as_floats, as_tensor, category_codes, to_device


class DeviceMargins:
    """`margins` is (n_outputs, n_rows). Results have a row for each row, as on the host."""

    def __init__(self, margins: torch.Tensor, table: Table) -> None:
        self.margins, self._like = margins, table.device

    def decisions(self) -> Any:
        return self._by_row(self.margins)

    def predictions(self, link: Loss) -> Any:
        if link.levels:
            return self._give(self.margins.sort(0).values.T)
        values = self.margins
        if link.has_log_link:
            values = values.clamp(-MAX_EXPONENT, MAX_EXPONENT).exp()
        return self._by_row(values)

    def probabilities(self) -> Any:
        if len(self.margins) > 1:
            return self._give(self.margins.T.softmax(1))
        return self._give(torch.stack([-self.margins[0], self.margins[0]], 1).sigmoid())

    def likeliest(self, classes: np.ndarray) -> Any:
        """Text has no place on a GPU, so such labels come as a NumPy array."""
        codes = (self.margins[0] > 0).long() if len(self.margins) == 1 else self.margins.argmax(0)
        if classes.dtype.kind not in "bif" and classes.dtype != np.uint8:
            return classes[codes.cpu().numpy()]
        return self._give(to_device(classes, codes.device)[codes])

    def _by_row(self, values: torch.Tensor) -> Any:
        return self._give(values[0] if len(values) == 1 else values.T)

    def _give(self, values: torch.Tensor) -> Any:
        if isinstance(self._like, torch.Tensor):
            return values
        import cupy

        return cupy.from_dlpack(values)


def with_features(
    table: Table, learned: Sequence[Column], copies: Sequence[int], device: torch.device
) -> Table:
    """The table, the learned columns, and those that a warm start gave a second set of bins."""
    columns = [
        to_device(np.append(one.by_code, one.default), device)[category_codes(table, one.column, device)]
        if isinstance(one, CategoryEncoding)
        else one.values(table)
        for one in learned
    ]
    for column in copies:
        is_coded = table.schema.is_categorical(column)
        values = category_codes(table, column, device) if is_coded else as_tensor(table.device)[:, column]
        columns.append(as_floats(values))
    names = [*(one.name(table.schema) for one in learned), *(table.schema.names[column] for column in copies)]
    return table.with_columns(names, columns)
