"""The step kernel against screening/_learning.py."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from compat_tests.kernels._device import either, on_host
from compat_tests.kernels._jobs import plan
from screening_plugins import LearnedScreening
from screening_plugins.engines._protocol import Dataset
from screening_plugins.losses import Softmax
from screening_plugins.screening import _learning as learning
from screening_plugins.tables import read_table
from triton_backend import _layout as layout
from triton_backend._step import end_round
from triton_backend._workspace import Workspace


def random_evidence(rng, n_outputs):
    """Sizes of every order, so that each way of stopping comes up."""
    evidence = np.tile(10 ** rng.uniform(-3, 2, learning.EVIDENCE_SIZE), (n_outputs, 1))
    evidence *= rng.uniform(0.5, 1, evidence.shape)
    evidence[:, [learning.HELD_GAIN, learning.SLOPE, learning.SLOPE + 1]] *= rng.choice([-1, 1], 3)
    evidence[:, learning.TREES] = 1
    return evidence * (rng.random() < 0.9)


@pytest.mark.parametrize("n_outputs", [2, 33])
def test_the_rule_learns_and_stops_as_specified(backend, n_outputs):
    rng, train = np.random.default_rng(n_outputs), Dataset(read_table([[0.0]]), np.zeros(1))
    job = plan(train, Softmax(n_outputs=n_outputs), max_depth=1, n_rounds=1, screening=LearnedScreening())
    space, state, stops = Workspace(job, backend.device), job.rule.state, []
    for round_index in range(either(16, 500)):
        if round_index % 2:  # as if many rounds had passed
            counters = [learning.ROUNDS, learning.STALE_ROUNDS, learning.QUIET_ROUNDS]
            state[counters] = rng.integers(2 * learning.PATIENCE, size=3)
            state[[learning.FALLEN_HESSIAN, learning.FALLEN_TIME]] = 10 ** rng.uniform(-4, 1, 2)
        evidence, before = random_evidence(rng, n_outputs), state.copy()
        space.growth.state[:], space.evidence[:] = torch.tensor(state), torch.tensor(evidence)
        end_round(space).run()
        learning.learn(state, evidence.sum(axis=0))
        assert_allclose(on_host(space.growth.state), state, rtol=1e-10, atol=1e-13)
        figures = on_host(space.figures)[0, [layout.THRESHOLD.value, layout.FINISHED.value]]
        assert figures.tolist() == [before[learning.THRESHOLD], state[learning.FINISHED]]
        stops.append(state[learning.FINISHED])
    assert 0 < np.mean(stops) < 1
