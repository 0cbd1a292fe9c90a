/* The copy of screening/_learning.py. */
#include "core/learning.h"

#include <math.h>
#include <stdbool.h>

static const double START_CAUTION = 1, CONVINCING_GAIN = 2;
static const double STEP_PER_TIME = 0.5, SETTLING_TIME = 0.5;
static const double MOMENTUM_DECAY = 0.9, VARIANCE_DECAY = 0.99;
static const double LOWEST[] = {-3, -4}, HIGHEST[] = {5, 4};
static const double MAX_STRETCH = 8, QUIET_MASS = 0.05, PATIENCE = 10;
static const double SOLVED = 1e-14, SATURATED_ROWS = 5, SATURATED_DISPERSION = 0.1;
static const double FALL = 0.75, STALLED_SHARE = 0.02;

static void track_progress(double *state, const double *evidence) {
    if (state[SP_ROUNDS]++ == 0) {
        state[SP_SOLVED_SQUARES] = SOLVED * fmax(evidence[SP_ROOT_SCATTER], SOLVED * evidence[SP_ROOT_SQUARES]);
        state[SP_FIRST_HESSIAN] = evidence[SP_ROOT_HESSIAN] / evidence[SP_ROOT_COUNT];
    }
    state[SP_TIME] += evidence[SP_RATE] / evidence[SP_TREES];
    state[SP_TOTAL_GAIN] += evidence[SP_HELD_GAIN] / evidence[SP_TREES];
    state[SP_STALE_ROUNDS] += 1;
    state[SP_QUIET_ROUNDS] = evidence[SP_MASS] < QUIET_MASS ? state[SP_QUIET_ROUNDS] + 1 : 0;
    if (state[SP_TOTAL_GAIN] > state[SP_PEAK_GAIN]) {
        state[SP_PEAK_GAIN] = state[SP_TOTAL_GAIN];
        state[SP_PEAK_TIME] = state[SP_TIME];
        state[SP_STALE_ROUNDS] = 0;
    }
}

static void track_hessian(double *state, const double *evidence) {
    const double mean = evidence[SP_ROOT_HESSIAN] / evidence[SP_ROOT_COUNT];
    if (state[SP_ROUNDS] == 1 || mean <= FALL * state[SP_FALLEN_HESSIAN]) {
        state[SP_FALLEN_HESSIAN] = mean;
        state[SP_FALLEN_TIME] = state[SP_TIME];
    }
}

static void move_threshold(double *state, const double *evidence) {
    double *position = state + SP_POSITION, *momentum = state + SP_MOMENTUM, *variance = state + SP_VARIANCE;
    const double rounds = state[SP_ROUNDS], *slope = evidence + SP_SLOPE, age = state[SP_PEAK_TIME] / SETTLING_TIME;
    const double size = STEP_PER_TIME * evidence[SP_RATE] / evidence[SP_TREES] / (1 + age);
    for (int i = 0; i < 2; i++) {
        momentum[i] = MOMENTUM_DECAY * momentum[i] + (1 - MOMENTUM_DECAY) * slope[i];
        variance[i] = VARIANCE_DECAY * variance[i] + (1 - VARIANCE_DECAY) * slope[i] * slope[i];
        const double spread = sqrt(variance[i] / (1 - pow(VARIANCE_DECAY, rounds))) + 1e-8;
        const double move = size * momentum[i] / (1 - pow(MOMENTUM_DECAY, rounds)) / spread;
        position[i] = fmin(fmax(position[i] - move, LOWEST[i]), HIGHEST[i]);
    }
    const double conviction = state[SP_PEAK_GAIN] / CONVINCING_GAIN;
    state[SP_CAUTION] = START_CAUTION / (1 + conviction * conviction);
    state[SP_WIDTH] = exp(position[0]);
    state[SP_THRESHOLD] = exp(position[0] + position[1]) + state[SP_CAUTION];
}

static bool time_is_spent(const double *state) {
    const double stretch = fmin(fmax(state[SP_PEAK_TIME], 1), MAX_STRETCH);
    const bool spent = state[SP_TIME] >= stretch * state[SP_PEAK_TIME] || state[SP_QUIET_ROUNDS] >= PATIENCE;
    return spent && state[SP_STALE_ROUNDS] >= PATIENCE;
}

static bool nothing_is_left(const double *state, const double *evidence) {
    const double hessian = evidence[SP_ROOT_HESSIAN], squares = evidence[SP_ROOT_SQUARES];
    const bool flat = hessian <= SATURATED_ROWS * evidence[SP_TREES] * state[SP_FIRST_HESSIAN];
    const bool low = state[SP_FALLEN_HESSIAN] <= STALLED_SHARE * fmin(state[SP_FIRST_HESSIAN], 1);
    const bool stalled = low && state[SP_TIME] >= 2 * state[SP_FALLEN_TIME];
    const bool parted = squares <= SATURATED_DISPERSION * hessian && state[SP_ROUNDS] >= PATIENCE;
    return squares <= state[SP_SOLVED_SQUARES] || (parted && (flat || stalled));
}

void sp_rule_step(const sp_rule *rule, const double *evidence) {
    if (rule->kind != SP_LEARNED) return;
    double *state = rule->state;
    if (evidence[SP_TREES] > 0) {
        track_progress(state, evidence);
        track_hessian(state, evidence);
        move_threshold(state, evidence);
    }
    state[SP_FINISHED] = evidence[SP_TREES] == 0 || time_is_spent(state) || nothing_is_left(state, evidence);
}
