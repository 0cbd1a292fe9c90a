"""The device memory of one fit. _layout.py says what the entries mean."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import triton

from screening_plugins._sampling import cutoff
from screening_plugins.boosting.engines._protocol import Job
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Loss
from screening_plugins.screening import _rules
from triton_backend.losses._targets import Targets
from triton_backend.runtime import _layout as layout
from triton_backend.runtime._transfer import to_device

ROW_BLOCK = 4096  # arrays with an entry a row are padded to a multiple of this, with rows at place 0
_HISTOGRAM_BYTES = 2**30  # outputs grow together as long as their histograms fit in this
# Of all rows and outputs. Fewer stay in the cache, and do not repay kernels of their own.
_MANY_PLACES = 2**22
_RESULT_BYTES = 2**23
_ROUNDS_AT_ONCE = 16  # so many may run past a pilot's stop; a fit of known length wastes none
_CELL_VISITS_AT_ONCE = 2**34  # some 15 ms, after which Python can take Ctrl-C
_VISITS_A_SEARCH = 2**12  # of one node and feature


def is_large(n_rows: int, loss: Loss) -> bool:
    return n_rows * loss.n_outputs >= _MANY_PLACES


def start_margins(
    base_margin: np.ndarray, datasets: Sequence[Dataset], capacity: int, device: torch.device
) -> torch.Tensor:
    """The datasets' rows follow each other."""
    margins, first = to_device(base_margin, device)[:, None].repeat(1, capacity), 0
    for data in datasets:
        if data.offsets is not None:
            margins[:, first : first + len(data.y)] += to_device(data.offsets, device)
        first += len(data.y)
    return margins


@dataclass(frozen=True)
class Growth:
    """What the kernels of a level use. The arrays in the second group have a row for each output."""

    words: torch.Tensor  # int64 (n_rows, n_words): the bins, eight to a word
    bins: torch.Tensor  # uint8 (n_rows, n_features): the same, in whichever layout suits partitioning
    features: torch.Tensor
    members: torch.Tensor  # uint8 (n_features, n_groups): the interaction groups, if there are any
    settings: torch.Tensor
    monotone: bool
    oblivious: bool
    has_categories: bool
    sorts: bool  # whether any feature has sorted levels
    is_large: bool
    is_packed: bool
    max_depth: int

    pairs: torch.Tensor
    places: torch.Tensor
    trees: torch.Tensor
    routes: torch.Tensor
    sets: torch.Tensor

    # Scratch, which groups of outputs use in turn.
    listed: torch.Tensor
    listed_pairs: torch.Tensor
    histograms: torch.Tensor
    ranks: torch.Tensor  # of the features, in the order that a tree samples them
    best_gains: torch.Tensor
    best_candidates: torch.Tensor
    all_gains: torch.Tensor  # every candidate's; empty unless the trees are oblivious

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

    def __init__(self, job: Job, words: torch.Tensor, bins: torch.Tensor) -> None:
        self.device, self.loss, datasets = words.device, job.loss, [job.train, *job.evaluations]
        bounds = np.cumsum([0, *(len(data.y) for data in datasets)]).tolist()
        self.spans = [slice(*pair) for pair in pairwise(bounds)]
        self.n_train, self.n_rows = bounds[1], bounds[-1]
        self.targets = [Targets(data, job.loss, self.device) for data in datasets]
        self.growth = growth = self._growth(job, words, bins)
        n_outputs, capacity, n_places = growth.n_outputs, growth.row_capacity, growth.n_places
        self.n_started = growth.trees[0, 0, layout.N_STARTED.value :]
        growth.trees[:, 0, layout.N_STARTED.value] = job.first_round

        self.margins = start_margins(job.base_margin, datasets, capacity, self.device)
        self.normalizers = self._zeros(capacity) if job.loss.couples_outputs else None
        self.given = self._zeros(n_outputs, 2, capacity) if job.loss.code is None else None
        self.has_scale = job.loss.parts[0].scale_factor != 0  # which follows the training loss
        self.train_totals = self.targets[0].empty_totals(1)
        self.outputs = self._zeros(n_outputs, n_places)
        n_summed = 0 if job.rule.kind == _rules.LITERAL else n_outputs
        self.leaf_sums = self._zeros(n_summed, n_places // 2, layout.LEAF_SIZE.value, dtype=torch.int64)

        # Round r leaves its results in slot r % n_slots.
        n_slots = _count_slots(job, growth)
        self.results = self._zeros(n_slots, n_outputs, n_places, layout.NODE_SIZE.value, dtype=torch.int64)
        self.figures = self._zeros(n_slots, n_outputs, layout.N_FIGURES.value, dtype=torch.int64)
        self.totals = [targets.empty_totals(n_slots) for targets in self.targets[1:]]

    def _zeros(self, *shape: int, dtype: Any = torch.float64) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)

    def _growth(self, job: Job, words: torch.Tensor, bins: torch.Tensor) -> Growth:
        n_outputs, n_features, n_places = job.loss.n_outputs, len(job.bins), 2 << job.settings.max_depth
        capacity = triton.cdiv(self.n_rows, ROW_BLOCK) * ROW_BLOCK
        histogram_shape = layout.FIRST_BUILT.value + n_places // 4, n_features, layout.HISTOGRAM_SIZE.value
        together = int(np.clip(_HISTOGRAM_BYTES // (8 * np.prod(histogram_shape)), 1, n_outputs))
        entries = together, n_places // 4, n_features
        list_capacity = self.n_train // 2 + layout.LIST_GAP.value * (n_places // 8)
        features, groups = _describe_features(job), job.settings.groups(n_features)
        members = np.zeros((n_features, 0)) if groups is None else groups.T
        is_narrow = is_large(capacity, job.loss) and job.settings.max_depth <= layout.BYTE_DEPTH
        return Growth(
            words=words,
            bins=bins,
            features=to_device(features, self.device),
            settings=to_device(_list_settings(job), self.device),
            members=to_device(members.astype(np.uint8), self.device),
            monotone=any(job.settings.monotone),
            oblivious=job.settings.oblivious,
            has_categories=bool(job.bins.categorical.any()),
            sorts=bool(np.any(features[:, 0] == layout.SORTED_LEVELS.value)),
            is_large=is_large(capacity, job.loss),
            is_packed=self.n_train < layout.PACKED_ROWS,
            max_depth=job.settings.max_depth,
            pairs=self._zeros(n_outputs, capacity, dtype=torch.int64),
            places=self._zeros(n_outputs, capacity, dtype=torch.uint8 if is_narrow else torch.int16),
            trees=self._empty_trees(n_outputs, n_places),
            routes=self._zeros(n_outputs, n_places, dtype=torch.int32),
            sets=self._zeros(n_outputs, n_places, layout.SET_WORDS.value, dtype=torch.int32),
            listed=words.new_empty((together, list_capacity), dtype=torch.int32),
            listed_pairs=words.new_empty((together, list_capacity)),
            histograms=self._zeros(together, *histogram_shape, dtype=torch.int64),
            ranks=self._zeros(together, n_features, dtype=torch.int32),
            best_gains=self._zeros(*entries),
            best_candidates=self._zeros(*entries, dtype=torch.int32),
            all_gains=self._zeros(*entries, 2 * job.settings.oblivious, layout.N_BINS.value),
        )

    def _empty_trees(self, n_outputs: int, n_places: int) -> torch.Tensor:
        trees = self._zeros(n_outputs, 1 + n_places, layout.RECORD_SIZE.value, dtype=torch.int64)
        trees[:, 1, layout.LIST_STOP.value] = trees[:, 1, layout.LIST_SIZE.value] = self.n_train
        return trees


def _describe_features(job: Job) -> np.ndarray:
    sizes, settings = job.bins.sizes, job.settings
    alone = settings.oblivious | (sizes - 1 <= settings.max_onehot)
    categorical = np.where(alone, layout.ONE_AGAINST_REST.value, layout.SORTED_LEVELS.value)
    kinds = np.where(job.bins.categorical, categorical, layout.THRESHOLDS.value)
    directions = settings.directions(job.bins)
    strides = np.where(job.bins.categorical, 0, (sizes - 1) // (settings.n_thresholds or layout.N_BINS.value))
    fields = kinds, sizes, np.zeros_like(sizes) if directions is None else directions, np.maximum(strides, 1)
    return np.stack(fields, axis=1).astype(np.int32)


def _list_settings(job: Job) -> np.ndarray:
    per_tree, per_node = job.settings.count_columns(len(job.bins))
    values = (
        vars(job.settings)
        | vars(job.rule)
        | vars(job.loss.parts[0])
        | {
            "columns_per_tree": per_tree,
            "columns_per_node": per_node,
            "bag_cutoff": cutoff(job.settings.subsample),
            "gradient_bits": job.gradient_bits,
        }
    )
    return np.array([values[name] for name in layout.SETTINGS], np.float64)


def _count_slots(job: Job, growth: Growth) -> int:
    """The most rounds that run without a word to the host."""
    if job.loss.code is None:
        return 1
    searches = _VISITS_A_SEARCH * growth.n_features << growth.max_depth
    by_time = _CELL_VISITS_AT_ONCE // (
        (8 * growth.words.numel() * growth.max_depth + searches) * growth.n_outputs
    )
    by_memory = _RESULT_BYTES // (8 * layout.NODE_SIZE.value * growth.n_places * growth.n_outputs)
    return max(min(by_time, by_memory, _ROUNDS_AT_ONCE * (1 if job.evaluations else 4)), 1)
