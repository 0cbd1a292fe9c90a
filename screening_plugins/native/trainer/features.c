/* Which features a tree and its nodes try. */
#include "core/hash.h"
#include "trainer/grower.h"

enum { MIN_BLOCK_WIDTH = 4 };

static uint32_t bucket_of(uint32_t draw, uint32_t n_buckets) { return (uint32_t)((uint64_t)draw * n_buckets >> 32); }

/* The draws are uniform, so a pass through as many buckets leaves little for an insertion sort to do. */
static void rank_features(grower *tree) {
    const uint32_t n_features = (uint32_t)tree->job->bins->n_features, key = sp_draw(tree->key, 0);
    uint64_t *order = tree->feature_order;
    int32_t *starts = memset(tree->feature_ranks, 0, (n_features + 1) * sizeof *starts);
    for (uint32_t feature = 0; feature < n_features; feature++) starts[bucket_of(sp_draw(key, feature), n_features) + 1]++;
    for (uint32_t bucket = 1; bucket < n_features; bucket++) starts[bucket] += starts[bucket - 1];
    for (uint32_t feature = 0; feature < n_features; feature++)
        order[starts[bucket_of(sp_draw(key, feature), n_features)]++] = (uint64_t)sp_draw(key, feature) << 32 | feature;
    for (uint32_t next = 1, at; next < n_features; next++) {
        const uint64_t moved = order[next];
        for (at = next; at && order[at - 1] > moved; at--) order[at] = order[at - 1];
        order[at] = moved;
    }
    for (uint32_t rank = 0; rank < n_features; rank++) tree->feature_ranks[(uint32_t)order[rank]] = (int32_t)rank;
}

/* Threads share an oblivious level by features alone, so its dense blocks may have to be narrow. */
static void group_features(grower *tree) {
    const int64_t share = ceiling_ratio(tree->settings->columns_per_tree, sp_pool_size(tree->pool) * MIN_BLOCK_WIDTH);
    const tiling *layout = &tree->data->layout;
    int32_t *next = tree->block_features;
    tree->n_blocks = 0;
    for (const tile *part = layout->tiles; part < layout->tiles + layout->n_tiles; part++) {
        const int64_t width = tree->settings->oblivious && part->kind == DENSE ? share * MIN_BLOCK_WIDTH : INT32_MAX;
        feature_block *block = NULL;
        for (int32_t k = 0; k < part->n_features; k++) {
            if (tree->feature_ranks[part->features[k]] >= tree->settings->columns_per_tree) continue;
            if (!block || block->n_features == width) *(block = tree->blocks + tree->n_blocks++) = (feature_block){part, 0, next};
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
    /* Without sampling, every order gives the same trees, so the ranks stay zero. */
    if (tree->settings->columns_per_node < tree->job->bins->n_features) rank_features(tree);
    group_features(tree);
    estimate_costs(tree);
}

/* The result lasts until the next call with this scratch space, which may be passed it again. */
feature_block sp_tried_features(const grower *tree, workspace *space, int32_t node, const feature_block *block) {
    if (tree->settings->columns_per_node == tree->settings->columns_per_tree) return *block;
    int32_t n_tried = 0;
    for (int32_t k = 0; k < block->n_features; k++) {
        const int32_t feature = block->features[k];
        space->tried[n_tried] = feature;
        n_tried += tries(tree, tree->nodes + node, feature);
    }
    return (feature_block){block->part, n_tried, space->tried};
}
