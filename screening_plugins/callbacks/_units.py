"""Units and folds inside a host, which may have freed the raw rows, and may hold them on many workers."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from screening_plugins.callbacks._engine import Data, Engine
from screening_plugins.callbacks._screener import refuse
from screening_plugins.common._sampling import cutoff, draw
from screening_plugins.tables._folds import N_PARTS, Fold, draw_folds
from screening_plugins.tables._repeats import (
    FEWEST_SAMPLED_TWINS,
    SAMPLE_PER_ROOT,
    are_copies,
    chances_of_equal_cells,
    refine,
)
from screening_plugins.tables._units import Units

PROBE_LEAVES, MOST_PROBES = 128, 32
FEWEST_TWINS = 0.01  # a smaller share of the rows cannot mislead a pilot
SAMPLED_CELLS, FEWEST_SAMPLED_ROWS = 100_000, 200
# A cluster with more rows than this does not gather their labels, and holds out this many by a hash.
MOST_GATHERED, HASHED_HELD_OUT = 4_000_000, 400_000
HASHING_PROBES, MOST_COPIES = 8, 100


class Split(NamedTuple):
    """Row numbers are this worker's own."""

    folds: list[Fold]
    owners: np.ndarray | None  # as in `Sample`; None if no row is a copy
    n_rows: int  # on all workers, counting copies once


def split_rows(engine: Engine, units: Units, enough: float) -> Split:
    """`units` holds the user's groups and time. `enough` is as in `draw_folds`."""
    data, cluster = engine.data, engine.cluster
    own, n_rows = cluster.place(data.labels.shape[1])
    if not (data.bin_counts > 1).any():
        return Split([], None, n_rows)
    if not cluster.can_gather or (cluster.n_workers > 1 and n_rows > MOST_GATHERED):
        return Split([_hashed_fold(engine, own, n_rows)], None, n_rows)

    labels = cluster.gather(data.labels).astype(float)
    weights = cluster.gather(np.ones(own.stop - own.start) if data.weights is None else data.weights.clip(0))
    owners = None
    if data.queries is not None:
        queries = cluster.gather(data.queries + cluster.place(data.queries.max(initial=-1) + 1)[0].start)
        units = _with_queries(units, queries.astype(np.intp))
    elif len(np.unique(labels[0])) < n_rows:
        repeats, are_equal = _find_repeats(engine, own, units, np.flatnonzero(weights), n_rows)
        if repeats is not None and _are_copies(engine, repeats[weights > 0], labels.T[weights > 0]):
            units = units._replace(repeats=repeats)
            if are_equal:
                copies = refine(repeats, labels)
                _, first, numbers = np.unique(copies[own], return_index=True, return_inverse=True)
                owners, n_rows = first[numbers], int(copies.max()) + 1

    classes, seed = _has_classes(data, labels), engine.settings.seed % 2**32
    folds = draw_folds(units, labels[0], weights.astype(float), classes=classes, seed=seed, enough=enough)
    folds = [fold._replace(train=_own(fold.train, own), held_out=_own(fold.held_out, own)) for fold in folds]
    return Split(folds, owners, n_rows)


def _own(rows: np.ndarray, own: slice) -> np.ndarray:
    return rows[slice(*np.searchsorted(rows, [own.start, own.stop]))] - own.start


def _has_classes(data: Data, labels: np.ndarray) -> bool:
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


def _are_copies(engine: Engine, repeats: np.ndarray, labels: np.ndarray) -> bool:
    """The cells are read only if the labels agree, since that may take a pass over the whole table."""
    if not are_copies(repeats, labels):
        return False
    n_rows, bin_counts = engine.data.labels.shape[1], engine.data.bin_counts
    n_sampled, log_chance = min(n_rows, max(SAMPLED_CELLS // len(bin_counts), FEWEST_SAMPLED_ROWS)), 0.0
    if n_sampled:
        cells = engine.read_cells(np.sort(np.random.default_rng(0).choice(n_rows, n_sampled, replace=False)))
        log_chance = np.log(np.maximum(chances_of_equal_cells(cells), 1 / bin_counts.clip(1))).sum()
    total, weight = engine.cluster.total(np.array([log_chance * n_rows, n_rows]))
    return are_copies(repeats, labels, math.exp(total / weight))


def _find_repeats(
    engine: Engine, own: slice, units: Units, rows: np.ndarray, n_rows: int
) -> tuple[np.ndarray | None, bool]:
    """A number for each row, shared by those of `rows` that no tree separates; and whether none ever will."""
    n_sampled = int(SAMPLE_PER_ROOT * math.sqrt(len(rows)))
    if 2 * n_sampled < len(rows):
        sample = np.sort(np.random.default_rng(0).choice(rows, n_sampled, replace=False))
        if not len(_find_twins(engine, own, units, sample, n_rows, 2 * FEWEST_SAMPLED_TWINS)[0]):
            return None, True
    twins, codes, are_equal = _find_twins(engine, own, units, rows, n_rows, int(FEWEST_TWINS * len(rows)) + 1)
    if not len(twins):
        return None, True
    repeats = np.arange(n_rows)
    repeats[twins] = n_rows + codes
    return np.unique(repeats, return_inverse=True)[1], are_equal


def _find_twins(
    engine: Engine, own: slice, units: Units, rows: np.ndarray, n_rows: int, fewest: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Those of `rows` that equal another, or none if they are too few; their numbers; and if that is sure.

    Rows that still share a number get random gradients that add up to zero. Only a split that separates some
    of them has any gain, so when a tree separates none, they are equal in every column that the host can use.
    """
    grow = engine.start_probe(int(np.clip(n_rows // 64, 16, PROBE_LEAVES)))
    generator = np.random.default_rng(0)
    keys = [codes[rows] for codes in units if codes is not None]
    rows, codes = _with_twins(rows, refine(np.zeros(len(rows), int), keys))
    are_equal = False
    for _ in range(MOST_PROBES):
        if len(rows) < fewest or are_equal:
            break
        shuffled = generator.permutation(len(rows))
        order = shuffled[np.argsort(codes[shuffled], kind="stable")]
        rows, codes = rows[order], codes[order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        following = np.arange(1, len(rows) + 1)
        following[np.append(starts[1:], len(rows)) - 1] = starts
        draws = generator.integers(4096, size=(engine.data.n_outputs, len(rows)))
        derivatives = np.zeros((2, len(draws), n_rows), np.float32)
        derivatives[0][:, rows], derivatives[1][:, rows] = (draws - draws[:, following]) / 4096, 1
        scores = engine.cluster.gather(grow(np.ascontiguousarray(derivatives[..., own])))
        codes = refine(codes, scores[:, rows])
        are_equal = codes.max() + 1 == len(starts)
        rows, codes = _with_twins(rows, codes)
    return rows if len(rows) >= fewest else rows[:0], codes, are_equal


def _with_twins(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    has_twin = np.bincount(codes)[codes] > 1
    return rows[has_twin], codes[has_twin]


def _hashed_fold(engine: Engine, own: slice, n_rows: int) -> Fold:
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
    is_held = draw(engine.settings.seed % 2**32, keys) < cutoff(share)
    if not cluster.can_gather and cluster.place(is_held.all() or not is_held.any())[1]:
        reason = "each worker must hold some of its rows out"
        raise refuse("a worker that has only a few rows or queries", reason, "Repartition the data evenly")
    return Fold(np.flatnonzero(~is_held), np.flatnonzero(is_held), 1.0, 1 - share)


def _hash_rows(grow: Callable[[np.ndarray], np.ndarray], data: Data, seed: int) -> np.ndarray:
    generator = np.random.default_rng(seed)
    hashes = np.zeros(data.labels.shape[1], np.uint32)
    derivatives = np.ones((2, data.n_outputs, len(hashes)), np.float32)
    for _ in range(HASHING_PROBES):
        generator.standard_normal(dtype=np.float32, out=derivatives[0])
        hashes = draw(hashes, grow(derivatives)[0].astype(np.float32).view(np.uint32))
    return hashes
