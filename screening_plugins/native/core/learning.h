/* Places in a rule's state and in a round's evidence, as in screening/_learning.py. */
#ifndef SP_LEARNING_H
#define SP_LEARNING_H
#include "core/api.h"

enum {
    SP_CAUTION = SP_FINISHED + 1,
    SP_ROUNDS,
    SP_TIME,
    SP_TOTAL_GAIN,
    SP_PEAK_GAIN,
    SP_PEAK_TIME,
    SP_STALE_ROUNDS,
    SP_QUIET_ROUNDS,
    SP_SOLVED_SQUARES,
    SP_FIRST_HESSIAN,
    SP_FALLEN_HESSIAN,
    SP_FALLEN_TIME,
    SP_POSITION,
    SP_MOMENTUM = SP_POSITION + 2,
    SP_VARIANCE = SP_MOMENTUM + 2,
};
enum {
    SP_TREES,
    SP_RATE,
    SP_MASS,
    SP_HELD_GAIN,
    SP_ROOT_COUNT,
    SP_ROOT_HESSIAN,
    SP_ROOT_SQUARES,
    SP_ROOT_SCATTER,
    SP_SLOPE,
};

#endif
