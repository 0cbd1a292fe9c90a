"""The held-out rows of all folds, end to end, and the choices that are made on their margins."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Loss
from screening_plugins.losses._loss import MIN_SHARE
from screening_plugins.selection._scoring import Scorer

N_PICKS = 10
# Pruning may cost at most the first share of the loss that is left, and the second of what the trees gained.
LOSS_COST, GAIN_COST = 0.002, 0.02
MOST_SCALE = 1.5
# The refit needs another scale than its pilots do, so only this share of the loss may hang on the scale.
UNSCALED_COST = 0.1


class Pruning(NamedTuple):
    kept_share: float  # of the splits
    scales: np.ndarray  # of each output's remaining values, which make up for the removed ones
    margins: np.ndarray  # of the held-out rows


class HeldOutRows:
    def __init__(self, folds: Sequence[Dataset], loss: Loss, scorer: Scorer | None = None) -> None:
        self._folds, self._loss, self.scorer = [data.on_host() for data in folds], loss, scorer
        self._weights = [
            np.ones(len(data.y)) if data.weights is None else data.weights for data in self._folds
        ]
        self._bounds = np.cumsum([len(data.y) for data in folds])[:-1]

    @property
    def floor(self) -> float:
        """The loss of exact predictions. NaN for the user's own loss."""
        if not self._folds or self._loss.is_custom:
            return math.nan
        if not self._loss.has_log_link:
            return 0.0
        exact = np.hstack([np.maximum(data.y.reshape(len(data.y), -1).T, MIN_SHARE) for data in self._folds])
        return self.loss(np.log(exact))

    def by_fold(self, margins: np.ndarray) -> list[np.ndarray]:
        return [np.ascontiguousarray(part) for part in np.split(margins, self._bounds, axis=1)]

    def loss(self, margins: np.ndarray) -> float:
        return self._pooled(self._loss.mean, margins)

    def score(self, margins: np.ndarray) -> float:
        """Higher is better. Without a scorer, it is the negative of the loss."""
        if self.scorer is None:
            return -self.loss(margins)
        weights = None if self._folds[0].weights is None else np.concatenate(self._weights)
        return self.scorer(margins, np.concatenate([data.y for data in self._folds]), weights)

    def choose_blend(
        self, margins: Sequence[np.ndarray], rounds: Sequence[int], max_rounds: float
    ) -> np.ndarray:
        """A weight for each candidate, best first: the best blend whose members have `max_rounds` in all."""
        weights, allowed = np.zeros(len(margins)), list(range(len(margins)))
        while True:
            weights[:] = 0
            weights[allowed] = greedy_weights([margins[index] for index in allowed], self.score)
            chosen = np.flatnonzero(weights)
            if len(chosen) == 1 or np.take(rounds, chosen).sum() <= max_rounds:
                return weights
            allowed.remove(chosen[-1])

    def choose_pruning(
        self, start: np.ndarray, whole: np.ndarray, pruned: Iterable[tuple[float, np.ndarray]]
    ) -> Pruning:
        """The most that costs next to nothing. `pruned` gives ever smaller shares, each with its margins."""
        learns = self._learning_outputs(start, whole)
        whole = np.where(learns[:, None], whole, start)
        best, loss = Pruning(1.0, 1.0 * learns, whole), self.loss(whole)
        left_to_gain = self._pooled(self._loss.left_to_gain, whole)
        most_loss = loss + min(LOSS_COST * left_to_gain, GAIN_COST * max(self.loss(start) - loss, 0))
        if self.scorer is not None:
            score = self.score(whole)
            least_score = score - LOSS_COST * min(abs(score), max(score - self.score(start), 0))
        for share, margins in pruned:
            steps = margins - start
            if not self.loss(start + learns[:, None] * steps) <= loss + UNSCALED_COST * left_to_gain:
                break
            # Least squares against the whole forest's margins. It reads no label, so it cannot overfit.
            squares = np.maximum(np.sum(steps**2, axis=1), np.finfo(float).tiny)
            scales = np.clip(np.sum(steps * (whole - start), axis=1) / squares, 1, MOST_SCALE) * learns
            margins = start + scales[:, None] * steps
            if not self.loss(margins) <= most_loss or (
                self.scorer and not self.score(margins) >= least_score
            ):
                break
            if not self._loss.is_close(margins, whole, np.concatenate([data.y for data in self._folds])):
                break
            best = Pruning(share, scales, margins)
        return best

    def _learning_outputs(self, start: np.ndarray, whole: np.ndarray) -> np.ndarray:
        """Targets and quantiles stop together, though a constant may suit one of them best.

        A scorer may overlook an output, so the loss must agree.
        """
        if len(self._loss.parts) == 1:
            return np.ones(len(whole), bool)
        loss, score, each = self.loss(whole), self.score(whole), np.eye(len(whole), dtype=bool)[:, :, None]
        without = (np.where(is_one, start, whole) for is_one in each)
        return np.array([not (self.loss(one) <= loss and self.score(one) >= score) for one in without])

    def _pooled(self, measure: Callable[..., float], margins: np.ndarray) -> float:
        parts = zip(self.by_fold(margins), self._folds, strict=True)
        values = [measure(part, data.y, data.weights) for part, data in parts]
        return float(np.average(values, weights=[weights.sum() for weights in self._weights]))


def greedy_weights(margins: Sequence[np.ndarray], score: Callable[[np.ndarray], float]) -> np.ndarray:
    """Add, again and again, the candidate that helps the mean most. Keep the best mean on the way."""

    @cache
    def score_of(weights: tuple[float, ...]) -> float:
        mean = sum(weight * part for weight, part in zip(weights, margins, strict=True) if weight)
        return float(np.nan_to_num(score(np.asarray(mean)), nan=-np.inf))

    if len(margins) == 1:
        return np.ones(1)
    picks, steps = np.zeros(len(margins)), []
    for size in range(1, N_PICKS + 1):
        picks = max(picks + np.eye(len(margins)), key=lambda more: score_of(tuple(more / size)))
        steps.append(tuple(picks / size))
    return np.array(max(steps, key=score_of))
