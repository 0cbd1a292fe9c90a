/* The data that the stages of growing a tree share. It calls none of them.
 *
 * Rows are cut into stripes of consecutive rows, and each stripe keeps its own rows sorted by node. So a
 * thread can partition, sum or update a stripe alone, within its cache. Bins are held twice: by feature for
 * partitioning, and by row, in tiles, for histograms. */
#ifndef SP_STATE_H
#define SP_STATE_H
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "common/threads.h"
#include "core/numbers.h"
#include "trainer/candidate_list.h"
#include "trainer/tiles.h"

enum { LEAF = -1, CHUNK_ROWS = 1024, MIN_PIECE_ROWS = 2048, N_LOCKS = 16, SQUARE_BITS = 26 };
enum { IN_BAG, OUT_OF_BAG };

typedef struct {
    double gain;
    int32_t feature;
    uint8_t split_bin;
    bool missing_left;
    uint8_t set[N_BINS / 8];
    full_cell left; /* not found for an oblivious level */
} split;

typedef struct {
    double gradient, hessian, count;
} sum;

/* Sums in units. The squares are split in two, as one integer could overflow. */
typedef struct {
    int64_t count, gradient, hessian, high_squares, low_squares, oob_gradient, oob_hessian;
} totals;

/* One node's rows within one stripe. */
typedef struct {
    int32_t begin[2], end[2]; /* by IN_BAG and OUT_OF_BAG */
    totals sums;
} span;

typedef struct {
    int32_t n_rows;                    /* in the bag, over all peers */
    uint32_t place;                    /* 1 at the root; the children of p are 2p and 2p + 1 */
    uint32_t key;                      /* of its random draws */
    uint32_t first_draw, window_width; /* it tries the features whose draws lie this far past the first */
    bool searched;                     /* it is large enough to split */
    cell *histogram;                   /* the cells of all tiles, or NULL if they are not kept */
    full_cell total;                   /* below an oblivious root, known only to the search of rare features */
    split best;
} tree_node;

/* A histogram to build from rows. A sibling takes over its parent's, from which this one is subtracted. */
typedef struct {
    int32_t node, sibling;
    bool all_features, in_pieces;
} build;

/* Part of a large build: rows `begin` to `end - 1` of the node's. */
typedef struct {
    int32_t build, begin, end;
} piece;

/* Some features of one tile, in ascending order. */
typedef struct {
    const tile *part;
    int32_t n_features;
    const int32_t *features;
} feature_block;

/* The entries of a rare feature that lie in one node. */
typedef struct {
    int32_t last, length;
} entry_chain;

/* What the search of rare features needs of a row's node. */
typedef struct {
    int32_t place; /* in its level */
    uint32_t first_draw, window_width;
} row_label;

/* One thread's scratch space. */
typedef struct {
    _Alignas(64) cell cells[TILE_CELLS + LIST_PADDING]; /* zero between uses */
    uint8_t slots[DENSE_WIDTH];                         /* by place: which CELL_STRIDE cells a dense feature has */
    cell chunk_values[CHUNK_ROWS];
    uint8_t chunk_bins[CHUNK_ROWS][DENSE_WIDTH];
    int32_t next_rows[CHUNK_ROWS];
    uint16_t chunk_entries[2][CHUNK_ROWS + TILE_CELLS + ENTRY_RUN]; /* each one's cell, and its row in the chunk */
    int64_t n_entries, n_chunk_entries; /* added since the cells were cleared, and in the last chunk */
    int32_t tried[TILE_CELLS];
    candidate_list list;
    double level_gains[2][TILE_CELLS + LIST_PADDING];
    double highest_failed, lowest_passed; /* gains of the root's candidates that have been screened */
    int32_t *spare_rows;

    /* For rare features. The lists of entries have room for a feature's, the others for the nodes of a level. */
    entry_chain *chains; /* empty between uses */
    int32_t *touched, *tried_entries, *previous_entries;
    split *level_best;
} workspace;

/* A node's cells for a block of features: in a kept histogram, or else in scratch space. */
typedef struct {
    workspace *space;
    cell_array cells;     /* from the tile's first */
    const uint8_t *slots; /* NULL unless these are a dense tile's scratch cells */
} block_cells;

/* What is the same for all trees of a round. */
typedef struct {
    const sp_training_job *job;
    tiling layout;
    int32_t n_stripes, stripe_rows;
    uint8_t *in_bag;
    int32_t *bag_rows, *bag_sizes; /* by stripe: its rows, those in the bag first, and how many those are */
    atomic_int status;
} training_rows;

/* Grows one tree at a time, with the threads of its pool, or in the calling thread if it has none. */
typedef struct {
    training_rows *data;
    const sp_training_job *job;
    const sp_tree_settings *settings;
    sp_pool *pool;
    workspace *workspaces;
    sp_lock locks[N_LOCKS];

    int32_t output;
    uint32_t key;
    double gradient_unit, hessian_unit, min_hessian, dispersion, root[SP_N_SUMS];
    rounded *derivatives;
    int32_t *rows;
    row_label *row_labels; /* only for rare features */

    uint32_t *draws, highest_draw; /* a random number for each feature; the tree takes the lowest */
    uint32_t *bucketed_draws;      /* in order but for that within a bucket */
    int32_t *bucket_starts;
    bool *bucket_is_sorted;
    uint64_t *live_groups; /* for each node, a bit for each interaction group that holds its ancestors' features */
    int32_t *block_features, n_blocks;
    feature_block *blocks;
    double row_cost, tried_row_cost, cell_cost; /* see subtraction_pays */

    int32_t depth, level_begin, n_nodes, n_builds, n_pieces;
    tree_node *nodes;
    span *spans;             /* node by node, and within a node by stripe */
    build *planned, *builds; /* a level's, and the `n_builds` of them that are under way */
    piece *pieces;

    _Atomic int64_t n_passing, n_candidates;

    cell *free_histograms; /* each begins with a pointer to the next */
    int64_t n_histograms, max_histograms;

    void *message;
    size_t message_bytes;

    int32_t *left, *right, *origin;
    double *gain, *value, *sums, *outputs, *rho, *scratch;
    uint8_t *keep;
} grower;

static inline sum sum_of(const grower *tree, full_cell sums) {
    return (sum){(double)gradient_of(sums) * tree->gradient_unit, (double)hessian_of(sums) * tree->hessian_unit,
                 (double)count_of(sums)};
}

static inline const feature_layout *layout_of(const grower *tree, int32_t feature) {
    return tree->data->layout.features + feature;
}

static inline cell_array cells_of(block_cells all, const feature_layout *own) {
    return cells_from(all.cells, all.slots ? all.slots[own->place] * CELL_STRIDE : own->cell);
}

/* Features are searched in any order, and the lowest wins a tie. */
static inline bool beats(double gain, int32_t feature, const split *best) {
    return gain > best->gain || (gain == best->gain && feature < best->feature);
}

static inline bool shares_one_split(const grower *tree) { return tree->settings->oblivious && tree->depth > 0; }

static inline int32_t stripe_begin(const training_rows *data, int64_t stripe) {
    return (int32_t)smaller(stripe * data->stripe_rows, data->job->n_rows);
}

static inline span *span_of(const grower *tree, int64_t node, int64_t stripe) {
    return tree->spans + node * tree->data->n_stripes + stripe;
}

static inline int32_t count_own_rows(const grower *tree, int32_t node) {
    int32_t n_rows = 0;
    for (int32_t stripe = 0; stripe < tree->data->n_stripes; stripe++)
        n_rows += span_of(tree, node, stripe)->end[IN_BAG] - span_of(tree, node, stripe)->begin[IN_BAG];
    return n_rows;
}

#endif
