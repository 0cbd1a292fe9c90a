"""A small version of `benchmarks.check`: on tables of many kinds, no learner falls behind its peer."""

import numpy as np
import pandas as pd
import pytest

from benchmarks._generated import generate
from benchmarks.check import LEARNERS, measure, summarize


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_defaults_beat_early_stopping_on_generated_tables(learner):
    figures = pd.DataFrame(measure(learner, *generate(seed, max_rows=1000)) for seed in range(8))
    ratios = figures.loss / figures.peer_loss
    assert np.exp(np.log(ratios).mean()) < 0.98
    assert ratios.max() < 1.15


def test_a_slower_machine_is_no_change():
    index = pd.MultiIndex.from_product(
        [["trainer"], ["public"], ["a", "b"]], names=["learner", "source", "table"]
    )
    before = pd.DataFrame(1.0, index, ["loss", "seconds", "auc", "peer_loss", "peer_seconds", "peer_auc"])
    now = before.assign(loss=[1, 4], seconds=3.0, peer_seconds=3.0)
    found = summarize(now, before).iloc[0]
    assert [found["loss"], found["time"], found["worst loss"], found["on"]] == [pytest.approx(2), 1, 4, "b"]
