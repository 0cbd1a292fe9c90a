/* The best split for all the nodes of a level together. */
#ifndef SP_OBLIVIOUS_H
#define SP_OBLIVIOUS_H
#include "trainer/state.h"

/* Clear the gains, add each node's from left to right, and then search them. */
void sp_clear_level_gains(workspace *space, int32_t n_cells);
void sp_add_level_gains(const grower *tree, const feature_block *tried, block_cells cells);
void sp_search_level_gains(const grower *tree, workspace *space, const feature_block *block, split *best);

/* Gives all the level's nodes the best split that was offered to its first. */
void sp_share_level_split(grower *tree);

/* One node's share of its level's gain, from rows of a proposal's sums. */
double sp_level_gain(const grower *tree, int32_t feature, const double *node, const double *left);

#endif
