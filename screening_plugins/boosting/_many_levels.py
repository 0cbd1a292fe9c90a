"""The columns that a fit learns for categories of many levels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins._sampling import cutoff, draw
from screening_plugins.boosting._boosting import make_job, run_job
from screening_plugins.boosting.engines._protocol import Engine, TreeSettings
from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._protocol import Learner
from screening_plugins.features._target_encoding import TargetEncoder
from screening_plugins.losses import Loss
from screening_plugins.native._common import count_threads
from screening_plugins.selection._racing import part_of_time
from screening_plugins.trees._forest import Forest

MANY_LEVELS = 32
ROUGH_ROUNDS, ROUGH_THRESHOLD, ROUGH_ROWS = 30, 0.4, 50_000
SHARE_OF_TIME = 0.15  # of what is left of a time limit: for the rough model, and again for the search
ROWS_PER_THREAD = 20_000


def level_learners(
    engine: Engine, train: Dataset, loss: Loss, settings: TreeSettings, deadline: float, *, has_pilots: bool
) -> list[Learner]:
    """Encodings are needed where a column has more levels than bins, and help well before that.

    `train` has all the rows of its table.
    """
    # CatBoost's trees cannot hold a set of levels, and oblivious trees are the ones that export to it.
    most = settings.max_bins if settings.oblivious or not has_pilots else min(MANY_LEVELS, settings.max_bins)
    table = train.table
    if not (columns := sorted(key for key, levels in table.schema.categories.items() if len(levels) > most)):
        return []
    forest = _rough_model(engine, train, loss, settings, columns, part_of_time(deadline, SHARE_OF_TIME))
    host = train.on_host()
    derivatives = loss.gradients(train.with_offsets(engine.predict(forest, table)), host.y, host.weights)
    n_threads = min(
        count_threads(getattr(engine, "n_threads", None)), 1 + derivatives[0].size // ROWS_PER_THREAD
    )
    deadline = part_of_time(deadline, SHARE_OF_TIME)
    return [TargetEncoder(table, columns, derivatives, settings.seed, n_threads, deadline)]


def _rough_model(
    engine: Engine, train: Dataset, loss: Loss, settings: TreeSettings, hidden: Sequence[int], deadline: float
) -> Forest:
    """A few small trees, which cannot see the `hidden` columns."""
    sample, n_rows = train, len(train.y)
    if n_rows > ROUGH_ROWS:
        sample = train.take(
            np.flatnonzero(draw(settings.seed, np.arange(n_rows)) < cutoff(ROUGH_ROWS / n_rows))
        ).compact()
    bins = engine.find_bins(sample.table, settings.max_bins)
    edges = [bins.edges_of(feature)[: 0 if feature in hidden else None] for feature in range(len(bins))]
    blind = Bins.from_edges(edges, bins.categorical.tolist())
    rough = replace(settings, learning_rate=0.25, max_depth=4, subsample=1.0, oblivious=False, n_thresholds=0)
    job = make_job(engine, train, blind, loss, rough, ROUGH_THRESHOLD)._replace(train=sample)
    return run_job(engine, job, ROUGH_ROUNDS, progress_bar(False), deadline=deadline).forest
