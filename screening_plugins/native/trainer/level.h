/* Finds the best split of each node of a level. */
#ifndef SP_LEVEL_H
#define SP_LEVEL_H
#include "trainer/state.h"

size_t sp_histogram_bytes(const grower *tree);
void sp_search_level(grower *tree);
void sp_release_histogram(grower *tree, int32_t node);

#endif
