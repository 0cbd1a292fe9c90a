"""LightGBM's own metrics, applied to margins of our choosing.

A booster that is given gradients has lost its objective, and its metrics would misread the raw margins.
Giving it back each round would restart its random draws. So boosters on featureless datasets stand in.
"""

from collections.abc import Callable
from typing import Any

import lightgbm
import numpy as np
from scipy import sparse

from screening_plugins.hosts._rows import host_shaped
from screening_plugins.lightgbm._host import verbosity
from screening_plugins.lightgbm._settings import LightGBMSettings


class Evaluator:
    def __init__(self, settings: LightGBMSettings) -> None:
        self._parameters = settings.scoring | {"verbosity": "-1"}
        self._verbosity = settings["verbosity"]
        self._placeholder = self._featureless(np.ones(2), group=[2])
        self._twins: dict[lightgbm.Dataset, lightgbm.Dataset] = {}

    def evaluate(self, dataset: lightgbm.Dataset, name: str, margins: np.ndarray, feval: Any) -> list[Any]:
        """What `Booster.eval` would return if the dataset's running scores were these margins."""
        if dataset not in self._twins:
            self._twins[dataset] = self._twin(dataset)
        twin = self._twins[dataset].set_init_score(host_shaped(margins))

        def on_the_real_dataset(metric: Callable[..., Any]) -> Callable[..., Any]:
            return lambda predictions, _: metric(predictions, dataset)

        metrics = [feval] if callable(feval) else feval or []
        with verbosity("-1", self._verbosity):
            booster = lightgbm.Booster(self._parameters, self._placeholder).add_valid(twin, name)
        return booster.eval_valid([on_the_real_dataset(metric) for metric in metrics if metric is not None])

    def _twin(self, dataset: lightgbm.Dataset) -> lightgbm.Dataset:
        labels, weights, bounds = map(dataset.get_field, ("label", "weight", "group"))
        group = None if bounds is None else np.diff(bounds)
        return self._featureless(labels, weight=weights, group=group, reference=self._placeholder)

    def _featureless(self, labels: Any, **options: Any) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            sparse.csc_matrix((len(labels), 1)), labels, params=self._parameters, **options
        )
