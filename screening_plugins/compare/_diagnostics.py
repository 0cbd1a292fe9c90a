"""What a model relies on, and how its predictions compare with what happened, on rows that it never saw."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from ._metrics import Metric
from ._recipe import ModelRecipe
from ._sample import Sample

BINS = 10
ROWS_OF_A_BIN = 30
SHUFFLED_ROWS = 3000
SHUFFLED_COLUMNS = 40
TOP_COLUMNS = 12


class Outcomes(NamedTuple):
    """For more than two classes: the likeliest class's probability, and whether it was the right one."""

    predicted: np.ndarray
    observed: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, test: Sample, predictions: np.ndarray, task: str) -> Self:
        weights = np.ones(len(test)) if test.weights is None else test.weights
        if task == "multiclass":
            return cls(predictions.max(axis=1), predictions.argmax(axis=1) == test.y, weights)
        return cls(predictions[:, 1].copy() if task == "binary" else predictions, test.y, weights)


def calibration(outcomes: list[Outcomes]) -> list[dict[str, float]]:
    """Rows in order of their prediction, in bins: the means, and the residuals' 10th and 90th percentiles."""
    predicted, observed, weights = (np.concatenate(part, dtype=float) for part in zip(*outcomes, strict=True))
    n_bins = min(BINS, max(len(predicted) // ROWS_OF_A_BIN, 2))
    edges = np.quantile(predicted, np.arange(1, n_bins) / n_bins)
    bins, table = edges.searchsorted(predicted), []
    for rows in (bins == number for number in np.unique(bins)):
        residuals = (observed - predicted)[rows]
        low, high = np.quantile(residuals, [0.1, 0.9], weights=weights[rows], method="inverted_cdf")
        means = [float(np.average(values[rows], weights=weights[rows])) for values in (predicted, observed)]
        figures = {"predicted": means[0], "observed": means[1], "low": float(low), "high": float(high)}
        table.append({"rows": int(rows.sum()), **figures})
    return table


def _worth_shuffling(models: list[Any], n_columns: int) -> np.ndarray:
    """Of a wide table, the columns that the best model with importances of its own uses most."""
    for model in models if n_columns > SHUFFLED_COLUMNS else []:
        importances = getattr(model, "feature_importances_", ())
        if np.shape(importances) == (n_columns,):
            return np.argsort(importances)[-SHUFFLED_COLUMNS:]
    return np.arange(n_columns)


def important_columns(
    recipe: ModelRecipe, models: list[Any], test: Sample, metric: Metric
) -> list[dict[str, Any]]:
    """How much the first model's loss rises when a column is shuffled, largest first."""
    random = np.random.default_rng(0)
    # Evenly spaced in order of the target, which keeps rare classes. A small fold is shuffled several times.
    test = test.take(np.argsort(test.y)[np.linspace(0, len(test) - 1, SHUFFLED_ROWS).round().astype(int)])
    before, rises = test.loss(recipe.predict(models[0], test), metric), {}
    for name in test.X.columns[_worth_shuffling(models, test.X.shape[1])]:
        X = test.X.copy()
        X[name] = X[name].array.take(random.permutation(len(X)))
        rises[name] = test.loss(recipe.predict(models[0], replace(test, X=X)), metric) - before
    ranked = sorted(rises, key=lambda name: -rises[name])[:TOP_COLUMNS]
    return [{"column": name, "rise": rises[name]} for name in ranked if rises[name] > 0]
