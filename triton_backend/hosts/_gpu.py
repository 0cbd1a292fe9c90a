"""What a host's callback may keep on the GPU that the host trains on."""

from typing import Any, NamedTuple

import torch

from triton_backend.hosts._bins import DeviceBins
from triton_backend.hosts._rows import GpuRows
from triton_backend.runtime._gpu import find_device


class Gpu(NamedTuple):
    device: torch.device

    @classmethod
    def find(cls, name: str) -> "Gpu | None":
        """None if the kernels cannot run on it."""
        try:
            return cls(find_device(name))
        except RuntimeError:
            return None

    def keep_rows(self, *arguments: Any) -> GpuRows:
        return GpuRows(self.device, *arguments)

    def keep_bins(self, *arguments: Any) -> DeviceBins:
        return DeviceBins(self.device, *arguments)

    def has_room_for(self, n_bytes: int) -> bool:
        """For what only saves time, which may take a quarter of the free memory."""
        return self.device.type != "cuda" or 4 * n_bytes <= torch.cuda.mem_get_info(self.device)[0]
