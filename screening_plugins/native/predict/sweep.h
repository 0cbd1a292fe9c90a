#ifndef SP_PREDICT_SWEEP_H
#define SP_PREDICT_SWEEP_H
#include "predict/plan.h"

enum { MASK_BYTES = SP_BLOCK_ROWS / 8, MASK_WORDS = MASK_BYTES / 8 };

/* A bit for each row of a block. Row i * MASK_BYTES + j is bit i of byte j, so vectors of bytes pack lane by lane. */
typedef struct {
    _Alignas(MASK_BYTES) uint64_t words[MASK_WORDS];
} row_mask;

/* For the plan's tests `first` to `last - 1`, the rows that go right. */
void sp_mask_tests(const sp_plan *plan, int32_t first, int32_t last, const uint8_t *rows, int64_t stride,
                   row_mask *masks);

/* Each row's leaf in a tree of at most MAX_SWEPT_LEAVES, as a byte a row. */
void sp_sweep(const sp_plan *plan, const tree_plan *tree, const row_mask *masks, row_mask labels[8]);

/* Adds the leaves of up to LEAF_GROUP trees, in order, to a whole block's margins. Their labels lie end to end. */
enum { LEAF_GROUP = 4 };
void sp_add_leaves(const sp_plan *plan, const tree_plan *trees, int n_trees, const uint8_t *labels, double *margins);

#endif
