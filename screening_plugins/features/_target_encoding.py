"""Target and count encoding: a category of any number of levels as numeric columns, with no leak.

A level's effect is a random intercept: its Newton step, shrunk as far as the spread between levels warrants,
on top of what the other columns explain. A training row gets the effect as estimated without its own unit,
so that it looks to the trees as a new row will.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from screening_plugins.data import Schema
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import N_PARTS, cross_fitting_parts
from screening_plugins.features._category_encoding import CategoryEncoding
from screening_plugins.features._protocol import Learned

MANY_LEVELS = 32
N_SWEEPS, MOST_OUTPUTS = 3, 8
MOST_PRIOR_ROWS = 1000.0


def columns_to_encode(schema: Schema, max_bins: int, *, only_if_needed: bool) -> list[int]:
    """Encodings are needed where a column has more levels than bins, and help well before that."""
    most = max_bins if only_if_needed else min(MANY_LEVELS, max_bins)
    return sorted(column for column, levels in schema.categories.items() if len(levels) > most)


@dataclass(frozen=True)
class TargetEncoder:
    """For each of `columns`: its levels' effects on each output, and their counts."""

    is_stable: ClassVar[bool] = True

    columns: Sequence[int]
    # The gradients and hessians of some rows, under a model of the other columns that is fitted to them.
    gradients: Callable[[Dataset], tuple[np.ndarray, np.ndarray]]
    seed: int

    def learn(self, data: Dataset) -> list[Learned]:
        table, rows = data.table, np.arange(len(data.y)) if data.rows is None else data.rows
        # A missing value is left out: it gets the default, and the column itself can tell it apart.
        all_codes = [table.column(column) + 1 for column in self.columns]
        codes = [column[rows] for column in all_codes]
        sizes = [len(table.schema.categories[column]) + 1 for column in self.columns]
        gradients, hessians = self.gradients(data)
        outputs = np.sort(np.argsort(-hessians.sum(axis=1), kind="stable")[:MOST_OUTPUTS])
        gradients, hessians = gradients[outputs], np.maximum(hessians[outputs], 0)

        counts = [
            np.append(0, np.bincount(own, minlength=size)[1:]) for own, size in zip(codes, sizes, strict=True)
        ]
        by_level = [*_effects(codes, sizes, gradients, hessians), *enumerate(counts)]
        columns = [values[all_codes[index]].astype(np.float32) for index, values in by_level]
        parts = cross_fitting_parts(data.units, len(rows), self.seed)
        for part in range(N_PARTS):
            inside, others = rows[parts == part], np.flatnonzero(parts != part)
            effects = _effects(
                [own[others] for own in codes], sizes, gradients[:, others], hessians[:, others]
            )
            for column, (index, values) in zip(columns, effects, strict=False):
                column[inside] = values[all_codes[index][inside]]
        for column, own in zip(columns[-len(codes) :], codes, strict=True):
            column[rows] -= own > 0  # a new row is not in its level's count
        return [
            Learned(
                CategoryEncoding(self.columns[index], values[1:].astype(np.float32).astype(float), 0.0),
                column,
            )
            for (index, values), column in zip(by_level, columns, strict=True)
        ]


def _effects(
    codes: Sequence[np.ndarray], sizes: Sequence[int], all_gradients: np.ndarray, all_hessians: np.ndarray
) -> list[tuple[int, np.ndarray]]:
    """Backfitting, so that one column's effects are no noise in another's."""
    found: list[tuple[int, np.ndarray]] = []
    for gradients, hessians in zip(all_gradients, all_hessians, strict=True):
        effects = [np.zeros(size) for size in sizes]
        for _ in range(N_SWEEPS if len(codes) > 1 else 1):
            for index, levels in enumerate(codes):
                gradients = gradients - hessians * effects[index][levels]
                effects[index] = _shrunk_steps(levels, sizes[index], gradients, hessians)
                gradients = gradients + hessians * effects[index][levels]
        found += enumerate(effects)
    return found


def _shrunk_steps(levels: np.ndarray, size: int, gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """The spread of the true effects is estimated from products of gradients within a level."""
    scale = np.abs(gradients).max(initial=0) * hessians.max(initial=0)
    if not scale > 0:
        return np.zeros(size)
    total, weight, squares, weight_squares = (
        np.bincount(levels, part, size)[1:] for part in (gradients, hessians, gradients**2, hessians**2)
    )
    mean_hessian = hessians.mean()
    pairs = np.sum((weight**2 - weight_squares) / (weight + mean_hessian))
    spread = np.sum((total**2 - squares) / (weight + mean_hessian)) / pairs if pairs > 0 else 0.0
    prior = MOST_PRIOR_ROWS * mean_hessian
    if spread > 0:
        noise = (squares.sum() - spread * weight_squares.sum()) / weight.sum()
        prior = np.clip(noise / spread, mean_hessian / MOST_PRIOR_ROWS, prior)
    return np.append(0.0, -total / (weight + prior))
