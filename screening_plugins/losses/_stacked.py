"""Losses that give each output a loss of its own: several targets, or several quantiles of one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from screening_plugins.losses._loss import Derivatives, Loss
from screening_plugins.losses._quantile import Quantile


@dataclass(frozen=True, kw_only=True)
class Stacked(Loss):
    """Output k is trained on `parts[k]` alone, and adds `shares[k]` times its value to the total.

    The parts are of one class and have one output. y is (n_rows,) if they share it, or (n_rows, n_outputs).
    """

    is_stacked = True
    stack: tuple[Loss, ...]
    shares: tuple[float, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_outputs", len(self.parts))
        for name in ("code", "max_step", "has_log_link"):
            object.__setattr__(self, name, getattr(self.parts[0], name))

    @property
    def parts(self) -> tuple[Loss, ...]:
        return self.stack

    @property
    def variance_power(self) -> float:
        return self.parts[0].variance_power

    @property
    def built_in(self) -> Self:
        return replace(self, stack=tuple(part.built_in for part in self.parts))

    @property
    def meaning(self) -> tuple[object, ...]:
        return self.name, *(part.meaning for part in self.parts)

    def _with_targets(self, y: np.ndarray) -> Iterator[tuple[int, Loss, np.ndarray]]:
        return ((k, part, y if y.ndim == 1 else y[:, k]) for k, part in enumerate(self.parts))

    def values(self, margins: np.ndarray, y: np.ndarray) -> np.ndarray:
        values = [part.values(margins[k, None], own) for k, part, own in self._with_targets(y)]
        return np.dot(self.shares, values)

    def derivatives(self, margins: np.ndarray, y: np.ndarray) -> Derivatives:
        return self.gradients(margins, y)

    def gradients(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None = None) -> Derivatives:
        pairs = [part.gradients(margins[k, None], own, weights) for k, part, own in self._with_targets(y)]
        gradients, hessians = np.concatenate(pairs, axis=1)
        return gradients, hessians

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return self.parts[0].inverse_link(margins)

    def check_targets(self, y: np.ndarray) -> None:
        for _, part, own in self._with_targets(y):
            part.check_targets(own)

    def hessian_unit(self, y: np.ndarray) -> float:
        return min(part.hessian_unit(own) for _, part, own in self._with_targets(y))

    def left_to_gain(self, margins: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> float:
        left = [part.left_to_gain(margins[k, None], own, weights) for k, part, own in self._with_targets(y)]
        return float(np.dot(self.shares, left))

    def is_close(self, margins: np.ndarray, others: np.ndarray, y: np.ndarray) -> bool:
        return all(
            part.is_close(margins[k, None], others[k, None], own) for k, part, own in self._with_targets(y)
        )

    def base_score(
        self, y: np.ndarray, weights: np.ndarray | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        scores = [
            part.base_score(own, weights, None if offsets is None else offsets[k, None])
            for k, part, own in self._with_targets(y)
        ]
        return np.concatenate(scores)


class SeveralTargets(Stacked):
    name = "several_targets"

    @property
    def n_targets(self) -> int:
        return self.n_outputs

    @classmethod
    def of(cls, parts: Sequence[Loss], y: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """One part for each column of y. Every target counts alike, whatever its unit."""
        shares = []
        for part, own in zip(parts, y.T, strict=True):
            constant = np.full((1, len(own)), part.base_score(own, weights))
            spread = part.spread(constant, own, weights)
            shares.append(1 / (len(parts) * spread) if spread > np.finfo(float).tiny else 0.0)
        return cls(stack=tuple(parts), shares=tuple(shares))


class Quantiles(Stacked):
    """The mean pinball loss over ascending levels. Sorting the predictions never raises it."""

    name = "quantiles"

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(part.parameter for part in self.parts)

    @classmethod
    def of(cls, levels: Sequence[float]) -> Self:
        parts = tuple(Quantile(parameter=float(level)) for level in levels)
        if not parts or np.any(np.diff(levels) <= 0):
            raise ValueError(f"The quantile levels must ascend, with none repeated, got {list(levels)}.")
        return cls(stack=parts, shares=(1 / len(parts),) * len(parts))

    def scaled_to(self, y: np.ndarray, weights: np.ndarray | None) -> Self:
        return replace(self, stack=tuple(part.scaled_to(y, weights) for part in self.parts))

    def inverse_link(self, margins: np.ndarray) -> np.ndarray:
        return np.sort(margins, axis=0)
