#ifndef SP_PREDICT_PLAN_H
#define SP_PREDICT_PLAN_H
#include "predict/api.h"

/* A tree of n splits has 2n + 1 nodes and n + 1 leaves, so the nodes' offsets place all three. */
static inline sp_test_node *splits_of(const sp_plan *plan, int64_t tree) {
    return plan->splits + (plan->offsets[tree] - tree) / 2;
}

static inline double *leaves_of(const sp_plan *plan, int64_t tree) {
    return plan->leaves + (plan->offsets[tree] + tree) / 2;
}

static inline int64_t count_splits(const sp_plan *plan, int64_t tree) {
    return (plan->offsets[tree + 1] - plan->offsets[tree]) / 2;
}

static inline const uint8_t *set_of(const sp_plan *plan, const sp_test_node *test) {
    return plan->sets + (int64_t)test->set * SP_SET_BYTES;
}

/* A threshold sends left the bins from `lowest` to `lowest + span`. Subtracting 1 wraps bin 0 round to the right. */
static inline uint8_t lowest_of(const sp_test_node *test) { return ~test->set & 1; }

static inline uint8_t span_of(const sp_test_node *test) { return (uint8_t)((test->set >> 1) - lowest_of(test)); }

static inline int goes_right(const uint8_t *set, uint8_t bin) { return !(set[bin >> 3] >> (bin & 7) & 1); }

#endif
