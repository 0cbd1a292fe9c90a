"""Rows with their labels, how they are split, and how predictions on them are scored."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split


@dataclass(frozen=True)
class Sample:
    """Columns of numbers or categories, and a target: floats, or class codes if `n_classes` is not 0."""

    X: pd.DataFrame
    y: np.ndarray
    n_classes: int

    def __len__(self) -> int:
        return len(self.y)

    @property
    def task(self) -> str:
        return {0: "regression", 2: "binary"}.get(self.n_classes, "multiclass")

    @property
    def metric(self) -> str:
        return "log loss" if self.n_classes else "RMSE"

    @property
    def categorical(self) -> tuple[int, ...]:
        return tuple(index for index, dtype in enumerate(self.X.dtypes) if dtype == "category")

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.X.iloc[rows].reset_index(drop=True), self.y[rows], self.n_classes)

    def split(self, held_out: float, seed: int) -> tuple[Self, Self]:
        """Shuffle, and set apart a share of the rows, the same share of each class."""
        kept, held = train_test_split(
            np.arange(len(self)),
            test_size=held_out,
            random_state=seed,
            stratify=self.y if self.n_classes else None,
        )
        return self.take(kept), self.take(held)

    def loss(self, predictions: np.ndarray) -> float:
        """Log loss of class probabilities, or RMSE."""
        predictions = np.asarray(predictions, dtype=np.float64)
        if not self.n_classes:
            return float(root_mean_squared_error(self.y, predictions))
        # Single-precision probabilities do not quite sum to one.
        predictions = predictions / predictions.sum(axis=1, keepdims=True)
        return float(log_loss(self.y, predictions, labels=np.arange(self.n_classes)))
