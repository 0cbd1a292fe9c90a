"""The little that crosses the bus in each round. A call costs more than its bytes, so few are made."""

import numpy as np
import torch
import triton


class Mailbox:
    """Page-locked memory that grows as needed. The GPU must be done with it before it is used again."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        self._dtype, self._device, self._values = dtype, device, np.zeros(0)

    def reserve(self, size: int) -> tuple[torch.Tensor, np.ndarray]:
        """The same memory twice: for a kernel to write to, and for the host to read once that has ended."""
        if size > len(self._values):
            capacity = triton.next_power_of_2(int(size))
            self._pinned = torch.zeros(capacity, dtype=self._dtype, pin_memory=self._device.type == "cuda")
            self._values, self._copy = (
                self._pinned.numpy(),
                torch.empty_like(self._pinned, device=self._device),
            )
        return self._pinned, self._values[:size]

    def send(self, *parts: np.ndarray | list[int]) -> torch.Tensor:
        """A tensor on the GPU that begins with these vectors, end to end."""
        pinned, values = self.reserve(sum(map(len, parts)))
        np.concatenate(parts, out=values, casting="unsafe")
        return self._copy.copy_(pinned, non_blocking=True)
