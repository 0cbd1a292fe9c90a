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

from screening_plugins.conjunctions._fitting._gate_matrix import gate_matrix
from screening_plugins.conjunctions._fitting._rows import RowBlock
from screening_plugins.conjunctions._rule import Condition, Term, rule_column
from screening_plugins.losses import Loss
from screening_plugins.losses._tilted import tilt
from screening_plugins.native import _core as native

_CHUNK_CELLS = 2**17  # of the 0/1 matrix, as floats: about what a core's cache holds
_REMEMBERED_CONDITIONS = 512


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
        return self.keeping([0, *(1 + np.flatnonzero(self.coefficients[:, 1:].any(axis=0)))])

    def keeping(self, positions: Sequence[int]) -> Model:
        return Model(tuple(self.terms[index] for index in positions), self.coefficients[:, positions])


class RiskObjective(NamedTuple):
    """A loss, tilted if there is a temperature, over "all", the "pilot" or the "held out" rows."""

    loss: Loss
    temperature: float | None = None
    part: str = "all"


@dataclass(frozen=True, eq=False)
class Probe:
    """An objective at a model. A tilt is taken of the loss less `shift`, so that it cannot overflow."""

    objective: RiskObjective
    model: Model
    shift: float = 0.0
    steps: tuple[float, ...] = ()  # the grids of values, gradients and hessians
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


class Block:
    """A block's rows and gates. Its methods are pure: it only remembers results to save time."""

    def __init__(self, rows: RowBlock, conditions: Sequence[Condition], sparse: bool) -> None:
        self.rows, self.gates = rows, gate_matrix(rows.table, conditions, sparse)
        self.y, self.offsets = np.ascontiguousarray(rows.y), rows.offsets
        self._latest: dict[str, tuple[Any, Any]] = {}
        self._condition_bits: dict[Condition, np.ndarray] = {}

    def __sizeof__(self) -> int:
        return self.rows.__sizeof__()

    def weight_sums(self, terms: Sequence[Term], part: str, step: float) -> np.ndarray:
        return self.sum_over(terms, on_grid(self.rows.weights_in(part), step)[None])[0]

    def extremes(self, probe: Probe) -> np.ndarray:
        """Bounds on the sizes of the unweighted values, gradients and hessians; then the largest loss."""
        values, gradients, hessians = self.plain(probe)
        largest = values.max(where=self.rows.weights_in(probe.objective.part) > 0, initial=-np.inf)
        if (temperature := probe.objective.temperature) is not None:
            # No row's tilt exceeds that of the largest loss, which the shift makes 1.
            with np.errstate(over="ignore", invalid="ignore"):
                values, gradients, hessians = tilt(np.zeros(1), gradients, hessians, temperature)
        return np.array([*(np.abs(part).max() for part in (values, gradients, hessians)), largest])

    def total(self, probe: Probe) -> np.ndarray:
        """The sum of the values, followed by the gradient for the model's coefficients, flattened."""
        values, gradients, _ = self.summands(probe)
        return np.append(values.sum(), self.sum_over(probe.model.terms, gradients))

    def gradient(self, probe: Probe, terms: Sequence[Term]) -> np.ndarray:
        return self.sum_over(terms, self.summands(probe)[1])

    def curvature(self, probe: Probe, terms: Sequence[Term]) -> np.ndarray:
        """For each output, the Gram matrix of the terms under the hessians."""
        return self.gram(terms, self.summands(probe)[2])

    def gram(self, terms: Sequence[Term], summands: np.ndarray) -> np.ndarray:
        grams = np.zeros((len(summands), len(terms), len(terms)))
        for rows, columns in self.chunks(terms):
            for gram, factors in zip(grams, summands[:, rows], strict=True):
                gram += (columns * factors) @ columns.T
        return grams

    def overlaps(self, terms: Sequence[Term]) -> np.ndarray:
        """How many rows each pair of terms has in common."""
        bits = self.packed(terms)
        return np.array([np.bitwise_count(bits & own).sum(axis=1) for own in bits], np.float64)

    def extension_sums(self, probe: Probe, terms: Sequence[Term]) -> np.ndarray:
        """Sums of gradients and of hessians for each term and each gate: (2, n_outputs, n_terms, n_gates)."""
        summands = np.vstack(self.summands(probe)[1:])
        sums = np.zeros((len(summands), len(terms), self.gates.n_gates))
        for rows, columns in self.chunks(terms):
            for total, factors in zip(sums, summands[:, rows], strict=True):
                total += self.gates.sum_by_gate(rows, np.ascontiguousarray((columns * factors).T)).T
        return sums.reshape(2, -1, *sums.shape[1:])

    def residuals(self, probe: Probe, with_hessians: bool) -> tuple[np.ndarray, np.ndarray | None]:
        _, gradients, hessians = self.summands(probe)
        return gradients, hessians if with_hessians else None

    def plain(self, probe: Probe) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's loss and its derivatives, without weights or tilt."""
        return self.remembered("plain", probe.key, lambda: self._evaluate(probe.objective.loss, probe.model))

    def _evaluate(self, loss: Loss, model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        margins = self.margins(model)
        # A line search may try a step that overflows; `extremes` then reports it.
        with np.errstate(over="ignore", invalid="ignore"):
            values = loss.values(margins, self.y)
            if loss.code is None:
                return values, *loss.derivatives(margins, self.y)
        # Unlike NumPy's exp, ours rounds alike on every machine, so certificates verify on any.
        return values, *native.gradients(loss, margins, self.y)

    def tilted(self, probe: Probe) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, gradients, hessians = self.plain(probe)
        if probe.objective.temperature is None:
            return values, gradients, hessians
        return tilt(values - probe.shift, gradients, hessians, probe.objective.temperature)

    def summands(self, probe: Probe) -> list[np.ndarray]:
        def compute() -> list[np.ndarray]:
            parts, weights = self.tilted(probe), self.rows.weights_in(probe.objective.part)
            return [on_grid(part * weights, step) for part, step in zip(parts, probe.steps, strict=True)]

        return self.remembered("summands", probe.key, compute)

    def remembered(self, name: str, key: Any, compute: Callable[[], Any]) -> Any:
        latest = self._latest.get(name)
        if latest is None or latest[0] != key:
            latest = self._latest[name] = (key, compute())
        return latest[1]

    def margins(self, model: Model) -> np.ndarray:
        coefficients = on_grid(model.coefficients, exact_step(math.fsum(np.abs(model.coefficients).flat)))
        margins = np.empty((len(coefficients), len(self.y)))
        for rows, columns in self.chunks(model.terms):
            margins[:, rows] = coefficients @ columns
        return margins if self.offsets is None else np.add(margins, self.offsets, out=margins)

    def sum_over(self, terms: Sequence[Term], summands: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(summands), len(terms)))
        for rows, columns in self.chunks(terms):
            sums += summands[:, rows] @ columns.T
        return sums

    def chunks(self, terms: Sequence[Term]) -> Iterator[tuple[slice, np.ndarray]]:
        """The terms' 0/1 values as floats shaped (n_terms, n_rows), a few rows at a time."""
        bits = self.packed(terms)
        n_bytes = max(_CHUNK_CELLS // (8 * len(terms)), 64)
        for start in range(0, bits.shape[1], n_bytes):
            rows = slice(8 * start, min(8 * (start + n_bytes), len(self.y)))
            columns = np.unpackbits(bits[:, start : start + n_bytes], axis=1, count=rows.stop - rows.start)
            yield rows, columns.astype(np.float64)

    def support(self, term: Term) -> np.ndarray:
        return np.unpackbits(self._term_bits(term), count=len(self.y)).view(bool)

    def packed(self, terms: Sequence[Term]) -> np.ndarray:
        """The terms' 0/1 values, eight rows to a byte."""
        return self.remembered("bits", tuple(terms), lambda: np.array(list(map(self._term_bits, terms))))

    def _term_bits(self, term: Term) -> np.ndarray:
        bits = self.remembered("all", None, lambda: np.packbits(np.ones(len(self.y), bool)))
        known = self._condition_bits
        for condition in term:
            own = known.get(condition)
            if own is None:
                # Those of candidates that were not chosen would pile up.
                known = known if len(known) < _REMEMBERED_CONDITIONS else {}
                own = known[condition] = np.packbits(rule_column([condition], self.rows.table))
            bits = bits & own
        self._condition_bits = known
        return bits
