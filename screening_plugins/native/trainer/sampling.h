/* Which features and thresholds a tree and its nodes try. */
#ifndef SP_SAMPLING_H
#define SP_SAMPLING_H
#include "core/hash.h"
#include "trainer/state.h"

/* Draws the tree's features, and groups them into blocks. */
void sp_choose_features(grower *tree);

/* Draws a node's features. `place` is the node's own, or in an oblivious tree that of its level's first node. */
void sp_choose_window(grower *tree, tree_node *node, uint32_t place);

/* The block holds only features of the tree. The result lasts until the next call with this scratch space. */
feature_block sp_tried_features(const grower *tree, workspace *space, int32_t node, const feature_block *block);

static inline bool in_tree(const grower *tree, int32_t feature) { return tree->draws[feature] <= tree->highest_draw; }

static inline bool in_live_group(const grower *tree, int32_t node, int32_t feature) {
    const sp_constraints *constraints = &tree->job->constraints;
    const int64_t n_words = constraints->n_words;
    for (int64_t word = 0; word < n_words; word++)
        if (tree->live_groups[node * n_words + word] & constraints->groups[feature * n_words + word]) return true;
    return false;
}

/* A node tries a circular window of the tree's features, in the order of their draws. */
static inline bool in_window(const tree_node *node, uint32_t draw) {
    return draw - node->first_draw <= node->window_width;
}

static inline bool tries(const grower *tree, int32_t node, int32_t feature) {
    const bool drawn = in_tree(tree, feature) & in_window(tree->nodes + node, tree->draws[feature]);
    return tree->job->constraints.groups ? drawn && in_live_group(tree, node, feature) : drawn;
}

/* A node tries this threshold, every `stride`-th after it, and the last. */
static inline int first_threshold(const grower *tree, int32_t node, int32_t feature) {
    const uint32_t stride = layout_of(tree, feature)->stride;
    return stride > 1 ? (int)(stride - sp_draw(tree->nodes[node].key, (uint32_t)feature) % stride) : 1;
}

#endif
