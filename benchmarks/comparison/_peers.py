"""Peers that only the suite runs."""

from dataclasses import replace

from screening_plugins.compare._hosts import Contender, Settings, estimator
from screening_plugins.compare._recipe import Recipe
from screening_plugins.compare._sample import Sample


def refitted(early_stopped: Contender, rounds: int) -> Contender:
    """The same parameters on all the training rows, for the rounds that early stopping found."""

    def contender(sample: Sample, settings: Settings) -> Recipe:
        recipe = early_stopped(sample, settings).updated(n_estimators=rounds, early_stopping_rounds=None)
        return replace(recipe, validated=False)

    return contender


def constant(sample: Sample, settings: Settings) -> Recipe:
    return Recipe(estimator("sklearn.dummy.Dummy", sample))
