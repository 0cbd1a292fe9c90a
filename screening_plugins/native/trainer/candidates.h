/* From a feature's cells to its candidate splits. */
#ifndef SP_CANDIDATES_H
#define SP_CANDIDATES_H
#include "trainer/state.h"

/* Adds at most 2 * N_BINS candidates. The node's hessian must be positive. */
void sp_list_feature(const grower *tree, int32_t node, int32_t feature, cell_array cells, candidate_list *list);

/* Adds the one candidate of each feature that the node tries, among the N_BINS from the tile's `first` on. */
void sp_list_flags(const grower *tree, int32_t node, const tile *part, int32_t first, cell_array cells,
                   candidate_list *list);

/* Makes the list one feature's candidates, the same in every node of a level, with the missing values on the right. */
void sp_list_for_level(const grower *tree, int32_t feature, cell_array cells, candidate_list *list);

#endif
