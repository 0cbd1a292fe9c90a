"""What a host's callback may keep on the card that the host trains on."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from triton_backend.hosts._bins import DeviceBins
from triton_backend.hosts._rows import CardRows
from triton_backend.runtime._card import find_device


class Card(NamedTuple):
    device: torch.device

    @classmethod
    def find(cls, name: str) -> "Card | None":
        """None if the kernels cannot run on it."""
        try:
            return cls(find_device(name))
        except RuntimeError:
            return None

    def keep_rows(self, *arguments: Any) -> CardRows:
        return CardRows(self.device, *arguments)

    def keep_bins(
        self, numbers: Iterable[tuple[np.ndarray, int]], base: int, least: int, shape: tuple[int, int]
    ) -> DeviceBins | None:
        """None if, at two bytes each, they would take over a quarter of the free memory."""
        fits = self.device.type != "cuda" or 8 * math.prod(shape) <= torch.cuda.mem_get_info(self.device)[0]
        return DeviceBins(numbers, base, least, shape, self.device) if fits else None
