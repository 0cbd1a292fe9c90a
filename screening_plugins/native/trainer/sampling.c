#include "trainer/sampling.h"

#include "common/vector.h"
#include "core/hash.h"

enum { MIN_BLOCK_WIDTH = 4, BUCKET_DRAWS = 8 };

static int64_t count_buckets(const grower *tree) { return ceiling_ratio(tree->job->bins->n_features, BUCKET_DRAWS); }
static int64_t bucket_of(uint32_t draw, int64_t n_buckets) { return (int64_t)(draw * (uint64_t)n_buckets >> 32); }

/* Without sampling every order gives the same trees, so the draws stay zero. */
static bool samples_features(const grower *tree) {
    return tree->settings->columns_per_node < tree->job->bins->n_features;
}

SP_VECTORIZED static void draw_features(uint32_t key, int32_t n_features, uint32_t *draws) {
    for (int32_t feature = 0; feature < n_features; feature++) draws[feature] = sp_draw(key, (uint32_t)feature);
}

static void fill_buckets(grower *tree) {
    const int64_t n_features = tree->job->bins->n_features, n_buckets = count_buckets(tree);
    memset(tree->bucket_is_sorted, 0, (size_t)n_buckets * sizeof(bool));
    const uint32_t *restrict draws = tree->draws;
    uint32_t *restrict bucketed = tree->bucketed_draws;
    int32_t *restrict starts = memset(tree->bucket_starts, 0, (size_t)(n_buckets + 1) * sizeof *starts);
    for (int64_t feature = 0; feature < n_features; feature++) starts[bucket_of(draws[feature], n_buckets)]++;
    for (int64_t bucket = 1; bucket <= n_buckets; bucket++) starts[bucket] += starts[bucket - 1];
    for (int64_t feature = 0; feature < n_features; feature++)
        bucketed[--starts[bucket_of(draws[feature], n_buckets)]] = draws[feature];
}

/* Only the ends of windows need ranks, so a bucket is sorted when one falls into it. No two draws are equal. */
static uint32_t draw_of_rank(grower *tree, int64_t rank) {
    uint32_t *draws = tree->bucketed_draws;
    const int64_t bucket = bucket_of(draws[rank], count_buckets(tree));
    if (tree->bucket_is_sorted[bucket]) return draws[rank];
    tree->bucket_is_sorted[bucket] = true;
    const int32_t *start = tree->bucket_starts + bucket;
    for (int32_t next = start[0] + 1, at; next < start[1]; next++) {
        const uint32_t moved = draws[next];
        for (at = next; at > start[0] && draws[at - 1] > moved; at--) draws[at] = draws[at - 1];
        draws[at] = moved;
    }
    return draws[rank];
}

/* Threads share an oblivious level by features alone, so its dense blocks may have to be narrow. Peers may
 * differ in their threads, but not in their blocks. */
static void group_features(grower *tree) {
    const int64_t share = ceiling_ratio(tree->settings->columns_per_tree, sp_pool_size(tree->pool) * MIN_BLOCK_WIDTH);
    const tiling *layout = &tree->data->layout;
    int32_t *next = tree->block_features;
    tree->n_blocks = 0;
    for (const tile *part = layout->tiles; part < layout->tiles + layout->n_tiles; part++) {
        const bool narrow = tree->settings->oblivious && part->kind == DENSE && !tree->job->peers;
        const int64_t width = narrow ? share * MIN_BLOCK_WIDTH : INT32_MAX;
        feature_block *block = NULL;
        for (int32_t k = 0; k < part->n_features; k++) {
            if (!in_tree(tree, part->features[k])) continue;
            if (!block || block->n_features == width)
                *(block = tree->blocks + tree->n_blocks++) = (feature_block){part, 0, next};
            *next++ = part->features[k], block->n_features++;
        }
    }
}

/* Measured, roughly, in units of adding one row to one dense cell. */
static void estimate_costs(grower *tree) {
    const double share = (double)tree->settings->columns_per_node / tree->settings->columns_per_tree;
    tree->row_cost = tree->tried_row_cost = tree->cell_cost = 0;
    for (const feature_block *block = tree->blocks; block < tree->blocks + tree->n_blocks; block++) {
        const tile *part = block->part;
        if (part->kind == DENSE) {
            tree->row_cost += 2 + block->n_features, tree->tried_row_cost += 2 + share * block->n_features;
            tree->cell_cost += block->n_features * (8 + (0.9 - 0.3 * share) * part->n_cells / part->n_features);
        } else {
            const double cost = 4 + 1.5 * (double)part->n_entries / tree->job->n_rows;
            tree->row_cost += cost, tree->tried_row_cost += cost, tree->cell_cost += 0.3 * part->n_cells;
        }
    }
}

void sp_choose_features(grower *tree) {
    if (samples_features(tree)) {
        draw_features(sp_draw(tree->key, 0), tree->job->bins->n_features, tree->draws);
        fill_buckets(tree);
        tree->highest_draw = draw_of_rank(tree, tree->settings->columns_per_tree - 1);
    }
    if (tree->n_blocks && tree->settings->columns_per_tree == tree->job->bins->n_features) return;
    group_features(tree);
    estimate_costs(tree);
}

void sp_choose_window(grower *tree, tree_node *node, uint32_t place) {
    node->key = sp_draw(tree->key, place);
    if (!samples_features(tree)) return;
    const uint32_t n_ranks = (uint32_t)tree->settings->columns_per_tree, first = node->key % n_ranks;
    node->first_draw = draw_of_rank(tree, first);
    node->window_width =
        draw_of_rank(tree, (first + (uint32_t)tree->settings->columns_per_node - 1) % n_ranks) - node->first_draw;
}

feature_block sp_tried_features(const grower *tree, workspace *space, int32_t node, const feature_block *block) {
    if (tree->settings->columns_per_node == tree->settings->columns_per_tree && !tree->job->constraints.groups)
        return *block;
    const tree_node own = tree->nodes[node];
    const uint32_t *draws = tree->draws;
    const int32_t *features = block->features, *end = features + block->n_features;
    int32_t *next = space->tried;
    if (tree->job->constraints.groups)
        for (; features < end; features++) next += tries(tree, node, *next = *features);
    else
        for (; features < end; features++) next += in_window(&own, draws[ *next = *features]);
    return (feature_block){block->part, (int32_t)(next - space->tried), space->tried};
}
