#ifndef SP_PREDICT_API_H
#define SP_PREDICT_API_H
#include <stdint.h>

#include "common/api.h"

/* The arrays of trees/_forest.py. `feature` counts the rows of the binned table that will be predicted. */
typedef struct {
    const int64_t *offsets;
    const int32_t *left, *feature, *category_set;
    const uint8_t *split_bin, *missing_left, *category_sets;
    const double *value;
} sp_trees;

/* More than a few rows are predicted a block at a time, if the binned table has room for whole blocks. */
enum { SP_FEW_ROWS = 16, SP_BLOCK_ROWS = 512 };

/* Trees laid out for prediction. A plan keeps no pointer to what it was made from. */
typedef struct sp_plan sp_plan;

/* Of rounds `first` to `last - 1`. NULL if memory is short. */
sp_plan *sp_plan_create(const sp_trees *trees, int32_t n_outputs, int64_t first, int64_t last);
void sp_plan_destroy(sp_plan *plan);

/* Adds the trees, in order, to the margins, whose outputs lie `margin_stride` apart. `binned` holds `stride` bytes
   for each feature, of which the first `n_rows` count. Returns 0 if memory is short. */
int sp_add_trees(sp_pool *pool, const sp_plan *plan, const uint8_t *binned, int64_t stride, int64_t n_rows,
                 double *margins, int64_t margin_stride);

/* A plan's trees side by side, which is the quickest way for a few rows. The plan must outlive them. */
typedef struct sp_lanes sp_lanes;

sp_lanes *sp_lanes_create(const sp_plan *plan, int32_t n_features);
void sp_lanes_destroy(sp_lanes *lanes);

/* As sp_add_trees, with both strides equal to `n_rows`. */
int sp_add_by_lanes(const sp_lanes *lanes, const uint8_t *binned, int64_t n_rows, double *margins);

#endif
