"""Finding rows that are copies inside a host, which may have freed the raw table.

Rows are numbered through all workers. Where their cells are too many to read, trees tell them apart.
"""

import math

import numpy as np

from screening_plugins._sampling import draw
from screening_plugins.data._duplicates import SAMPLE_PER_ROOT, are_copies, chances_of_equal_cells, refine
from screening_plugins.data._units import Units
from screening_plugins.hosts._cluster import own_rows
from screening_plugins.hosts._engine import PROBE_L2, Engine

NEGLIGIBLE_TWINS = 0.05  # a smaller share of the rows' mass cannot mislead a pilot
MOST_CELLS = 10_000_000  # that a host may read out at once
PROBE_LEAVES, MOST_PROBES = 128, 32
SAMPLED_CELLS, FEWEST_SAMPLED_ROWS = 100_000, 200


def find_copies(
    engine: Engine, own: slice, units: Units, labels: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray | None, bool]:
    """A number for each row that copies share, or None; and whether those are surely equal in every column.

    `mass` is as in `row_mass`, and positive at the rows that have any weight.
    """
    rows = np.flatnonzero(mass)
    if (share := SAMPLE_PER_ROOT / math.sqrt(len(rows))) < 0.5:
        sample = rows[np.random.default_rng(0).random(len(rows), np.float32) < share]
        # Both rows of a pair are drawn with the square of that chance.
        if not len(_find_twins(engine, own, units, sample, mass, NEGLIGIBLE_TWINS * share**2)[0]):
            return None, True
    twins, codes, are_equal = _find_twins(engine, own, units, rows, mass, NEGLIGIBLE_TWINS)
    if not len(twins):
        return None, True
    repeats = np.arange(len(mass))
    repeats[twins] = len(mass) + codes
    repeats = np.unique(repeats, return_inverse=True)[1]
    return repeats if are_copies(
        repeats[rows], labels.T[rows], _chance_of_equal_rows(engine)
    ) else None, are_equal


def _find_twins(
    engine: Engine, own: slice, units: Units, rows: np.ndarray, mass: np.ndarray, negligible: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Those of `rows` that equal another, unless they are negligible; their numbers; and if that is sure."""
    least_mass, hashes = negligible * mass.sum(), _hash_cells(engine, own_rows(rows, own))
    keys = [*(codes[rows] for codes in units if codes is not None), *(() if hashes is None else hashes)]
    rows, codes = _with_twins(rows, refine(np.zeros(len(rows), int), keys))
    are_equal = hashes is not None
    if not are_equal:
        rows, codes, are_equal = _probe(engine, own, rows, codes, mass, least_mass)
    return rows if mass[rows].sum() > least_mass else rows[:0], codes, are_equal


def _hash_cells(engine: Engine, rows: np.ndarray) -> np.ndarray | None:
    """Two numbers for each of these rows of every worker; or None if some worker cannot read its own."""
    cells, hashes = engine.read_cells(rows, MOST_CELLS), np.zeros((2, len(rows)))
    if engine.cluster.place(cells is None)[1] or cells is None:
        return None
    bits, is_filled = cells.data.astype(np.float32).view(np.uint32), np.diff(cells.indptr) > 0
    for key, sums in enumerate(hashes):
        terms = draw(draw(key, np.arange(cells.shape[1]))[cells.indices], bits)
        sums[is_filled] = np.add.reduceat(terms, cells.indptr[:-1][is_filled], dtype=np.uint32)
    return engine.cluster.gather(hashes)


def _probe(
    engine: Engine, own: slice, rows: np.ndarray, codes: np.ndarray, mass: np.ndarray, least_mass: float
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Rows that still share a code get random gradients that add up to zero.

    Only a split that separates some of them has any gain. So when a tree separates none, they are equal in
    every column that the host can use.
    """
    grow, generator = engine.start_probe(PROBE_LEAVES), np.random.default_rng(0)
    are_equal = False
    for _ in range(MOST_PROBES):
        if mass[rows].sum() <= least_mass or are_equal:
            break
        sizes = np.bincount(codes)
        derivatives = np.zeros((2, engine.data.n_outputs, len(mass)), np.float32)
        for gradients, hessians in zip(*derivatives, strict=True):
            draws = generator.normal(scale=math.sqrt(PROBE_L2), size=len(rows))
            gradients[rows], hessians[rows] = draws - np.bincount(codes, draws)[codes] / sizes[codes], 1
        scores = engine.cluster.gather(grow(np.ascontiguousarray(derivatives[..., own])))
        codes = refine(codes, scores[:, rows])
        are_equal = codes.max() + 1 == np.count_nonzero(sizes)
        rows, codes = _with_twins(rows, codes)
    return rows, codes, are_equal


def _with_twins(rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    has_twin = np.bincount(codes)[codes] > 1
    return rows[has_twin], codes[has_twin]


def _chance_of_equal_rows(engine: Engine) -> float:
    """If the columns were independent. Those that cannot be read are taken to fill their bins evenly."""
    n_rows, chances = engine.data.labels.shape[1], 1 / engine.data.bin_counts.clip(1)
    n_sampled = min(n_rows, max(SAMPLED_CELLS // len(chances), FEWEST_SAMPLED_ROWS))
    sample = np.sort(np.random.default_rng(0).choice(n_rows, n_sampled, replace=False))
    if n_sampled and (cells := engine.read_cells(sample, MOST_CELLS)) is not None:
        chances = np.maximum(chances, chances_of_equal_cells(cells))
    total, weight = engine.cluster.total(np.array([np.log(chances).sum() * n_rows, n_rows]))
    return math.exp(total / weight)
