"""The seeded splits of the accuracy benchmark, and the loss on their test rows."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import train_test_split

from benchmarks._tables import load_table

ROWS = 8000
TEST_SHARE = 0.25


class Rows(NamedTuple):
    """Columns of numbers or categories, and a target: floats, or class codes if `n_classes` is not 0."""

    X: pd.DataFrame
    y: np.ndarray
    n_classes: int

    def take(self, indices: np.ndarray) -> "Rows":
        return Rows(self.X.iloc[indices].reset_index(drop=True), self.y[indices], self.n_classes)

    def split(self, held_out: float, seed: int) -> tuple["Rows", "Rows"]:
        """Shuffle, and set apart a share or a number of the rows, stratified by class."""
        kept, held = train_test_split(
            np.arange(len(self.y)),
            test_size=held_out,
            random_state=seed,
            stratify=self.y if self.n_classes else None,
        )
        return self.take(kept), self.take(held)

    def loss(self, predictions: np.ndarray) -> float:
        """Mean squared error, or the log loss of a probability for each class."""
        predictions = np.asarray(predictions, dtype=np.float64)
        if not self.n_classes:
            return float(mean_squared_error(self.y, predictions))
        # Single-precision probabilities do not quite sum to one.
        predictions = predictions / predictions.sum(axis=1, keepdims=True)
        return float(log_loss(self.y, predictions, labels=np.arange(self.n_classes)))


def load_rows(folder: Path | str, name: str) -> Rows:
    table = load_table(folder, name)
    # LightGBM and XGBoost refuse some characters in column names.
    return Rows(table.X.rename(columns=lambda name: re.sub(r"\W", "_", name)), table.y, table.n_classes)


def load_split(folder: Path | str, name: str, split: int = 0, rows: int = ROWS) -> tuple[Rows, Rows]:
    """The training and test parts of a shuffled sample of at most `rows` rows. `split` seeds both draws."""
    sample = load_rows(folder, name)
    if len(sample.y) > rows:
        _, sample = sample.split(rows, split)
    for column in sample.X.select_dtypes("category"):
        sample.X[column] = sample.X[column].cat.remove_unused_categories()
    return sample.split(TEST_SHARE, split)
