/* Lays trees out for prediction, and finds those that are oblivious. */
#include "predict/plan.h"

#include <stdbool.h>
#include <string.h>

enum { EVERY_BIN = SP_THRESHOLD_SETS - 1 };

static sp_test_node test_of(const sp_trees *trees, int64_t root, int32_t place) {
    const int64_t node = root + place;
    if (trees->left[node] < 0) return (sp_test_node){0, EVERY_BIN, place};
    const int32_t threshold = 2 * trees->split_bin[node] + !!trees->missing_left[node], set = trees->category_set[node];
    return (sp_test_node){trees->feature[node], set < 0 ? threshold : SP_THRESHOLD_SETS + set, trees->left[node]};
}

/* Breadth first, the levels so far hold the root and two children for each split above the last of them. */
static sp_tree_shape shape_of(const sp_plan *plan, const sp_test_node *nodes, int32_t n_nodes) {
    sp_tree_shape shape = {0, true};
    for (int32_t begin = 0, end = 1, next = 1; end < n_nodes; begin = end, end = next, shape.depth++)
        for (int32_t place = begin; place < end; place++) {
            const bool is_split = nodes[place].link != place;
            next += 2 * is_split;
            shape.oblivious = shape.oblivious && is_split && nodes[place].feature == nodes[begin].feature &&
                              !memcmp(set_of(plan, nodes + place), set_of(plan, nodes + begin), SP_SET_BYTES);
        }
    return shape;
}

static void list_levels(const sp_plan *plan, int64_t tree) {
    const int64_t root = plan->offsets[tree], n_splits = count_splits(plan, tree);
    for (int32_t level = 0; level < plan->shapes[tree].depth; level++)
        splits_of(plan, tree)[level] = plan->nodes[root + ((int64_t)1 << level) - 1];
    memcpy(leaves_of(plan, tree), plan->value + root + n_splits, (size_t)(n_splits + 1) * sizeof(double));
}

static void list_splits(const sp_plan *plan, int64_t tree, int32_t n_nodes) {
    const int64_t root = plan->offsets[tree];
    sp_test_node *splits = splits_of(plan, tree);
    for (int32_t place = 0; place < n_nodes; place++) {
        const sp_test_node node = plan->nodes[root + place];
        /* The k-th split has the children 2k + 1 and 2k + 2. */
        const int32_t label = place % 2 ? splits[place / 2].link : place / 2;
        if (node.link == place)
            leaves_of(plan, tree)[label] = plan->value[root + place];
        else
            splits[node.link / 2] = (sp_test_node){node.feature, node.set, label};
    }
}

void sp_plan_trees(const sp_trees *trees, const sp_plan *plan) {
    for (int64_t tree = 0; tree < plan->n_trees; tree++) {
        const int64_t root = trees->offsets[tree];
        const int32_t n_nodes = (int32_t)(trees->offsets[tree + 1] - root);
        for (int32_t place = 0; place < n_nodes; place++) plan->nodes[root + place] = test_of(trees, root, place);
        plan->shapes[tree] = shape_of(plan, plan->nodes + root, n_nodes);
        if (plan->shapes[tree].oblivious)
            list_levels(plan, tree);
        else
            list_splits(plan, tree, n_nodes);
    }
}
