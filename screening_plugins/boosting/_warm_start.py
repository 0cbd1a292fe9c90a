"""Going on from an earlier forest: which rows it has seen, and joining it with the new one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from screening_plugins._files import checked_array, checked_value
from screening_plugins.boosting._boosting import HeldOut
from screening_plugins.data._bins import MAX_BINS, Bins
from screening_plugins.losses import Loss
from screening_plugins.selection._paired import paired_gain
from screening_plugins.trees._forest import NO_SET, Forest, Trees
from screening_plugins.trees._tree import LEAF

MARKED_ROWS = 128  # of each fit
DOUBTED_ERRORS = 3.0  # a gain of up to this many standard errors shows nothing, and of one more is certain


class Origin(NamedTuple):
    """What a later fit must know of the earlier ones. It holds no row, only hashes of a few."""

    n_rounds: int  # the marks come from the margins of the first so many rounds, which never change
    marks: np.ndarray = np.zeros(0, np.int64)
    n_rows: np.ndarray = np.zeros(0)  # how many training rows each mark stands for
    constraints: int = 0  # a checksum of those that all trees obey

    def with_sample(self, margins: np.ndarray, y: np.ndarray, n_rows: int) -> Origin:
        """`margins` and `y` are those of `marked_rows(n_rows)`."""
        marks, first = np.unique(np.append(self.marks, _marks(margins, y)), return_index=True)
        return self._replace(marks=marks, n_rows=np.append(self.n_rows, [n_rows / len(y)] * len(y))[first])

    def share_seen(self, margins: np.ndarray, y: np.ndarray) -> float:
        """An estimate of how many of these rows were trained on. Equal rows that are new count too."""
        return float(self.n_rows[np.isin(self.marks, _marks(margins, y))].sum() / len(y))

    def share_of_evidence(self, n_rows: int, share_seen: float) -> float:
        """That of a batch, among all the rows so far."""
        return n_rows / max(self.n_rows.sum() + (1 - share_seen) * n_rows, n_rows)

    def to_json(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def from_json(cls, content: dict[str, Any], forest: Forest) -> Origin:
        n_rounds, constraints = (
            checked_value(content[name], name, int) for name in ("n_rounds", "constraints")
        )
        if not 0 <= n_rounds <= forest.n_rounds:
            raise ValueError("it has fewer rounds than it once had")
        marks = checked_array(content["marks"], "marks", np.int64)
        return cls(
            n_rounds, marks, checked_array(content["n_rows"], "n_rows", np.float64, marks.shape), constraints
        )


def step_size(held_out: Sequence[HeldOut], loss: Loss, share: float) -> float:
    """How much of a batch's trees to add. `share` is the batch's, of all the rows so far.

    The best of several pilots always seems to help a few rows, and no later batch can see its noise. So a
    batch that is the smaller part counts by its share, unless its held-out rows clearly show a change.
    """
    if not held_out or 2 * share >= 1:
        return 1.0
    folds = [(part.data.on_host(), part.margins) for part in held_out]
    by_fold = [
        (
            loss.values(data.with_offsets(0 * margins), data.y) - loss.values(margins, data.y),
            data.weights,
            data.units.codes,
        )
        for data, margins in folds
    ]
    pooled: Any = (
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*by_fold, strict=True)
    )
    gain = paired_gain(*pooled)
    if gain.exceeds(DOUBTED_ERRORS + 1):
        return 1.0
    return max(2 * share, gain.mean / gain.standard_error - DOUBTED_ERRORS if gain.mean > 0 else 0)


def marked_rows(n_rows: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(n_rows, min(MARKED_ROWS, n_rows), replace=False))


def _marks(margins: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A forest's margins tell rows apart, whatever their columns' types and their categories' codes."""
    marks = np.zeros(len(y), np.uint64)
    for values in (*margins, y if y.ndim == 1 else y[:, 0]):
        marks = (marks ^ (values + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        marks ^= marks >> np.uint64(32)
    return (marks >> np.uint64(12)).astype(np.int64)


def join(old: Forest, new: Forest, n_shared: int, copies: Sequence[int]) -> tuple[Forest, tuple[int, ...]]:
    """One forest that adds up both, and its `copies`.

    The first `n_shared` features are the same in both. Then each has features of its own, and `old` ends with
    a copy of each feature in `copies`. In the result come the shared features, `old`'s own, `new`'s own, and
    the copies. A feature gets a copy when the two forests need more bins for it than one feature can have.
    """
    n_old_own, n_new_own = len(old.bins) - n_shared - len(copies), len(new.bins) - n_shared
    old_places, new_places = np.arange(len(old.bins)), np.arange(len(new.bins))
    old_places[n_shared + n_old_own :] += n_new_own
    new_places[n_shared:] += n_old_own
    first_copy, all_copies = n_shared + n_old_own + n_new_own, list(copies)

    merged, _ = _merge_bins([(old.bins, old_places), (new.bins, new_places)])
    for feature in np.flatnonzero(merged.sizes > MAX_BINS + 1).tolist():
        with_room = [
            index
            for index, source in enumerate(copies)
            if source == feature
            and len(np.union1d(merged.edges_of(first_copy + index), new.bins.edges_of(feature))) <= MAX_BINS
        ]
        new_places[feature] = first_copy + (with_room[0] if with_room else len(all_copies))
        all_copies += [] if with_room else [feature]

    bins, (old_bins, new_bins) = _merge_bins([(old.bins, old_places), (new.bins, new_places)])
    added = _moved(new, new_places, new_bins)
    # The new start goes into the first new round, so that the earlier rounds predict what they did.
    first_round = np.diff(added.offsets[: new.n_outputs + 1])
    start = np.repeat(new.base_margin[: len(first_round)], first_round)
    added = replace(added, value=added.value + np.pad(start, (0, len(added.value) - len(start))))
    trees = Trees.join([_moved(old, old_places, old_bins), added])
    return Forest(bins, old.base_margin, trees, old.oblivious and new.oblivious), tuple(all_copies)


def _merge_bins(parts: Sequence[tuple[Bins, np.ndarray]]) -> tuple[Bins, list[np.ndarray]]:
    """Each part comes with its features' places. Also returns, for each part, the new bin of each edge."""
    features = np.concatenate([np.repeat(places, np.diff(bins.offsets)) for bins, places in parts])
    edges = np.concatenate([bins.edges for bins, _ in parts])
    order = np.lexsort((edges, features))
    is_first = np.ones(len(order), bool)
    is_first[1:] = (features[order[1:]] != features[order[:-1]]) | (edges[order[1:]] != edges[order[:-1]])
    position = np.empty(len(order), np.int64)
    position[order] = np.cumsum(is_first) - 1

    categorical = np.zeros(max(places.max() for _, places in parts) + 1, bool)
    for bins, places in parts:
        categorical[places] = bins.categorical
    distinct = order[is_first]
    offsets = np.concatenate([[0], np.cumsum(np.bincount(features[distinct], minlength=len(categorical)))])
    ends = np.cumsum([len(bins.edges) for bins, _ in parts])
    return Bins(edges[distinct], offsets, categorical), np.split(position - offsets[features] + 1, ends[:-1])


def _moved(forest: Forest, places: np.ndarray, new_bins: np.ndarray) -> Trees:
    """The same trees on merged bins. A level that had no bin goes with the missing values, as it did."""
    trees, offsets = forest.trees, forest.bins.offsets
    is_split, has_set = trees.left != LEAF, trees.category_set != NO_SET
    numeric, split_bin = is_split & ~has_set, trees.split_bin.copy()
    split_bin[numeric] = new_bins[offsets[trees.feature[numeric]] + trees.split_bin[numeric] - 1]

    bits = np.unpackbits(trees.category_sets, axis=1, bitorder="little")
    moved = bits[:, :1].repeat(bits.shape[1], axis=1)
    for feature in np.unique(trees.feature[has_set]).tolist():
        sets = trees.category_set[has_set & (trees.feature == feature)]
        levels = new_bins[offsets[feature] : offsets[feature + 1]]
        moved[sets[:, None], levels] = bits[sets, 1 : len(levels) + 1]
    return replace(
        trees,
        feature=np.where(is_split, places[trees.feature], 0).astype(np.int32),
        split_bin=split_bin,
        category_sets=np.packbits(moved, axis=1, bitorder="little"),
    )
