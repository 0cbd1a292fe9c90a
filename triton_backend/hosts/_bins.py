"""A host's training matrix as bins on the GPU, and the walk of its rows down a round's trees."""

from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
import triton

from screening_plugins.hosts._forest import RoundTrees
from screening_plugins.trees._tree import LEAF
from triton_backend.hosts._kernels import BLOCK, host_walk_kernel
from triton_backend.hosts._mailbox import Mailbox
from triton_backend.runtime._gpu import working_on
from triton_backend.runtime._launch import Launch
from triton_backend.runtime._transfer import to_device


class DeviceBins:
    """`shape` is (n_features, n_rows). `numbers` have the bins as their digits, once `least` is taken off."""

    def __init__(
        self,
        device: torch.device,
        numbers: Iterable[tuple[np.ndarray, int]],
        base: int,
        least: int,
        shape: tuple[int, int],
    ) -> None:
        self._trees = Mailbox(torch.int32, device)
        with working_on(device):
            self._bins = torch.empty(shape, dtype=torch.int16, device=device)
            rows = iter(self._bins)
            for values, n_digits in numbers:
                rest = to_device(values, device).int() - least
                for row in islice(rows, n_digits):
                    row[:], rest = rest % base, rest // base

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._bins[:, to_device(rows, self._bins.device)].T.contiguous().cpu().numpy()

    def walk(self, forest: RoundTrees, features: np.ndarray, sets: np.ndarray) -> torch.Tensor:
        """The leaves. `features` has an entry a node, and `sets` a row a split: the bins that go right."""
        n_rows, words = self._bins.shape[1], np.packbits(sets, axis=1, bitorder="little").view(np.int32)
        set_numbers = np.cumsum(forest.children[0] != LEAF) - 1
        with working_on(self._bins.device):
            trees = self._trees.send(
                features, *forest.children, set_numbers, forest.starts[:-1], words.ravel()
            )
            leaves = trees.new_empty((forest.n_trees, n_rows))
            arguments = self._bins, trees, leaves, n_rows, len(features), words.shape[1]
            Launch(host_walk_kernel, (triton.cdiv(n_rows, BLOCK), forest.n_trees, 1), arguments).run()
        return leaves
