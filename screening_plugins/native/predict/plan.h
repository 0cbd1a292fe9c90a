#ifndef SP_PREDICT_PLAN_H
#define SP_PREDICT_PLAN_H
#include <stdbool.h>

#include "core/numbers.h"
#include "predict/api.h"

/* A set holds the bins that go left. Set 2 * split_bin + missing_left is a threshold's; category sets follow those. */
enum { SET_BYTES = 32, THRESHOLD_SETS = 512 };

/* A larger tree is walked even by a block of rows, as a sweep numbers the leaves in a byte. */
enum { MAX_SWEPT_LEAVES = 256 };

typedef struct {
    int32_t feature, set;
} bin_test;

/* A split as a walk reads it. A child is an index of the plan's nodes, or the complement of one of its leaves. */
typedef struct {
    bin_test test;
    int32_t children[2];
} walk_node;

/* A split as a sweep reads it: the leaves `first` to `middle - 1` lie to its left, `middle` to `last` to its right. */
typedef struct {
    int32_t test;
    uint8_t first, middle, last;
} sweep_node;

/* Nodes are listed top-down, and leaves from left to right. An oblivious tree lists one node a level. */
typedef struct {
    int32_t first_node, n_nodes, first_leaf, n_leaves;
    int32_t n_tests; /* of the plan's, how many this tree and those before it need */
    bool oblivious;
} tree_plan;

struct sp_plan {
    int64_t n_rounds;
    int32_t n_outputs, n_tests;
    tree_plan *trees; /* all of the first output's, then all of the second's */
    bin_test *tests;  /* the distinct ones, in the order of their first use */
    uint8_t (*sets)[SET_BYTES];
    walk_node *walk_nodes;
    sweep_node *sweep_nodes;
    double *leaves; /* MAX_SWEPT_LEAVES may be read from any tree's first */
};

static inline int goes_right(const uint8_t *set, uint8_t bin) { return !(set[bin >> 3] >> (bin & 7) & 1); }

/* A threshold sends left the bins `lowest` to `lowest + span`. Subtracting 1 wraps bin 0 round to the right. */
static inline uint8_t lowest_bin(bin_test test) { return ~test.set & 1; }
static inline uint8_t bin_span(bin_test test) { return (uint8_t)(test.set / 2 - lowest_bin(test)); }

/* Finds one row's leaf in each of the trees. Its bins lie `stride` apart. */
void sp_walk_trees(const sp_plan *plan, const tree_plan *trees, int64_t n_trees, const uint8_t *row, int64_t stride,
                   int32_t *leaves);

#endif
