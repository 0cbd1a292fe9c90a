"""Units and folds inside a host, which may have freed the raw rows, and may hold them on many workers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from screening_plugins._sampling import draw
from screening_plugins.data._duplicates import agreed_labels
from screening_plugins.data._sketch import refine
from screening_plugins.data._splits import N_PARTS, Fold, draw_folds, is_held_out
from screening_plugins.data._units import Units
from screening_plugins.hosts._cluster import own_rows
from screening_plugins.hosts._copies import PROBE_LEAVES, HostCopySearch, probe_gradients
from screening_plugins.hosts._engine import HostEngine, WorkerData
from screening_plugins.hosts._settings import refuse

# A cluster with more rows than this does not gather their labels, and holds out this many by a hash.
MOST_GATHERED, HASHED_HELD_OUT = 4_000_000, 400_000
HASHING_PROBES, MOST_COPIES = 8, 100
TRAINS, HELD_OUT = 1, 2


class MarkedUnits(Units):
    """Stands for groups and time on a cluster, where the client has drawn the fold.

    A host deals the partitions out in no known order, and a callback sees only labels and weights. So each
    row's part in the fold is `marked` in the last two bits of its float32 weight.
    """

    size: float = 1.0
    fold: Fold

    @classmethod
    def of(cls, fold: Fold, size: float) -> "MarkedUnits":
        units = cls()
        units.size, units.fold = size, fold._replace(train=fold.train[:0], held_out=fold.held_out[:0])
        return units

    def own_fold(self, weights: Any) -> Fold:
        roles = np.asarray(weights, np.float32).view(np.uint32) & (TRAINS | HELD_OUT)
        return self.fold._replace(
            train=np.flatnonzero(roles == TRAINS), held_out=np.flatnonzero(roles == HELD_OUT)
        )


def marked(weights: np.ndarray, roles: np.ndarray) -> np.ndarray:
    bits = weights.astype(np.float32).view(np.uint32) & ~np.uint32(TRAINS | HELD_OUT)
    return (bits | roles.astype(np.uint32)).view(np.float32)


class HostFolds(NamedTuple):
    """Row numbers are this worker's own."""

    folds: list[Fold]
    owners: np.ndarray | None  # as in `Sample`; None if no row is a copy
    n_rows: int  # on all workers, counting copies once


def split_rows(engine: HostEngine, units: Units, enough: float) -> HostFolds:
    """`units` holds the user's groups and time. `enough` is as in `draw_folds`."""
    data, cluster = engine.data, engine.cluster
    own, n_rows = cluster.place(data.labels.shape[1])
    if not (data.bin_counts > 1).any():
        return HostFolds([], None, n_rows)
    if isinstance(units, MarkedUnits):
        return HostFolds([units.own_fold(data.weights)], None, n_rows)
    if not cluster.can_gather or (cluster.n_workers > 1 and n_rows > MOST_GATHERED):
        return HostFolds([_hashed_fold(engine, own, n_rows)], None, n_rows)

    labels = cluster.gather(data.labels).astype(float)
    weights = cluster.gather(np.ones(own.stop - own.start) if data.weights is None else data.weights.clip(0))
    owners, classes = None, _has_classes(data, labels)
    if data.queries is not None:
        queries = cluster.gather(data.queries + cluster.place(data.queries.max(initial=-1) + 1)[0].start)
        units = _with_queries(units, queries.astype(np.intp))
    else:
        search = HostCopySearch(engine, units, labels, np.flatnonzero(weights))
        units = units._replace(repeats=search.number_all_rows())
        if units.repeats is not None and search.are_sure:
            copies = refine(units.repeats, agreed_labels(units.repeats, labels))
            _, first, numbers = np.unique(copies[own], return_index=True, return_inverse=True)
            owners, n_rows = first[numbers], int(copies.max()) + 1

    seed = engine.settings.seed
    folds = draw_folds(units, labels[0], weights.astype(float), classes=classes, seed=seed, enough=enough)
    folds = [
        fold._replace(train=own_rows(fold.train, own), held_out=own_rows(fold.held_out, own))
        for fold in folds
    ]
    return HostFolds(folds, owners, n_rows)


def _has_classes(data: WorkerData, labels: np.ndarray) -> bool:
    numbers = np.arange(max(data.n_outputs, 2))
    return data.queries is None and len(labels) == 1 and bool(np.isin(labels, numbers).all())


def _with_queries(units: Units, queries: np.ndarray) -> Units:
    same_query = queries[1:] == queries[:-1]
    for name, codes in ("groups", units.groups), ("time", units.periods):
        if codes is not None and (codes[1:] != codes[:-1])[same_query].any():
            reason = "a query is held out whole"
            raise refuse(f"{name} that varies within a query", reason, "Give its rows one value")
    if units.codes is not None:
        return units
    if same_query.all():
        reason = "it holds out whole queries to learn when to stop"
        raise refuse("a single query", reason, "Give the training set its queries, as group or qid")
    return Units(groups=queries)


def _hashed_fold(engine: HostEngine, own: slice, n_rows: int) -> Fold:
    """Equal rows get equal scores from the same trees, so a hash of those needs no exchange of rows."""
    data, cluster = engine.data, engine.cluster
    keys = np.arange(own.start, own.stop)
    if data.queries is not None:
        keys = own.start + data.queries
    else:
        hashes = _hash_rows(engine.start_probe(PROBE_LEAVES), data, own.start)
        if cluster.place(len(np.unique(hashes)))[1] * MOST_COPIES > n_rows:  # or they are equal by chance
            keys = hashes
    share = min(1 / N_PARTS, HASHED_HELD_OUT / n_rows)
    is_held = is_held_out(keys, share, engine.settings.seed)
    if not cluster.can_gather and cluster.place(bool(is_held.all() or not is_held.any()))[1]:
        reason = "each worker must hold some of its rows out"
        raise refuse("a worker that has only a few rows or queries", reason, "Repartition the data evenly")
    return Fold(np.flatnonzero(~is_held), np.flatnonzero(is_held), 1.0, 1 - share)


def _hash_rows(grow: Callable[[np.ndarray], np.ndarray], data: WorkerData, first: int) -> np.ndarray:
    hashes = np.zeros(data.labels.shape[1], np.uint32)
    derivatives = np.ones((2, data.n_outputs, len(hashes)), np.float32)
    for probe in range(HASHING_PROBES):
        derivatives[0] = probe_gradients(probe, first + np.arange(len(hashes)))
        hashes = draw(hashes, grow(derivatives)[0].astype(np.float32).view(np.uint32))
    return hashes
