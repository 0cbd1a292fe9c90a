/* What the stages of growing a tree share.
 *
 * Rows are cut into stripes of consecutive rows, and each stripe keeps its own rows sorted by node. So a
 * thread can partition, sum or update a stripe alone, within its cache. Bins are held twice: by feature for
 * partitioning, and by row, in tiles, for histograms. */
#ifndef SP_GROWER_H
#define SP_GROWER_H
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "trainer/candidates.h"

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
    int32_t n_rows;    /* in the bag */
    uint32_t place;    /* 1 at the root; the children of p are 2p and 2p + 1 */
    uint32_t key;      /* of its random choices */
    int32_t window;    /* the rank of its first feature */
    bool searched;     /* it is large enough to split */
    cell *histogram;   /* every feature's cells, or NULL if they are not kept */
    full_cell total;   /* in an oblivious tree, known only at the root */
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

/* One thread's scratch space. */
typedef struct {
    _Alignas(64) cell cells[TILE_CELLS + LIST_PADDING]; /* zero between uses */
    uint8_t slots[DENSE_WIDTH];                         /* by place: which CELL_STRIDE cells a dense feature has */
    cell chunk_values[CHUNK_ROWS];
    const uint8_t *chunk_bins[CHUNK_ROWS];
    uint16_t chunk_entries[2][CHUNK_ROWS + TILE_CELLS + ENTRY_RUN]; /* each one's cell, and its row in the chunk */
    int32_t tried[TILE_CELLS];
    candidate_list list;
    double level_gains[2][TILE_CELLS + LIST_PADDING];
    int32_t *spare_rows;
} workspace;

/* A node's cells for a block of features: in a kept histogram, or else in scratch space. */
typedef struct {
    workspace *space;
    cell_array cells;      /* from the tile's first */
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

typedef struct {
    int32_t n_nodes, proposed, kept;
    int64_t n_passing, n_candidates;
} tree_figures;

/* Grows one tree at a time, with the threads of its pool, or in the calling thread if it has none. */
typedef struct {
    training_rows *data;
    const sp_training_job *job;
    const sp_tree_settings *settings;
    sp_pool *pool;
    workspace *workspaces;
    pthread_mutex_t locks[N_LOCKS];

    int32_t output;
    uint32_t key;
    double gradient_unit, hessian_unit, min_hessian, dispersion, root[SP_N_SUMS];
    rounded *derivatives;
    int32_t *rows;

    uint64_t *feature_order;
    int32_t *feature_ranks, *block_features, n_blocks;
    feature_block *blocks;
    double row_cost, tried_row_cost, cell_cost; /* see subtraction_pays */

    int32_t depth, level_begin, n_nodes, n_builds, n_pieces;
    tree_node *nodes;
    span *spans; /* node by node, and within a node by stripe */
    build *builds;
    piece *pieces;
    int32_t *root_counts; /* running counts, from which an oblivious level takes its thresholds */
    _Atomic int64_t n_passing, n_candidates;

    cell *free_histograms; /* each begins with a pointer to the next */
    int64_t n_histograms, max_histograms;

    int32_t *left, *right, *origin;
    double *gain, *value, *sums, *outputs, *rho, *rule_scratch;
    uint8_t *keep;
} grower;

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceiling_ratio(int64_t a, int64_t b) { return (a + b - 1) / b; }

static inline int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Doubles near this are spaced 1 apart, so their low bits convert to and from integers, in any vector unit. */
#define WHOLE_NUMBERS 0x1.8p52

static inline int64_t first_bin(const sp_bins *bins, int32_t feature) { return bins->offsets[feature] + feature; }
static inline int count_bins(const sp_bins *bins, int32_t feature) {
    return (int)(first_bin(bins, feature + 1) - first_bin(bins, feature));
}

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

/* A node tries a circular window of the tree's features, in the order of their ranks. */
static inline bool tries(const grower *tree, const tree_node *node, int32_t feature) {
    const int32_t rank = tree->feature_ranks[feature], n_ranks = tree->settings->columns_per_tree;
    const int32_t distance = rank - node->window + (rank < node->window ? n_ranks : 0);
    return (rank < n_ranks) & (distance < tree->settings->columns_per_node);
}

static inline int32_t stripe_begin(const training_rows *data, int64_t stripe) {
    return (int32_t)smaller(stripe * data->stripe_rows, data->job->n_rows);
}

static inline span *span_of(const grower *tree, int64_t node, int64_t stripe) {
    return tree->spans + node * tree->data->n_stripes + stripe;
}

/* features.c */
void sp_choose_features(grower *tree);
feature_block sp_tried_features(const grower *tree, workspace *space, int32_t node, const feature_block *block);

/* histogram.c */
block_cells sp_fill_cells(const grower *tree, workspace *space, const feature_block *block, int32_t node, int32_t begin,
                          int32_t end);
void sp_add_cells(const grower *tree, const feature_block *block, block_cells target, block_cells other, int how);
void sp_clear_cells(const grower *tree, const feature_block *block, block_cells scratch);
enum { ADD, SUBTRACT, COPY };

/* candidates.c */
void sp_list_feature(const grower *tree, int32_t node, int32_t feature, cell_array cells, candidate_list *list);
void sp_list_flags(const grower *tree, int32_t node, const tile *part, int32_t first, cell_array cells,
                   candidate_list *list);
void sp_list_every_bin(int32_t feature, const feature_layout *own, cell_array cells, candidate_list *list);

/* splitting.c */
void sp_search_block(grower *tree, int32_t node, const feature_block *block, block_cells cells, split *best);
void sp_keep_root_counts(const grower *tree, const feature_block *block, block_cells cells);
void sp_add_level_gains(const grower *tree, int32_t node, const feature_block *block, block_cells cells);
void sp_search_level_gains(const grower *tree, workspace *space, const feature_block *block, split *best);
double sp_level_gain(const grower *tree, const double *node, const double *left);

/* level.c */
size_t sp_histogram_bytes(const grower *tree);
void sp_search_level(grower *tree);
void sp_release_histogram(grower *tree, int32_t node);

/* rows.c */
void sp_round_derivatives(grower *tree);
void sp_partition_level(grower *tree, int32_t children_end);
void sp_sum_nodes(grower *tree);
void sp_update_margins(grower *tree);

/* grower.c */
bool sp_grower_init(grower *tree, training_rows *data, sp_pool *pool, workspace *workspaces, int n_growers);
void sp_grower_free(grower *tree);
void sp_grow_tree(grower *tree, const double largest[2], sp_tree_node *nodes, tree_figures *figures);

#endif
