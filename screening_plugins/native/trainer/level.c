/* Finds the best split of each node of a level: plans which histograms to build, builds and searches them.
 * All sums are exact, so the plan and the number of threads change the time and nothing else. */
#include <stdlib.h>

#include "trainer/grower.h"

enum { PIECES_PER_THREAD = 2, MIN_SKIPPED_BINS = 32 };

/* ---- Kept histograms ---- */

static size_t histogram_bytes(const grower *tree) {
    return 3 * (size_t)first_bin(tree->job->bins, tree->job->bins->n_features) * sizeof(double);
}

static double *take_histogram(grower *tree) {
    double *histogram = tree->free_histograms;
    if (histogram)
        memcpy(&tree->free_histograms, histogram, sizeof histogram);
    else if (!(histogram = malloc(histogram_bytes(tree))))
        tree->data->status = SP_TRAINER_NO_MEMORY;
    tree->n_histograms += histogram != NULL;
    return histogram;
}

void sp_release_histogram(grower *tree, int32_t node) {
    double *histogram = tree->nodes[node].histogram;
    if (!histogram) return;
    memcpy(histogram, &tree->free_histograms, sizeof histogram);
    tree->free_histograms = histogram;
    tree->nodes[node].histogram = NULL;
    tree->n_histograms--;
}

/* Where a feature's running sums go: in the node's histogram, or else in scratch space. */
static running_sums sums_of(const grower *tree, workspace *space, double *histogram, int32_t feature) {
    const sp_bins *bins = tree->job->bins;
    return sums_at(histogram ? histogram + 3 * first_bin(bins, feature) : space->sums, count_bins(bins, feature));
}

/* ---- The plan ---- */

/* Subtraction reads fewer rows, but handles every bin of every feature, sampled or not. Costs are per
 * feature, in units of adding one row to one cell. */
static bool subtraction_pays(const grower *tree, double small_rows, double large_rows) {
    const double share = (double)tree->settings->columns_per_node / tree->settings->columns_per_tree;
    const double bins = tree->mean_bins, rows[] = {small_rows, large_rows};
    double direct = 0;
    for (int side = 0; side < 2; side++)
        direct += rows[side] + (tree->settings->oblivious || bins < 1.5 * rows[side] ? 3 * bins : 4.5 * rows[side]);
    return small_rows + bins * (2.8 + 3 * share) < 1.15 * share * direct;
}

static bool worth_keeping(const grower *tree, const tree_node *node) {
    return node->searched && tree->depth + 1 < tree->settings->max_depth &&
           tree->n_histograms < tree->max_histograms && subtraction_pays(tree, 0.2 * node->n_rows, 0.8 * node->n_rows);
}

static void plan_children(grower *tree, int32_t parent) {
    const int32_t left = tree->left[parent];
    const int32_t small = left + (tree->nodes[left + 1].n_rows < tree->nodes[left].n_rows), large = 2 * left + 1 - small;
    tree_node *nodes = tree->nodes;
    if (nodes[parent].histogram && (nodes[large].searched || nodes[small].searched) &&
        subtraction_pays(tree, nodes[small].n_rows, nodes[large].n_rows)) {
        nodes[large].histogram = nodes[parent].histogram, nodes[parent].histogram = NULL;
        if (worth_keeping(tree, nodes + small)) nodes[small].histogram = take_histogram(tree);
        tree->builds[tree->n_builds++] = (build){small, large, true};
        return;
    }
    sp_release_histogram(tree, parent);
    for (int32_t child = left; child <= left + 1; child++)
        if (nodes[child].searched) tree->builds[tree->n_builds++] = (build){child, LEAF, false};
}

static void plan_builds(grower *tree) {
    tree->n_builds = 0;
    if (tree->depth == 0 && tree->nodes->searched) {
        if (worth_keeping(tree, tree->nodes)) tree->nodes->histogram = take_histogram(tree);
        tree->builds[tree->n_builds++] = (build){0, LEAF, tree->nodes->histogram || tree->settings->oblivious};
    }
    /* Breadth first, the parents of this level are the last nodes before it that have children. */
    int32_t parent = tree->level_begin;
    while (parent > 0 && (tree->left[parent - 1] == LEAF || tree->left[parent - 1] >= tree->level_begin)) parent--;
    for (; parent < tree->level_begin; parent++)
        if (tree->left[parent] != LEAF) plan_children(tree, parent);
}

/* A build is cut into pieces if it would overflow the cells, or leave other threads idle. */
static void plan_pieces(grower *tree) {
    int64_t n_rows = 0, piece_rows = MAX_CELL_ROWS;
    for (int32_t i = 0; i < tree->n_builds; i++) n_rows += tree->nodes[tree->builds[i].node].n_rows;
    const int n_threads = sp_pool_size(tree->pool);
    if (n_threads > 1) {
        const int64_t even_share = ceiling_ratio(n_rows * tree->n_blocks, n_threads * PIECES_PER_THREAD);
        piece_rows = smaller(larger(even_share, MIN_PIECE_ROWS), MAX_CELL_ROWS);
    }
    tree->n_pieces = 0;
    for (int32_t i = 0; i < tree->n_builds; i++) {
        tree_node *node = tree->nodes + tree->builds[i].node;
        if (node->n_rows <= piece_rows) continue;
        if (!node->histogram && !(node->histogram = take_histogram(tree))) return;
        memset(node->histogram, 0, histogram_bytes(tree));
        tree->builds[i].in_pieces = true;
        const int64_t n = ceiling_ratio(node->n_rows, piece_rows);
        for (int64_t k = 0; k < n; k++)
            tree->pieces[tree->n_pieces++] = (piece){i, (int32_t)(node->n_rows * k / n), (int32_t)(node->n_rows * (k + 1) / n)};
    }
}

/* ---- The work ---- */

static bool tries(const grower *tree, const tree_node *node, int32_t feature) {
    const int32_t distance = tree->feature_ranks[feature] - node->window;
    return distance + (distance < 0 ? tree->settings->columns_per_tree : 0) < tree->settings->columns_per_node;
}

static feature_block features_to_build(const grower *tree, const build *task, const feature_block *block) {
    feature_block chosen;
    chosen.n_features = 0;
    for (int k = 0; k < block->n_features; k++) {
        chosen.features[chosen.n_features] = block->features[k];
        chosen.n_features += task->all_features | tries(tree, tree->nodes + task->node, block->features[k]);
    }
    return chosen;
}

static void build_piece(void *context, int64_t index, int thread) {
    grower *tree = context;
    workspace *space = tree->workspaces + thread;
    const piece *part = tree->pieces + index / tree->n_blocks;
    const build *task = tree->builds + part->build;
    const feature_block block = features_to_build(tree, task, tree->blocks + index % tree->n_blocks);
    if (!block.n_features || tree->data->status) return;
    sp_fill_cells(tree, space, &block, task->node, part->begin, part->end);
    for (int k = 0; k < block.n_features; k++) {
        const running_sums sums = sums_of(tree, space, NULL, block.features[k]);
        pthread_mutex_t *lock = tree->locks + block.features[k] % N_LOCKS;
        sp_drain_cells(tree, space->cells[k], sums);
        pthread_mutex_lock(lock);
        sp_add_sums(sums_of(tree, space, tree->nodes[task->node].histogram, block.features[k]), sums, 1);
        pthread_mutex_unlock(lock);
    }
}

/* A block's features come in order, but blocks end in any order, hence the comparison of features. */
static void offer(grower *tree, int32_t node, const split *found) {
    if (!(found->gain > 0)) return;
    split *best = &tree->nodes[node].best;
    pthread_mutex_lock(tree->locks + node % N_LOCKS);
    if (found->gain > best->gain || (found->gain == best->gain && found->feature < best->feature)) *best = *found;
    pthread_mutex_unlock(tree->locks + node % N_LOCKS);
}

static bool shares_one_split(const grower *tree) { return tree->settings->oblivious && tree->depth > 0; }

/* Whether too few rows lie outside the feature's commonest bin to make a leaf. */
static bool is_nearly_constant(const grower *tree, int32_t feature, running_sums sums) {
    if (sums.bin) return false;
    const int bin = tree->data->commonest_bins[feature];
    const double inside = sums.count[bin] - (bin ? sums.count[bin - 1] : 0);
    return sums.count[sums.size - 1] - inside < tree->settings->min_samples_leaf;
}

static void search(grower *tree, workspace *space, int32_t node, int32_t feature, running_sums sums, split *best) {
    if (node == 0 && tree->settings->oblivious)
        memcpy(tree->root_counts + first_bin(tree->job->bins, feature), sums.count, (size_t)sums.size * sizeof(double));
    if (!tree->nodes[node].searched || !tries(tree, tree->nodes + node, feature)) return;
    if (is_nearly_constant(tree, feature, sums)) return;
    if (shares_one_split(tree))
        sp_add_level_gains(tree, feature, sums, space->level_gains[feature % TILE_WIDTH]);
    else
        sp_search_feature(tree, node, feature, sums, best);
}

/* The running sums of the k-th feature that was just added to the cells. */
static running_sums drain(const grower *tree, workspace *space, const build *task, int k, int32_t feature, uint8_t *bins) {
    const tree_node *node = tree->nodes + task->node;
    const running_sums sums = sums_of(tree, space, node->histogram, feature);
    if (task->in_pieces) return sums;
    const bool needs_every_bin = task->all_features || task->node == 0 || tree->settings->oblivious ||
                                 tree->job->bins->categorical[feature] || !tree->data->tiles[feature / TILE_WIDTH].bins;
    if (!needs_every_bin && node->n_rows < sums.size - MIN_SKIPPED_BINS)
        return sp_drain_filled_cells(tree, space, space->cells[k], feature, node->n_rows, bins);
    sp_drain_cells(tree, space->cells[k], sums);
    return sums;
}

/* Each feature is drained, subtracted and searched in one go, while its sums are in the cache. */
static void build_and_search(grower *tree, workspace *space, const build *task, const feature_block *all) {
    const feature_block block = features_to_build(tree, task, all);
    if (!block.n_features || tree->data->status) return;
    if (!task->in_pieces) sp_fill_cells(tree, space, &block, task->node, 0, tree->nodes[task->node].n_rows);
    split best = {0}, sibling_best = {0};
    for (int k = 0; k < block.n_features; k++) {
        const int32_t feature = block.features[k], sibling = task->sibling;
        uint8_t bins[N_BINS];
        const running_sums sums = drain(tree, space, task, k, feature, bins);
        if (sibling == LEAF) {
            search(tree, space, task->node, feature, sums, &best);
            continue;
        }
        const running_sums rest = sums_of(tree, space, tree->nodes[sibling].histogram, feature);
        sp_add_sums(rest, sums, -1);
        /* An oblivious level adds its nodes' gains from left to right. */
        if (sibling < task->node) search(tree, space, sibling, feature, rest, &sibling_best);
        search(tree, space, task->node, feature, sums, &best);
        if (sibling > task->node) search(tree, space, sibling, feature, rest, &sibling_best);
    }
    offer(tree, task->node, &best);
    offer(tree, task->sibling, &sibling_best);
}

static void search_one_build(void *context, int64_t index, int thread) {
    grower *tree = context;
    build_and_search(tree, tree->workspaces + thread, tree->builds + index / tree->n_blocks,
                     tree->blocks + index % tree->n_blocks);
}

static void search_all_builds(void *context, int64_t index, int thread) {
    grower *tree = context;
    workspace *space = tree->workspaces + thread;
    const feature_block *block = tree->blocks + index;
    for (int k = 0; k < block->n_features; k++)
        memset(space->level_gains[block->features[k] % TILE_WIDTH], 0, sizeof *space->level_gains);
    for (int32_t i = 0; i < tree->n_builds; i++) build_and_search(tree, space, tree->builds + i, block);
    split best = {0};
    for (int k = 0; k < block->n_features && !tree->data->status; k++)
        sp_search_level_gains(tree, block->features[k], space->level_gains[block->features[k] % TILE_WIDTH], &best);
    offer(tree, tree->level_begin, &best);
}

void sp_search_level(grower *tree) {
    plan_builds(tree);
    plan_pieces(tree);
    sp_pool_run(tree->pool, build_piece, tree, (int64_t)tree->n_pieces * tree->n_blocks);
    if (shares_one_split(tree)) {
        sp_pool_run(tree->pool, search_all_builds, tree, tree->n_blocks);
        for (int32_t node = tree->level_begin + 1; node < tree->n_nodes; node++)
            tree->nodes[node].best = tree->nodes[tree->level_begin].best;
    } else {
        sp_pool_run(tree->pool, search_one_build, tree, (int64_t)tree->n_builds * tree->n_blocks);
    }
    /* A histogram that lacks some features is of no use to the node's children. */
    for (int32_t i = 0; i < tree->n_builds; i++)
        if (!tree->builds[i].all_features) sp_release_histogram(tree, tree->builds[i].node);
}
