/* Lays trees out for prediction. Finds those that are oblivious, and the tests that several splits share. */
#include "predict/plan.h"

#include <stdlib.h>
#include <string.h>

/* The leaves below a node. */
typedef struct {
    int32_t first, count;
} leaf_range;

typedef struct {
    const sp_trees *trees;
    sp_plan *plan;
    int32_t n_nodes, n_leaves, n_sets; /* listed so far */
    int32_t *slots;                    /* a hash table of the tests: each one's index plus 1 */
    int slot_bits;
    leaf_range *ranges; /* for the nodes of one tree */
} planner;

static void list_threshold_sets(sp_plan *plan) {
    for (int set = 0; set < THRESHOLD_SETS; set++) {
        uint8_t *bytes = plan->sets[set];
        const int split_bin = set / 2;
        memset(bytes, 255, (size_t)split_bin / 8);
        bytes[split_bin / 8] = (uint8_t)(255 >> (7 - split_bin % 8));
        bytes[0] = (uint8_t)((bytes[0] & ~1) | set % 2);
    }
}

static int32_t threshold_set(const sp_trees *trees, int64_t node) {
    return 2 * trees->split_bin[node] + !!trees->missing_left[node];
}

static const uint8_t *bins_going_left(const planner *state, int64_t node) {
    const int64_t set = state->trees->category_set[node];
    return set < 0 ? state->plan->sets[threshold_set(state->trees, node)]
                   : state->trees->category_sets + set * SET_BYTES;
}

/* The index of a split's test, which is listed if it is new. */
static int32_t find_test(planner *state, int64_t node) {
    sp_plan *plan = state->plan;
    const int32_t feature = state->trees->feature[node];
    const uint8_t *set = bins_going_left(state, node);
    uint64_t words[SET_BYTES / 8], hash = (uint64_t)feature;
    memcpy(words, set, SET_BYTES);
    for (int k = 0; k < SET_BYTES / 8; k++) hash = ((hash >> 32) + hash + words[k]) * 0x9E3779B97F4A7C15u;
    uint64_t slot = hash >> (64 - state->slot_bits);
    for (; state->slots[slot]; slot = (slot + 1) & (((uint64_t)1 << state->slot_bits) - 1)) {
        const bin_test test = plan->tests[state->slots[slot] - 1];
        if (test.feature == feature && !memcmp(plan->sets[test.set], set, SET_BYTES)) return state->slots[slot] - 1;
    }
    bin_test test = {feature, threshold_set(state->trees, node)};
    if (state->trees->category_set[node] >= 0) memcpy(plan->sets[test.set = state->n_sets++], set, SET_BYTES);
    plan->tests[plan->n_tests] = test;
    state->slots[slot] = ++plan->n_tests;
    return plan->n_tests - 1;
}

/* Breadth first, a complete tree has its splits before its leaves, and a level begins at each 2^d - 1. */
static bool is_oblivious(const planner *state, int64_t root, int32_t n_leaves) {
    const sp_trees *trees = state->trees;
    if (n_leaves & (n_leaves - 1)) return false;
    for (int32_t place = 0; place < n_leaves - 1; place++) {
        const int64_t node = root + place;
        if (trees->left[node] < 0) return false;
        if (place & (place + 1) && (trees->feature[node] != trees->feature[node - 1] ||
                                    memcmp(bins_going_left(state, node), bins_going_left(state, node - 1), SET_BYTES)))
            return false;
    }
    return true;
}

static void list_levels(planner *state, int64_t root, const tree_plan *tree) {
    sp_plan *plan = state->plan;
    for (int32_t width = 1; width < tree->n_leaves; width *= 2, state->n_nodes++) {
        const int32_t test = find_test(state, root + width - 1);
        plan->walk_nodes[state->n_nodes].test = plan->tests[test];
        plan->sweep_nodes[state->n_nodes].test = test;
    }
    const double *values = state->trees->value + root + tree->n_leaves - 1;
    memcpy(plan->leaves + tree->first_leaf, values, (size_t)tree->n_leaves * sizeof(double));
}

static void list_splits(planner *state, int64_t root, const tree_plan *tree) {
    sp_plan *plan = state->plan;
    const int32_t *left = state->trees->left + root, size = 2 * tree->n_leaves - 1;
    leaf_range *ranges = state->ranges;
    for (int32_t place = size - 1; place >= 0; place--)
        ranges[place] =
            (leaf_range){0, left[place] < 0 ? 1 : ranges[left[place]].count + ranges[left[place] + 1].count};
    for (int32_t place = 0; place < size; place++) {
        const int32_t first = ranges[place].first;
        if (left[place] < 0) {
            plan->leaves[tree->first_leaf + first] = state->trees->value[root + place];
            continue;
        }
        const int32_t test = find_test(state, root + place), middle = first + ranges[left[place]].count;
        walk_node *node = plan->walk_nodes + state->n_nodes;
        node->test = plan->tests[test];
        for (int side = 0; side < 2; side++) {
            const int32_t child = left[place] + side;
            ranges[child].first = side ? middle : first;
            /* The k-th split has the left child 2k + 1. */
            node->children[side] =
                left[child] < 0 ? ~(tree->first_leaf + ranges[child].first) : tree->first_node + left[child] / 2;
        }
        plan->sweep_nodes[state->n_nodes++] =
            (sweep_node){test, (uint8_t)first, (uint8_t)middle, (uint8_t)(first + ranges[place].count - 1)};
    }
}

static void list_tree(planner *state, int64_t index, tree_plan *tree) {
    const int64_t root = state->trees->offsets[index];
    const int32_t n_leaves = (int32_t)((state->trees->offsets[index + 1] - root + 1) / 2);
    *tree = (tree_plan){.first_node = state->n_nodes, .first_leaf = state->n_leaves, .n_leaves = n_leaves};
    tree->oblivious = is_oblivious(state, root, n_leaves);
    (tree->oblivious ? list_levels : list_splits)(state, root, tree);
    tree->n_nodes = state->n_nodes - tree->first_node;
    tree->n_tests = state->plan->n_tests;
    state->n_leaves += n_leaves;
}

sp_plan *sp_plan_create(const sp_trees *trees, int32_t n_outputs, int64_t first, int64_t last) {
    const int64_t *offsets = trees->offsets + first * n_outputs;
    const size_t n_trees = (size_t)((last - first) * n_outputs), n_nodes = (size_t)(offsets[n_trees] - offsets[0]);
    const size_t n_splits = (n_nodes - n_trees) / 2;
    size_t n_sets = THRESHOLD_SETS, largest = 0;
    for (int64_t node = offsets[0]; node < offsets[n_trees]; node++) n_sets += trees->category_set[node] >= 0;
    for (size_t tree = 0; tree < n_trees; tree++)
        if ((size_t)(offsets[tree + 1] - offsets[tree]) > largest)
            largest = (size_t)(offsets[tree + 1] - offsets[tree]);
    sp_plan *plan = n_nodes < INT32_MAX - THRESHOLD_SETS ? malloc(sizeof *plan) : NULL;
    if (!plan) return NULL;
    /* One more of each, as calloc may answer NULL for none. */
    *plan = (sp_plan){.n_rounds = last - first,
                      .n_outputs = n_outputs,
                      .trees = calloc(n_trees + 1, sizeof(tree_plan)),
                      .tests = calloc(n_splits + 1, sizeof(bin_test)),
                      .sets = calloc(n_sets, SET_BYTES),
                      .walk_nodes = calloc(n_splits + 1, sizeof(walk_node)),
                      .sweep_nodes = calloc(n_splits + 1, sizeof(sweep_node)),
                      .leaves = calloc(n_splits + n_trees + MAX_SWEPT_LEAVES, sizeof(double))};
    planner state = {.trees = trees, .plan = plan, .n_sets = THRESHOLD_SETS, .slot_bits = 1};
    while ((size_t)1 << state.slot_bits <= n_splits + n_splits / 2) state.slot_bits++;
    state.slots = calloc((size_t)1 << state.slot_bits, sizeof(int32_t));
    state.ranges = calloc(largest + 1, sizeof(leaf_range));
    if (plan->trees && plan->tests && plan->sets && plan->walk_nodes && plan->sweep_nodes && plan->leaves &&
        state.slots && state.ranges) {
        list_threshold_sets(plan);
        tree_plan *tree = plan->trees;
        for (int32_t output = 0; output < n_outputs; output++)
            for (int64_t round = first; round < last; round++) list_tree(&state, round * n_outputs + output, tree++);
    } else {
        sp_plan_destroy(plan);
        plan = NULL;
    }
    free(state.slots);
    free(state.ranges);
    return plan;
}

void sp_plan_destroy(sp_plan *plan) {
    free(plan->trees);
    free(plan->tests);
    free(plan->sets);
    free(plan->walk_nodes);
    free(plan->sweep_nodes);
    free(plan->leaves);
    free(plan);
}
