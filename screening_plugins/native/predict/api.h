#ifndef SP_PREDICT_API_H
#define SP_PREDICT_API_H
#include <stdint.h>

#include "common/api.h"

/* The arrays of trees/_forest.py. `feature` counts the rows of the binned table that will be predicted. */
typedef struct {
    const int64_t *offsets;
    const int32_t *left, *feature, *category_set;
    const uint8_t *split_bin, *missing_left;
    const double *value;
} sp_trees;

/* Every test is a set of the bins that go left. Set 2 * split_bin + missing_left is a threshold's, and the
   category sets follow those. */
enum { SP_SET_BYTES = 32, SP_THRESHOLD_SETS = 512 };

/* Leaves are loaded whole tables at a time, so a plan has this many more than its trees. */
enum { SP_SPARE_LEAVES = 64 };

/* In `nodes`, the link is the left child, and a leaf sends every bin to itself. In `splits`, it is a label. */
typedef struct {
    int32_t feature, set, link;
} sp_test_node;

typedef struct {
    int32_t depth, oblivious;
} sp_tree_shape;

/* Trees laid out for prediction. A tree's `splits` are listed top-down. The root has the label 0, a left child
   that of its parent, and the right child of the k-th split k + 1; `leaves` holds the values by label. An
   oblivious tree lists one split a level instead, and its leaves from left to right. */
typedef struct {
    int64_t n_trees;
    int32_t n_outputs;
    const int64_t *offsets;
    const double *value;
    const uint8_t *sets;
    sp_tree_shape *shapes;
    sp_test_node *nodes, *splits;
    double *leaves;
} sp_plan;

/* Fills the plan's shapes, nodes, splits and leaves. */
void sp_plan_trees(const sp_trees *trees, const sp_plan *plan);

/* Adds trees `first` to `last - 1`, in order, to the margins, whose outputs lie `margin_stride` apart. `binned`
   holds `stride` bytes for each feature, of which the first `n_rows` count. */
void sp_add_trees(sp_pool *pool, const sp_plan *plan, int64_t first, int64_t last, const uint8_t *binned,
                  int64_t stride, int64_t n_rows, double *margins, int64_t margin_stride);

#endif
