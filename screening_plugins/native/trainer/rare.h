/* The search over sparse features that have too few entries to be worth cells in every histogram. */
#ifndef SP_RARE_H
#define SP_RARE_H
#include "trainer/state.h"

/* Offers each node of the level the best split on these features. */
void sp_search_rare_features(grower *tree);

#endif
