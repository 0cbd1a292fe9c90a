"""Copies that are not quite equal: each has its own row id or load time, or was rounded in its own way.

Such a table gives itself away. Many rows have a twin that is far nearer than any other row, in all but the
same few columns, and whose target agrees far better than other neighbours' do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from screening_plugins.data._sketch import refine

MOST_OWN_COLUMNS = 3
TOLERANCES = (*(0.2 / 4.0 ** np.arange(8)), 0.0)  # in a column's units, about its standard deviations
ROUNDING = 0.03  # in those units
SLIGHT = 0.03  # targets agree if they differ by this share of the usual difference between neighbours
MOST_DISAGREEMENT = 0.1  # how often twins' targets disagree, for each time that other neighbours' do
GAP = 3.0  # the next row is so many times as far as a twin
EXCEPTIONS = 0.25  # for each set of twins: neighbours in that gap, or that differ in other columns instead
FEWEST_SETS = 10
NEGLIGIBLE = 0.02  # so small a share of twins hardly misleads a pilot
NATURAL = 0.12  # real tables have so many that are close in every column, and their new rows have too
N_ORDERS, CELLS_PER_UNIT = 8, 16  # of the sorting that brings neighbours together
N_LINKS = 4  # the nearest rows that each is linked to, itself included


class Likeness(NamedTuple):
    """Rows are copies if they lie within `radius` of each other in each of some lines of their sketch."""

    lines: np.ndarray
    centres: np.ndarray
    units: np.ndarray
    radius: float = 0.0
    slight: float = 0.0  # targets that differ by more disagree
    disagreement: float = 0.0  # how often those of neighbours do, that are no copies

    def points(self, sketch: np.ndarray) -> np.ndarray:
        scaled = (sketch[self.lines] - self.centres[self.lines, None]) / self.units[self.lines, None]
        return scaled.clip(-1e30, 1e30).astype(np.float32)

    def link(self, points: np.ndarray) -> np.ndarray:
        """A number for each row that its copies share."""
        codes = refine(np.zeros(points.shape[1], int), points)
        if not self.radius:
            return codes
        distinct = points[:, np.unique(codes, return_index=True)[1]].T
        tree, reach = KDTree(distinct, balanced_tree=False), GAP / 2 * self.radius  # a sample set the radius
        blocks = np.array_split(distinct, 1 + len(distinct) // 2**14)  # so that Ctrl-C is heard
        found = (tree.query(block, N_LINKS, p=np.inf, distance_upper_bound=reach) for block in blocks)
        nearest = np.vstack([indices for _, indices in found])
        rows, ranks = np.nonzero(nearest < len(distinct))
        return _components(rows, nearest[rows, ranks], len(distinct))[codes]

    def widen(self, points: np.ndarray, codes: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Join the sets that lie nearest, as far out as their targets agree, if a gap then surrounds many.

        A host gives bins for values, and noise can carry a copy several bins away in any column.
        """
        first = np.unique(codes, return_index=True)[1]
        points, y, (one, other) = points[:, first], y[first], _neighbours(points[:, first])
        distances = sum((np.abs(line[one] - line[other]) for line in points), np.zeros(len(one)))
        order = np.argsort(distances, kind="stable")
        one, other, distances = one[order], other[order], distances[order]
        misses = np.abs(y[one] - y[other]) > self.slight
        n_links = np.cumsum(np.append(0, 2 * MOST_DISAGREEMENT * self.disagreement - misses)).argmax()
        links = one[:n_links], other[:n_links]
        joined = _components(*links, len(y))
        is_region = np.bincount(joined)[joined[links[0]]] ** 2 > len(y)  # where all rows have one class
        joined = _components(links[0][~is_region], links[1][~is_region], len(y))
        if joined.max() >= (1 - EXCEPTIONS) * len(y):
            return codes
        nearest = np.full((2, len(y)), np.inf)  # outside a row's set, and inside
        for rows in one, other:
            np.minimum.at(nearest, (1 * (joined[one] == joined[other]), rows), distances)
        outside, inside = nearest[:, nearest[1] < np.inf]
        return joined[codes] if np.mean(outside <= GAP * inside) < EXCEPTIONS else codes

    def agree(self, codes: np.ndarray, y: np.ndarray) -> bool:
        """Whether the targets agree within these sets, each of which counts once."""
        sizes, first = np.bincount(codes), np.unique(codes, return_index=True)[1]
        misses = np.bincount(codes, np.abs(y - y[first][codes]) > self.slight) / np.maximum(sizes - 1, 1)
        return bool(misses.sum() < MOST_DISAGREEMENT * self.disagreement * np.count_nonzero(sizes > 1))


class _Pairs(NamedTuple):
    """Neighbouring rows, and how the second differs from the first."""

    one: np.ndarray
    other: np.ndarray
    steps: np.ndarray  # (n_lines, n_pairs)
    rises: np.ndarray  # of the target


def find_likeness(
    sketch: np.ndarray, y: np.ndarray, share: float, are_few: Callable[[np.ndarray, float], bool]
) -> Likeness | None:
    """What makes copies alike, from distinct rows that are a `share` of their table.

    `are_few` says, of a number for each row, whether those that share theirs are under a given share.
    """
    low, centres, high = np.quantile(sketch[:, :: 1 + len(y) // 512], [0.01, 0.5, 0.99], axis=1)
    ranges = np.ptp(sketch, axis=1)
    units = np.maximum(high - low, ranges / 1000) / 4  # which neither outliers nor a rare flag's jitter set
    whole = Likeness(np.flatnonzero(ranges), centres, units)
    if not len(whole.lines) or not np.ptp(y):
        return None
    points = whole.points(sketch)
    one, other = _neighbours(points)
    pairs = _Pairs(one, other, points.take(one, axis=1) - points.take(other, axis=1), y[one] - y[other])
    for own, twins in _patterns(np.abs(pairs.steps), np.abs(pairs.rises)):
        codes = _components(one[twins], other[twins], len(y))
        n_sets = np.count_nonzero(np.bincount(codes) > 1)
        if n_sets < FEWEST_SETS or are_few(codes, NEGLIGIBLE if own.any() else NATURAL):
            continue
        if (figures := _measure(points, pairs, own, twins, codes)) is None:
            continue
        likeness = Likeness(whole.lines[~own], centres, units, *figures)
        if n_sets / share * likeness.disagreement < FEWEST_SETS / 2:
            continue  # so few sets could all agree by luck
        if likeness.agree(codes, y) and not _have_effect(pairs.steps[:, twins], pairs.rises[twins]):
            return likeness
    return None


def _measure(
    points: np.ndarray, pairs: _Pairs, own: np.ndarray, twins: np.ndarray, codes: np.ndarray
) -> tuple[float, float, float] | None:
    """The last fields of `Likeness`; or None if twins form chains or have no gap, as in space or time."""
    sizes, first = np.bincount(codes), np.unique(codes, return_index=True)[1][codes]
    has_twin, are_apart = sizes[codes] > 1, codes[pairs.one] != codes[pairs.other]
    distances, misses = np.abs(pairs.steps[~own]).max(axis=0), np.abs(pairs.rises)
    radius = distances[twins].max()
    in_gap = are_apart & (distances > radius) & (distances <= GAP * radius)
    chained = np.abs(points[:, has_twin] - points[:, first[has_twin]])[~own].max(axis=0) > GAP / 2 * radius
    usual = misses[are_apart & (has_twin[pairs.one] | has_twin[pairs.other])]
    if not len(usual) or in_gap.sum() + chained.sum() > EXCEPTIONS * np.count_nonzero(sizes > 1):
        return None
    slight = SLIGHT * usual.mean()
    if GAP * radius < ROUNDING:  # So near, those in the gap are twins too.
        radius = distances[in_gap].max(initial=radius)
    return float(radius), float(slight), float(np.mean(usual > slight))


def _components(one: np.ndarray, other: np.ndarray, n_rows: int) -> np.ndarray:
    links = scipy.sparse.coo_array((np.ones(len(one), bool), (one, other)), (n_rows, n_rows))
    return connected_components(links, directed=False)[1]


def _neighbours(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows that are adjacent when sorted on a grid, with various columns last.

    In the second lap of a radix sort, each step leaves the rows sorted by a rotation of the columns.
    """
    width, n_rows = points.shape
    cells = (points * CELLS_PER_UNIT + 128.4).clip(0, 255).astype(np.uint8)
    order, pairs, wanted = np.arange(n_rows), [], {turn * width // N_ORDERS for turn in range(N_ORDERS)}
    for step in reversed(range(2 * width - 1)):
        order = order[cells[step % width][order].argsort(kind="stable")]
        if step in wanted:
            pairs.append(np.minimum(order[1:], order[:-1]) * n_rows + np.maximum(order[1:], order[:-1]))
    keys = np.sort(np.concatenate(pairs))
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], n_rows)


def _patterns(gaps: np.ndarray, misses: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Columns that may be each copy's own, with the pairs that differ only there. The likeliest is first."""
    width, found = len(gaps), {}
    most_own, bits = min(MOST_OWN_COLUMNS, (width - 1) // 2), 2.0 ** np.arange(width)
    pairs, total = np.arange(len(misses)), misses.sum()
    for tolerance in TOLERANCES:
        differs = gaps > tolerance
        n_differing = differs.sum(axis=0, dtype=np.uint8)
        close = np.flatnonzero(n_differing <= most_own)
        if len(close) < FEWEST_SETS:
            break
        if len(close) < len(pairs):
            pairs, gaps, differs = pairs[close], gaps.take(close, axis=1), differs.take(close, axis=1)
            n_differing = n_differing[close]
        masks = (bits @ differs).astype(np.int64)
        for n_own in range(most_own + 1):
            rivals = masks[n_differing == n_own]
            if len(rivals) < FEWEST_SETS:
                continue
            mask = np.sort(rivals)[len(rivals) // 2]  # the commonest, if any has a majority
            twins = pairs[masks & ~mask == 0]
            n_others = np.count_nonzero(n_differing <= n_own) - len(twins)
            miss = misses[twins].sum()
            usual = (total - miss) / max(len(misses) - len(twins), 1)
            if n_others <= EXCEPTIONS * len(twins) and miss <= EXCEPTIONS * usual * len(twins):
                found[len(twins), n_own] = mask // bits % 2 >= 1, twins
    # Of those that find nearly the most twins, the strictest comes first.
    enough = (1 - EXCEPTIONS) * max(found, default=(0, 0))[0]
    return [found[key] for key in sorted(found, key=lambda key: (-min(key[0], enough), key[1], key[0]))]


def _have_effect(steps: np.ndarray, rises: np.ndarray) -> bool:
    """Whether twins' targets differ with a column, or with their distance, by over four standard errors."""
    differ = steps.any(axis=0) & (rises != 0)
    if not differ.any():
        return False
    steps, rises = steps[:, differ], rises[differ]
    far, off = (np.sign(one - np.median(one)) for one in (np.abs(steps).max(axis=0), np.abs(rises)))
    return bool(max(far @ off, *np.abs(np.sign(steps) @ np.sign(rises))) > 4 * np.sqrt(len(rises)))
