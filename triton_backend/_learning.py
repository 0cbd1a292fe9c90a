"""The copy of screening/_learning.py. A state and an evidence are vectors, with a lane for each place."""

import triton
import triton.language as tl

from screening_plugins.screening import _learning as core
from triton_backend._layout import at_least, at_most


@triton.jit
def _get(vector: tl.tensor, place: tl.constexpr) -> tl.tensor:
    return tl.gather(vector, tl.full(vector.shape, place, tl.int32), 0)


@triton.jit
def _set(vector: tl.tensor, place: tl.constexpr, value: tl.tensor) -> tl.tensor:
    return tl.where(tl.arange(0, vector.shape[0]) == place, value, vector)


@triton.jit
def _power(base: tl.constexpr, exponent: tl.tensor) -> tl.tensor:
    return tl.exp(exponent * tl.log(tl.full([], base, tl.float64)))


@triton.jit
def _track_progress(state: tl.tensor, evidence: tl.tensor) -> tl.tensor:
    n_trees, squares = _get(evidence, core.TREES), _get(evidence, core.ROOT_SQUARES)
    solved = core.SOLVED * tl.maximum(_get(evidence, core.ROOT_SCATTER), core.SOLVED * squares)
    first = _set(state, core.SOLVED_SQUARES, solved)
    first = _set(
        first, core.FIRST_HESSIAN, _get(evidence, core.ROOT_HESSIAN) / _get(evidence, core.ROOT_COUNT)
    )
    state = tl.where(_get(state, core.ROUNDS) == 0, first, state)
    state = _set(state, core.ROUNDS, state + 1)
    state = _set(state, core.TIME, state + _get(evidence, core.RATE) / n_trees)
    state = _set(state, core.TOTAL_GAIN, state + _get(evidence, core.HELD_GAIN) / n_trees)
    state = _set(state, core.STALE_ROUNDS, state + 1)
    state = _set(
        state, core.QUIET_ROUNDS, tl.where(_get(evidence, core.MASS) < core.QUIET_MASS, state + 1, 0)
    )
    peaked = _set(state, core.PEAK_GAIN, _get(state, core.TOTAL_GAIN))
    peaked = _set(_set(peaked, core.PEAK_TIME, _get(state, core.TIME)), core.STALE_ROUNDS, 0)
    return tl.where(_get(state, core.TOTAL_GAIN) > _get(state, core.PEAK_GAIN), peaked, state)


@triton.jit
def _track_hessian(state: tl.tensor, evidence: tl.tensor) -> tl.tensor:
    mean = _get(evidence, core.ROOT_HESSIAN) / _get(evidence, core.ROOT_COUNT)
    fell = (_get(state, core.ROUNDS) == 1) | (mean <= core.FALL * _get(state, core.FALLEN_HESSIAN))
    fallen = _set(_set(state, core.FALLEN_HESSIAN, mean), core.FALLEN_TIME, _get(state, core.TIME))
    return tl.where(fell, fallen, state)


@triton.jit
def _adam_step(state: tl.tensor, evidence: tl.tensor, size: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    slope, n_rounds = _get(evidence, core.SLOPE + AXIS), _get(state, core.ROUNDS)
    momentum = core.MOMENTUM_DECAY * _get(state, core.MOMENTUM + AXIS) + (1 - core.MOMENTUM_DECAY) * slope
    variance = core.VARIANCE_DECAY * _get(state, core.VARIANCE + AXIS)
    variance += (1 - core.VARIANCE_DECAY) * (slope * slope)
    spread = tl.sqrt(variance / (1 - _power(core.VARIANCE_DECAY, n_rounds))) + 1e-8
    move = size * momentum / (1 - _power(core.MOMENTUM_DECAY, n_rounds)) / spread
    state = _set(_set(state, core.MOMENTUM + AXIS, momentum), core.VARIANCE + AXIS, variance)
    position = at_most(at_least(state - move, core.LOWEST[AXIS]), core.HIGHEST[AXIS])
    return _set(state, core.POSITION + AXIS, position)


@triton.jit
def _move_threshold(state: tl.tensor, evidence: tl.tensor) -> tl.tensor:
    age = _get(state, core.PEAK_TIME) / core.SETTLING_TIME
    size = core.STEP_PER_TIME * _get(evidence, core.RATE) / _get(evidence, core.TREES) / (1 + age)
    state = _adam_step(_adam_step(state, evidence, size, 0), evidence, size, 1)
    conviction = _get(state, core.PEAK_GAIN) / core.CONVINCING_GAIN
    caution = core.START_CAUTION / (1 + conviction * conviction)
    log_width, log_ratio = _get(state, core.POSITION), _get(state, core.POSITION + 1)
    state = _set(_set(state, core.CAUTION, caution), core.WIDTH, tl.exp(log_width))
    return _set(state, core.THRESHOLD, tl.exp(log_width + log_ratio) + caution)


@triton.jit
def _time_is_spent(state: tl.tensor) -> tl.tensor:
    peak_time = _get(state, core.PEAK_TIME)
    stretch = at_most(at_least(peak_time, 1), core.MAX_STRETCH)
    spent = (_get(state, core.TIME) >= stretch * peak_time) | (
        _get(state, core.QUIET_ROUNDS) >= core.PATIENCE
    )
    return spent & (_get(state, core.STALE_ROUNDS) >= core.PATIENCE)


@triton.jit
def _nothing_is_left(state: tl.tensor, evidence: tl.tensor) -> tl.tensor:
    hessian, squares = _get(evidence, core.ROOT_HESSIAN), _get(evidence, core.ROOT_SQUARES)
    flat = hessian <= core.SATURATED_ROWS * _get(evidence, core.TREES) * _get(state, core.FIRST_HESSIAN)
    low = _get(state, core.FALLEN_HESSIAN) <= core.STALLED_SHARE * at_most(_get(state, core.FIRST_HESSIAN), 1)
    stalled = low & (_get(state, core.TIME) >= 2 * _get(state, core.FALLEN_TIME))
    parted = (squares <= core.SATURATED_DISPERSION * hessian) & (_get(state, core.ROUNDS) >= core.PATIENCE)
    return (squares <= _get(state, core.SOLVED_SQUARES)) | (parted & (flat | stalled))


@triton.jit
def learn(state: tl.tensor, evidence: tl.tensor) -> tl.tensor:
    """The state after a round."""
    has_trees = _get(evidence, core.TREES) > 0
    tracked = _track_hessian(_track_progress(state, evidence), evidence)
    state = tl.where(has_trees, _move_threshold(tracked, evidence), state)
    finished = ~has_trees | _time_is_spent(state) | _nothing_is_left(state, evidence)
    return _set(state, core.FINISHED, finished.to(tl.float64))
