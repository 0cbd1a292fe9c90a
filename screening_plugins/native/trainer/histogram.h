/* Rows to cells, and sums of cells. */
#ifndef SP_HISTOGRAM_H
#define SP_HISTOGRAM_H
#include "trainer/state.h"

enum { ADD, SUBTRACT, COPY };

/* Sums rows `begin` to `end - 1` of a node in scratch space, which must be cleared afterwards. */
block_cells sp_fill_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node, int32_t begin,
                          int32_t end);

/* Only cells without a wide plane can be copied to. */
void sp_add_cells(const grower *tree, const feature_block *block, block_cells target, block_cells other, int how);

/* Fills the cells of the commonest bins of a SPARSE tile, which only the features that are searched need. */
void sp_complete_cells(const grower *tree, const feature_block *block, block_cells cells);

/* Undoes the last `sp_fill_cells` in this scratch space. */
void sp_clear_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node);

#endif
