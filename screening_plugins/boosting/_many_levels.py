"""The columns that a fit learns for categories of many levels."""

from dataclasses import replace

import numpy as np

from screening_plugins._progress import progress_bar
from screening_plugins.boosting._boosting import make_job, run_job
from screening_plugins.boosting.engines._protocol import Engine, TreeSettings
from screening_plugins.data import Table
from screening_plugins.data._bins import Bins
from screening_plugins.data._dataset import Dataset
from screening_plugins.features._protocol import Learner
from screening_plugins.features._target_encoding import TargetEncoder, columns_to_encode
from screening_plugins.losses import Loss

ROUGH_ROUNDS, ROUGH_THRESHOLD = 30, 0.4


def level_learners(
    engine: Engine, table: Table, loss: Loss, settings: TreeSettings, deadline: float, *, has_pilots: bool
) -> list[Learner]:
    """It encodes what is left after a few small trees, which cannot see `columns`."""
    # CatBoost's trees cannot hold a set of levels, and oblivious trees are the ones that export to it.
    only_if_needed = settings.oblivious or not has_pilots
    if not (columns := columns_to_encode(table.schema, settings.max_bins, only_if_needed=only_if_needed)):
        return []
    bins = engine.find_bins(table, settings.max_bins)
    edges = [bins.edges_of(feature)[: 0 if feature in columns else None] for feature in range(len(bins))]
    blind = Bins.from_edges(edges, bins.categorical.tolist())
    rough = replace(settings, learning_rate=0.25, max_depth=4, subsample=1.0, oblivious=False, n_thresholds=0)

    def gradients(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        job = make_job(engine, data, blind, loss, rough, ROUGH_THRESHOLD)
        forest, host = (
            run_job(engine, job, ROUGH_ROUNDS, progress_bar(False), deadline=deadline).forest,
            data.on_host(),
        )
        return loss.gradients(
            data.with_offsets(engine.predict(forest, data.own_table())), host.y, host.weights
        )

    return [TargetEncoder(columns, gradients, settings.seed)]
