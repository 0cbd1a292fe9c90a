"""Target and count encoding: a category of any number of levels as numeric columns, with no leak.

A level's effect is a random intercept or slope: its Newton step, shrunk as far as the spread between levels
warrants, on top of what the other columns explain. A training row gets the effect as estimated without its
own part of the rows, so that it looks to the trees as a new row will.
"""

from collections.abc import Sequence
from itertools import islice, product
from typing import ClassVar

import numpy as np

from screening_plugins._threads import Threads
from screening_plugins.data import Table
from screening_plugins.data._dataset import Dataset
from screening_plugins.data._splits import N_PARTS, cross_fitting_parts
from screening_plugins.features._category_encoding import CategoryEncoding
from screening_plugins.features._level_effects import Effect, find_effects
from screening_plugins.features._protocol import Learned
from screening_plugins.native._common import count_threads
from screening_plugins.native._levels import backfit

MOST_INTERCEPTS = 24  # columns for one category; more outputs than this share them


class TargetEncoder:
    """For each of `columns`: its levels' effects, and their counts.

    The derivatives are those of all the table's rows, under a model of the other columns. They choose the
    effects once, and each fold estimates those from its own rows.
    """

    is_stable: ClassVar[bool] = True

    def __init__(
        self,
        table: Table,
        columns: Sequence[int],
        derivatives: tuple[np.ndarray, np.ndarray],
        seed: int,
        n_threads: int,
        deadline: float,
    ) -> None:
        self._columns, self._seed, self._n_threads = columns, seed, n_threads
        self._gradients, self._hessians = map(_normalized, derivatives)
        np.maximum(self._hessians, 0, out=self._hessians)
        self._effects = find_effects(
            table, columns, self._gradients, self._hessians, Threads(n_threads), deadline
        )

    def learn(self, data: Dataset) -> list[Learned]:
        table, threads = data.table, Threads(count_threads(self._n_threads))
        # A row that is not learned from gets the last estimate.
        parts = np.full(table.n_rows, N_PARTS, np.uint8)
        parts[slice(None) if data.rows is None else data.rows] = cross_fitting_parts(
            data.units, len(data.y), self._seed
        )
        is_learned = parts < N_PARTS
        estimates = self._estimates([is_learned & (parts != part) for part in range(N_PARTS + 1)], threads)

        def encode(column: int) -> list[Learned]:
            codes, size = table.column(column) + 1, len(table.schema.categories[column]) + 1
            counts = np.tile(
                np.bincount(codes[is_learned], minlength=size).astype(np.float32), (N_PARTS + 1, 1)
            )
            counts[:N_PARTS] -= 1  # a new row is not in its level's count
            counts[:, 0] = 0
            own = [pair for pair in estimates if pair[0].column == column]
            intercepts = [steps for effect, steps in own if effect.factors is None]
            shared = [
                intercepts[first::MOST_INTERCEPTS] for first in range(min(len(intercepts), MOST_INTERCEPTS))
            ]
            tables = [
                *map(_strongest, shared),
                *(steps for effect, steps in own if effect.factors is not None),
                counts,
            ]
            places = parts * np.intp(size) + codes
            return [
                Learned(CategoryEncoding(column, values[-1, 1:].astype(float), 0.0), values.take(places))
                for values in tables
            ]

        return [one for learned in threads.map(encode, self._columns) for one in learned]

    def _estimates(self, masks: Sequence[np.ndarray], threads: Threads) -> list[tuple[Effect, np.ndarray]]:
        """Each effect's steps, with a row for each mask of rows."""
        by_output: dict[int, list[Effect]] = {}
        for effect in self._effects:
            by_output.setdefault(effect.output, []).append(effect)

        def fit(job: tuple[int, np.ndarray]) -> list[np.ndarray]:
            output, mask = job
            return backfit(by_output[output], self._gradients[output], self._hessians[output], mask).steps

        steps = iter(threads.map(fit, product(by_output, masks)))
        return [
            (effect, np.stack(rows))
            for effects in by_output.values()
            for effect, *rows in zip(effects, *islice(steps, len(masks)), strict=True)
        ]


def _normalized(values: np.ndarray) -> np.ndarray:
    """As float32, with each output's largest at 1. Trees see only the order of the levels' effects."""
    largest = np.maximum(values.max(axis=1), -values.min(axis=1))[:, None]
    return np.divide(values, np.where(largest > 0, largest, 1), out=np.empty(values.shape, np.float32))


def _strongest(steps: Sequence[np.ndarray]) -> np.ndarray:
    """One number that tells which of some outputs a level moves most, and how far."""
    if len(steps) == 1:
        return steps[0]
    which = np.abs(steps).argmax(axis=0)
    step = np.take_along_axis(np.array(steps), which[None], 0)[0]
    return (2 * which + step / (1 + np.abs(step))).astype(np.float32)
