"""The device memory of one fit. _layout.py says what the entries mean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import triton

from screening_plugins.common._sampling import cutoff
from screening_plugins.engines._protocol import Job
from screening_plugins.screening import _learning, _rules
from triton_backend import _layout as layout
from triton_backend._binning import bin_rows, empty_words
from triton_backend._losses import GIVEN, SOFTMAX
from triton_backend._transfer import to_device

ROW_BLOCK = 2048  # arrays with an entry a row are padded to a multiple of this, with rows at place 0
LOSS_PARTS = 256
_HISTOGRAM_BYTES = 2**30  # outputs grow together as long as their histograms fit in this
_COPIED_FEATURES, _COPIED_BYTES = 32, 2**28
_MIN_PLACES = 128  # depths up to 6 share one compiled screening kernel
_RESULT_BYTES = 2**23
_ROUNDS_AT_ONCE = 16  # up to twice as many run past the learned rule's stop, and are wasted
_CELL_VISITS_AT_ONCE = 2**35  # some 30 ms, after which Python can take Ctrl-C


@dataclass(frozen=True)
class Growth:
    """What the kernels of a level use. The arrays in the second group have a row for each output."""

    words: torch.Tensor  # int64 (n_rows, n_words): the bins, eight to a word
    bins: torch.Tensor  # uint8 (n_rows, n_features): the same, in whichever layout suits partitioning
    features: torch.Tensor
    settings: torch.Tensor
    state: torch.Tensor  # the rule's
    rule_kind: int
    sorts: bool  # whether any feature has sorted levels
    max_depth: int

    pairs: torch.Tensor
    places: torch.Tensor
    trees: torch.Tensor
    routes: torch.Tensor  # 0 at a leaf; else twice (feature + 1), plus 1 if the right child is the smaller
    sets: torch.Tensor

    # Scratch, which groups of outputs use in turn.
    listed: torch.Tensor
    histograms: torch.Tensor
    best_gains: torch.Tensor
    best_candidates: torch.Tensor
    all_gains: torch.Tensor | None  # every candidate's, for oblivious trees only

    @property
    def n_outputs(self) -> int:
        return len(self.pairs)

    @property
    def row_capacity(self) -> int:
        return self.pairs.shape[1]

    @property
    def n_features(self) -> int:
        return len(self.features)

    @property
    def n_places(self) -> int:
        return 2 << self.max_depth

    def groups(self) -> Iterator["Growth"]:
        for first in range(0, self.n_outputs, len(self.histograms)):
            some = slice(first, first + len(self.histograms))
            names = "pairs", "places", "trees", "routes", "sets"
            yield replace(self, **{name: getattr(self, name)[some] for name in names})


class Workspace:
    """Evaluation rows follow the training rows. They are never in the bag, and are routed like any others."""

    def __init__(self, job: Job, device: torch.device) -> None:
        self.device, datasets = device, [job.train, *job.evaluations]
        bounds = np.cumsum([0, *(len(data.y) for data in datasets)]).tolist()
        self.spans = [slice(*pair) for pair in pairwise(bounds)]
        self.n_train, self.n_rows = bounds[1], bounds[-1]
        self.loss_code = GIVEN.value if job.loss.code is None else job.loss.code
        self.targets = [(to_device(data.y, device), self._optional(data.weights)) for data in datasets]
        self.growth = growth = self._growth(job)
        n_outputs, capacity, n_places = growth.n_outputs, growth.row_capacity, growth.n_places

        self.margins = to_device(job.base_margin, device)[:, None].repeat(1, capacity)
        for rows, data in zip(self.spans, datasets, strict=True):
            if data.offsets is not None:
                self.margins[:, rows] += to_device(data.offsets, device)
        self.normalizers = self._zeros(capacity) if self.loss_code == SOFTMAX.value else None
        self.given = self._zeros(n_outputs, 2, capacity) if job.loss.code is None else None
        self.outputs = self._zeros(n_outputs, n_places)
        self.leaf_sums = None
        if job.rule.kind != _rules.LITERAL:
            self.leaf_sums = self._zeros(n_outputs, n_places // 2, layout.LEAF_SIZE.value, dtype=torch.int64)
        self.evidence = self._zeros(n_outputs, _learning.EVIDENCE_SIZE)
        self.clock = self._zeros(1, dtype=torch.int32)  # rounds ended

        # Round r leaves its results in slot r % n_slots.
        n_slots = _count_slots(job, growth)
        heap_shape = layout.RESULT_SIZE.value, max(n_places, _MIN_PLACES)
        self.results = self._zeros(n_slots, n_outputs, *heap_shape, dtype=torch.int64)
        self.figures = self._zeros(n_slots, layout.N_FIGURES.value)
        self.loss_parts = self._zeros(n_slots, len(job.evaluations), LOSS_PARTS)

    def _zeros(self, *shape: int, dtype: Any = torch.float64) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def _optional(self, values: Any) -> torch.Tensor | None:
        return None if values is None else to_device(values, self.device)

    def _growth(self, job: Job) -> Growth:
        n_outputs, n_features, n_places = job.loss.n_outputs, len(job.bins), 2 << job.settings.max_depth
        capacity = triton.cdiv(self.n_rows, ROW_BLOCK) * ROW_BLOCK
        words, bins = self._bin_rows(job)
        histogram_shape = layout.FIRST_BUILT.value + n_places // 4, n_features, layout.HISTOGRAM_SIZE.value
        together = int(np.clip(_HISTOGRAM_BYTES // (8 * np.prod(histogram_shape)), 1, n_outputs))
        entries = together, n_places // 4, n_features
        list_capacity = self.n_train // 2 + layout.LIST_GAP.value * (n_places // 8)
        features = _describe_features(job)
        return Growth(
            words=words,
            bins=bins,
            features=to_device(features, self.device),
            settings=to_device(_list_settings(job), self.device),
            state=to_device(job.rule.state.copy(), self.device),
            rule_kind=job.rule.kind,
            sorts=bool(np.any(features[:, 0] == layout.SORTED_LEVELS.value)),
            max_depth=job.settings.max_depth,
            pairs=self._zeros(n_outputs, capacity, dtype=torch.int64),
            places=self._zeros(n_outputs, capacity, dtype=torch.int16),
            trees=self._empty_trees(n_outputs, n_places),
            routes=self._zeros(n_outputs, n_places, dtype=torch.int32),
            sets=self._zeros(n_outputs, n_places, layout.SET_WORDS.value, dtype=torch.int32),
            listed=self._zeros(together, list_capacity, dtype=torch.int32),
            histograms=self._zeros(together, *histogram_shape, dtype=torch.int64),
            best_gains=self._zeros(*entries),
            best_candidates=self._zeros(*entries, dtype=torch.int32),
            all_gains=self._zeros(*entries, 2, layout.N_BINS.value) if job.settings.oblivious else None,
        )

    def _bin_rows(self, job: Job) -> tuple[torch.Tensor, torch.Tensor]:
        """A level reads one bin of each row, which takes far fewer sectors from columns than from rows.

        A table both large and wide does without that copy: it would double the memory, to save a sixth of
        the time.
        """
        n_features, columns = len(job.bins), None
        words = empty_words(self.n_rows, n_features, self.device)
        if n_features <= _COPIED_FEATURES or n_features * self.n_rows <= _COPIED_BYTES:
            columns = torch.empty((n_features, self.n_rows), dtype=torch.uint8, device=self.device).T
        for rows, data in zip(self.spans, [job.train, *job.evaluations], strict=True):
            bin_rows(job.bins, data.table, words[rows], None if columns is None else columns[rows])
        return words, words.view(torch.uint8)[:, :n_features] if columns is None else columns

    def _empty_trees(self, n_outputs: int, n_places: int) -> torch.Tensor:
        trees = self._zeros(n_outputs, 1 + n_places, layout.RECORD_SIZE.value, dtype=torch.int64)
        trees[:, 1, layout.LIST_STOP.value] = trees[:, 1, layout.LIST_SIZE.value] = self.n_train
        return trees


def _describe_features(job: Job) -> np.ndarray:
    sizes, settings = job.bins.sizes, job.settings
    alone = settings.oblivious | (sizes - 1 <= settings.max_onehot)
    categorical = np.where(alone, layout.ONE_AGAINST_REST.value, layout.SORTED_LEVELS.value)
    kinds = np.where(job.bins.categorical, categorical, layout.THRESHOLDS.value)
    return np.stack([kinds, sizes], axis=1).astype(np.int32)


def _list_settings(job: Job) -> np.ndarray:
    per_tree, per_node = job.settings.count_columns(len(job.bins))
    values = vars(job.settings) | {
        "columns_per_tree": per_tree,
        "columns_per_node": per_node,
        "bag_cutoff": cutoff(job.settings.bag_rate),
        "gradient_bits": job.gradient_bits,
        "loss_parameter": job.loss.parameter,
        "hessian_scale": job.loss.hessian_scale,
        "lam": job.rule.lam,
        "log_candidates": job.rule.log_candidates,
    }
    return np.array([values[name] for name in layout.SETTINGS], np.float64)


def _count_slots(job: Job, growth: Growth) -> int:
    """The most rounds that run without a word to the host."""
    if job.loss.code is None:
        return 1
    by_time = _CELL_VISITS_AT_ONCE // (8 * growth.words.numel() * growth.n_outputs * growth.max_depth)
    by_memory = _RESULT_BYTES // (8 * layout.RESULT_SIZE.value * growth.n_places * growth.n_outputs)
    return max(min(by_time, by_memory, _ROUNDS_AT_ONCE, job.settings.n_rounds), 1)
