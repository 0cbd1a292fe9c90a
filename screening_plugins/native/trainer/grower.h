/* One tree, from derivatives to its screened and pruned nodes. */
#ifndef SP_GROWER_H
#define SP_GROWER_H
#include "trainer/state.h"

typedef struct {
    int32_t n_nodes, proposed, kept;
    int64_t n_passing, n_candidates;
} tree_figures;

/* `tree` starts as zeros, and must be freed whether or not this succeeds. */
bool sp_grower_init(grower *tree, training_rows *data, sp_pool *pool, workspace *workspaces, int n_growers);
void sp_free_histograms(grower *tree);
void sp_grower_free(grower *tree);

/* Grows the tree of `tree->output`, and adds it to the margins. `largest` bounds the gradients and hessians. */
void sp_grow_tree(grower *tree, const double largest[2], sp_tree_node *nodes, tree_figures *figures);

#endif
