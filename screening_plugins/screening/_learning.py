"""How the learned rule moves its threshold, and when it stops. docs/screening.md gives the reasons.

This is the specification; native/core/learning.c and the GPU backend hold copies that are tested against it.
Time is the sum of the learning rates so far, so that halving the rate only doubles the rounds.
"""

import numpy as np

# Places in a rule's state. A fixed rule uses the first three. The last three are pairs.
THRESHOLD, WIDTH, FINISHED, CAUTION, ROUNDS, TIME, TOTAL_GAIN, PEAK_GAIN, PEAK_TIME = range(9)
STALE_ROUNDS, QUIET_ROUNDS, SOLVED_SQUARES, FIRST_HESSIAN, FALLEN_HESSIAN, FALLEN_TIME = range(9, 15)
POSITION, MOMENTUM, VARIANCE, STATE_SIZE = range(15, 22, 2)

# Places in the evidence of a tree, or in its sum over a round's trees. The last is a pair.
TREES, RATE, MASS, HELD_GAIN, ROOT_COUNT, ROOT_HESSIAN, ROOT_SQUARES, ROOT_SCATTER, SLOPE = range(9)
EVIDENCE_SIZE = 10

START_THRESHOLD, START_WIDTH = 0.4, 0.9
SMALL_TREE, LARGE_TREE = 8, 32  # leaves
START_CAUTION, CONVINCING_GAIN = 1.0, 2.0
STEP_PER_TIME, SETTLING_TIME = 0.5, 0.5
MOMENTUM_DECAY, VARIANCE_DECAY = 0.9, 0.99
LOWEST, HIGHEST = (-3.0, -4.0), (5.0, 4.0)
MAX_STRETCH, QUIET_MASS, PATIENCE = 8.0, 0.05, 10
SOLVED, SATURATED_ROWS, SATURATED_DISPERSION = 1e-14, 5.0, 0.1
FALL, STALLED_SHARE = 0.75, 0.02


def start_state(max_leaves: float) -> np.ndarray:
    """Small trees fit little noise, so they start at as little as an eighth of the threshold and width."""
    share = (min(max(max_leaves, SMALL_TREE), LARGE_TREE) / LARGE_TREE) ** 1.5
    threshold, width = share * START_THRESHOLD, share * START_WIDTH
    state = np.zeros(STATE_SIZE)
    state[THRESHOLD], state[WIDTH] = threshold + START_CAUTION, width
    state[CAUTION] = START_CAUTION
    state[POSITION : POSITION + 2] = np.log([width, threshold / width])
    return state


def learn(state: np.ndarray, evidence: np.ndarray) -> None:
    """End a round. A tree whose gradients are all zero gives no evidence."""
    if evidence[TREES] > 0:
        _track_progress(state, evidence)
        _track_hessian(state, evidence)
        _move_threshold(state, evidence)
    state[FINISHED] = evidence[TREES] == 0 or _time_is_spent(state) or _nothing_is_left(state, evidence)


def _track_progress(state: np.ndarray, evidence: np.ndarray) -> None:
    """Add up what the trees gained on their held-out rows, and remember when that sum was highest."""
    if state[ROUNDS] == 0:
        state[SOLVED_SQUARES] = SOLVED * max(evidence[ROOT_SCATTER], SOLVED * evidence[ROOT_SQUARES])
        state[FIRST_HESSIAN] = evidence[ROOT_HESSIAN] / evidence[ROOT_COUNT]
    state[ROUNDS] += 1
    state[TIME] += evidence[RATE] / evidence[TREES]
    state[TOTAL_GAIN] += evidence[HELD_GAIN] / evidence[TREES]
    state[STALE_ROUNDS] += 1
    state[QUIET_ROUNDS] = state[QUIET_ROUNDS] + 1 if evidence[MASS] < QUIET_MASS else 0
    if state[TOTAL_GAIN] > state[PEAK_GAIN]:
        state[PEAK_GAIN], state[PEAK_TIME], state[STALE_ROUNDS] = state[TOTAL_GAIN], state[TIME], 0


def _track_hessian(state: np.ndarray, evidence: np.ndarray) -> None:
    """Remember when the mean hessian last fell by a quarter."""
    mean = evidence[ROOT_HESSIAN] / evidence[ROOT_COUNT]
    if state[ROUNDS] == 1 or mean <= FALL * state[FALLEN_HESSIAN]:
        state[FALLEN_HESSIAN], state[FALLEN_TIME] = mean, state[TIME]


def _move_threshold(state: np.ndarray, evidence: np.ndarray) -> None:
    """One Adam step on (ln width, ln(threshold / width)), smaller the longer the trees have been useful."""
    position, momentum, variance = (state[first : first + 2] for first in (POSITION, MOMENTUM, VARIANCE))
    slope = evidence[SLOPE : SLOPE + 2]
    size = STEP_PER_TIME * evidence[RATE] / evidence[TREES] / (1 + state[PEAK_TIME] / SETTLING_TIME)
    momentum[:] = MOMENTUM_DECAY * momentum + (1 - MOMENTUM_DECAY) * slope
    variance[:] = VARIANCE_DECAY * variance + (1 - VARIANCE_DECAY) * slope**2
    spread = np.sqrt(variance / (1 - VARIANCE_DECAY ** state[ROUNDS])) + 1e-8
    move = size * momentum / (1 - MOMENTUM_DECAY ** state[ROUNDS]) / spread
    position[:] = np.clip(position - move, LOWEST, HIGHEST)
    # Until held-out rows have shown a gain, a split must stand well clear of noise.
    state[CAUTION] = START_CAUTION / (1 + (state[PEAK_GAIN] / CONVINCING_GAIN) ** 2)
    state[WIDTH], state[THRESHOLD] = np.exp(position[0]), np.exp(position.sum()) + state[CAUTION]


def _time_is_spent(state: np.ndarray) -> bool:
    """Earlier trees have seen a round's held-out rows, so their gain peaks long before that of new rows."""
    stretch = min(max(state[PEAK_TIME], 1), MAX_STRETCH)
    spent = state[TIME] >= stretch * state[PEAK_TIME] or state[QUIET_ROUNDS] >= PATIENCE
    return spent and state[STALE_ROUNDS] >= PATIENCE


def _nothing_is_left(state: np.ndarray, evidence: np.ndarray) -> bool:
    """The residuals are down to rounding, or the classes are parted and only the margins still grow."""
    hessian, squares = evidence[ROOT_HESSIAN], evidence[ROOT_SQUARES]
    flat = hessian <= SATURATED_ROWS * evidence[TREES] * state[FIRST_HESSIAN]
    # A host's limits on a leaf, such as XGBoost's min_child_weight, can hold the hessian above that for good.
    # The cap of 1 is for a regression that starts far from its target, whose hessian also falls and settles.
    low = state[FALLEN_HESSIAN] <= STALLED_SHARE * min(state[FIRST_HESSIAN], 1)
    stalled = low and state[TIME] >= 2 * state[FALLEN_TIME]
    parted = squares <= SATURATED_DISPERSION * hessian and state[ROUNDS] >= PATIENCE
    return squares <= state[SOLVED_SQUARES] or (parted and (flat or stalled))
