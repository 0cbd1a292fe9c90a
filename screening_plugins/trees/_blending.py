"""Several forests as one."""

from collections.abc import Sequence

import numpy as np

from screening_plugins.trees._forest import Forest, Trees


def blend_forests(forests: Sequence[Forest], weights: np.ndarray) -> Forest:
    """The forests share their bins, though some may lack the last features."""
    if len(forests) == 1:
        return forests[0]
    n_outputs = forests[0].n_outputs
    trees = Trees.join([forest.trees.scaled(weight) for forest, weight in zip(forests, weights, strict=True)])
    return Forest(
        max((forest.bins for forest in forests), key=len),
        np.average([forest.base_margin for forest in forests], axis=0, weights=weights),
        trees.take((interleaved(forests)[:, None] * n_outputs + np.arange(n_outputs)).ravel()),
        all(forest.oblivious for forest in forests),
    )


def interleaved(forests: Sequence[Forest]) -> np.ndarray:
    """An order of all their rounds in which any first part is a blend too."""
    places = [(np.arange(forest.n_rounds) + 0.5) / forest.n_rounds for forest in forests]
    return np.argsort(np.concatenate(places), kind="stable")
