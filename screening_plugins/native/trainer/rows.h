/* The passes over a tree's rows, a stripe to a task. */
#ifndef SP_ROWS_H
#define SP_ROWS_H
#include "trainer/state.h"

/* Rounds the derivatives of `tree->output`, puts every row in the root, and finds its sums over the bag. */
void sp_round_derivatives(grower *tree);

/* Sends the level's rows to its children, which end before `children_end`, and counts them. */
void sp_partition_level(grower *tree, int32_t children_end);

/* Fills the sums that the rule reads. */
void sp_sum_nodes(grower *tree);
void sp_update_margins(grower *tree);

#endif
