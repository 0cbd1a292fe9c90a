"""The rules that an estimator's trees may split on, beside the columns."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone

from screening_plugins.conjunctions import ConjunctionFeatures
from screening_plugins.conjunctions._columns import fit_arguments
from screening_plugins.conjunctions._features import AMOUNT_LOSSES
from screening_plugins.data._dataset import Dataset
from screening_plugins.losses import Loss
from screening_plugins.losses._custom import CustomLoss


def fit_conjunctions(
    template: Any, X: Any, train: Dataset, loss: Loss, n_jobs: int | None
) -> ConjunctionFeatures:
    """Fit a copy of `template` to the task of `train`. `validate_with` needs `X`, the table as given."""
    if not isinstance(template, ConjunctionFeatures):
        raise TypeError(f"conjunctions must be ConjunctionFeatures(...) or None, not {template!r}.")
    if not template.passthrough:
        raise ValueError(
            "conjunctions needs passthrough=True, as the trees also split on X's own columns. To train on "
            "the rules alone, put the transformer before the estimator in a pipeline."
        )
    if train.table.device is not None:
        raise ValueError(
            "X is in GPU memory, but conjunctions are searched on the CPU. Pass X from the host; with "
            "device='cuda' the trees are still grown on the GPU."
        )
    schema, features = train.table.schema, clone(template)
    is_classification = loss.built_in.is_log_loss
    if features.objective == "auto":
        # A loss with no curvature, such as a quantile's, gives a rule no Newton score.
        for_amounts: Any = loss.name if loss.name in AMOUNT_LOSSES else "squared_error"
        for_amounts = loss.function if isinstance(loss, CustomLoss) else for_amounts
        features.objective = "log_loss" if is_classification else for_amounts
    if features.categorical_features is None and schema.categories:
        features.categorical_features = sorted(schema.categories)
    if features.n_jobs is None:
        features.n_jobs = n_jobs
    features.fit(X, **fit_arguments(features, train))
    if features._fitted.schema != schema:
        raise ValueError(
            "Give categorical_features to the estimator, which passes it on to its conjunctions."
        )
    return features
