"""What one block of rows contributes to a fit.

Every summand is first rounded to a whole multiple of a power of two, chosen so that no partial sum needs
more than 53 bits. Float64 then adds them exactly, as integers: no result depends on the order of the sum,
on BLAS's threads, or on how the rows are divided into blocks.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from screening_plugins.common._sampling import in_bag
from screening_plugins.conjunctions._fitting._gate_matrix import gate_matrix
from screening_plugins.conjunctions._fitting._rows import Rows
from screening_plugins.conjunctions._rule import Condition
from screening_plugins.losses import Loss
from screening_plugins.losses._tilted import tilt
from screening_plugins.native import _core as native

Term = tuple[int, ...]  # the indices of a conjunction's gates; () is the constant

_CHUNK_CELLS = 2**17  # of the 0/1 matrix, as floats: about what a core's cache holds
_HELD_OUT_SHARE = 0.2


def exact_step(largest_sum: float) -> float:
    """The power of two whose multiples add exactly up to `largest_sum`."""
    return math.ldexp(1, max(math.frexp(largest_sum)[1] - 52, -1022))


def on_grid(values: np.ndarray, step: float) -> np.ndarray:
    return np.rint(values / step) * step


@dataclass(frozen=True, eq=False)
class Model:
    """Terms, of which the first is the constant, and coefficients shaped (n_outputs, n_terms)."""

    terms: tuple[Term, ...]
    coefficients: np.ndarray

    def with_terms(self, terms: Sequence[Term]) -> Model:
        """The same predictions, with a zero coefficient for each term that is new."""
        new = [term for term in dict.fromkeys(terms) if term not in self.terms]
        zeros = np.zeros((len(self.coefficients), len(new)))
        return Model((*self.terms, *new), np.hstack([self.coefficients, zeros]))

    def without_zeros(self) -> Model:
        used = [0, *(1 + np.flatnonzero(self.coefficients[:, 1:].any(axis=0)))]
        return Model(tuple(self.terms[index] for index in used), self.coefficients[:, used])


class Objective(NamedTuple):
    """A loss, tilted if there is a temperature, over "all", the "kept" or the "held out" rows."""

    loss: Loss
    temperature: float | None = None
    part: str = "all"


@dataclass(frozen=True, eq=False)
class Probe:
    """An objective at a model. A tilt is taken of the loss less `shift`, so that it cannot overflow."""

    objective: Objective
    model: Model
    shift: float = 0.0
    steps: tuple[float, ...] = ()  # the grids of values, gradients and hessians
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


class Block:
    """A block's rows and gates. Its methods are pure: it only remembers results to save time."""

    def __init__(self, rows: Rows, conditions: Sequence[Condition], sparse: bool) -> None:
        self.gates = gate_matrix(rows.table, conditions, sparse)
        self.y, self.offsets = np.ascontiguousarray(rows.y), rows.offsets
        self.weights, self.held_out = rows.weights, in_bag(0, 1, rows.index, _HELD_OUT_SHARE)
        self._size = rows.__sizeof__()
        self._latest: dict[str, tuple[Any, Any]] = {}
        self._bits: dict[Term, np.ndarray] = {}

    def __sizeof__(self) -> int:
        return self._size

    def largest_weight(self) -> float:
        return float(self.weights.max())

    def weight_sums(self, terms: Sequence[Term], part: str, step: float) -> np.ndarray:
        return self._sum_over(terms, on_grid(self._weights(part), step)[None])[0]

    def extremes(self, probe: Probe) -> np.ndarray:
        """Bounds on the sizes of the unweighted values, gradients and hessians; then the largest loss."""
        values, gradients, hessians = self._plain(probe)
        largest = values.max(where=self._weights(probe.objective.part) > 0, initial=-np.inf)
        if (temperature := probe.objective.temperature) is not None:
            # No row's tilt exceeds that of the largest loss, which the shift makes 1.
            with np.errstate(over="ignore", invalid="ignore"):
                values, gradients, hessians = tilt(np.zeros(1), gradients, hessians, temperature)
        return np.array([*(np.abs(part).max() for part in (values, gradients, hessians)), largest])

    def total(self, probe: Probe) -> np.ndarray:
        """The sum of the values, followed by the gradient for the model's coefficients, flattened."""
        values, gradients, _ = self._summands(probe)
        return np.append(values.sum(), self._sum_over(probe.model.terms, gradients))

    def gradient(self, probe: Probe, terms: Sequence[Term]) -> np.ndarray:
        return self._sum_over(terms, self._summands(probe)[1])

    def curvature(self, probe: Probe, terms: Sequence[Term]) -> np.ndarray:
        """For each output, the Gram matrix of the terms under the hessians."""
        hessians = self._summands(probe)[2]
        grams = np.zeros((len(hessians), len(terms), len(terms)))
        for rows, columns in self._chunks(terms):
            for gram, factors in zip(grams, hessians[:, rows], strict=True):
                gram += (columns * factors) @ columns.T
        return grams

    def largest_square(self, probe: Probe) -> float:
        return float(self._squares(probe).max())

    def noise_sums(self, probe: Probe, step: float) -> np.ndarray:
        """For each output, the weighted sums of squared gradients, and of hessians."""
        return np.array([on_grid(self._squares(probe), step), self._summands(probe)[2]]).sum(axis=2)

    def residuals(self, probe: Probe, with_hessians: bool) -> tuple[np.ndarray, np.ndarray | None]:
        _, gradients, hessians = self._summands(probe)
        return gradients, hessians if with_hessians else None

    def _squares(self, probe: Probe) -> np.ndarray:
        gradients = self._summands(probe)[1]
        return gradients * np.divide(gradients, self.weights, out=0 * gradients, where=self.weights > 0)

    def _weights(self, part: str) -> np.ndarray:
        return self.weights if part == "all" else self.weights * (self.held_out == (part == "held out"))

    def _plain(self, probe: Probe) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        def compute() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            loss, margins = probe.objective.loss, self._margins(probe.model)
            # A line search may try a step that overflows; `extremes` then reports it.
            with np.errstate(over="ignore", invalid="ignore"):
                values = loss.values(margins, self.y)
                if loss.code is None:
                    return values, *loss.derivatives(margins, self.y)
            # Unlike NumPy's exp, ours rounds alike on every machine, so certificates verify on any.
            return values, *native.gradients(loss, margins, self.y)

        return self._remembered("plain", probe.key, compute)

    def _summands(self, probe: Probe) -> list[np.ndarray]:
        def compute() -> list[np.ndarray]:
            parts, weights = self._plain(probe), self._weights(probe.objective.part)
            if probe.objective.temperature is not None:
                parts = tilt(parts[0] - probe.shift, parts[1], parts[2], probe.objective.temperature)
            return [on_grid(part * weights, step) for part, step in zip(parts, probe.steps, strict=True)]

        return self._remembered("summands", probe.key, compute)

    def _remembered(self, name: str, key: Any, compute: Callable[[], Any]) -> Any:
        latest = self._latest.get(name)
        if latest is None or latest[0] != key:
            latest = self._latest[name] = (key, compute())
        return latest[1]

    def _margins(self, model: Model) -> np.ndarray:
        coefficients = on_grid(model.coefficients, exact_step(math.fsum(np.abs(model.coefficients).flat)))
        margins = np.empty((len(coefficients), len(self.y)))
        for rows, columns in self._chunks(model.terms):
            margins[:, rows] = coefficients @ columns
        return margins if self.offsets is None else np.add(margins, self.offsets, out=margins)

    def _sum_over(self, terms: Sequence[Term], summands: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(summands), len(terms)))
        for rows, columns in self._chunks(terms):
            sums += summands[:, rows] @ columns.T
        return sums

    def _chunks(self, terms: Sequence[Term]) -> Iterator[tuple[slice, np.ndarray]]:
        """The terms' 0/1 values as floats shaped (n_terms, n_rows), a few rows at a time."""
        bits = self._remembered("bits", tuple(terms), lambda: self._packed(terms))
        n_bytes = max(_CHUNK_CELLS // (8 * len(terms)), 64)
        for start in range(0, bits.shape[1], n_bytes):
            rows = slice(8 * start, min(8 * (start + n_bytes), len(self.y)))
            columns = np.unpackbits(bits[:, start : start + n_bytes], axis=1, count=rows.stop - rows.start)
            yield rows, columns.astype(np.float64)

    def _packed(self, terms: Sequence[Term]) -> np.ndarray:
        # Candidates that were not chosen would pile up, so the least recently used are forgotten.
        known = dict(list(self._bits.items())[-max(2 * len(terms), 256) :])
        for term in terms:
            known[term] = known.pop(term) if term in known else np.packbits(self.gates.support(term))
        self._bits = known
        return np.array([known[term] for term in terms])
