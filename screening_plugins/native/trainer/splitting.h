/* The best split of one node. */
#ifndef SP_SPLITTING_H
#define SP_SPLITTING_H
#include "trainer/state.h"

/* Replaces `best` if one of the block's features has a better split. They are those that the node tries, but that a
 * block of FLAGS is whole. */
void sp_search_block(grower *tree, int32_t node, const feature_block *block, block_cells cells, split *best);

/* Makes `found` the node's split, if it is better than those that other threads have found. */
void sp_offer_split(grower *tree, int32_t node, const split *found);

#endif
