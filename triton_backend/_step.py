"""The end of a round: its figures, the learned rule's step, and clean headers for the next."""

import triton
import triton.language as tl

from screening_plugins.engines._protocol import MAX_GRADIENT
from screening_plugins.screening import _learning, _rules
from triton_backend import _layout as layout
from triton_backend._launch import Launch, kernel
from triton_backend._learning import learn
from triton_backend._workspace import Workspace

_MAX_PEAK = tl.constexpr(MAX_GRADIENT)
_LANES = tl.constexpr(32)  # one warp, with a lane for each place of the state


@triton.jit
def _total(fields: tl.tensor, valid: tl.tensor) -> tl.tensor:
    return tl.sum(tl.load(fields, valid, 0)).to(tl.float64)


@triton.jit
def _step_rule(state: tl.tensor, evidence: tl.tensor, n_outputs: tl.tensor, figures: tl.tensor) -> None:
    lane, total = tl.arange(0, _LANES), tl.zeros([_LANES], tl.float64)
    for output in range(n_outputs):
        total += tl.load(
            evidence + output * _learning.EVIDENCE_SIZE + lane, lane < _learning.EVIDENCE_SIZE, 0
        )
    stepped = learn(tl.load(state + lane, lane < _learning.STATE_SIZE, 0), total)
    tl.store(state + lane, stepped, lane < _learning.STATE_SIZE)
    tl.store(figures + layout.FINISHED, tl.sum(tl.where(lane == _learning.FINISHED, stepped, 0)))


@kernel
def step_kernel(
    trees: tl.tensor,
    evidence: tl.tensor,
    state: tl.tensor,
    clock: tl.tensor,
    figures: tl.tensor,
    n_outputs: tl.int32,
    n_places: tl.int32,
    n_slots: tl.int32,
    RULE: tl.constexpr,
    OUTPUTS: tl.constexpr,
) -> None:
    outputs, round_index = tl.arange(0, OUTPUTS), tl.load(clock)
    valid = outputs < n_outputs
    trees = layout.tree_of(trees, tl.where(valid, outputs, 0), n_places)
    figures += round_index % n_slots * layout.N_FIGURES
    peaks = tl.maximum(tl.load(trees + layout.GRADIENT_PEAK), tl.load(trees + layout.HESSIAN_PEAK))
    n_candidates = layout.at_least(_total(trees + layout.N_CANDIDATES, valid), 1)
    tl.store(figures + layout.PROPOSED, _total(trees + layout.N_PROPOSED, valid))
    tl.store(figures + layout.THRESHOLD, tl.load(state + _learning.THRESHOLD))
    tl.store(figures + layout.WIDTH, tl.load(state + _learning.WIDTH))
    tl.store(figures + layout.ACCEPT_RATE, _total(trees + layout.N_PASSING, valid) / n_candidates)
    is_tame = tl.max(peaks).to(tl.float64, bitcast=True) <= _MAX_PEAK
    tl.store(figures + layout.DIVERGED, 1 - is_tame.to(tl.float64))

    tl.debug_barrier()
    if RULE == _rules.LEARNED:
        _step_rule(state, evidence, n_outputs, figures)
    for field in tl.static_range(layout.N_PROPOSED):
        tl.store(trees + field, 0, valid)
    for part in tl.static_range(3):
        tl.store(layout.node_of(trees, 1) + layout.COUNT + part, 0, valid)
    tl.store(clock, round_index + 1)


def end_round(space: Workspace) -> Launch:
    growth = space.growth
    arrays = growth.trees, space.evidence, growth.state, space.clock, space.figures
    sizes = growth.n_outputs, growth.n_places, len(space.figures)
    n_lanes = max(triton.next_power_of_2(growth.n_outputs), _LANES.value)
    return Launch(step_kernel, (1, 1, 1), (*arrays, *sizes, growth.rule_kind, n_lanes), 1)
