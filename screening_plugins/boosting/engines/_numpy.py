"""The plain engine. It is slow, and it is the specification that the others are tested against."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from screening_plugins._sampling import draw, in_bag, round_key
from screening_plugins.boosting.engines._numpy_grower import Grower
from screening_plugins.boosting.engines._protocol import Batch, Job, find_base_margin
from screening_plugins.data._bins import apply_bins, find_bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._table import Table
from screening_plugins.losses import Loss
from screening_plugins.trees._forest import Forest, Trees


def add_trees(trees: Trees, binned: np.ndarray, margins: np.ndarray) -> None:
    for index in range(len(trees)):
        tree, first = trees.topology(index), trees.offsets[index]
        at = np.zeros(binned.shape[1], np.int32)
        for node in tree.splits:
            rows = np.flatnonzero(at == node)
            goes_left = trees.bins_going_left(first + node)[binned[trees.feature[first + node], rows]]
            at[rows] = np.where(goes_left, tree.left[node], tree.right[node])
        margins[index % len(margins)] += trees.value[first + at]


class NumpySession:
    def __init__(self, job: Job) -> None:
        self.job, self.round_index = job, job.first_round
        datasets = [job.train, *job.evaluations]
        self.binned = [apply_bins(job.bins, data.own_table()) for data in datasets]
        self.margins = [data.start_margins(job.base_margin) for data in datasets]

    def run(self, n_rounds: int) -> Batch:
        """One round, however many are allowed."""
        job, seed, train = self.job, self.job.settings.seed, self.job.train
        bag = in_bag(seed, self.round_index, np.arange(len(train.y)), job.settings.subsample)
        # The rows' draws count up from 0, so the trees' keys count down from the top.
        keys = draw(round_key(seed, self.round_index), 2**32 - 1 - np.arange(job.loss.n_outputs))
        outputs = zip(*job.loss.gradients(self.margins[0], train.y, train.weights), strict=True)
        grown = [
            Grower(job, self.binned[0], derivatives, bag, int(key)).grow()
            for derivatives, key in zip(outputs, keys, strict=True)
        ]
        trees = Trees.join([one.tree for one in grown])
        for binned, margins in zip(self.binned, self.margins, strict=True):
            add_trees(trees, binned, margins)

        self.round_index += 1
        proposed, kept, n_passing, n_candidates = np.sum([one[1:] for one in grown], axis=0)
        losses = [
            job.loss.mean(margins, data.y, data.weights)
            for margins, data in zip(self.margins[1:], job.evaluations, strict=True)
        ]
        accept_rate = np.array([n_passing / max(n_candidates, 1)])
        return Batch(trees, np.array([proposed]), np.array([kept]), accept_rate, np.array([losses]))


class NumpyEngine:
    runs_ahead = False
    find_base_margin = staticmethod(find_base_margin)
    find_bins = staticmethod(find_bins)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return [function(item) for item in items]

    def prepare(self, table: Table, loss: Loss) -> None:
        pass

    def start(self, job: Job) -> nullcontext[NumpySession]:
        return nullcontext(NumpySession(job))

    def evaluate(self, forest: Forest, data: Dataset, loss: Loss) -> np.ndarray:
        table, offsets = data.own_table(), 0 if data.offsets is None else data.offsets
        stages = (self.predict(forest.head(index + 1), table) for index in range(forest.n_rounds))
        return np.array([loss.mean(margins + offsets, data.y, data.weights) for margins in stages])

    def predict(self, forest: Forest, table: Table) -> np.ndarray:
        binned = apply_bins(forest.bins, table)
        margins = np.repeat(forest.base_margin[:, None], binned.shape[1], axis=1)
        add_trees(forest.trees, binned, margins)
        return margins
