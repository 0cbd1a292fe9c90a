"""The one search for rows that are copies, as a join, a bootstrap or oversampling leaves them."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from screening_plugins._sampling import draw
from screening_plugins.data._near_copies import NEGLIGIBLE, ROUNDING, SLIGHT, find_likeness
from screening_plugins.data._reading import is_on_device
from screening_plugins.data._sketch import fingerprint, refine
from screening_plugins.data._targets import on_host

# A sample of this many times the root of the row count holds about 10 twins for each 1% of repeated rows.
SAMPLE_PER_ROOT = 32
OVER_CHANCE = 1.5  # copies make at least so many times the equal pairs that independent columns would
MIN_AGREEMENT = 0.5  # Cohen's kappa between the labels of equal rows
LARGE_SET = 8  # so many rows, that differ by more than rounding, are a cluster
BLOCK_ROWS = 2**17

Summary = Callable[[np.ndarray], np.ndarray]  # from a sketch to fewer numbers for each row


class CopySearch:
    """`sketch` gives that of some ascending rows, or None if they cannot be read.

    `y` has a label, or a row of them, for each row. Rows of different groups or periods are never copies.
    Only a sample is read, unless it holds twins.
    """

    def __init__(
        self,
        sketch: Callable[[np.ndarray], np.ndarray | None],
        y: np.ndarray,
        groups: np.ndarray | None = None,
        periods: np.ndarray | None = None,
    ) -> None:
        self._sketch, self._has_groups = sketch, groups is not None
        self._y = y if is_on_device(y) else np.asarray(y)
        self._keys = [codes for codes in (groups, periods) if codes is not None]

    def find(self) -> np.ndarray | None:
        """A number for each row that copies share; or None if the table holds no copies.

        Rows also coincide by chance, where columns have few values, so the table is judged as a whole.
        """
        rows = sample = np.arange(len(self._y))
        if 2 * (n_sampled := int(SAMPLE_PER_ROOT * math.sqrt(len(rows)))) < len(rows):
            sample = np.unique(draw(0, np.arange(n_sampled)) % len(rows)).astype(np.intp)
        if self._keys and self._are_negligible(sample, self._key_codes(sample)):
            return None
        if (sketch := self._sketch(sample)) is not None:
            codes = refine(self._key_codes(sample), sketch)
            # Rows of one group are alike, and are known to be.
            if not self._has_groups and (found := self._find_near(sample, sketch, codes)) is not None:
                return found
        if self._are_negligible(sample, refine(np.zeros_like(sample), self._labels(sample))):
            return None  # no labels repeat
        if self._are_negligible(sample, self._number_equal(sample) if sketch is None else codes):
            return None
        chance = self._chance_of_equal_cells(sketch) * _chance_of_equal([key[sample] for key in self._keys])
        if sketch is None or len(sample) < len(rows):
            if sketch is not None and not _beat_chance(codes, chance):  # which spares reading the rest
                return None
            codes = self._number_equal(rows)
        return codes if _beat_chance(codes, chance) and _labels_agree(codes, self._labels()) else None

    def _find_near(self, sample: np.ndarray, sketch: np.ndarray, codes: np.ndarray) -> np.ndarray | None:
        y, rows = self._labels(sample)[0], np.arange(len(self._y))
        distinct = np.sort(np.unique(refine(codes, [y]), return_index=True)[1])
        are_few = partial(self._are_negligible, sample[distinct])
        likeness = find_likeness(sketch[:, distinct], y[distinct], len(y) / len(rows), are_few)
        if likeness is None:
            return None
        points = likeness.points(sketch) if len(y) == len(rows) else self._summarize(rows, likeness.points)
        codes, y = refine(likeness.link(points), self._keys), self._labels()[0]
        # Large sets, in columns of few values, are rather the entries of a lookup table.
        size = len(codes) / (codes.max() + 1)
        chance = _chance_of_equal(sketch[likeness.lines]) * size * max(size / 3, 1)
        chance = max(chance, _chance_in_last_column(sketch[likeness.lines]))
        are_clusters = size > LARGE_SET and likeness.radius > ROUNDING
        if are_clusters or not (_beat_chance(codes, chance) and likeness.agree(codes, y)):
            return None
        return refine(likeness.widen(points, codes, y), self._keys)

    def _labels(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """With a row for each target. Only these leave a GPU."""
        y = np.asarray(on_host(self._y[rows], "y"), np.float64)
        return y.reshape(len(y), -1).T

    def _summarize(self, rows: np.ndarray, summary: Summary, block_rows: int = BLOCK_ROWS) -> np.ndarray:
        blocks = np.array_split(rows, math.ceil(len(rows) / block_rows))
        return np.hstack([summary(np.asarray(self._sketch(block))) for block in blocks])

    def _key_codes(self, rows: np.ndarray) -> np.ndarray:
        return refine(np.zeros_like(rows), [key[rows] for key in self._keys])

    def _number_equal(self, rows: np.ndarray) -> np.ndarray:
        """A number from 0 for each of `rows`, which those share that are equal in every key and column."""
        return refine(self._key_codes(rows), self._summarize(rows, fingerprint))

    def _chance_of_equal_cells(self, sketch: np.ndarray | None) -> float:
        return 0.0 if sketch is None else _chance_of_equal(sketch)

    def _are_negligible(self, rows: np.ndarray, codes: np.ndarray, limit: float = NEGLIGIBLE) -> bool:
        """Whether too few of `rows` share their code to matter. Unusual labels count for more."""
        y = self._labels(rows)[0]
        deviations = np.abs(y - y.mean())
        mass = 1 + deviations / (deviations.mean() or 1)
        share = mass[np.bincount(codes)[codes] > 1].sum() / mass.sum()
        return bool(share <= limit * len(rows) / len(self._y))  # the chance that a twin is drawn too


def _labels_agree(codes: np.ndarray, y: np.ndarray) -> bool:
    sizes, labels = np.bincount(codes), refine(np.zeros_like(codes), y)
    pairs = sizes * (sizes - 1.0)
    _, first, alike = np.unique(refine(codes, [labels]), return_index=True, return_counts=True)
    agreeing = np.bincount(codes[first], alike * (alike - 1.0))
    disagreement = 1 - np.mean(agreeing[sizes > 1] / pairs[sizes > 1])
    return bool(disagreement <= (1 - MIN_AGREEMENT) * (1 - _chance_of_equal([labels])))


def _beat_chance(codes: np.ndarray, chance: float) -> bool:
    """`chance` is that of two independent rows being equal."""
    n_rows, sizes = len(codes), np.bincount(codes)
    is_lookup_table = len(sizes) ** 2 < n_rows
    return not is_lookup_table and bool(sizes @ (sizes - 1.0) > OVER_CHANCE * chance * n_rows * (n_rows - 1))


def agreed_labels(codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`labels` has a line for each target. A copy's becomes the first copy's, if the two nearly agree."""
    first = np.unique(codes, return_index=True)[1]
    agreed = np.array(labels, np.float64)
    for line in agreed:
        steps = np.abs(line[first] - line[np.roll(first, 1)])
        if (line % 1).any():  # whole numbers may be classes
            is_near = np.abs(line - line[first][codes]) <= SLIGHT * steps.mean()
            line[is_near] = line[first][codes][is_near]
    return agreed


def _chance_in_last_column(columns: np.ndarray) -> float:
    """That of two rows being equal, judged by the rows that differ in just one column.

    Unlike `_chance_of_equal`, it is right where some columns follow from others, if any one is free.
    """
    chance, rows = 0.0, np.zeros(columns.shape[1], int)
    terms = [draw(at, refine(rows, [line])).astype(np.int64) for at, line in enumerate(columns)]
    total = np.sum(terms, axis=0)
    equal = _chance_of_equal([total])
    for term in terms:
        if (alike := _chance_of_equal([term])) <= 0.5:
            chance = max(chance, (_chance_of_equal([total - term]) - equal) * alike / (1 - alike))
    return chance


def _chance_of_equal(columns: Sequence[np.ndarray] | np.ndarray) -> float:
    """If the columns were independent."""
    return math.prod(
        float(np.sum((np.unique(one, return_counts=True)[1] / len(one)) ** 2)) for one in columns
    )
