"""Some rows' targets and weights on the device, with the loss that scores them."""

from functools import cached_property

import numpy as np
import torch

from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Loss
from triton_backend.runtime._transfer import to_device

LOSS_PARTS = 256  # a total loss is left in this many parts


class Targets:
    def __init__(self, data: Dataset, loss: Loss, device: torch.device) -> None:
        self.loss, y = loss, to_device(data.y, device)
        self.y = y.reshape(len(y), -1).T.contiguous().expand(loss.n_outputs, -1)
        self.weights = y.new_empty(0) if data.weights is None else to_device(data.weights, device)
        self.total_weight = len(y) if data.weights is None else float(self.weights.sum())
        constants = [
            (one.parameter, one.scale_factor / self.total_weight, one.most_scale) for one in loss.parts
        ]
        self.constants = to_device(np.array(constants, np.float64), device).expand(loss.n_outputs, -1)

    @cached_property
    def as_bytes(self) -> tuple[torch.Tensor, torch.Tensor]:
        """`y` as uint8, and whether that is exact, as for labels and small counts: a round reads less."""
        distinct = self.y[: len(self.y) if self.y.stride(0) else 1]
        narrow = distinct.to(torch.uint8)
        return narrow, (narrow == distinct).all().view(torch.uint8)

    def empty_totals(self, n_slots: int) -> torch.Tensor:
        """For `evaluate_loss` to fill, a slot a round."""
        n_losses = len(self.loss.parts)
        return self.y.new_zeros(n_slots, n_losses, max(LOSS_PARTS // n_losses, 1))

    def mean_losses(self, totals: np.ndarray) -> np.ndarray:
        return totals.sum(axis=2) @ self.loss.shares / self.total_weight
