"""The trainer with and without screening, at its own defaults and at a host's."""

from screening_plugins.compare._contenders import trainer
from screening_plugins.compare._hosts import LEARNING_RATE, Contender, Settings, stopping_early
from screening_plugins.compare._recipe import Recipe
from screening_plugins.compare._sample import Sample


def plain_trainer(sample: Sample, settings: Settings) -> Recipe:
    return trainer(sample, settings).updated(
        learning_rate=LEARNING_RATE,
        max_depth=settings.depth,
        min_samples_leaf=20,
        l2_regularization=1.0,
        max_bins=255,
        colsample_bytree=1.0,
        colsample_bynode=1.0,
    )


def unscreened(contender: Contender) -> Contender:
    return lambda sample, settings: stopping_early(contender(sample, settings).updated(params="off"))
